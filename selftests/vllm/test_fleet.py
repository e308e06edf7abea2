# SPDX-License-Identifier: MIT
"""Two servers of a Gemma-3 on three stores, and Dynamo's indexer on the events of the first."""

import contextlib
import itertools
import json
import os
import random
import signal
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import families
import pytest
from servers import BLOCK, Api, Store, Vllm, eventually, free_port

import netpath

OPTIONS = ("kv_both", "--skip-tokenizer-init", "--served-model-name", "tiny")
# Room for about four requests, so that others wait and are preempted.
OPTIONS += ("--kv-cache-memory-bytes", "2M")
BLOCKS = 10
_seeds = itertools.count()


class Indexer(Api):
    def __init__(self, endpoint):
        port = free_port()
        self.environment = {"PYTHONPATH": os.environ["DYNAMO_SITE"]}
        command = [sys.executable, "-m", "dynamo.indexer", "--port", port, "--block-size", BLOCK]
        super().__init__("indexer", port, [*command, "--workers", f"1={endpoint}"])

    def tokens(self, prompt):
        """Of the prompt, how many it believes to be in the server's memory, and how many stored."""
        answer = self.post("/query", {"token_ids": prompt, "model_name": "default"}).json()
        found = answer["instances"].get("1", {})
        return found.get("gpu", 0), found.get("disk", 0)


def new_prompt():
    return random.Random(next(_seeds)).choices(range(1, families.VOCABULARY), k=BLOCKS * BLOCK + 1)


def answer(server, prompt, **body):
    body = {"return_token_ids": True, "ignore_eos": True} | body
    return server.ask(prompt, **body)["choices"][0]["token_ids"]


def loaded(server, prompt, right):
    before = server.tokens("external_kv_transfer")
    assert answer(server, prompt) == right
    server.wait_until_free()
    return server.tokens("external_kv_transfer") - before


def saved(server):
    """A new prompt and its answer."""
    right = answer(server, prompt := new_prompt())
    server.wait_until_free()
    return prompt, right


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder, endpoint = tmp_path_factory.mktemp("fleet"), f"tcp://127.0.0.1:{free_port()}"
    events = {"enable_kv_cache_events": True, "endpoint": endpoint.replace("127.0.0.1", "*")}
    model = families.write(folder / "model", "gemma3_text")
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        stores = [start(Store(f"fleet-store-{n}", folder / str(n))).wait() for n in range(3)]
        settings = {"stores": [store.address for store in stores], "lookup_timeout": 4}
        patch = start(pytest.MonkeyPatch.context())
        patch.setenv("VLLM_SERVER_DEV_MODE", "1")
        patch.setenv("VLLM_HOST_IP", "127.0.0.2")
        first = start(
            Vllm(
                "fleet-first", model, *OPTIONS, "--kv-events-config", json.dumps(events), **settings
            )
        )
        second = start(
            Vllm("fleet-second", model, *OPTIONS, "--worker-cls", "workers.Patched", **settings)
        )
        indexer = start(Indexer(endpoint))
        yield types.SimpleNamespace(
            first=first.wait(),
            second=second.wait(),
            indexer=indexer.wait(),
            stores=stores,
            cluster=start(netpath.Store.connect(start(netpath.Context()), settings["stores"])),
        )


def test_a_server_listens_at_vllm_s_own_address(fleet):
    params = fleet.first.prefill(prompt := new_prompt())
    host, port = (params["kv_transfer_params"][f"remote_{name}"] for name in ("host", "port"))
    assert host == "127.0.0.2" and f"at {host}:{port}" in fleet.first.log.read_text()
    answer(fleet.second, prompt, **params)
    assert fleet.second.transfers("read") == 1


def test_a_hold_outlasts_a_reset_of_the_cache(fleet):
    server, (prompt, right) = fleet.second, saved(fleet.second)
    ticket = server.prefill(held := new_prompt())
    assert server.post("/reset_prefix_cache?reset_running_requests=true", {}).ok
    before, reads = server.tokens("local_cache_hit"), fleet.first.transfers("read")
    assert answer(server, prompt) == right
    assert server.tokens("local_cache_hit") == before
    assert answer(fleet.first, held, **ticket) == answer(server, held)
    assert fleet.first.transfers("read") == reads + 1


