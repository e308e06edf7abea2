# SPDX-License-Identifier: MIT
"""Prefix reuse from "netpath store serve". vLLM's own prefix cache is off."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import models
import pytest
from servers import BLOCK, Store, Vllm, concurrently, eventually, story

FIRST = story(1, 20)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store("store", tmp_path_factory.mktemp("store")) as store:
        yield store.wait()


@pytest.fixture(scope="module")
def server(store):
    # The cache has room for two long requests.
    options = ("--kv-cache-memory-bytes", "40M", "--no-enable-prefix-caching")
    settings = {"stores": [store.address], "lookup_timeout": 30}
    with Vllm("reuse", models.CHAT, "kv_both", *options, **settings) as server:
        yield server.wait()


def ask(server, prompt, salt, **body):
    """Returns the answer, once it is saved, and the number of tokens that were loaded."""
    before = server.tokens("external_kv_transfer")
    answer = server.ask(prompt, cache_salt=salt, return_token_ids=True, **body)["choices"][0]
    server.wait_until_free()
    return answer, server.tokens("external_kv_transfer") - before


def test_a_second_turn_loads_the_first_with_its_answer(server):
    first, loaded = ask(server, FIRST, "a", max_tokens=BLOCK + 1, ignore_eos=True)
    assert loaded == 0
    history = first["prompt_token_ids"] + first["token_ids"]
    prompt = history + first["prompt_token_ids"][:40]

    computed, loaded = ask(server, prompt, "another tenant")
    assert loaded == 0
    reused, loaded = ask(server, prompt, "a")
    assert loaded == (len(history) - 1) // BLOCK * BLOCK > len(first["prompt_token_ids"])
    assert reused["token_ids"] == computed["token_ids"]
    moved = server.metric("netpath_bytes_total", operation="load", path="store")
    assert server.metric("netpath_traffic_bytes_total", counter="rx") >= moved
    assert moved == loaded * models.CHAT_BYTES
    assert server.metric("netpath_bytes_total", operation="save") > moved
    assert server.metric("prompt_tokens_cached_by_source_total", source="disk") == loaded
    assert server.failures() == 0


def test_a_request_that_ends_at_a_stop_string_is_saved(server):
    """The API server finds the string, and aborts the request in the engine."""
    first, _ = ask(server, FIRST, "stop", max_tokens=100, stop=".")
    assert first["stop_reason"] == "."
    again, loaded = ask(server, FIRST, "stop", max_tokens=100, stop=".")
    assert again["text"] == first["text"]
    assert loaded == (len(first["prompt_token_ids"]) - 1) // BLOCK * BLOCK


def test_preempted_requests_load_again(server):
    def complete(prompt):
        return server.complete(prompt, max_tokens=2 * BLOCK, ignore_eos=True)

    prompts = [story(seed, 18) for seed in range(10, 15)]
    computed = concurrently(complete, prompts)
    server.wait_until_free()
    preemptions, loads = server.metric("num_preemptions_total"), server.transfers("load")
    assert concurrently(complete, prompts) == computed
    assert server.metric("num_preemptions_total") > preemptions
    assert server.transfers("load") > loads + len(prompts)
    server.wait_until_free()


def test_the_store_stops_under_a_queued_request(server, store):
    prompt = story(2, 40)
    computed, _ = ask(server, prompt, "queued")
    assert len(computed["prompt_token_ids"]) > 8 * BLOCK
    # These two leave too few blocks for the third, which waits with the store's answer in hand.
    long = {"prompt": story(3, 40), "max_tokens": 150, "ignore_eos": True, "stream": True}
    with contextlib.ExitStack() as blockers, ThreadPoolExecutor(1) as thread:
        for salt in "12":
            response = server.post("/v1/completions", long | {"cache_salt": salt}, stream=True)
            blockers.callback(response.close)
            next(lines := response.iter_lines())
            blockers.callback(lines.close)
        queued = thread.submit(server.complete, prompt, cache_salt="queued")
        eventually(lambda: server.metric("num_requests_waiting"), "the request to queue")
        steps = server.metric("iteration_tokens_total_count")
        eventually(lambda: server.metric("iteration_tokens_total_count") > steps + 3, "its lookup")
        store.kill()
        blockers.close()
        assert queued.result() == computed["text"]
    assert server.failures(kind="load") >= 1
    store.start()
    eventually(lambda: ask(server, prompt, "queued")[1], "the store to be used again")


def test_the_store_is_killed_and_restarted(server, store):
    computed, _ = ask(server, FIRST, "b")
    failures = server.failures(kind="lookup")
    store.kill()
    answer, loaded = ask(server, FIRST, "b")
    assert (answer["text"], loaded) == (computed["text"], 0)
    assert server.failures(kind="lookup") == failures + 1

    def loads_again():
        answer, loaded = ask(server, FIRST, "b")
        assert answer["text"] == computed["text"]
        return loaded

    store.start()
    eventually(loads_again, "the store to be used again")
