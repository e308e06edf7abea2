# SPDX-License-Identifier: MIT
"""Servers share KV if, and only if, their weights and adapters have the same content.

vLLM's own prefix cache is on. The right answer is what a server computes under a new cache_salt.
"""

import contextlib
import itertools
import json
import random
import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
from servers import BLOCK, Store, Vllm, eventually

OPTIONS = ("kv_both", "--skip-tokenizer-init", "--kv-cache-memory-bytes", "4M")
UPDATES = ("--worker-extension-cls", "updates.Extension")
UPDATES += ("--weight-transfer-config", json.dumps({"backend": "tiny"}))
ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}}
_seeds = itertools.count()


class Server(Vllm):
    def __init__(self, name, folder, store, *options):
        settings = {"stores": [store.address], "lookup_timeout": 30}
        super().__init__(name, folder, *OPTIONS, *options, **settings)

    def control(self, path, **body):
        response = self.post(path, body)
        assert response.ok, response.text

    def call(self, method, **arguments):
        self.control("/collective_rpc", method=method, kwargs=arguments)

    def answer(self, prompt, **body):
        """Returns the tokens, once they are saved, and how many of the prompt's were loaded."""
        before = self.tokens("external_kv_transfer")
        answer = self.ask(prompt, return_token_ids=True, ignore_eos=True, **body)
        self.wait_until_free()
        return answer["choices"][0]["token_ids"], self.tokens("external_kv_transfer") - before

    def right(self, prompt, **body):
        return self.answer(prompt, cache_salt=uuid.uuid4().hex, **body)[0]


@pytest.fixture
def prompt():
    return random.Random(next(_seeds)).choices(range(tiny.VOCABULARY), k=3 * BLOCK + 1)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store("identity-store", tmp_path_factory.mktemp("store")) as store:
        yield store.wait()


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    return [tiny.write_model(tmp_path_factory.mktemp("model"), version) for version in range(2)]


