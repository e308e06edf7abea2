# SPDX-License-Identifier: MIT
"""A server with two engines of one rank, and one with two ranks, as prefillers and decoders.

vLLM's own prefix cache is off, so whatever is not computed came through the connector.
"""

import models
import pytest
from servers import BLOCK, Router, Store, Vllm, concurrently, eventually, story

PROMPTS = [story(seed, 4 + seed % 10) for seed in range(8)]
OPTIONS = ("kv_both", "--no-enable-prefix-caching")
LEASE = 15


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store("parallel-store", tmp_path_factory.mktemp("store")) as store:
        yield store.wait()


@pytest.fixture(scope="module")
def servers(store):
    settings = {"stores": [store.address], "lookup_timeout": 30}
    with (
        Vllm("one-rank", models.DIVISIBLE, *OPTIONS, "-dp", 2, kv_lease_duration=LEASE) as one,
        Vllm("two-ranks", models.DIVISIBLE, *OPTIONS, "-tp", 2, **settings) as two,
    ):
        yield {1: one.wait(), 2: two.wait()}


@pytest.fixture(scope="module")
def expected(servers):
    texts = concurrently(servers[1].complete, PROMPTS)
    assert len(set(texts)) > 5, "the answers must tell the prompts apart"
    assert servers[1].tokens("external_kv_transfer") == 0
    assert servers[2].complete(PROMPTS[0], cache_salt="alone") == texts[0]
    return texts


@pytest.mark.parametrize(("prefill_ranks", "decode_ranks"), [(1, 2), (2, 1), (2, 2)])
def test_tensor_parallel_sizes(servers, expected, prefill_ranks, decode_ranks):
    prefiller, decoder = servers[prefill_ranks], servers[decode_ranks]
    reads = decoder.transfers("read")
    with Router([prefiller], [decoder]) as router:
        assert concurrently(router.wait().complete, PROMPTS) == expected
    assert decoder.transfers("read") == reads + len(PROMPTS) * decode_ranks
    prefiller.wait_until_free()
    assert decoder.failures() == prefiller.failures() == 0


def test_several_prefillers_and_decoders(servers, expected):
    one, two = servers.values()
    reads = one.transfers("read"), two.transfers("read")
    with Router([one, two], [one, one, two, two]) as router:
        assert concurrently(router.wait().complete, PROMPTS) == expected
    assert (one.transfers("read"), two.transfers("read")) == (reads[0] + 4, reads[1] + 4 * 2)


def test_two_ranks_load_from_a_store(servers, expected):
    server, body = servers[2], {"cache_salt": "stored"}
    server.complete(PROMPTS[7], **body)
    server.wait_until_free()
    before = server.tokens("external_kv_transfer")
    answer = server.ask(PROMPTS[7], **body)
    assert answer["choices"][0]["text"] == expected[7]
    loaded = server.tokens("external_kv_transfer") - before
    assert loaded == (answer["usage"]["prompt_tokens"] - 1) // BLOCK * BLOCK > 0


def test_an_expired_hold_is_computed_again(servers, expected):
    prefiller, decoder = servers.values()
    body = prefiller.prefill(PROMPTS[7])
    eventually(lambda: prefiller.failures(kind="hold"), "the hold to expire")
    prefiller.wait_until_free()
    concurrently(prefiller.complete, PROMPTS[:7])
    assert decoder.complete(PROMPTS[7], **body) == expected[7]
    assert decoder.failures(kind="read") == 2
