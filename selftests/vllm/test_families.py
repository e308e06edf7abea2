# SPDX-License-Identifier: MIT
"""Each kind of KV cache, by transfer and from a store, against one server with no connector."""

import contextlib
import random
import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import families
import pytest
from servers import LIMIT, Store, Vllm, concurrently, eventually

OPTIONS = ("--skip-tokenizer-init", "--kv-cache-memory-bytes", "32M", "--max-model-len", 1024)
OPTIONS += ("--worker-cls", "workers.Mended")
# With or without a connector, the CPU has Qwen3-Next's kernels only for bfloat16, and
# gets MLA wrong with its own rotary kernel.
FAMILY_OPTIONS = {
    "qwen3_next": ("--dtype", "bfloat16"),
    "deepseek_v2": ("--compilation-config", '{"custom_ops": ["none"]}'),
}
# They end where a chunk does, where a window has just left a block, and one token after a block.
LENGTHS = (384, 352, 321, 577, 610)
TOKENS = 6


class Fleet(contextlib.ExitStack):
    """``one`` and ``two`` have that many ranks, and share the store."""

    def __init__(self, family, folder):
        super().__init__()
        self.family = family
        self.model = families.write(folder / "model", family)
        self.options = (*OPTIONS, *FAMILY_OPTIONS.get(family, ()))
        self.tolerance = 0.2 if "bfloat16" in self.options else 0.005
        self.store = Store("families-store", folder / "store")
        self.enter_context(self.store)

    def start(self, name, *options, role="kv_both", stores=True):
        name = f"{self.family}-{name}"
        settings = {"stores": [self.store.address] * stores, "lookup_timeout": 30}
        return self.enter_context(Vllm(name, self.model, role, *self.options, *options, **settings))

    def choose_prompts(self):
        """Those for which rounding cannot change the choice of a token."""
        self.prompts = []
        for length in LENGTHS:
            generator = random.Random(length)
            for _ in range(300):
                prompt = generator.choices(range(1, families.VOCABULARY), k=length)
                if answer(self.single, prompt)["margin"] > self.tolerance:
                    break
            else:
                pytest.fail("the model is never sure of its answer")
            self.prompts.append(prompt)

    def check(self, server, prompt, **body):
        """Returns how many of the prompt's tokens the server has loaded for the right answer."""
        before = server.tokens("external_kv_transfer")
        found, right = answer(server, prompt, **body), answer(self.single, prompt)
        assert found["tokens"] == right["tokens"]
        assert found["logprobs"] == pytest.approx(right["logprobs"], abs=self.tolerance)
        server.wait_until_free()
        return server.tokens("external_kv_transfer") - before

    def transfer(self, prefiller, decoder):
        for prompt in self.prompts:
            ticket = prefiller.prefill(prompt, cache_salt=salt())
            reads = decoder.transfers("read")
            assert self.check(decoder, prompt, **ticket) == len(prompt) - 1
            assert decoder.transfers("read") > reads
        prefiller.wait_until_free()
        assert prefiller.failures() == decoder.failures() == 0

    def reuse(self, first, second):
        for prompt in self.prompts:
            body = {"cache_salt": salt()}
            assert self.check(first, prompt, **body) == 0
            loads = second.transfers("load")
            loaded = self.check(second, prompt, **body)
            assert loaded == (len(prompt) - 1) // second.block_size() * second.block_size() > 0
            assert second.transfers("load") > loads
        assert first.failures() == second.failures() == 0


def salt():
    return uuid.uuid4().hex


def answer(server, prompt, **body):
    body = {"cache_salt": salt(), "max_tokens": TOKENS, "ignore_eos": True} | body
    body |= {"logprobs": 2, "return_token_ids": True, "return_tokens_as_token_ids": True}
    choice = server.ask(prompt, **body)["choices"][0]
    best = [sorted(step.values())[-2:] for step in choice["logprobs"]["top_logprobs"]]
    return {
        "tokens": choice["token_ids"],
        "logprobs": choice["logprobs"]["token_logprobs"],
        "margin": min(first - second for second, first in best),
    }


