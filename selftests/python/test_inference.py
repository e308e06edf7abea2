# SPDX-License-Identifier: MIT
"""examples/disaggregated on a real model, over loopback and from BAR to BAR in the VM."""

import contextlib
import importlib.util
import json
import mmap
import os
import pathlib
import re
import signal
import subprocess
import tempfile

import inference
import pytest
import torch
import transformers
from support import LIMIT

import netpath

TOP = inference.EXAMPLE.parents[1]
MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")
PROMPTS = {"short": inference.SHORT_PROMPT, "long": inference.LONG_PROMPT}
TOKENS = 24

spec = importlib.util.spec_from_file_location("model", inference.EXAMPLE / "model.py")
example = importlib.util.module_from_spec(spec)
spec.loader.exec_module(example)


@pytest.fixture(scope="module")
def name():
    """Not every mirror of the hub has the first."""
    try:
        transformers.AutoConfig.from_pretrained(MODELS[0])
    except OSError:
        return MODELS[1]
    return MODELS[0]


@pytest.fixture(scope="module")
def references(name):
    """Each prompt's tokens, and those that one process generates from them."""
    network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompts = {length: tokenizer(text).input_ids for length, text in PROMPTS.items()}
    assert len(prompts["short"]) < example.BLOCK_TOKENS and len(prompts["long"]) > 600
    return {
        length: (prompt, inference.single_process(network, prompt, TOKENS))
        for length, prompt in prompts.items()
    }


@pytest.fixture(scope="module")
def address(name, references):
    with inference.prefill_process("--model", name) as (_, address):
        yield address


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return inference.save_random_llama(tmp_path_factory.mktemp("llama"))


@pytest.mark.parametrize("length", PROMPTS)
def test_greedy_output_is_that_of_one_process(name, references, address, length):
    prompt, expected = references[length]
    result = inference.decode(
        address, "--model", name, "--prompt", PROMPTS[length], "--tokens", TOKENS
    )
    assert result["tokens"] == expected and len(set(expected)) > 4
    assert result["prompt_tokens"] == len(prompt)
    assert sum(result["seconds"].values()) == pytest.approx(result["ttft_seconds"])


def test_the_demo_prints_where_the_time_goes(tiny):
    result = inference.run("demo.py", "--model", tiny, "--tokens", 4)
    assert result.returncode == 0, result.stderr
    steps = re.findall(r"^ *([a-z ]+?) +[0-9.]+ (?:ms|tokens/s)$", result.stdout, re.MULTILINE)
    parts = ["tokenize", "prefill", "transfer", "rebuild", "first decode step"]
    assert steps == ["time to first token", *parts, "decode"]


def test_a_stored_prefix_gives_the_tokens_of_recomputing(name):
    result = inference.run("multi_turn.py", "--model", name, "--tokens", 8, "--json")
    assert result.returncode == 0, result.stderr
    first, *later = map(json.loads, result.stdout.splitlines())
    assert first["loaded_tokens"] == 0 and len(later) == 2
    assert all(turn["same"] and turn["loaded_tokens"] > 500 for turn in later)


def test_a_standby_finishes_for_a_killed_decoder(name):
    result = inference.run("failover.py", "--model", name, "--json")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["same"] and 0 < report["tokens_of_primary"] < len(report["tokens"])


def test_another_model_is_refused(tiny, address):
    result = inference.run("decode.py", "--connect", address, "--model", tiny)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert re.search("decode: model mismatch: .*load the same model", result.stderr)


def test_identity_follows_the_weights_and_not_the_folder(tiny, tmp_path):
    same, other = (inference.save_random_llama(tmp_path / str(seed), seed) for seed in (0, 1))
    identity = example.Model(tiny).identity
    assert identity == example.Model(same).identity
    assert identity != example.Model(other).identity
    assert identity != example.Model(tiny, dtype="bfloat16").identity

    network = example.Model(tiny).network
    network.model.layers[2].self_attn.k_proj.weight.data[0, 1] += 1
    network.save_pretrained(tmp_path / "tuned")
    assert identity != example.Model(tmp_path / "tuned").identity


