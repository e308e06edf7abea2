#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Have a prefill process run a prompt, take over its KV cache, and go on decoding."""

import argparse
import itertools
import json
import pathlib
import time
from typing import Any

import shared
import transformers
from model import Model

import netpath


def parse_arguments() -> argparse.Namespace:
    parser = shared.make_parser(__doc__)
    add = parser.add_argument
    add("--connect", default="127.0.0.1:7000", metavar="ADDR", help="the prefill process")
    add("--tokens", type=shared.positive, default=64, help="the most to generate (64)")
    add("--raw", action="store_true", help="leave the model's chat template out")
    add("--json", action="store_true", help="print one object instead")
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("--prompt", default=shared.DEFAULT_PROMPT)
    prompt.add_argument("--prompt-file", type=pathlib.Path, metavar="FILE")
    return parser.parse_args()


def parse_reply(metadata: bytes, model: Model) -> tuple[int, float]:
    match json.loads(metadata):
        case {"token": int(token), "seconds": float(seconds)} if 0 <= token < model.vocabulary:
            return token, seconds
    raise ValueError("the peer's reply has no token; is it prefill.py?")


def generate(
    options: argparse.Namespace,
    model: Model,
    cache: netpath.kv.PagedCache,
    receiver: netpath.kv.Receiver,
) -> dict[str, Any]:
    text = options.prompt_file.read_text() if options.prompt_file else options.prompt
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    shared.tokenize(tokenizer, "", options.raw)  # compiles the chat template

    started = time.perf_counter()
    prompt = shared.tokenize(tokenizer, text, options.raw)
    if not prompt:
        raise ValueError("the prompt is empty")
    shared.check_length(model, len(prompt), options.tokens)
    tokenized = time.perf_counter()

    blocks = shared.take_blocks(cache, len(prompt))
    with receiver.request(blocks, json.dumps(prompt).encode()) as incoming:
        arrival = incoming.wait(options.timeout)
    first_token, prefill_seconds = parse_reply(arrival.metadata, model)
    arrived = time.perf_counter()

    past = model.rebuild([incoming.views(i) for i in range(len(cache.regions))], len(prompt))
    rebuilt = time.perf_counter()

    steps = itertools.islice(model.decode(past, first_token), options.tokens - 1)
    tokens = [first_token, *itertools.islice(steps, 1)]
    stepped = time.perf_counter()
    tokens += steps
    finished = time.perf_counter()

    return {
        "model": model.identity,
        "prompt_tokens": len(prompt),
        "tokens": tokens,
        "text": tokenizer.decode(tokens, skip_special_tokens=True),
        "path": arrival.path,
        "bytes": arrival.bytes,
        "devmem_bytes": arrival.devmem_bytes,
        "bounced_bytes": arrival.bounced_bytes,
        "ttft_seconds": stepped - started,
        "seconds": {
            "tokenize": tokenized - started,
            "prefill": prefill_seconds,
            # Only what prefill did not hide: most layers travel while later ones are computed.
            "transfer": arrived - tokenized - prefill_seconds,
            "rebuild": rebuilt - arrived,
            "first_decode_step": stepped - rebuilt,
        },
        "tokens_per_second": (len(tokens) - 1) / (finished - rebuilt),
    }


def show(result: dict[str, Any]) -> None:
    print(f"{result['text']}\n")
    print(
        f"KV cache of {result['prompt_tokens']} tokens: path {result['path']}, "
        + ", ".join(f"{name} {result[name]}" for name in ("bytes", "devmem_bytes", "bounced_bytes"))
    )
    print(f"{'time to first token':<22}{result['ttft_seconds'] * 1000:9.1f} ms")
    for name, seconds in result["seconds"].items():
        print(f"  {name.replace('_', ' '):<20}{seconds * 1000:9.1f} ms")
    print(f"{'decode':<22}{result['tokens_per_second']:9.1f} tokens/s")


def main() -> int:
    options = parse_arguments()
    model = Model(options.model, options.device, options.dtype)
    with shared.open_context(options, model, send_only=False) as context:
        cache = shared.make_cache(context, model, options.cache_tokens)
        with netpath.kv.Receiver(context.connect(options.connect), cache) as receiver:
            result = generate(options, model, cache, receiver)
    if options.json:
        print(json.dumps(result))
    else:
        show(result)
    return 0


if __name__ == "__main__":
    shared.run("decode", main)
