# SPDX-License-Identifier: MIT
"""vLLM's own NixlConnector on the NETPATH back end, against one server with no connector."""

import os
import subprocess
import sys

import models
import pytest
from servers import BLOCK, LIMIT, LOGS, NixlVllm, Router, Vllm, concurrently, story

PROMPTS = [story(seed, 4 + seed % 10) for seed in range(24)]


@pytest.fixture(scope="module")
def expected():
    with Vllm("single", models.CHAT, None) as single:
        texts = concurrently(single.wait().complete, PROMPTS)
    assert len(set(texts)) > 15, "the answers must tell the prompts apart"
    return texts


@pytest.fixture(scope="module")
def servers(expected):
    command, environment = [sys.executable, "-m", "netpath.nixl"], {"XDG_CACHE_HOME": str(LOGS)}
    folder = subprocess.check_output(
        command, env=os.environ | environment, text=True, timeout=LIMIT
    )
    with (
        NixlVllm("nixl-prefiller", models.CHAT, folder.strip()) as prefiller,
        NixlVllm("nixl-decoder", models.CHAT, folder.strip()) as decoder,
        Router([prefiller], [decoder]) as router,
    ):
        yield prefiller.wait(), decoder.wait(), router.wait()


def test_20_concurrent_requests_are_moved_by_netpath_and_match(expected, servers):
    prefiller, decoder, router = servers
    answers = concurrently(router.ask, PROMPTS[:20])
    assert [each["choices"][0]["text"] for each in answers] == expected[:20]

    tokens = [each["usage"]["prompt_tokens"] for each in answers]
    assert decoder.tokens("external_kv_transfer") >= sum(tokens) - len(tokens)
    moved = sum(-(-each // BLOCK) for each in tokens) * BLOCK * models.CHAT_BYTES
    assert prefiller.traffic("send") == decoder.traffic("receive") == moved
    assert decoder.metric("nixl_bytes_transferred_sum") == moved
    prefiller.wait_until_free()
    assert "Releasing expired" not in prefiller.log.read_text(), "a notification was lost"


def test_a_prefiller_that_restarts_is_used_again(expected, servers):
    prefiller, decoder, router = servers
    assert router.complete(PROMPTS[20]) == expected[20]
    orphan = prefiller.prefill(PROMPTS[21])
    prefiller.kill()
    body = {"prompt": PROMPTS[21], "max_tokens": 12, **orphan}
    assert not decoder.post("/v1/completions", body).ok
    assert "netpath: agent" in decoder.log.read_text()

    prefiller.start()
    prefiller.wait()
    assert concurrently(router.complete, PROMPTS[22:]) == expected[22:]
    assert prefiller.traffic("send") > 0
