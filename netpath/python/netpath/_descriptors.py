# SPDX-License-Identifier: MIT
"""Lists of ranges, built with NumPy in the layout that the library reads."""

from __future__ import annotations

import errno
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _abi
from ._errors import ArgumentError, invalid
from ._integers import integers
from ._keys import RemoteKey
from ._library import unsigned
from ._region import Region

T = TypeVar("T")
_COLUMNS = len(_abi.Desc._fields_)  # each of 64 bits


def all_of(what: str, kind: type[T], given: T | Sequence[T]) -> tuple[T, ...]:
    items: tuple[Any, ...] = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not items or not all(isinstance(item, kind) for item in items):
        raise invalid(f"{what} must be a netpath.{kind.__name__}, or a list of them")
    return items


def _column(values: Iterable[int]) -> NDArray[np.uint64]:
    return np.fromiter(values, np.uint64)[:, np.newaxis]


class Descriptors:
    """The ranges of a transfer. They can be used any number of times.

    Offsets and lengths are bytes, and broadcast as in NumPy. A list of regions or keys counts
    as a column, so a 1-D array applies to each of them and a 2-D array has a row for each.
    Without ``length``, a range goes to the end of its region.
    """

    def __init__(
        self,
        region: Region | Sequence[Region],
        key: RemoteKey | Sequence[RemoteKey],
        local_offset: ArrayLike = 0,
        remote_offset: ArrayLike = 0,
        length: ArrayLike | None = None,
    ) -> None:
        regions = all_of("region", Region, region)
        keys = all_of("key", RemoteKey, key)
        starts = integers("local_offset", local_offset)
        ends = _column(each.length for each in regions)
        try:
            columns = np.broadcast_arrays(
                _column(each._handle for each in regions),
                starts,
                _column(each._handle for each in keys),
                integers("remote_offset", remote_offset),
                ends - np.minimum(starts, ends) if length is None else integers("length", length),
            )
        except ArgumentError:
            raise
        except ValueError:
            given = (starts, remote_offset, 0 if length is None else length)
            shapes = ", ".join(str(np.shape(each)) for each in given)
            raise invalid(
                f"{len(regions)} regions and {len(keys)} keys do not broadcast with offsets and "
                f"lengths of shapes {shapes}"
            ) from None
        _check_count(columns[0].size)
        self._adopt(np.stack(columns, axis=-1).reshape(-1, _COLUMNS), regions, keys)

    @classmethod
    def blocks(
        cls,
        region: Region | Sequence[Region],
        key: RemoteKey | Sequence[RemoteKey],
        local_ids: ArrayLike,
        remote_ids: ArrayLike,
        block_length: int,
    ) -> Descriptors:
        """Pair blocks of ``block_length`` bytes, in each region and under its key."""
        length = unsigned("block_length", block_length)
        local, remote = integers("local_ids", local_ids), integers("remote_ids", remote_ids)
        if local.shape[-1:] != remote.shape[-1:]:
            raise invalid(f"block ids of shapes {local.shape} and {remote.shape} do not pair up")
        highest = int(max(local.max(initial=0), remote.max(initial=0)))
        if highest * length >> 64:
            raise ArgumentError(errno.ERANGE, f"block {highest} lies beyond any region")
        return cls(region, key, local * np.uint64(length), remote * np.uint64(length), length)

    @classmethod
    def concatenate(cls, parts: Iterable[Descriptors]) -> Descriptors:
        """Join lists, for one transfer with one completion."""
        lists = all_of("parts", Descriptors, list(parts))
        _check_count(sum(map(len, lists)))
        joined = cls.__new__(cls)
        joined._adopt(
            np.concatenate([part._rows for part in lists]),
            [region for part in lists for region in part._regions],
            [key for part in lists for key in part._keys],
        )
        return joined

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<netpath.Descriptors: {len(self)} ranges in {len(self._regions)} regions>"

    def _adopt(
        self, rows: NDArray[np.uint64], regions: Iterable[Region], keys: Iterable[RemoteKey]
    ) -> None:
        # The rows hold the handles of these: keys must live, and regions be checked before use.
        self._rows = np.ascontiguousarray(rows)
        self._regions = tuple(dict.fromkeys(regions))
        self._keys = frozenset(keys)


def _check_count(count: int) -> None:
    if count > _abi.MAX_DESCS:
        raise ArgumentError(
            errno.E2BIG,
            f"{count} descriptors exceed the limit of {_abi.MAX_DESCS}; split the transfer",
        )
