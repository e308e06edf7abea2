# SPDX-License-Identifier: MIT
"""Matching a caller's tensors with those of publishers or files, before any byte moves."""

from __future__ import annotations

import errno
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _shards
from ._errors import UnsupportedError
from ._region import Region
from ._shards import Shard
from ._tensors import Local, mark_overlaps, mismatch, one_tensor, two_values, unstage


class Piece(NamedTuple):
    """Where a shard is to be had."""

    shard: Shard
    origin: int  # which publisher
    source: int  # which of its regions, or which file
    offset: int = 0


#: Tied names have equal lists.
Catalog = Mapping[str, Sequence[Piece]]


class Plan:
    """``picks`` has rows of struct netpath_pick for each origin, which fill ``targets``.

    Two names that are tied here but not there could differ. The second goes to a twin, which
    finish() compares.
    """

    def __init__(self, what: str, catalog: Catalog, tensors: Sequence[Local], strict: bool) -> None:
        self.what = what
        self.missing: list[str] = []
        self._targets: list[tuple[int, str | None]] = []  # a tensor, and the name of its twin
        self._rows: dict[int, list[NDArray[np.int64]]] = {}
        self._problems: list[str] = []
        for number, local in enumerate(tensors):
            self._match(catalog, number, local)
        # A caller that has one name of tied ones, as from named_parameters(), lacks nothing.
        taken = {catalog[name][0] for each in tensors for name in each.names if name in catalog}
        self.unexpected = sorted(name for name in catalog if catalog[name][0] not in taken)
        if self._problems:
            raise mismatch(f"{what} differs", self._problems, "Convert them at one end")
        if not self._targets or (strict and (self.missing or self.unexpected)):
            lacks = [f"it lacks {name!r}" for name in self.missing]
            extra = [f"nothing here is named {name!r}" for name in self.unexpected]
            fix = "strict=False takes those that both have" if self._targets else "Rename them"
            raise mismatch(f"{what} has other tensors", [*lacks[:1], *extra, *lacks[1:]], fix)
        self.picks = {origin: np.concatenate(rows) for origin, rows in self._rows.items()}
        self._rows.clear()

    def targets(self, tensors: Sequence[Local]) -> list[Local]:
        """Of the tensors that it was made for, or of others with the same names and shards."""
        targets = [tensors[at].twin(twin) if twin else tensors[at] for at, twin in self._targets]
        mark_overlaps(targets)
        return targets

    def finish(self, targets: Sequence[Local]) -> None:
        """Once their regions are filled."""
        problems = unstage(targets)
        for (_, twin), target in zip(self._targets, targets, strict=True):
            if twin is None:
                tied = target
            elif not tied.equals(target):
                problems.append(one_tensor(tied.names))
        if problems:
            raise two_values(self.what, problems)

    def _match(self, catalog: Catalog, number: int, local: Local) -> None:
        distinct = {tuple(catalog[name]): name for name in reversed(local.names) if name in catalog}
        if not distinct:
            self.missing += local.names
        for count, (pieces, name) in enumerate(sorted(distinct.items(), key=lambda each: each[1])):
            other = {(piece.shard.kind, piece.shard.item_size) for piece in pieces}
            if other := other - {(local.shard.kind, local.shard.item_size)}:
                kind = other.pop()[0]
                self._problems.append(f"{name!r} is {kind!r} there and {local.shard.kind!r} here")
            elif not self._pick(pieces, local.shard):
                self._problems.append(f"the shards of {name!r} do not make up {local.shard}")
            self._targets.append((number, name if count else None))

    def _pick(self, pieces: Sequence[Piece], target: Shard) -> bool:
        region, length = len(self._targets), 0
        copies: dict[Shard, list[Piece]] = {}
        for piece in pieces:
            if _shards.overlap(piece.shard, target):
                copies.setdefault(piece.shard, []).append(piece)
        for shard, equal in copies.items():
            # Publishers that have the same shard take turns.
            piece, found = equal[region % len(equal)], _shards.ranges(shard, target)
            self._rows.setdefault(piece.origin, []).append(
                pick_rows(piece.source, found[:, 0] + piece.offset, region, *found.T[1:])
            )
            length += int(found[:, 2].sum())
        return length == target.length and _shards.are_disjoint(tuple(copies))


def pick_rows(*members: Any) -> NDArray[np.int64]:
    """Rows of struct netpath_pick, whose members broadcast."""
    return np.stack(np.broadcast_arrays(*map(np.atleast_1d, members)), axis=1, dtype=np.int64)


def handles(regions: Iterable[Region]) -> bytes:
    return b"".join(struct.pack("P", region._handle) for region in regions)


def allocate(catalog: Catalog, device: object) -> dict[str, Any]:
    """Whole PyTorch tensors for all names, tied where those are."""
    import torch

    made: dict[Piece, Any] = {}
    for first, *_ in catalog.values():
        if first not in made:
            dtype = torch_dtype(first.shard.dtype)
            made[first] = torch.empty(first.shard.shape, dtype=dtype, device=device)
    return {name: made[pieces[0]] for name, pieces in catalog.items()}


def torch_dtype(name: str) -> Any:
    import torch

    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise UnsupportedError(errno.EOPNOTSUPP, f"PyTorch has no dtype {name!r}; upgrade it")
    return dtype