def test_a_prefill_process_that_dies_is_reported(tiny):
    with netpath.Context(name="prefill") as context:
        address = f"127.0.0.1:{context.listen('127.0.0.1:0')}"
        line = inference.command("decode.py", "--connect", address, "--model", tiny)
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as decode:
            try:
                context.accept(LIMIT).receive_message(LIMIT)
                context.close()
                _, errors = decode.communicate(timeout=LIMIT)
            finally:
                decode.kill()
    assert decode.returncode == 1 and "Traceback" not in errors
    assert f"decode: lost prefill at {address}" in errors


class Guest(contextlib.ExitStack):
    """Runs bar_guest.py in the VM, and maps the two caches that it allocates in the BAR."""

    BAR_LENGTH = 256 << 20

    def __enter__(self):
        super().__enter__()
        # The VM sees only the checkout.
        folder = self.enter_context(tempfile.TemporaryDirectory(dir=TOP / "build"))
        self.folder = pathlib.Path(folder)
        self.file = self.enter_context(tempfile.NamedTemporaryFile())
        self.file.truncate(self.BAR_LENGTH)
        self.bar = mmap.mmap(self.file.fileno(), 0)
        return self

    def boot(self, model, blocks):
        self.shapes, self.dtype = model.layer_shapes(blocks), model.dtype
        self.post("cache", {"model": model.identity, "shapes": self.shapes})
        path = f"PYTHONPATH={TOP}/build/python/site:{TOP}/build/python/guest"
        script = pathlib.Path(__file__).with_name("bar_guest.py")
        self.process = subprocess.Popen(
            [TOP / "selftests/vm/run", "env", path, "python3", script, self.folder],
            env={**os.environ, "NETPATH_VM_BAR": self.file.name, "NETPATH_VM_TIMEOUT": "600"},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.enter_context(self.process)
        self.callback(self.stop)

    def stop(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGTERM)

    def post(self, name, message):
        (self.folder / "draft").write_text(json.dumps(message))
        (self.folder / "draft").rename(self.folder / name)

    def read(self):
        line = self.process.stdout.readline()
        assert line, "the VM ended early"
        return json.loads(line)

    def find_layers(self, marks):
        """The module does not say where a buffer lies, so the guest marks the start of each."""
        pages = range(0, self.BAR_LENGTH, mmap.PAGESIZE)
        starts = {self.bar[start : start + 16].hex(): start for start in pages}
        layers = []
        for mark, shape in zip(marks, self.shapes, strict=True):
            count = torch.Size(shape).numel()
            flat = torch.frombuffer(self.bar, dtype=self.dtype, count=count, offset=starts[mark])
            layers.append(flat.view(shape))
        return layers


@pytest.fixture(scope="module")
def guest(name):
    with Guest() as guest:
        guest.model = example.Model(name)
        guest.boot(guest.model, blocks=80)
        marks = guest.read()
        guest.sources, guest.destinations = (guest.find_layers(marks[end]) for end in "ab")
        guest.count = 0
        yield guest
        guest.post(f"request{guest.count}", None)
        assert guest.process.wait(LIMIT) == 0


@pytest.mark.parametrize("length", PROMPTS)
def test_the_cache_crosses_devmem_from_bar_to_bar(guest, references, length):
    prompt, expected = references[length]
    model, number = guest.model, guest.count
    guest.count += 1
    local, remote = (torch.randperm(80)[: example.blocks_for(len(prompt))] for _ in range(2))
    for layer in guest.destinations:
        layer.fill_(torch.nan)
    guest.post(f"request{number}", {"local": local.tolist(), "remote": remote.tolist()})

    def send(layer, keys, values):
        example.store(guest.sources[layer], local, keys, values)
        guest.post(f"request{number}.layer{layer}", None)

    first = model.prefill(prompt, send)
    report = guest.read()
    size = sum(layer[:, remote].nbytes for layer in guest.destinations)
    moved = {"path": "devmem", "bytes": size, "devmem_bytes": size, "bounced_bytes": 0}
    assert report == {"a": moved, "b": moved}

    past = model.rebuild([[layer[:, remote]] for layer in guest.destinations], len(prompt))
    steps = zip(range(TOKENS - 1), model.decode(past, first), strict=False)
    assert [first, *(token for _, token in steps)] == expected