def test_blocks_outlast_a_patch_upgrade(fleet):
    assert loaded(fleet.second, *saved(fleet.first)) == BLOCKS * BLOCK


def test_a_router_learns_what_the_stores_hold_and_lose(fleet):
    def believes(tokens):
        answer(fleet.first, [1], max_tokens=1)  # vLLM publishes only when it steps
        return fleet.indexer.tokens(prompt) == tokens

    eventually(lambda: any(fleet.indexer.tokens(saved(fleet.first)[0])), "the subscription", 60)
    prompt, _ = saved(fleet.first)
    for _ in range(12):  # until vLLM's own cache has lost it
        saved(fleet.first)
    eventually(lambda: believes((0, BLOCKS * BLOCK)), "the stored blocks", 30)
    assert fleet.cluster.drop("tiny") > 0
    eventually(lambda: believes((0, 0)), "the blocks to be withdrawn", 30)


@pytest.mark.parametrize("level", [1, 2])
def test_a_server_that_has_slept_has_its_blocks_in_the_stores(fleet, level):
    """On the CPU the memory stays mapped, but the connector lets go of it all the same."""
    server, (prompt, right) = fleet.second, saved(fleet.second)
    assert server.post(f"/sleep?level={level}", {}).ok
    with pytest.raises(OSError):  # a step while it sleeps
        server.post("/v1/completions", {"prompt": prompt}, timeout=1)
    for tag in ("weights", "kv_cache"):
        assert server.post(f"/wake_up?tags={tag}", {}).ok
    assert loaded(server, prompt, right) == BLOCKS * BLOCK
    prompt, reads = new_prompt(), fleet.first.transfers("read")
    assert answer(fleet.first, prompt, **server.prefill(prompt)) == answer(server, prompt)
    assert fleet.first.transfers("read") == reads + 1
    assert fleet.first.failures() == server.failures() == 0


def test_each_store_holds_a_third(fleet):
    for _ in range(20):
        saved(fleet.first)
    with netpath.Context() as context:
        held = [netpath.Store.connect(context, each.address).stats().bytes for each in fleet.stores]
    assert held == pytest.approx([sum(held) / 3] * 3, rel=0.1)


def test_a_store_that_hangs_holds_up_one_request(fleet):
    prompt, right = saved(fleet.first)
    with fleet.stores[0].frozen():
        loaded(fleet.second, prompt, right)
        started = time.monotonic()
        for _ in range(5):
            saved(fleet.second)
        assert time.monotonic() - started < 8  # each lookup would wait for 2 s, and each save 10


def test_a_store_is_killed_under_load(fleet):
    cases = [(p, answer(fleet.first, p, max_tokens=70)) for p in (new_prompt() for _ in range(12))]
    stop = threading.Event()

    def client(number):
        server = (fleet.first, fleet.second)[number % 2]
        for prompt, right in itertools.cycle(random.Random(number).sample(cases, len(cases))):
            assert answer(server, prompt, max_tokens=70) == right
            if stop.is_set():
                return

    def wait_for_loads():
        goal = fleet.second.transfers("load") + 12

        def is_done():
            assert not any(each.done() and each.result() for each in clients)
            return fleet.second.transfers("load") >= goal

        eventually(is_done, "loads from the stores")

    with ThreadPoolExecutor(12) as threads:
        clients = [threads.submit(client, number) for number in range(12)]
        try:
            wait_for_loads()
            fleet.stores[1].signal(signal.SIGKILL)
            wait_for_loads()
        finally:
            stop.set()
        for each in clients:
            each.result()
    for server in (fleet.first, fleet.second):
        server.wait_until_free()
    assert loaded(fleet.second, *saved(fleet.first)) == BLOCKS * BLOCK
