# SPDX-License-Identifier: MIT
"""Where the blocks of a cache lie, and whether two caches fit each other."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import malformed

MAX_AXES = 8


@dataclass(frozen=True)
class LayerLayout:
    """An empty layer needs no block axis, and has a run of no bytes for any block."""

    dtype: str
    shape: tuple[int, ...]
    block_axis: int
    length: int

    @property
    def block_count(self) -> int:
        return self.shape[self.block_axis] if self.block_axis < len(self.shape) else 0

    @property
    def block_shape(self) -> tuple[int, ...]:
        return self.shape[: self.block_axis] + self.shape[self.block_axis + 1 :]

    @property
    def block_length(self) -> int:
        return self.length and self.length // self.block_count

    @property
    def run_length(self) -> int:
        """A block has one contiguous run for each index of the axes before the block axis."""
        return self.length and self.block_length // math.prod(self.shape[: self.block_axis])

    def offsets(self, block_ids: NDArray[np.uint64], piece: int) -> NDArray[np.uint64]:
        """Where each ``piece`` bytes of these blocks start: a row for each, a column a block."""
        if not self.length:
            return np.zeros((1, len(block_ids)), np.uint64)
        run = self.run_length
        runs, within = np.divmod(np.arange(0, self.block_length, piece, dtype=np.uint64), run)
        starts: NDArray[np.uint64] = runs * np.uint64(run * self.block_count) + within
        return starts[:, np.newaxis] + block_ids * np.uint64(run)

    def ranges(self, block_ids: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """The offset and the length of each run of these blocks."""
        starts = self.offsets(block_ids, self.run_length).ravel()
        return np.stack([starts, np.full_like(starts, self.run_length)], axis=1)

    def to_json(self) -> list[object]:
        return [self.dtype, self.shape, self.block_axis]

    @classmethod
    def from_json(cls, value: Any, length: int) -> LayerLayout:
        match value:
            case [str(dtype), list(shape), int(axis)] if (
                0 <= axis < MAX_AXES
                and len(shape) <= MAX_AXES
                and all(type(size) is int and size >= 0 for size in shape)
                and _fits(shape, axis, length)
            ):
                return cls(dtype, tuple(shape), axis, length)
        raise malformed("a layer whose shape is impossible or does not fit its key")


@dataclass(frozen=True)
class Layout:
    model: str
    layers: tuple[LayerLayout, ...]

    @property
    def block_count(self) -> int:
        """Empty layers set no limit."""
        counts = [layer.block_count for layer in self.layers if layer.length]
        return min(counts) if counts else max(layer.block_count for layer in self.layers)


def difference(sender: Layout, receiver: Layout) -> str | None:
    """Say why blocks cannot move between two caches. Block counts and axes may differ."""
    if sender.model != receiver.model:
        return (
            f"model mismatch: the sender has {sender.model!r:.200} and the receiver "
            f"{receiver.model!r:.200}; load the same model at both ends"
        )
    if len(sender.layers) != len(receiver.layers):
        return (
            f"cache mismatch: the sender has {len(sender.layers)} layers and the receiver "
            f"{len(receiver.layers)}; give both the same layers"
        )
    for index, layers in enumerate(zip(sender.layers, receiver.layers, strict=True)):
        ours, theirs = ((each.dtype, each.block_shape, each.block_length) for each in layers)
        if ours != theirs and any(each.length for each in layers):
            return (
                f"cache mismatch: a block of layer {index} is {_describe(layers[0])} at the sender "
                f"and {_describe(layers[1])} at the receiver; use the same dtype and block size"
            )
    return None


def _fits(shape: list[int], axis: int, length: int) -> bool:
    if 0 in shape:
        return not length
    return axis < len(shape) and length > 0 and length % math.prod(shape) == 0


def _describe(layer: LayerLayout) -> str:
    return f"{layer.dtype!r:.40} {list(layer.block_shape)} of {layer.block_length} bytes"
