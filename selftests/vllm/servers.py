# SPDX-License-Identifier: MIT
"""vLLM servers, routers and stores as child processes. Their logs are in build/vllm."""

import contextlib
import json
import os
import pathlib
import random
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import requests
from prometheus_client.parser import text_string_to_metric_families

TOP = pathlib.Path(__file__).resolve().parents[2]
LOGS = TOP / "build" / "vllm"
LIMIT = 400  # bounds a wait that would otherwise hang
BLOCK = 32  # as ./vllm sets it
WORDS = """river stone window market doctor winter garden letter engine forest bridge silver
teacher island candle mountain kitchen soldier harbour violin desert castle farmer mirror""".split()


def story(seed, sentences):
    """Text whose continuation depends on all of it, so that a wrong block shows."""
    pick = random.Random(seed).sample
    facts = [f"The {a} is near the {b}." for a, b in (pick(WORDS, 2) for _ in range(sentences))]
    return f"Note {seed}. {' '.join(facts)} Again: Note {seed}. {facts[0]} The"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition, what, limit=LIMIT):
    deadline = time.monotonic() + limit
    while not condition():
        assert time.monotonic() < deadline, f"waited {limit} s for {what}"
        time.sleep(0.2)


def concurrently(function, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


class Process(contextlib.AbstractContextManager):
    """A command in a process group of its own. It starts at once, and is ready after wait()."""

    environment = {}

    def __init__(self, name, port, command):
        self.port = port
        self.address = f"127.0.0.1:{port}"
        self.command = [str(word) for word in command]
        self.log = LOGS / f"{name}.log"
        LOGS.mkdir(parents=True, exist_ok=True)
        self.log.write_text("")
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def wait(self):
        def ready():
            assert self.process.poll() is None, f"it has ended:\n{self.log.read_text()[-6000:]}"
            with contextlib.suppress(OSError):
                return self.answers()

        eventually(ready, f"{self.log.stem} to start")
        return self

    def answers(self):
        socket.create_connection(("127.0.0.1", self.port), 5).close()
        return True

    def signal(self, number):
        os.killpg(self.process.pid, number)

    @contextlib.contextmanager
    def frozen(self):
        self.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            if self.process.returncode is None:
                self.signal(signal.SIGKILL)
        self.process.wait(LIMIT)

    def __exit__(self, *exception):
        self.kill()


class Api(Process):
    def get(self, path, timeout=LIMIT):
        return requests.get(f"http://{self.address}{path}", timeout=timeout)

    def post(self, path, body, timeout=LIMIT, **options):
        return requests.post(f"http://{self.address}{path}", json=body, timeout=timeout, **options)

    def ask(self, prompt, **body):
        response = self.post(
            "/v1/completions", {"prompt": prompt, "temperature": 0, "max_tokens": 12, **body}
        )
        assert response.ok, response.text
        return response.json()

    def complete(self, prompt, **body):
        return self.ask(prompt, **body)["choices"][0]["text"]


class Vllm(Api):
    """``role`` is the kv_role, or None for no connector. ``settings`` are the connector's."""

    def __init__(self, name, model, role, *options, **settings):
        port = free_port()
        command = ["vllm", "serve", model, "--port", port, *options]
        if role:
            config = {
                "kv_connector": "NetpathConnector",
                "kv_connector_module_path": "netpath.vllm",
                "kv_role": role,
                "kv_load_failure_policy": "fail",  # the default, which the connector overrides
                "kv_connector_extra_config": settings,
            }
            command += ["--kv-transfer-config", json.dumps(config)]
        super().__init__(name, port, command)

    def answers(self):
        return self.get("/health", timeout=5).ok

    def prefill(self, prompt, **body):
        """What a router would add to the decoder's request."""
        params = {"do_remote_decode": True}
        answer = self.ask(prompt, max_tokens=1, kv_transfer_params=params, **body)
        return {"kv_transfer_params": answer["kv_transfer_params"], **body}

    def metric(self, name, **labels):
        text = self.get("/metrics").text
        lines = "\n".join(line for line in text.splitlines() if line.startswith(f"vllm:{name}{{"))
        return sum(
            sample.value
            for family in text_string_to_metric_families(lines)
            for sample in family.samples
            if labels.items() <= sample.labels.items()
        )

    def block_size(self):
        """With state-space layers, vLLM chooses its own."""
        return int(re.search(r'[{,]block_size="(\d+)"', self.get("/metrics").text)[1])

    def tokens(self, source):
        """Prompt tokens from "local_compute", "local_cache_hit" or "external_kv_transfer"."""
        return self.metric("prompt_tokens_by_source_total", source=source)

    def transfers(self, operation):
        return self.metric("netpath_transfer_seconds_count", operation=operation)

    def moved(self, operation):
        return self.metric("netpath_bytes_total", operation=operation)

    def failures(self, **labels):
        return self.metric("netpath_failures_total", **labels)

    def wait_until_free(self):
        eventually(lambda: not self.metric("kv_cache_usage_perc"), "all blocks to be free")


class NixlVllm(Vllm):
    """With vLLM's own connector, and netpath as NIXL's back end."""

    def __init__(self, name, model, plugin_dir, *options):
        config = {
            "kv_connector": "NixlConnector",
            "kv_role": "kv_both",
            "kv_connector_extra_config": {"backends": ["NETPATH"]},
        }
        self.environment = {
            "NIXL_PLUGIN_DIR": plugin_dir,
            "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
            "VLLM_NIXL_SIDE_CHANNEL_PORT": str(free_port()),
        }
        super().__init__(name, model, None, "--kv-transfer-config", json.dumps(config), *options)

    def traffic(self, direction):
        """The bytes that netpath's own counters show for the lanes of its processes."""
        shown = subprocess.check_output(["netpath", "stat", "--json"], timeout=LIMIT)
        return sum(
            flow["library"]["bytes"]
            for flow in json.loads(shown)["flows"]
            if flow["direction"] == direction and os.getpgid(flow["pid"]) == self.process.pid
        )


class Router(Api):
    def __init__(self, prefillers, decoders):
        port = free_port()
        command = [sys.executable, TOP / "examples" / "vllm" / "router.py", "--port", port]
        command += ["--prefill", *(f"http://{server.address}" for server in prefillers)]
        command += ["--decode", *(f"http://{server.address}" for server in decoders)]
        super().__init__("router", port, command)


class VllmRouter(Api):
    """The vLLM project's router, as it is set up for the NIXL connector."""

    def __init__(self, prefiller, decoder):
        port = free_port()
        command = ["vllm-router", "--vllm-pd-disaggregation", "--host", "127.0.0.1", "--port", port]
        command += ["--prefill", f"http://{prefiller.address}"]
        command += ["--decode", f"http://{decoder.address}", "--prometheus-port", free_port()]
        super().__init__("vllm-router", port, command)


class Store(Process):
    def __init__(self, name, folder):
        port = free_port()
        command = ["netpath", "store", "serve", "--dir", folder, "--listen", f"127.0.0.1:{port}"]
        super().__init__(name, port, command)
