# SPDX-License-Identifier: MIT
"""All pods of examples/kubernetes but the agent, each at an address of its own."""

import itertools
import json
import os

import models
import pytest
from cluster import Cluster, eventually
from huggingface_hub.constants import HF_HUB_CACHE
from servers import BLOCK, story


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    # The image has this user, and a pod would download the model.
    (folder / "passwd").write_text("netpath:x:4000:4000::/home/netpath:/bin/sh\n")
    additions = ["--ro-bind", folder / "passwd", "/etc/passwd"]
    additions += ["--ro-bind", os.path.realpath(HF_HUB_CACHE), "/models"]
    additions += ["--setenv", "HF_HUB_CACHE", "/models", "--setenv", "HF_HUB_OFFLINE", "1"]
    with Cluster(folder, additions=additions) as made:
        # Kubernetes starts them in no order, so a server may find no store at first.
        made.start("router", "prefiller", "decoder")
        made.start("store")
        yield made


def complete(cluster, name, prompt, key, **body):
    [pod] = cluster.pods[name]
    body |= {"prompt": prompt, "temperature": 0, "max_tokens": 12}
    return pod.request(pod.workload.ports["http"], "/v1/completions", body, key)


def answer(cluster, name, prompt, **body):
    status, text = complete(cluster, name, prompt, cluster.secret["api-key"], **body)
    assert status == 200, text
    return json.loads(text)["choices"][0]["text"]


def moved(cluster, name, operation):
    return cluster.pods[name][0].metric("vllm:netpath_bytes_total", operation=operation)


def test_the_decoder_answers_from_the_prefiller_s_cache(cluster):
    prompt = story(1, 20)
    assert answer(cluster, "router", prompt) == answer(cluster, "decoder", prompt, cache_salt="a")
    assert moved(cluster, "decoder", "read") >= 4 * BLOCK * models.CHAT_BYTES
    assert cluster.pods["decoder"][0].metric("vllm:netpath_failures_total", kind="read") == 0


def test_one_server_loads_from_the_stores_what_the_other_saved(cluster):
    """A server does without stores that it has yet to find, or that a busy machine holds up."""
    prompts = (story(seed, 20) for seed in itertools.count(2))
    [decoder] = cluster.pods["decoder"]

    def loads():
        computed = answer(cluster, "decoder", prompt := next(prompts))
        eventually(lambda: not decoder.metric("vllm:kv_cache_usage_perc"), "the decoder to save")
        before = moved(cluster, "prefiller", "load")
        assert answer(cluster, "prefiller", prompt) == computed
        return moved(cluster, "prefiller", "load") - before >= 4 * BLOCK * models.CHAT_BYTES

    eventually(loads, "a load")
    assert sum(store.metric("netpath_store_hits_total") > 0 for store in cluster.pods["store"]) > 1


@pytest.mark.parametrize("name", ["router", "prefiller", "decoder"])
def test_a_request_needs_the_api_key(cluster, name):
    assert complete(cluster, name, "a", None)[0] == 401


def test_the_servers_stop_within_their_grace_period(cluster):
    assert [cluster.pods[name][0].stop() for name in ("prefiller", "decoder")] == [0, 0]
