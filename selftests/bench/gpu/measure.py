# SPDX-License-Identifier: MIT
"""measure.py LIBRARY FILE: measure GPU 0 with the built jobs.c, and add the figures to the file.

NETPATH_CUDA_EXECUTOR picks the mode. Documentation/testing.rst has the method.
"""

import contextlib
import ctypes
import dataclasses
import itertools
import logging
import os
import pathlib
import statistics
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
from figures import DOUBLE, Record
from load import Load
from route import Route, Turn

import netpath

KIB, MIB = 1 << 10, 1 << 20
PAGE = 4 * KIB
# Long enough for the executor to have left.
PAUSE = 0.005

HOST, GPU = "host to host", "GPU to GPU"
ROUTES = {
    HOST: ("host", "host"),
    GPU: ("cuda:0", "cuda:0"),
    "GPU to host": ("cuda:0", "host"),
    "host to GPU": ("host", "cuda:0"),
}


@dataclasses.dataclass(frozen=True)
class Scale:
    device: str  # of the matrix products
    matrix: int
    region: int
    transfer: int
    fragments: int  # in the largest job
    samples: int  # of what takes microseconds
    rounds: int  # of turns
    turn: float  # in seconds


REAL = Scale("cuda", 8192, 256 * MIB, 16 * MIB, 16384, 41, 7, 0.2)
EMULATED = Scale("cpu", 128, MIB, 256 * KIB, 64, 2, 2, 0.002)


