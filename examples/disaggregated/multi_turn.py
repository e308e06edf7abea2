#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Answer each turn of a conversation twice: by recomputing it, and from its stored KV cache."""

import argparse
import contextlib
import itertools
import json
import pathlib
import tempfile
import time
from typing import Any

import shared
import transformers
from model import BLOCK_TOKENS, Model, store

import netpath

DOCUMENT = "".join(f"Shelf {n} holds {n * 7 % 23 + 2} jars of honey. " for n in range(1, 61))
QUESTIONS = (
    "What is kept on the shelves?",
    "How many jars does shelf 2 hold?",
    "Who might own such a room?",
)


def parse_arguments() -> argparse.Namespace:
    parser = shared.make_parser(__doc__)
    add = parser.add_argument
    add("--tokens", type=shared.positive, default=24, help="the most in an answer (24)")
    add("--document", type=pathlib.Path, metavar="FILE", help="what the conversation starts with")
    add("--json", action="store_true", help="print one object for each turn instead")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--dir", help="the store's directory; default a temporary one")
    place.add_argument("--connect", metavar="ADDR", help="where 'netpath store serve' listens")
    return parser.parse_args()


class Memory:
    """Keeps transformers' caches in a store, by way of a paged cache."""

    def __init__(self, model: Model, cache: netpath.kv.PagedCache, disk: netpath.Store) -> None:
        self._model, self._cache, self._disk = model, cache, disk
        self._layers = [region.as_torch() for region in cache.regions]

    def load(self, prompt: list[int]) -> transformers.DynamicCache:
        """The longest stored prefix. One token must be left, to compute the next from."""
        keys = self._keys(prompt[:-1])
        keys = keys[: self._disk.prefix(keys)]
        blocks = shared.take_blocks(self._cache, len(keys) * BLOCK_TOKENS)
        # A block can be evicted between the two calls, or turn out damaged.
        found = self._disk.get(keys, self._cache.spans(blocks)).prefix
        if not found:
            return self._model.new_cache()
        runs = [[layer[:, blocks[:found]]] for layer in self._layers]
        return self._model.rebuild(runs, found * BLOCK_TOKENS)

    def save(self, tokens: list[int], past: transformers.DynamicCache) -> None:
        keys = self._keys(tokens[: past.get_seq_length()])
        blocks = shared.take_blocks(self._cache, past.get_seq_length())
        for layer, computed in zip(self._layers, past.layers, strict=True):
            store(layer, blocks, computed.keys, computed.values)
        self._disk.put(keys, self._cache.spans(blocks[: len(keys)]), replace=False)
        # As in a busy server, nothing stays in memory until the next turn.
        for layer in self._layers:
            layer.zero_()

    def _keys(self, tokens: list[int]) -> list[bytes]:
        return netpath.store.chain_keys(self._model.identity, tokens, BLOCK_TOKENS)


def answer(
    model: Model, prompt: list[int], count: int, memory: Memory | None
) -> tuple[list[int], float, int]:
    """Returns the tokens, the time to the first, and how many of the prompt's were loaded."""
    started = time.perf_counter()
    past = memory.load(prompt) if memory else model.new_cache()
    loaded = past.get_seq_length()
    first = model.next_token(prompt[loaded:], past)
    seconds = time.perf_counter() - started
    tokens = [first, *itertools.islice(model.decode(past, first), count - 1)]
    if memory:
        memory.save(prompt + tokens, past)
    return tokens, seconds, loaded


def tokenize(tokenizer: Any, turns: list[dict[str, str]]) -> list[int]:
    if tokenizer.chat_template:
        return list(tokenizer.apply_chat_template(turns, add_generation_prompt=True).input_ids)
    return list(tokenizer("".join(turn["content"] + "\n" for turn in turns)).input_ids)


def show(turn: dict[str, Any]) -> None:
    print(f"> {turn['question']}\n{turn['text']}")
    print(
        f"  time to first token: {turn['recomputed_seconds'] * 1000:.0f} ms recomputed, "
        f"{turn['stored_seconds'] * 1000:.0f} ms with {turn['loaded_tokens']} of "
        f"{turn['prompt_tokens']} tokens from the store; "
        f"{'same' if turn['same'] else 'DIFFERENT'} tokens\n",
        flush=True,
    )


def converse(options: argparse.Namespace, model: Model, memory: Memory) -> bool:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    document = options.document.read_text() if options.document else DOCUMENT
    turns = [{"role": "system", "content": document}]
    all_same = True
    for question in QUESTIONS:
        turns.append({"role": "user", "content": question})
        prompt = tokenize(tokenizer, turns)
        shared.check_length(model, len(prompt), options.tokens)
        expected, recomputed, _ = answer(model, prompt, options.tokens, None)
        tokens, stored, loaded = answer(model, prompt, options.tokens, memory)
        text = tokenizer.decode(tokens, skip_special_tokens=True)
        turns.append({"role": "assistant", "content": text})
        turn = {
            "question": question,
            "text": text,
            "prompt_tokens": len(prompt),
            "loaded_tokens": loaded,
            "recomputed_seconds": recomputed,
            "stored_seconds": stored,
            "same": tokens == expected,
        }
        all_same &= tokens == expected
        if options.json:
            print(json.dumps(turn), flush=True)
        else:
            show(turn)
    return all_same


def main() -> int:
    options = parse_arguments()
    model = Model(options.model, options.device, options.dtype)
    with contextlib.ExitStack() as stack:
        context = stack.enter_context(shared.open_context(options, model, send_only=False))
        if options.connect:
            disk = netpath.Store.connect(context, options.connect)
        else:
            # /tmp is often memory.
            path = options.dir or stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
            disk = stack.enter_context(netpath.Store(context, path))
        cache = shared.make_cache(context, model, options.cache_tokens)
        return 0 if converse(options, model, Memory(model, cache, disk)) else 1


if __name__ == "__main__":
    shared.run("multi_turn", main)
