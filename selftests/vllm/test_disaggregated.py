# SPDX-License-Identifier: MIT
"""A prefiller and a decoder behind the router, against one server with no connector.

A new cache_salt keeps a prompt from hitting what vLLM cached in an earlier case.
"""

import itertools
import json
import select
import socket
import struct
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import models
import pytest
import requests
from servers import BLOCK, Router, Vllm, VllmRouter, concurrently, eventually, free_port, story

PROMPTS = [story(seed, 4 + seed % 10) for seed in range(20)]
CHAT = {"messages": [{"role": "user", "content": PROMPTS[5]}], "temperature": 0, "max_tokens": 12}
# Beyond any case, so blocks that become free were released, and did not expire.
LEASE = 3600


def salt():
    return uuid.uuid4().hex


@pytest.fixture(scope="module")
def servers():
    settings = {"port": free_port(), "kv_lease_duration": LEASE}
    with (
        Vllm("prefiller", models.CHAT, "kv_producer", **settings) as prefiller,
        Vllm("decoder", models.CHAT, "kv_consumer") as decoder,
    ):
        yield prefiller.wait(), decoder.wait()


@pytest.fixture(scope="module")
def prefiller(servers):
    return servers[0]


@pytest.fixture(scope="module")
def decoder(servers):
    return servers[1]


@pytest.fixture(scope="module")
def router(prefiller, decoder):
    with Router([prefiller], [decoder]) as router:
        yield router.wait()


@pytest.fixture(scope="module")
def expected():
    with Vllm("single", models.CHAT, None) as single:
        texts = concurrently(single.wait().complete, PROMPTS)
        chat = single.post("/v1/chat/completions", CHAT).json()["choices"][0]["message"]["content"]
    assert len(set(texts)) > 15, "the answers must tell the prompts apart"
    return dict(zip(PROMPTS, texts, strict=True)) | {"chat": chat}


