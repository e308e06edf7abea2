# SPDX-License-Identifier: MIT
"""Loading a model and shuffled records with a cold page cache. Run by make bench-weights."""

import argparse
import itertools
import json
import os
import pathlib
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import safetensors.torch
import torch

import netpath
from netpath.data import Records

SHARDS = 2
LAYER = {"attention": (2048, 2048), "up": (5504, 2048), "down": (2048, 5504), "norm": (2048,)}
TOKENS, BATCH = 2048, 32


def make_cold(files: Iterable[pathlib.Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def back_memory(length: int) -> None:
    """A VM's balloon hands free pages to its host within seconds, and they come back slowly."""
    memory = np.ones(length, np.uint8)
    time.sleep(3)
    del memory


def timed(work: Callable[[], object]) -> Callable[[], float]:
    def run() -> float:
        started = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - started
        del result  # freeing it is not loading
        return seconds

    return run


def compare(
    cases: dict[str, Callable[[], float]],
    files: list[pathlib.Path],
    amount: float,
    options: argparse.Namespace,
) -> None:
    """They take turns. The first is the one that the others are compared with."""
    rates: dict[str, list[float]] = {name: [] for name in cases}
    for _, (name, case) in itertools.product(range(options.runs), cases.items()):
        make_cold(files)
        if not options.ballooned:
            back_memory(options.mib << 20)
        rates[name].append(amount / case())
    base = statistics.median(next(iter(rates.values())))
    for name, samples in rates.items():
        median, spread = statistics.median(samples), f"{min(samples):,.0f}-{max(samples):,.0f}"
        print(f"  {name:36}{median:10,.0f}{spread:>18}{median / base:7.2f}", flush=True)


def fio(files: list[pathlib.Path]) -> float:
    names = ":".join(str(path).replace(":", "\\:") for path in files)
    flags = "--rw=read --bs=1M --iodepth=16 --direct=1 --ioengine=io_uring --readonly"
    flags += " --file_service_type=sequential --output-format=json"
    command = ["fio", "--name=model", f"--filename={names}", *flags.split()]
    rate = json.loads(subprocess.check_output(command, timeout=600))["jobs"][0]["read"]["bw_bytes"]
    return sum(path.stat().st_size for path in files) / float(rate)


def load_and_touch(files: list[pathlib.Path]) -> object:
    loaded = [safetensors.torch.load_file(path) for path in files]
    for tensor in (tensor for shard in loaded for tensor in shard.values()):
        tensor.view(-1).view(torch.uint8).numpy()[::4096].sum()
    return loaded


def models(folder: pathlib.Path, options: argparse.Namespace) -> None:
    mib = options.mib
    layer_bytes = sum(2 * int(np.prod(shape)) for shape in LAYER.values())
    model: dict[str, Any] = {}
    files = [folder / f"model-{shard}.safetensors" for shard in range(SHARDS)]
    for path in files:
        shard = {
            f"{path.stem}.{layer}.{name}": torch.rand(shape, dtype=torch.bfloat16)
            for layer in range(max((mib << 20) // layer_bytes // SHARDS, 1))
            for name, shape in LAYER.items()
        }
        safetensors.torch.save_file(shard, path)
        model |= shard
    loaded = netpath.load(folder)
    assert all(torch.equal(loaded.pop(name), tensor) for name, tensor in model.items())
    length = sum(path.stat().st_size for path in files)
    print(f"A model of {length / 1e6:,.0f} MB: MB/s, their spread, and against fio")
    cases = {
        "fio": lambda: fio(files),
        "netpath.load, in place": timed(lambda: netpath.load(folder, model)),
        "netpath.load, into new tensors": timed(lambda: netpath.load(folder)),
        "load_file, with every page touched": timed(lambda: load_and_touch(files)),
    }
    compare(cases, files, length / 1e6, options)
    for path in files:
        path.unlink()


class Mapped:
    def __init__(self, path: pathlib.Path) -> None:
        self.records = np.memmap(path, np.uint16, "r").reshape(-1, TOKENS)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Any:
        return torch.from_numpy(np.array(self.records[index]))


def records(folder: pathlib.Path, options: argparse.Namespace) -> None:
    mib = options.mib
    path = folder / "tokens.bin"
    with path.open("wb") as file:
        for _ in range(mib):
            file.write(np.random.default_rng().bytes(1 << 20))
    count = (mib << 20) // (2 * TOKENS)

    def consume(batches: Iterable[Any], taken: int) -> None:
        assert sum(map(len, itertools.islice(batches, taken // BATCH))) == taken

    def mapped(workers: int, taken: int) -> Callable[[], float]:
        loader = torch.utils.data.DataLoader
        return timed(lambda: consume(loader(Mapped(path), BATCH, True, num_workers=workers), taken))

    def ours(taken: int) -> Callable[[], float]:
        return timed(lambda: consume(Records(path, TOKENS, "uint16", BATCH), taken))

    # Read-ahead soon has a file of this size in the page cache, which a real data set outgrows.
    for part, taken in ("the first 2% of an epoch", count // 50), ("an epoch", count):
        taken -= taken % BATCH
        print(f"{mib} MiB of records, {part}: records/s, their spread, and against a DataLoader")
        cases = {f"DataLoader on memmap, {at} workers": mapped(at, taken) for at in (0, 2)}
        compare(cases | {"netpath.data.Records": ours(taken)}, [path], taken, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path, help="an empty one, on the disk to measure")
    parser.add_argument("--mib", type=int, default=4096)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--ballooned", action="store_true", help="leave free memory as it is")
    options = parser.parse_args()
    models(options.folder, options)
    records(options.folder, options)


if __name__ == "__main__":
    main()
