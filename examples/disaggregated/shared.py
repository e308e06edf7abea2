# SPDX-License-Identifier: MIT
"""What the programs share: the options, the paged cache and the exit status."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import torch
from model import BLOCK_AXIS, Model, blocks_for

import netpath

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_PROMPT = "Explain in a few sentences why the sky is blue."


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return int(text)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="a name on the hub, or a folder (%(default)s)")
    add("--device", default="cpu", help="cpu, cuda or cuda:N (cpu)")
    add(
        "--dtype",
        choices=("float32", "bfloat16", "float16"),
        help="default: float32 on a CPU, the checkpoint's on a GPU",
    )
    add("--cache-tokens", type=positive, default=4096, help="room in the paged cache (4096)")
    add("--path", choices=("auto", "tcp", "devmem", "rdma"), default="auto")
    add(
        "--mem",
        choices=("host", "udmabuf", "dmaplane", "bar"),
        help="where a CPU model's cache lies (host)",
    )
    add("--timeout", type=positive, default=300, help="seconds to wait for the other end (300)")
    add("--wait", type=positive, help="seconds for which to try again if nobody listens yet")
    add("--advertise", metavar="ADDR", help="where the other end reaches this one, as behind NAT")
    add("--no-auth", action="store_true", help="go beyond loopback without NETPATH_SECRET")
    return parser


def tokenize(tokenizer: Any, text: str, raw: bool = False) -> list[int]:
    if raw or not tokenizer.chat_template:
        return list(tokenizer(text).input_ids)
    turns = [{"role": "user", "content": text}]
    return list(tokenizer.apply_chat_template(turns, add_generation_prompt=True).input_ids)


def check_length(model: Model, prompt: int, answer: int) -> None:
    if model.max_tokens and prompt + answer > model.max_tokens:
        raise ValueError(
            f"{prompt} tokens of prompt and {answer} new ones exceed the model's "
            f"{model.max_tokens}; shorten the prompt, or lower --tokens"
        )


def open_context(options: argparse.Namespace, model: Model, send_only: bool) -> netpath.Context:
    on_gpu = model.device.type == "cuda"
    if on_gpu and options.mem:
        raise ValueError("a GPU model's cache lies on its GPU; leave --mem out")
    memory = str(model.device) if on_gpu else options.mem or "host"
    return netpath.Context(
        memory,
        path=options.path,
        no_auth=options.no_auth,
        send_only=send_only,
        connect_wait=options.wait,
        advertise=options.advertise,
    )


def make_cache(context: netpath.Context, model: Model, tokens: int) -> netpath.kv.PagedCache:
    shapes = model.layer_shapes(blocks_for(tokens))
    if model.device.type == "cuda":
        layers = [torch.zeros(shape, dtype=model.dtype, device=model.device) for shape in shapes]
    else:
        # A NIC can reach the context's own memory, but not the heap.
        layers = [context.allocate(shape, model.dtype) for shape in shapes]
    return netpath.kv.PagedCache(context, layers, model=model.identity, block_axis=BLOCK_AXIS)


def take_blocks(cache: netpath.kv.PagedCache, tokens: int) -> torch.Tensor:
    """Pick blocks all over the cache, as a busy server's allocator would."""
    if blocks_for(tokens) > cache.block_count:
        raise ValueError(f"a prompt of {tokens} tokens exceeds the cache; raise --cache-tokens")
    return torch.randperm(cache.block_count)[: blocks_for(tokens)]


def report(program: str, error: Exception) -> None:
    reason = error.strerror if isinstance(error, netpath.Error) else error
    print(f"{program}: {reason}", file=sys.stderr, flush=True)


def run(program: str, main: Callable[[], int]) -> None:
    try:
        sys.exit(main())
    except (OSError, ValueError) as error:
        report(program, error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
