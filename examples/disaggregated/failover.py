#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Be the standby of a decoder, kill it in the middle of its answer, and finish that."""

import argparse
import itertools
import json
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import shared
import torch
import transformers
from model import BLOCK_TOKENS, Model

import netpath

TARGET_SECONDS = 1.5


def parse_arguments() -> argparse.Namespace:
    parser = shared.make_parser(__doc__)
    parser.set_defaults(cache_tokens=1024)
    add = parser.add_argument
    add("--prompt", default=shared.DEFAULT_PROMPT)
    add("--tokens", type=shared.positive, default=64, help="the most to generate (64)")
    add("--freeze", action="store_true", help="use SIGSTOP, so that only the heartbeat tells")
    add("--json", action="store_true", help="print one object instead")
    add("--standby", metavar="ADDR", help="be the decoder, with its standby there")
    return parser.parse_args()


class Decoder:
    """All that a conversation consists of, in regions that a checkpointer tracks."""

    def __init__(
        self, context: netpath.Context, model: Model, log: netpath.Checkpointer, room: int
    ) -> None:
        self._model, self._log = model, log
        cache = shared.make_cache(context, model, room)
        # K and V, each with a slot for every token. A slot is a page.
        self._layers = [region.as_torch().flatten(1, 2) for region in cache.regions]
        for number, (region, layer) in enumerate(zip(cache.regions, self._layers, strict=True)):
            log.add(f"layer {number}", region, "paged", page_size=layer[0, 0].nbytes)
        blocks = shared.take_blocks(cache, room).numpy()
        self._slots = (blocks[:, np.newaxis] * BLOCK_TOKENS + np.arange(BLOCK_TOKENS)).ravel()
        log.add("slots", context.register(self._slots), "immutable")
        self._tokens = np.full(room, -1)
        log.add("tokens", context.register(self._tokens), "opaque", page_size=64)

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        """Yield each token once the standby has it."""
        past = self._model.new_cache()
        first = self._model.next_token(prompt, past)
        self._tokens[: len(prompt)] = prompt
        saved = 0
        for token in itertools.islice(
            itertools.chain([first], self._model.decode(past, first)), count
        ):
            length = past.get_seq_length()
            self._save(past, saved, length)
            self._tokens[length] = token
            self._log.commit(epoch=length)
            saved = length
            yield token

    def recover(self) -> tuple[list[int], transformers.DynamicCache]:
        """The tokens so far, and the cache of all but the last."""
        length = self._log.restore().epoch
        slots = torch.from_numpy(self._slots[:length])
        runs = [[layer[:, slots].unsqueeze(1)] for layer in self._layers]
        return list(map(int, self._tokens[: length + 1])), self._model.rebuild(runs, length)

    def _save(self, past: transformers.DynamicCache, start: int, end: int) -> None:
        slots = self._slots[start:end]
        for number, (layer, computed) in enumerate(zip(self._layers, past.layers, strict=True)):
            fresh = torch.cat([computed.keys[:, :, start:end], computed.values[:, :, start:end]])
            layer[:, torch.from_numpy(slots)] = fresh.transpose(1, 2)
            self._log.mark(f"layer {number}", [slots, slots + layer.shape[1]])


def undisturbed(model: Model, prompt: list[int], count: int) -> list[int]:
    past = model.new_cache()
    first = model.next_token(prompt, past)
    return [first, *itertools.islice(model.decode(past, first), count - 1)]


def stand_by(
    options: argparse.Namespace, context: netpath.Context, model: Model, prompt: list[int]
) -> dict[str, Any]:
    expected = undisturbed(model, prompt, options.tokens)
    if len(expected) < 3:
        raise ValueError("the answer is too short to interrupt; change --prompt or --tokens")
    log = netpath.Checkpointer(context)
    decoder = Decoder(context, model, log, options.cache_tokens)
    command = [sys.executable, *sys.argv, f"--standby=127.0.0.1:{log.serve('127.0.0.1:0')}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as primary:
        try:
            assert primary.stdout
            if not all(primary.stdout.readline() for _ in range(len(expected) // 3)):
                raise ValueError("the decoder ended before it was killed")
            killed = time.perf_counter()
            primary.send_signal(signal.SIGSTOP if options.freeze else signal.SIGKILL)
            cause = log.wait(options.timeout)
            noticed = time.perf_counter()
            known, past = decoder.recover()
            restored = time.perf_counter()
            tokens = known[len(prompt) :]
            steps = itertools.islice(model.decode(past, known[-1]), options.tokens - len(tokens))
            tokens += itertools.islice(steps, 1)
            resumed = time.perf_counter()
            tokens += steps
        finally:
            primary.kill()
    return {
        "tokens": tokens,
        "same": tokens == expected,
        "tokens_of_primary": len(known) - len(prompt),
        "cause": cause.strerror,
        "recovery_seconds": resumed - killed,
        "seconds": {
            "notice": noticed - killed,
            "restore": restored - noticed,
            "next_token": resumed - restored,
        },
    }


def show(result: dict[str, Any], tokenizer: Any) -> None:
    split, tokens = result["tokens_of_primary"], result["tokens"]
    print(tokenizer.decode(tokens[:split], skip_special_tokens=True), end=" [killed] ")
    print(tokenizer.decode(tokens[split:], skip_special_tokens=True), end="\n\n")
    print(f"the decoder got to token {split} of {len(tokens)}: {result['cause']}")
    print(f"{'the same' if result['same'] else 'OTHER'} tokens as an undisturbed run")
    print(
        f"{'recovery':<14}{result['recovery_seconds'] * 1000:9.1f} ms (target {TARGET_SECONDS} s)"
    )
    for name, seconds in result["seconds"].items():
        print(f"  {name.replace('_', ' '):<12}{seconds * 1000:9.1f} ms")


def main() -> int:
    options = parse_arguments()
    model = Model(options.model, options.device, options.dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    prompt = shared.tokenize(tokenizer, options.prompt)
    shared.check_length(model, len(prompt), options.tokens)
    if len(prompt) + options.tokens > options.cache_tokens:
        raise ValueError("the prompt and the answer exceed the cache; raise --cache-tokens")
    with shared.open_context(options, model, send_only=False) as context:
        if options.standby:
            log = netpath.Checkpointer.connect(context, options.standby)
            decoder = Decoder(context, model, log, options.cache_tokens)
            for token in decoder.generate(prompt, options.tokens):
                print(token, flush=True)
            return 0
        result = stand_by(options, context, model, prompt)
    if options.json:
        print(json.dumps(result))
    else:
        show(result, tokenizer)
    return 0 if result["same"] else 1


if __name__ == "__main__":
    shared.run("failover", main)
