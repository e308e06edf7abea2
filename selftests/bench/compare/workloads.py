# SPDX-License-Identifier: MIT
"""What is moved, and what a run of it yields."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30
Words = NDArray[np.uint64]


@dataclass(frozen=True)
class Workload:
    """One transfer moves every block of every region, between two shuffled orders."""

    title: str
    regions: int
    blocks: int
    block: int
    reads: bool = False

    @property
    def length(self) -> int:
        return self.regions * self.blocks * self.block

    @property
    def is_latency(self) -> bool:
        return self.regions * self.blocks == 1

    def ids(self, *, initiator: bool) -> Words:
        return np.random.default_rng(initiator).permutation(self.blocks).astype(np.uint64)

    def allocate(self) -> Words:
        """Indexed by region, block and word. It is page-aligned, and NumPy asks for huge pages."""
        raw = np.empty(self.length + 4 * KiB, np.uint8)
        aligned = raw[-raw.ctypes.data % (4 * KiB) :][: self.length]
        return aligned.view(np.uint64).reshape(self.regions, self.blocks, -1)

    def fill(self, memory: Words, ids: Words) -> None:
        for region in range(self.regions):
            for steps in self._slabs():
                memory[region, ids[steps]] = self._words(region, steps)

    def holds_payload(self, memory: Words, ids: Words) -> bool:
        return all(
            np.array_equal(memory[region, ids[steps]], self._words(region, steps))
            for region in range(self.regions)
            for steps in self._slabs()
        )

    def _slabs(self) -> list[slice]:
        """Few enough blocks for the CPU's cache."""
        step = max(1, 256 * KiB // self.block)
        return [slice(at, min(at + step, self.blocks)) for at in range(0, self.blocks, step)]

    def _words(self, region: int, steps: slice) -> Words:
        """Each word of a transfer is its position in it, from 1."""
        words = self.block // 8
        start, stop = ((region * self.blocks + at) * words + 1 for at in (steps.start, steps.stop))
        return np.arange(start, stop, dtype=np.uint64).reshape(-1, words)


WORKLOADS = {
    "large": Workload("4 MiB blocks", 1, 128, 4 * MiB),
    "scattered": Workload("120,000 blocks of 4 KiB", 1, 120_000, 4 * KiB),
    "kv-write": Workload("KV cache, written", 64, 256, 32 * KiB),
    "kv-read": Workload("KV cache, read", 64, 256, 32 * KiB, reads=True),
    "latency": Workload("4 KiB write to completion", 1, 1, 4 * KiB),
    "far-write": Workload("16 KiB blocks, written", 1, 16_384, 16 * KiB),
    "far-read": Workload("16 KiB blocks, read", 1, 16_384, 16 * KiB, reads=True),
    "far-page": Workload("One page, written", 1, 1, 4 * KiB),
}


@dataclass(frozen=True)
class Sample:
    """The time of one transfer, and the CPU seconds for each GiB at both ends."""

    seconds: float
    initiator_cpu: float
    target_cpu: float


class Missing(Exception):
    """A peer cannot be installed, or failed."""
