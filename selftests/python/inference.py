# SPDX-License-Identifier: MIT
"""Running examples/disaggregated, and the single process that it is compared with."""

import contextlib
import json
import pathlib
import subprocess
import sys

import tokenizers
import torch
import transformers
from support import LIMIT

EXAMPLE = pathlib.Path(__file__).resolve().parents[2] / "examples" / "disaggregated"
SHORT_PROMPT = "The three largest cities of Europe are"
LONG_PROMPT = (
    "".join(f"Shelf {n} holds {n * 7 % 23 + 2} jars of honey. " for n in range(1, 81)) + "Shelf 81"
)


def command(program, *arguments):
    return [sys.executable, EXAMPLE / program, *map(str, arguments)]


@contextlib.contextmanager
def prefill_process(*arguments):
    """Yield the process and its address."""
    line = command("prefill.py", "--listen", "127.0.0.1:0", *arguments)
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().removeprefix("listening on ").strip()
        finally:
            process.kill()


def run(program, *arguments):
    line = command(program, *arguments)
    return subprocess.run(line, capture_output=True, text=True, timeout=2 * LIMIT)


def decode(address, *arguments):
    result = run("decode.py", "--connect", address, "--raw", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def single_process(network, prompt, count):
    """The tokens of transformers' own greedy search."""
    inputs = torch.tensor([prompt], device=network.device)
    mask = torch.ones_like(inputs)
    output = network.generate(inputs, attention_mask=mask, do_sample=False, max_new_tokens=count)
    return output[0, len(prompt) :].tolist()


def save_random_llama(folder, seed=0, dtype=torch.float32):
    """Make a small model, with a token for each byte, that needs no network."""
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=4096,
        # Large weights make the output depend on the whole cache.
        initializer_range=0.2,
        bos_token_id=None,
        eos_token_id=None,
    )
    torch.manual_seed(seed)
    transformers.LlamaForCausalLM(config).to(dtype).save_pretrained(folder)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return folder
