# SPDX-License-Identifier: MIT
"""Parts of tensors, and the ranges of bytes that two parts have in common."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._errors import invalid

#: Indices along one axis, as ranges from a start to a stop, in the order in which they are stored.
Runs = tuple[tuple[int, int], ...]


class Shard(NamedTuple):
    """Some indices along each axis of a tensor of ``shape``. It lies in row-major order."""

    dtype: str
    item_size: int
    shape: tuple[int, ...]
    runs: tuple[Runs, ...]

    @classmethod
    def whole(cls, dtype: str, item_size: int, shape: Any) -> Shard:
        return cls(dtype, item_size, tuple(shape), tuple(((0, size),) for size in shape))

    @property
    def local_shape(self) -> tuple[int, ...]:
        return tuple(sum(stop - start for start, stop in axis) for axis in self.runs)

    @property
    def length(self) -> int:
        return math.prod(self.local_shape) * self.item_size

    @property
    def kind(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    def __str__(self) -> str:
        """Checkpoint logs hold this text."""
        if self.local_shape == self.shape:
            return self.kind
        axes = ("+".join(f"{start}:{stop}" for start, stop in axis) for axis in self.runs)
        return f"{self.kind}[{','.join(axes)}]"


def runs_of(dtensor: Any) -> tuple[Runs, ...]:
    """What this rank, which is in its mesh, has of a DTensor."""
    mesh = dtensor.device_mesh
    axes: list[Runs] = [((0, size),) for size in dtensor.shape]
    for placement, rank, ranks in zip(
        dtensor.placements, mesh.get_coordinate(), mesh.shape, strict=True
    ):
        if hasattr(placement, "split_factor"):
            axes[placement.dim] = _strided_chunk(axes[placement.dim], placement, rank, ranks)
        elif placement.is_shard():
            axes[placement.dim] = _chunk(axes[placement.dim], rank, ranks)
        elif not placement.is_replicate():
            raise invalid(f"its placement is {placement}; redistribute() it first")
    return tuple(axes)


def _chunk(runs: Runs, rank: int, ranks: int) -> Runs:
    """As torch.chunk() cuts."""
    size = -(-sum(stop - start for start, stop in runs) // ranks)
    skip, kept = rank * size, []
    for start, stop in runs:
        first, last = start + max(skip, 0), min(stop, start + skip + size)
        if first < last:
            kept.append((first, last))
        skip -= stop - start
    return tuple(kept)


def _strided_chunk(runs: Runs, placement: Any, rank: int, ranks: int) -> Runs:
    """FSDP over tensor parallelism makes these. Their uneven splits are left to PyTorch."""
    import torch

    indices = torch.cat([torch.arange(*run, device="cpu") for run in runs or [(0, 0)]])
    along_rows = type(placement)(0, split_factor=placement.split_factor)
    kept = along_rows._split_tensor(indices, ranks, with_padding=False)[0][rank].numpy()
    pieces = np.split(kept, np.flatnonzero(np.diff(kept) != 1) + 1)
    return tuple((int(piece[0]), int(piece[-1]) + 1) for piece in pieces if len(piece))


def _common(source: Runs, target: Runs) -> list[tuple[int, int, int]]:
    """Runs that both have: the position in each, and how many indices."""
    found, at_source = [], 0
    for start, stop in source:
        at_target = 0
        for first, last in target:
            if (low := max(start, first)) < (high := min(stop, last)):
                found.append((at_source + low - start, at_target + low - first, high - low))
            at_target += last - first
        at_source += stop - start
    return found


def overlap(a: Shard, b: Shard) -> bool:
    return all(map(_common, a.runs, b.runs))


@functools.lru_cache(maxsize=1024)
def are_disjoint(shards: tuple[Shard, ...]) -> bool:
    return not any(itertools.starmap(overlap, itertools.combinations(shards, 2)))


def ranges(source: Shard, target: Shard) -> NDArray[np.int64]:
    """For shards that overlap(): rows of the offset in each and the length, all in bytes."""
    shared = map(_common, source.runs, target.runs)
    axes = list(zip(shared, source.local_shape, target.local_shape, strict=True))
    step = target.item_size
    # Trailing axes that both have alike make one range.
    while axes and axes[-1][0] == [(0, 0, axes[-1][1])] and axes[-1][1] == axes[-1][2]:
        step *= axes.pop()[1]
    if not axes:
        return np.array([[0, 0, step]], np.int64)
    common, *sizes = axes.pop()
    rows = np.array(common, np.int64) * step
    steps = np.array([*sizes, 0]) * step
    for common, *sizes in reversed(axes):
        places = np.concatenate([np.arange(count)[:, None] + [a, b, 0] for a, b, count in common])
        rows = ((places * steps)[:, None] + rows).reshape(-1, 3)
        steps *= [*sizes, 0]
    return rows
