# SPDX-License-Identifier: MIT
"""Time to first token of each turn of conversations, with no store, ours, and LMCache's disk.

vLLM's own prefix cache is off in all, which stands for a conversation that was evicted between
its turns, or moved to another server.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time

import models
from servers import BLOCK, LOGS, Process, Store, Vllm, free_port, story

OPTIONS = ("--no-enable-prefix-caching", "--max-model-len", 2048)


class LmcacheServer(Process):
    """Its native reader, with the page cache. Its own memory is only a buffer for the disk."""

    def __init__(self, folder, chunk):
        port, disk = free_port(), json.dumps({"type": "fs_native", "base_path": folder})
        command = [sys.executable, "-m", "lmcache.v1.multiprocess.server", "--port", port]
        command += ["--supported-transfer-mode", "auto"]
        command += ["--host", "127.0.0.1", "--chunk-size", chunk, "--disable-observability"]
        command += ["--l1-size-gb", 1, "--no-l1-use-lazy", "--eviction-policy", "LRU"]
        command += ["--l2-adapter", disk, "--l2-store-policy", "skip_l1"]
        super().__init__("bench-lmcache-server", port, command)

    def connector(self):
        """Like ours, it saves the answers too."""
        settings = {"host": "tcp://127.0.0.1", "port": self.port, "save_decode_cache": True}
        config = {
            "kv_connector": "LMCacheMPConnector",
            "kv_connector_module_path": "lmcache.integration.vllm.lmcache_mp_connector",
            "kv_role": "kv_both",
            "kv_connector_extra_config": {f"lmcache.mp.{k}": v for k, v in settings.items()},
        }
        return "--kv-transfer-config", json.dumps(config)


def take_turn(server, messages):
    """Returns the seconds to the first token, the answer, and the prompt's length."""
    body = {"messages": messages, "temperature": 0, "max_tokens": 16, "stream": True}
    body["stream_options"] = {"include_usage": True}
    started, first, text = time.monotonic(), None, ""
    with server.post("/v1/chat/completions", body, stream=True) as response:
        response.raise_for_status()
        for line in response.iter_lines(chunk_size=None):
            if line.startswith(b"data: {"):
                chunk = json.loads(line[6:])
                for choice in chunk["choices"]:
                    text += choice["delta"].get("content") or ""
                if text and first is None:
                    first = time.monotonic() - started
    # The user reads, and the blocks are saved.
    server.wait_until_free()
    time.sleep(0.5)
    return first, text, chunk["usage"]["prompt_tokens"]


def converse(servers, seed, turns):
    """The servers take each turn one after the other, so that noise reaches all alike.

    The last is taken twice, which leaves next to nothing to compute.
    """
    messages, answer = [], []
    for turn in range(turns + 1):
        if turn < turns:
            messages += [*answer, {"role": "user", "content": story(seed * 100 + turn, 30)}]
        seconds, texts, tokens = zip(*(take_turn(s, messages) for s in servers), strict=True)
        if len(set(texts)) > 1:
            raise SystemExit(f"the answers differ: {texts}")
        answer = [{"role": "assistant", "content": texts[0]}]
        yield tokens[0], *(each * 1000 for each in seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5, choices=range(1, 8))
    parser.add_argument("--conversations", type=int, default=5, choices=range(1, 21), metavar="N")
    parser.add_argument("--chunk", type=int, default=BLOCK, help="tokens in one of LMCache's")
    options = parser.parse_args()
    os.environ["PYTHONPATH"] += f":{os.environ['LMCACHE_SITE']}"
    os.environ["LMCACHE_TRACK_USAGE"] = "false"

    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        LOGS.mkdir(parents=True, exist_ok=True)
        folder = start(tempfile.TemporaryDirectory(dir=LOGS))
        store = start(Store("bench-store", f"{folder}/netpath")).wait()
        lmcache = start(LmcacheServer(f"{folder}/lmcache", options.chunk)).wait()
        servers = [
            start(Vllm("bench-plain", models.CHAT, None, *OPTIONS)),
            start(Vllm("bench-reuse", models.CHAT, "kv_both", *OPTIONS, stores=[store.address])),
            start(Vllm("bench-lmcache", models.CHAT, None, *OPTIONS, *lmcache.connector())),
        ]
        list(converse([server.wait() for server in servers], 0, 1))  # to warm up
        seeds = range(1, options.conversations + 1)
        runs = [list(converse(servers, seed, options.turns)) for seed in seeds]
        loaded = [server.tokens("external_kv_transfer") for server in servers[1:]]

    print(f"time to first token in ms, medians of {len(runs)} conversations; the answers agree")
    print(" turn  prompt tokens  no store  netpath  LMCache")
    names = [*range(1, options.turns + 1), "again"]
    for turn, rows in zip(names, zip(*runs, strict=True), strict=True):
        tokens, plain, ours, theirs = map(statistics.median, zip(*rows, strict=True))
        print(f"{turn:>5}  {tokens:13.0f}  {plain:8.0f}  {ours:7.0f}  {theirs:7.0f}")
    print(f"tokens loaded: {loaded[0]:.0f} by netpath, {loaded[1]:.0f} by LMCache")
    if not all(loaded):
        raise SystemExit("a server has loaded nothing")


if __name__ == "__main__":
    main()
