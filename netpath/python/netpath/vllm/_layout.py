# SPDX-License-Identifier: MIT
"""Where a rank's blocks lie, and which bytes of another rank's belong there."""

from __future__ import annotations

import dataclasses
import errno
import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kv import MismatchError
from . import _shards

Offsets = NDArray[np.int64]


class Layer(NamedTuple):
    """A block is one or more pages, as the attention kernel wants them. Sizes are bytes."""

    region: int
    offset: int
    page_stride: int
    page_length: int


class Ranges(NamedTuple):
    """A row for each layer, and a column for each page."""

    local: Offsets
    remote: Offsets
    lengths: Offsets


@dataclasses.dataclass(frozen=True)
class Layout:
    """``identity`` has the configuration that two caches must agree in.

    ``heads`` counts the KV heads of all ranks. It is 0 unless every page is its rank's heads
    one after another, and then only ranks of equal numbers fit each other.
    """

    identity: dict[str, str]
    rank: int
    ranks: int
    heads: int
    block_count: int
    pages_per_block: int
    layers: tuple[Layer, ...]

    @classmethod
    def from_json(cls, value: Any) -> Layout:
        """Offsets need no check, since the owner's library refuses any beyond its regions."""
        layout = cls(**{**value, "layers": tuple(Layer(*layer) for layer in value["layers"])})
        numbers = [layout.rank, layout.ranks, layout.heads, layout.pages_per_block]
        numbers += [number for layer in layout.layers for number in layer]
        if not all(type(number) is int and 0 <= number < 1 << 48 for number in numbers):
            raise ValueError("a layout with an impossible number")
        return layout

    @property
    def shard_count(self) -> int:
        """How many different parts of a block the ranks hold."""
        return min(self.ranks, self.heads or self.ranks)

    @property
    def shard(self) -> int:
        return self.rank * self.shard_count // self.ranks

    @property
    def is_copy(self) -> bool:
        """Whether a lower rank holds the same shard."""
        return (self.rank - 1) * self.shard_count // self.ranks == self.shard

    def fingerprint(self) -> str:
        """Equal for two servers only if a stored shard of one suits the other."""
        lengths = [layer.page_length for layer in self.layers]
        facts = [self.identity, self.shard_count, self.pages_per_block, lengths]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def offsets(self, block_ids: Sequence[int]) -> Offsets:
        """Where the blocks' pages start in their regions: a row for each layer."""
        blocks = np.array(block_ids, np.int64)[:, np.newaxis]
        pages = (blocks * self.pages_per_block + np.arange(self.pages_per_block)).ravel()
        table = np.array(self.layers, np.int64)
        offsets: Offsets = table[:, 1:2] + table[:, 2:3] * pages
        return offsets

    def ranges_in(self, region: int, block_ids: Sequence[int]) -> Offsets:
        """The offset and length of each page that the blocks have in a region."""
        table = np.array(self.layers, np.int64)
        inside = table[:, 0] == region
        return np.stack(np.broadcast_arrays(self.offsets(block_ids)[inside], table[inside, 3:]), -1)

    def ranges_from(
        self, remote: Layout, local_ids: Sequence[int], remote_ids: Sequence[int]
    ) -> Ranges | None:
        """What to read from a partner, or None if another one has the same."""
        self._check_identity(remote)
        heads = self.heads if self.heads == remote.heads else 0
        if not heads and self.ranks != remote.ranks:
            raise _mismatch(
                "this cache cannot be split by heads; give both the same --tensor-parallel-size"
            )
        heads = heads or self.ranks
        lengths = self._head_lengths(heads)
        if self.pages_per_block != remote.pages_per_block or not np.array_equal(
            lengths, remote._head_lengths(heads)
        ):
            raise _mismatch("their layers differ in number or size; start both with the same model")
        for share in _shards.shares(self.rank, self.ranks, remote.ranks, heads):
            if share.rank == remote.rank:
                return Ranges(
                    self.offsets(local_ids) + share.local_head * lengths,
                    remote.offsets(remote_ids) + share.remote_head * lengths,
                    share.heads * lengths,
                )
        return None

    def _head_lengths(self, heads: int) -> Offsets:
        held = len(_shards.heads_of(self.rank, self.ranks, heads))
        return np.array([[layer.page_length // held] for layer in self.layers], np.int64)

    def _check_identity(self, remote: Layout) -> None:
        for name in sorted(self.identity.keys() | remote.identity.keys()):
            ours, theirs = self.identity.get(name), remote.identity.get(name)
            if ours != theirs:
                raise _mismatch(
                    f"its {name} is {theirs!r:.200}, and this server's {ours!r:.200}; "
                    "start both with the same"
                )


def _mismatch(why: str) -> MismatchError:
    return MismatchError(errno.EINVAL, f"the prefiller's cache does not fit: {why}")