@pytest.fixture(scope="module", params=families.CONFIGS)
def fleet(request, tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        Fleet(request.param, tmp_path_factory.mktemp("fleet")) as fleet,
    ):
        patch.setenv("VLLM_SERVER_DEV_MODE", "1")
        fleet.single = fleet.start("single", role=None)
        fleet.one = fleet.start("one")
        fleet.two = fleet.start("two", "-tp", 2)
        for server in (fleet.single, fleet.one, fleet.two):
            server.wait()
        fleet.choose_prompts()
        yield fleet


def test_the_cache_is_as_large_as_without_the_connector(fleet):
    sizes = [
        re.search(r"KV cache size: ([\d,]+) tokens", server.log.read_text())[1]
        for server in (fleet.single, fleet.one)
    ]
    assert sizes[0] == sizes[1]


def test_a_transfer(fleet):
    fleet.transfer(fleet.one, fleet.two)
    fleet.transfer(fleet.two, fleet.one)
    if fleet.family == "deepseek_v2":
        assert fleet.two.moved("read") == fleet.one.moved("read"), "its ranks need one copy"


def test_the_store(fleet):
    fleet.reuse(fleet.one, fleet.two)
    fleet.reuse(fleet.two, fleet.one)
    if fleet.family == "deepseek_v2":
        assert fleet.two.moved("load") == fleet.one.moved("load"), "its ranks need one copy"


def test_a_server_with_no_prefix_cache(fleet):
    """vLLM then keeps a state in another way, and never one that a store could have."""
    has_state = fleet.family in ("qwen3_next", "falcon_h1")
    with contextlib.ExitStack() as servers:
        options = "--no-enable-prefix-caching"
        plain = servers.enter_context(fleet.start("uncached", options, stores=not has_state))
        if has_state:
            refused = servers.enter_context(fleet.start("refused", options))
            assert refused.process.wait(LIMIT)
            assert "use --enable-prefix-caching" in refused.log.read_text()
        fleet.transfer(plain.wait(), fleet.two)
        fleet.transfer(fleet.one, plain)


def test_samples_move_the_prompt_once(fleet):
    prompt, decoder = fleet.prompts[-1], fleet.one
    moved = []
    for samples in (1, 4):
        before = decoder.moved("read")
        ticket = fleet.two.prefill(prompt, cache_salt=salt())
        body = {"n": samples, "temperature": 1, "top_k": 1, "max_tokens": TOKENS, **ticket}
        with ThreadPoolExecutor(1) as thread, fleet.two.frozen():  # until all have arrived
            asked = thread.submit(
                decoder.ask, prompt, return_token_ids=True, ignore_eos=True, **body
            )
            eventually(lambda n=samples: decoder.metric("num_requests_waiting") == n, "the samples")
        choices = asked.result()["choices"]
        tokens = answer(fleet.single, prompt)["tokens"]
        assert [choice["token_ids"] for choice in choices] == [tokens] * samples
        decoder.wait_until_free()
        moved.append(decoder.moved("read") - before)
    assert moved[0] == moved[1] > 0
    fleet.two.wait_until_free()


def test_stages_and_block_sizes(fleet):
    """The stages have other layers than the server that they meet, and few, larger blocks."""
    small = "--block-size", 64, "--kv-cache-memory-bytes", "6M"
    with fleet.start("stages", "-pp", 2, *small) as stages:
        fleet.transfer(stages.wait(), fleet.two)
        fleet.transfer(fleet.one, stages)
        prompt, body = fleet.prompts[-1], {"cache_salt": salt()}
        assert fleet.check(stages, prompt, **body) == 0
        assert stages.post("/reset_prefix_cache", {}).ok
        assert fleet.check(stages, prompt, **body) > len(prompt) // 2
        prompts = fleet.prompts * 4
        found = concurrently(
            lambda p: answer(stages, p, **fleet.one.prefill(p, cache_salt=salt())), prompts
        )
        assert [each["tokens"] for each in found] == [
            answer(fleet.single, prompt)["tokens"] for prompt in prompts
        ]
        stages.wait_until_free()
        assert stages.failures(kind="read") == 0
