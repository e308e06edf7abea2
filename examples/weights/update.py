#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""A trainer updates its workers with a real model: in full, and then by a delta."""

import argparse
import hashlib
import multiprocessing
import sys
from multiprocessing.connection import Connection
from typing import Any

import torch
import transformers

import netpath

VERSIONS = 2
TIMEOUT = 600


def digest(model: Any) -> str:
    state = hashlib.sha256()
    for tensor in model.state_dict().values():
        state.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy())
    return state.hexdigest()


def answer(pipe: Connection) -> Any:
    if not pipe.poll(TIMEOUT):
        sys.exit("a worker does not answer")
    return pipe.recv()


def context_for(device: str) -> netpath.Context:
    return netpath.Context("host" if device == "cpu" else device)


def work(config: Any, device: str, trainer: Connection) -> None:
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config)  # with random weights
    with context_for(device) as context:
        subscriber = netpath.Subscriber(context, "127.0.0.1:0")
        trainer.send(subscriber.address)
        for _ in range(VERSIONS):
            subscriber.receive(model, timeout=TIMEOUT)
            # Not before all have it, or this would count towards the others' time.
            answer(trainer)
            trainer.send(digest(model))


def update(publisher: netpath.Publisher, model: Any, workers: list[Connection], what: str) -> None:
    sent = publisher.publish(model)
    for worker in workers:
        worker.send("check")
    ours = digest(model)
    equal = sum(answer(worker) == ours for worker in workers)
    print(
        f"version {sent.version}, {what}: {sent.seconds * 1000:.0f} ms, the source sent "
        f"{sent.sent_bytes:,} bytes, and {equal} of {len(workers)} workers have it bit for bit"
    )
    if equal < len(workers):
        sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name, or a folder")
    add("--workers", type=int, default=4, choices=range(1, 65), metavar="N", help="(4)")
    add("--device", default="cpu", help="cpu, cuda or cuda:N (cpu)")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(options.model)
    except OSError as error:
        sys.exit(f"cannot load {options.model}: {error}")
    model.to(options.device)
    print(f"{options.model} has {sum(each.nbytes for each in model.parameters()):,} bytes")

    workers, processes = [], multiprocessing.get_context("spawn")
    for _ in range(options.workers):
        ours, theirs = processes.Pipe()
        arguments = model.config, options.device, theirs
        processes.Process(target=work, args=arguments, daemon=True).start()
        workers.append(ours)
        theirs.close()
    with context_for(options.device) as context:
        publisher = netpath.Publisher(context, [answer(each) for each in workers], deltas=True)
        update(publisher, model, workers, "in full")
        with torch.no_grad():
            model.get_input_embeddings().weight[::100] += 1
        update(publisher, model, workers, "with 1% of the embeddings changed")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