def size_text(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"


def require(condition: bool, what: str) -> None:
    if not condition:
        raise RuntimeError(what)


class Bench:
    def __init__(self, library: str, path: pathlib.Path) -> None:
        self.jobs = jobs = ctypes.CDLL(library)
        jobs.jobs_start_driver.restype = ctypes.c_char_p
        jobs.jobs_open.argtypes = [ctypes.c_uint64]
        jobs.jobs_are_right.restype = ctypes.c_bool
        for timing in (jobs.jobs_place, jobs.jobs_copy, jobs.jobs_synchronize):
            timing.restype = ctypes.c_double

        card = jobs.jobs_start_driver().decode()
        mode = "on" if os.environ.get("NETPATH_CUDA_EXECUTOR") == "1" else "off"
        print(f"{card}, {len(os.sched_getaffinity(0))} CPUs, executor {mode}", flush=True)
        self.record = Record(path, card, mode)
        self.scale = scale = EMULATED if card == DOUBLE else REAL
        self.load = Load(scale.device, scale.matrix, warm_up=5 * scale.turn)
        self.random = np.random.default_rng(0)
        self.payload = np.frombuffer(self.random.bytes(scale.region), np.uint8)

    def jobs_on_a_loop(self) -> None:
        most = self.scale.fragments
        self.jobs.jobs_open(8 * most * PAGE)
        try:
            for count in (most, most // 8, most // 64):
                self._placing(4, count, 0)
            self._placing(4, most, 5)
            self._placing(1, most, 0)
            self._tiny_jobs("idle")
            with self.load.running():
                self._tiny_jobs("under load")
        finally:
            self.jobs.jobs_close()

    def _placing(self, depth: int, count: int, skew: int) -> None:
        require(self.jobs.jobs_are_right(depth, count, skew), "jobs placed wrong bytes")
        pairs = [
            (self.jobs.jobs_copy(depth * count), self.jobs.jobs_place(depth, count, skew, 1))
            for _ in range(self.scale.samples)
        ]
        copy, place = map(statistics.median, zip(*pairs, strict=True))
        case = f"{count} in a job, {depth} in flight" + ", misaligned" * bool(skew)
        self.record.add("placing", case, [a / b for a, b in pairs], f"{copy:.0f}/{place:.0f} us")

    def _tiny_jobs(self, state: str) -> None:
        require(self.jobs.jobs_are_right(1, 1, 0), "a job placed wrong bytes")
        in_a_row, alone = [], []
        for _ in range(self.scale.samples):
            in_a_row.append(self.jobs.jobs_place(1, 1, 0, self.scale.samples))
            # At random, so as not to keep step with the load's kernels.
            time.sleep(self.random.uniform(PAUSE, 2 * PAUSE))
            alone.append(self.jobs.jobs_place(1, 1, 0, 1))
        self.record.add("job", f"{state}, one after another", in_a_row)
        self.record.add("job", f"{state}, after a pause", alone)

    def scans(self) -> None:
        self._scan("scan", self.scale.region, "")
        # The executor takes only small ones.
        self._scan("other scan", self.scale.region // 128, "")
        with mock.patch.dict(os.environ, NETPATH_NVRTC=""):
            self._scan("scan", self.scale.region, ", without NVRTC")

    def _scan(self, kind: str, size: int, how: str) -> None:
        contents, epochs = self.payload[:size].copy(), itertools.count(1)

        def change_and_commit() -> float:
            at = int(self.random.integers(size))
            contents[at] ^= 1
            region.put(contents[at : at + 1], at)
            checkpoint = log.commit(next(epochs))
            require(checkpoint.bytes == PAGE, "a scan did not find just the page that changed")
            return checkpoint.scan_ns / 1e6

        with netpath.Context("cuda:0", path="tcp") as context:
            region = context.allocate(size)
            region.put(contents)
            log = netpath.Checkpointer(context, slack="1GiB")
            log.add("region", region, "opaque", PAGE)
            log.commit(next(epochs))
            idle = [change_and_commit() for _ in range(self.scale.samples)]
            with self.load.running():
                loaded = [change_and_commit() for _ in range(self.scale.samples)]
            region.put(np.zeros_like(contents))
            log.restore()
            restored = np.frombuffer(region.get(), np.uint8)
            require(np.array_equal(restored, contents), "checkpoints restored wrong bytes")
        self.record.add(kind, size_text(size) + how, idle)
        self.record.add("other scan", f"{size_text(size)}{how}, under load", loaded)

    def transfers(self) -> None:
        large = self.scale.transfer // 4
        self._transfers(large, 4, list(ROUTES), with_extras=True)
        self._transfers(32 * KIB, 4, list(ROUTES))
        self._transfers(4 * KIB, 4, [HOST, GPU])
        self._transfers(large, 1, [HOST, GPU])

    def _transfers(
        self, block: int, lanes: int, names: list[str], with_extras: bool = False
    ) -> None:
        work = f"{size_text(block)} blocks, {lanes} lane" + "s" * (lanes > 1)
        blocks = self.payload.reshape(-1, block)
        with contextlib.ExitStack() as stack:
            routes = {
                name: stack.enter_context(Route(ROUTES[name], lanes, blocks, self.scale.transfer))
                for name in names
            }
            self._add_rates("idle", work, self._take_turns(routes)[0])
            with self.load.running():
                turns, quiet = self._take_turns(routes)
                alone = [self.load.rate(each.start, each.end) for each in quiet]
                self._add_rates("loaded", work, turns)
                for name in names[1:]:
                    losses = [
                        100 * (1 - self.load.rate(turn.start, turn.end) / reference)
                        for turn, reference in zip(turns[name], alone, strict=True)
                    ]
                    self.record.add("loss", f"{name}, {work}", losses)
            if with_extras:
                self.record.add("load", self.load.name, alone)
                longest = [self._synchronize(routes[GPU]) for _ in range(self.scale.rounds)]
                routes[GPU].verify()
                self.record.add("synchronize", f"{GPU}, {work}", longest)

    def _take_turns(self, routes: dict[str, Route]) -> tuple[dict[str, list[Turn]], list[Turn]]:
        """Each route's turns, and those without traffic. Alternating, they share any drift."""
        turns: dict[str, list[Turn]] = {name: [] for name in routes}
        quiet = []
        for _ in range(self.scale.rounds):
            start = time.perf_counter()
            time.sleep(self.scale.turn)
            quiet.append(Turn(start, time.perf_counter()))
            for name, route in routes.items():
                turns[name].append(route.run(self.scale.turn))
        for route in routes.values():
            route.verify()
        return turns, quiet

    def _add_rates(self, kind: str, work: str, turns: dict[str, list[Turn]]) -> None:
        rates = {name: [turn.rate / 1e9 for turn in each] for name, each in turns.items()}
        host = rates.pop(HOST)
        for name, ours in rates.items():
            ratios = [a / b for a, b in zip(ours, host, strict=True)]
            note = f"{statistics.median(ours):.1f}/{statistics.median(host):.1f} GB/s"
            self.record.add(kind, f"{name}, {work}", ratios, note)

    def _synchronize(self, route: Route) -> float:
        """The longest of a turn. There is no load, for which it would wait too."""
        times: list[float] = []
        with ThreadPoolExecutor(1) as pool:
            traffic = pool.submit(route.run, self.scale.turn)
            while not times or not traffic.done():
                time.sleep(self.random.uniform(0, PAUSE))
                times.append(self.jobs.jobs_synchronize() / 1000)
            traffic.result()
        return max(times)


def main() -> int:
    # The library says there whether it has found NVRTC.
    handler = logging.StreamHandler(sys.stdout)
    handler.addFilter(lambda entry: entry.levelno > logging.INFO or "scan" in entry.getMessage())
    logging.getLogger("netpath").addHandler(handler)
    logging.getLogger("netpath").setLevel(logging.INFO)

    bench, status = Bench(sys.argv[1], pathlib.Path(sys.argv[2])), 0
    for measure in (bench.jobs_on_a_loop, bench.scans, bench.transfers):
        try:
            measure()
        except Exception:
            traceback.print_exc()
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
