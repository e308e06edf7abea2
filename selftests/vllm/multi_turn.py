# SPDX-License-Identifier: MIT
"""Time to first token of each turn of conversations, with and without the store.

vLLM's own prefix cache is off in both, which stands for a conversation that was evicted between
its turns, or moved to another server.
"""

import argparse
import contextlib
import json
import statistics
import tempfile
import time

import models
from servers import LOGS, Store, Vllm, story

OPTIONS = ("--no-enable-prefix-caching", "--max-model-len", 2048)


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
    server.wait_until_free()  # the user reads, and the blocks are saved
    return first, text, chunk["usage"]["prompt_tokens"]


def converse(servers, seed, turns):
    """The servers take each turn one after the other, so that noise reaches both alike."""
    messages = []
    for turn in range(turns):
        messages.append({"role": "user", "content": story(seed * 100 + turn, 30)})
        (without, text, tokens), (stored, same, _) = (take_turn(s, messages) for s in servers)
        if same != text:
            raise SystemExit(f"the answers differ: {text!r} without the store, {same!r} with it")
        messages.append({"role": "assistant", "content": text})
        yield tokens, without * 1000, stored * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5, choices=range(1, 8))
    parser.add_argument("--conversations", type=int, default=3, choices=range(1, 21), metavar="N")
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        LOGS.mkdir(parents=True, exist_ok=True)
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=LOGS))
        store = stack.enter_context(Store("bench-store", folder)).wait()
        plain = stack.enter_context(Vllm("bench-plain", models.CHAT, None, *OPTIONS))
        stored = stack.enter_context(
            Vllm("bench-reuse", models.CHAT, "kv_both", *OPTIONS, stores=[store.address])
        )
        servers = plain.wait(), stored.wait()
        list(converse(servers, 0, 1))  # to warm up
        seeds = range(1, options.conversations + 1)
        runs = [list(converse(servers, seed, options.turns)) for seed in seeds]
        loaded = stored.tokens("external_kv_transfer")
        moved = stored.metric("netpath_bytes_total", operation="load")
        seconds = stored.metric("netpath_transfer_seconds_sum", operation="load")

    print(f"time to first token in ms, medians of {len(runs)} conversations")
    print("turn  prompt tokens  without the store  with the store")
    for turn, rows in enumerate(zip(*runs, strict=True), 1):
        tokens, without, with_store = map(statistics.median, zip(*rows, strict=True))
        print(f"{turn:4}  {tokens:13.0f}  {without:17.0f}  {with_store:14.0f}")
    print(f"loaded {loaded:.0f} tokens, {moved / 1e6:.0f} MB, in {seconds:.2f} s; answers agree")


if __name__ == "__main__":
    main()
