#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Run the prompts of decode processes, and send each layer's cache as soon as it exists."""

import json
import time

import shared
import torch
from model import Model, store

import netpath


def parse_prompt(metadata: bytes, model: Model) -> list[int]:
    prompt = json.loads(metadata)
    if (
        not isinstance(prompt, list)
        or not 0 < len(prompt) <= (model.max_tokens or len(prompt))
        or not all(type(token) is int and 0 <= token < model.vocabulary for token in prompt)
    ):
        raise ValueError("the request is not a list of tokens that fits the model")
    return prompt


def serve(request: netpath.kv.Outgoing, model: Model, cache: netpath.kv.PagedCache) -> None:
    started = time.perf_counter()
    prompt = parse_prompt(request.metadata, model)
    blocks = shared.take_blocks(cache, len(prompt))
    # A copy for the GPU, so that no layer has to wait for one.
    device_blocks = blocks.to(model.device)
    layers = [region.as_torch() for region in cache.regions]

    def send(layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        store(layers[layer], device_blocks, keys, values)
        request.send_layer(layer, blocks)

    token = model.prefill(prompt, send)
    request.finish(json.dumps({"token": token, "seconds": time.perf_counter() - started}).encode())


def serve_peer(sender: netpath.kv.Sender, model: Model, cache: netpath.kv.PagedCache) -> None:
    while True:
        try:
            request = sender.accept()
        except netpath.PeerLostError:
            return
        # The end of this block waits for the layers, or tells the peer what went wrong.
        with request:
            serve(request, model, cache)


def main() -> int:
    parser = shared.make_parser(__doc__)
    parser.add_argument("--listen", default="127.0.0.1:7000", metavar="ADDR")
    parser.add_argument("--once", action="store_true", help="exit after one decode process")
    options = parser.parse_args()

    model = Model(options.model, options.device, options.dtype)
    with shared.open_context(options, model, send_only=True) as context:
        cache = shared.make_cache(context, model, options.cache_tokens)
        context.listen(options.listen)
        print(f"listening on {context.addresses()[0]}", flush=True)
        while True:
            peer = context.accept(options.timeout if options.once else None)
            status = 0
            try:
                with netpath.kv.Sender(peer, cache) as sender:
                    serve_peer(sender, model, cache)
            except (netpath.Error, ValueError) as error:
                shared.report("prefill", error)
                status = 1
            if options.once:
                return status


if __name__ == "__main__":
    shared.run("prefill", main)