def test_20_concurrent_requests_are_transferred_and_match(expected, router, prefiller, decoder):
    answers = concurrently(router.ask, PROMPTS)
    assert [each["choices"][0]["text"] for each in answers] == [expected[p] for p in PROMPTS]

    loaded = [each["usage"]["prompt_tokens"] - 1 for each in answers]
    assert decoder.tokens("external_kv_transfer") == sum(loaded)
    assert decoder.tokens("local_compute") == len(PROMPTS)
    moved = sum(-(-tokens // BLOCK) for tokens in loaded) * BLOCK * models.CHAT_BYTES
    for name in ("netpath_bytes_total", "netpath_bounced_bytes_total"):
        assert decoder.metric(name, operation="read", path="tcp") == moved
    assert decoder.transfers("read") == len(PROMPTS)
    assert decoder.metric("netpath_transfer_seconds_sum") > 0
    assert decoder.failures() == prefiller.failures() == 0
    prefiller.wait_until_free()
    assert prefiller.metric("netpath_traffic_bytes_total", counter="tx") == moved
    eventually(lambda: "read over tcp: bounced bytes=" in decoder.log.read_text(), "vLLM's log")


def test_the_vllm_project_s_router(expected, prefiller, decoder):
    def complete(prompt):
        return router.complete(prompt, model=models.CHAT, cache_salt=salt())

    reads, computed = decoder.transfers("read"), decoder.tokens("local_compute")
    with VllmRouter(prefiller, decoder) as router:
        router.wait()
        assert concurrently(complete, PROMPTS[:8]) == [expected[each] for each in PROMPTS[:8]]
    assert decoder.transfers("read") - reads == decoder.tokens("local_compute") - computed == 8
    prefiller.wait_until_free()


def test_a_streamed_chat(expected, router, decoder):
    reads = decoder.transfers("read")
    lines = router.post("/v1/chat/completions", CHAT | {"stream": True}).text.splitlines()
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    text = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    assert (text, decoder.transfers("read")) == (expected["chat"], reads + 1)


def test_several_samples_share_one_ticket(router, prefiller, decoder):
    body = {"n": 3, "temperature": 1, "seed": 1}
    before = decoder.tokens("external_kv_transfer")
    choices = router.ask(PROMPTS[2], cache_salt=salt(), **body)["choices"]
    assert decoder.tokens("external_kv_transfer") > before
    alone = decoder.ask(PROMPTS[2], cache_salt=salt(), **body)["choices"]
    assert [each["text"] for each in choices] == [each["text"] for each in alone]
    prefiller.wait_until_free()


def test_only_what_the_decoder_lacks_is_read(expected, router, prefiller, decoder):
    prompt, body = PROMPTS[9], {"cache_salt": salt()}
    decoder.complete(prompt[: len(prompt) // 2], **body)
    before = decoder.tokens("external_kv_transfer")
    answer = router.ask(prompt, **body)
    assert answer["choices"][0]["text"] == expected[prompt]
    loaded = decoder.tokens("external_kv_transfer") - before
    assert loaded == answer["usage"]["prompt_tokens"] - 1 - BLOCK
    prefiller.wait_until_free()


def test_another_prompt_s_ticket_gives_none_of_its_cache(expected, prefiller, decoder):
    failures, reads = decoder.failures(kind="ticket"), decoder.transfers("read")
    body = prefiller.prefill(PROMPTS[3], cache_salt=salt())
    assert decoder.complete(PROMPTS[13], **body) == expected[PROMPTS[13]]
    assert (decoder.failures(kind="ticket"), decoder.transfers("read")) == (failures + 1, reads)
    assert "its ticket is for another prompt" in decoder.log.read_text()
    assert decoder.complete(PROMPTS[3], **body) == expected[PROMPTS[3]]
    prefiller.wait_until_free()


def test_a_sample_that_comes_after_the_release_is_computed(expected, prefiller, decoder):
    """With n above 1, the last of a ticket's requests can be this late."""
    prompt, failures = PROMPTS[4], decoder.failures(kind="read")
    body = prefiller.prefill(prompt, cache_salt=salt())
    assert decoder.complete(prompt, **body) == expected[prompt]
    prefiller.wait_until_free()
    choices = decoder.ask(prompt, n=3, temperature=1, top_k=1, **body)["choices"]
    assert [each["text"] for each in choices] == [expected[prompt]] * 3
    assert decoder.failures(kind="read") > failures


def test_a_list_of_prompts(expected, router, prefiller, decoder):
    prompts, reads = PROMPTS[5:8], decoder.transfers("read")
    body = prefiller.prefill(prompts[0], cache_salt=salt())
    for answer in (decoder.ask(prompts, **body), router.ask(prompts, cache_salt=salt())):
        assert [each["text"] for each in answer["choices"]] == [expected[p] for p in prompts]
    assert decoder.transfers("read") == reads + 1
    prefiller.wait_until_free()


def test_an_address_that_no_prefiller_issued_is_not_called(expected, prefiller, decoder):
    prompt, failures = PROMPTS[0], decoder.failures(kind="ticket")
    body = prefiller.prefill(prompt, cache_salt=salt())
    params = body["kv_transfer_params"]
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        address = bytearray.fromhex(params["netpath_workers"][0][0])
        struct.pack_into("<H", address, 12, bystander.getsockname()[1])
        altered = params | {"netpath_workers": [[address.hex()]]}
        unsigned = {name: value for name, value in altered.items() if name != "netpath_signature"}
        for bad in (altered, unsigned, {"do_remote_prefill": True, "netpath_hold": ["x"]}):
            assert (
                decoder.complete(prompt, **body | {"kv_transfer_params": bad}) == expected[prompt]
            )
        assert decoder.failures(kind="ticket") == failures + 3
        assert decoder.complete(prompt, **body) == expected[prompt]
        prefiller.wait_until_free()
        assert not select.select([bystander], [], [], 0)[0]


def test_a_request_that_the_decoder_rejects_frees_its_blocks(prefiller, decoder):
    body = prefiller.prefill(PROMPTS[1], cache_salt=salt())
    eventually(lambda: prefiller.metric("kv_cache_usage_perc"), "the hold to show")
    response = decoder.post("/v1/completions", {"prompt": PROMPTS[1], "max_tokens": 9999, **body})
    assert response.status_code == 400
    prefiller.wait_until_free()


def test_a_frozen_prefiller_stalls_only_its_own_requests(expected, prefiller, decoder):
    stuck, aborted, other = PROMPTS[:3]
    bodies = {prompt: prefiller.prefill(prompt, cache_salt=salt()) for prompt in (stuck, aborted)}
    with prefiller.frozen(), ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(decoder.complete, stuck, **bodies[stuck])
        with pytest.raises(requests.Timeout):
            decoder.post("/v1/completions", {"prompt": aborted, **bodies[aborted]}, timeout=1)
        text = decoder.complete(other, max_tokens=2)
        assert text and expected[other].startswith(text) and not waiting.done()
        assert waiting.result() == expected[stuck]
        decoder.wait_until_free()


def test_the_prefiller_is_killed_and_restarted_under_load(expected, router, prefiller, decoder):
    stop, answers = threading.Event(), []

    def client(first):
        for prompt in itertools.cycle(PROMPTS[first::4]):
            answers.append((prompt, router.complete(prompt, cache_salt=salt())))
            if stop.wait(0.5):
                return

    def wait_for_reads():
        goal = decoder.transfers("read") + 4
        eventually(lambda: decoder.transfers("read") >= goal, "reads from the prefiller")

    failures = decoder.failures(kind="read")
    # These are sure to be caught by the kill, whichever of the clients' requests are.
    orphans = [(prompt, prefiller.prefill(prompt, cache_salt=salt())) for prompt in PROMPTS[:4]]
    with ThreadPoolExecutor(4) as threads:
        clients = [threads.submit(client, first) for first in range(4)]
        try:
            wait_for_reads()
            prefiller.kill()
            answers += [(prompt, decoder.complete(prompt, **body)) for prompt, body in orphans[:2]]
            prefiller.start()
            prefiller.wait()
            wait_for_reads()
            # The same port and the same block ids, which now hold other prompts.
            answers += [(prompt, decoder.complete(prompt, **body)) for prompt, body in orphans[2:]]
        finally:
            stop.set()
        for each in clients:
            each.result()

    assert len(answers) >= 12
    assert [text for _, text in answers] == [expected[prompt] for prompt, _ in answers]
    assert decoder.failures(kind="read") >= failures + len(orphans)
    assert decoder.process.poll() is None
    prefiller.wait_until_free()
    decoder.wait_until_free()