@pytest.fixture(scope="module")
def servers(store, tmp_path_factory):
    """All start from one path, which has version 0 for the first and version 1 for the others."""
    folder = tmp_path_factory.mktemp("model")
    with contextlib.ExitStack() as stack:

        def start(name, *options):
            return stack.enter_context(Server(name, folder, store, *options))

        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("VLLM_SERVER_DEV_MODE", "1")
        patch.setenv("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "1")
        tiny.write_model(folder, 0)
        old = start("old-weights", "--enable-lora", *UPDATES).wait()
        tiny.write_model(folder, 1)
        new = start("new-weights", "--enable-lora", "-tp", 2)
        dummy = start("dummy-weights", "--load-format", "dummy")
        rope = start("other-rope", "--hf-overrides", json.dumps(ROPE))
        yield {"old": old, "new": new.wait(), "dummy": dummy.wait(), "rope": rope.wait()}


@pytest.fixture
def old(servers, versions):
    servers["old"].call("reload_weights", weights_path=versions[0])
    return servers["old"]


@pytest.fixture
def new(servers):
    return servers["new"]


def assert_shared(source, target, prompt, **body):
    """Through the store, and with a ticket."""
    tokens, _ = source.answer(prompt, **body)
    assert target.answer(prompt, **body) == (tokens, 3 * BLOCK)
    reads = target.transfers("read")
    ticket = source.prefill(prompt, cache_salt=uuid.uuid4().hex, **body)
    assert target.answer(prompt, **ticket) == (tokens, 3 * BLOCK)
    assert target.transfers("read") > reads


def assert_apart(source, target, prompt, **body):
    tokens, _ = source.answer(prompt, **body)
    right = target.right(prompt, **body)
    assert right != tokens
    assert target.answer(prompt, **body) == (right, 0)
    reads = target.transfers("read")
    ticket = source.prefill(prompt, cache_salt=uuid.uuid4().hex, **body)
    assert (target.answer(prompt, **ticket)[0], target.transfers("read")) == (right, reads)
    source.wait_until_free()


@pytest.mark.parametrize(
    ("source", "target"), [("old", "new"), ("new", "old"), ("dummy", "new"), ("rope", "new")]
)
def test_other_models_under_one_path_share_nothing(servers, prompt, source, target):
    assert_apart(servers[source], servers[target], prompt)


def reload_weights(server, folder):
    server.call("reload_weights", weights_path=folder)


def reload_in_a_pause(server, folder):
    server.control("/pause")
    reload_weights(server, folder)
    server.control("/resume")


def transfer_weights(server, folder):
    server.control("/pause?mode=keep&clear_cache=false")
    server.control("/start_weight_update")
    server.control("/update_weights", update_info={"version": 1})
    server.control("/finish_weight_update")
    server.control("/resume")


@pytest.mark.parametrize("update", [reload_weights, reload_in_a_pause, transfer_weights])
def test_an_update_at_run_time(old, new, versions, prompt, update):
    """Afterwards it also shares with a server of another path and tensor-parallel size."""
    before, _ = old.answer(prompt)
    update(old, versions[1])
    assert old.answer(prompt) == (new.right(prompt), 0) != (before, 0)
    assert_shared(old, new, prompt[::-1])
    assert_shared(new, old, prompt[1:] + prompt[:1])


def test_a_worker_extension_edits_a_weight(old, prompt):
    before, _ = old.answer(prompt)
    old.call("negate_a_norm")
    assert old.answer(prompt) == (old.right(prompt), 0) != (before, 0)


def test_a_request_that_straddles_an_update_leaves_nothing_behind(old, new, versions, prompt):
    body = {"prompt": prompt, "max_tokens": 400, "temperature": 0, "ignore_eos": True}
    body |= {"stream": True, "return_token_ids": True}
    with old.post("/v1/completions", body, stream=True) as response:
        lines = response.iter_lines()
        chunks = [next(lines)]
        old.control("/pause?mode=keep&clear_cache=false")
        assert old.metric("num_requests_running") == 1
        reload_weights(old, versions[1])
        old.control("/resume")
        chunks += lines
    old.wait_until_free()
    choices = [json.loads(line[6:])["choices"][0] for line in chunks if line.startswith(b"data: {")]
    history = prompt + [token for choice in choices for token in choice["token_ids"]]
    assert old.answer(prompt) == (new.right(prompt), 0)
    hits = old.tokens("local_cache_hit")
    assert old.answer(history) == (new.right(history), 0)
    assert old.tokens("local_cache_hit") - hits == 3 * BLOCK, "only those of the last request"


def test_a_pause_that_resets_the_cache_waits_for_a_load(old, new, versions, prompt):
    reload_weights(old, versions[1])
    ticket = new.prefill(prompt)
    with ThreadPoolExecutor(2) as threads:
        with new.frozen():
            answer = threads.submit(old.answer, prompt, **ticket)
            eventually(lambda: old.metric("kv_cache_usage_perc"), "the load to start")
            pause = threads.submit(old.control, "/pause?mode=keep")
            eventually(lambda: old.get("/is_paused").json()["is_paused"], "the pause to start")
        try:
            pause.result()
            reload_weights(old, versions[0])
        finally:
            old.control("/resume")
        assert answer.result()[0] == old.right(prompt) != new.right(prompt)


def test_a_reset_starts_new_keys(old, prompt):
    tokens, _ = old.answer(prompt)
    for reset, loaded in (("", 3 * BLOCK), ("?reset_external=true", 0), ("", 3 * BLOCK)):
        old.control(f"/reset_prefix_cache{reset}")
        assert old.answer(prompt) == (tokens, loaded)


@pytest.mark.parametrize("how", ["unload", "in place", "eviction"])
def test_an_adapter_is_replaced_under_its_name(old, new, versions, prompt, tmp_path, how):
    def load(server, name, folder, **body):
        server.control("/v1/load_lora_adapter", lora_name=name, lora_path=str(folder), **body)

    name, folder = uuid.uuid4().hex, tmp_path / "adapter"
    reload_weights(old, versions[1])
    load(new, name, tiny.write_adapter(tmp_path / "first", 1))
    load(old, name, tiny.write_adapter(folder, 1))
    assert_shared(old, new, prompt, model=name)
    before = old.right(prompt, model=name)

    tiny.write_adapter(folder, 2)
    if how == "unload":
        old.control("/v1/unload_lora_adapter", lora_name=name)
        load(old, name, folder)
    elif how == "in place":
        load(old, name, folder, load_inplace=True)
    else:  # the server has room for one, so it reads the files again for the next request
        load(old, f"not-{name}", tmp_path / "first")
    assert old.answer(prompt, model=name) == (old.right(prompt, model=name), 0) != (before, 0)
    assert_apart(old, new, prompt[::-1], model=name)
    load(new, name, folder, load_inplace=True)
    assert_shared(old, new, prompt[1:] + prompt[:1], model=name)


def test_a_quantized_mixture_of_experts_is_the_same_however_it_is_split(store, prompt, tmp_path):
    folder = tiny.write_mixture(tmp_path)
    with (
        Server("mixture-one-rank", folder, store) as one,
        Server("mixture-two-ranks", folder, store, "-tp", 2) as two,
        Server("mixture-two-engines", folder, store, "-dp", 2, "--enable-expert-parallel") as both,
    ):
        # Each rank rounds its own activations to 8 bits, so the tokens can differ.
        one.wait().answer(prompt)
        assert two.wait().answer(prompt)[1] == 3 * BLOCK
        # On the CPU, vLLM can start such engines but not run them.
        logs = one.log.read_text() + both.wait().log.read_text()
    identities = re.findall(r"the identity of the weights is (\w+)", logs)
    assert identities == [identities[0]] * 3
