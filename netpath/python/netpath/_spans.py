# SPDX-License-Identifier: MIT
"""Where the blocks of a store's batch lie, in the layout that the library reads."""

from __future__ import annotations

import errno
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._descriptors import all_of, table
from ._errors import ArgumentError, invalid
from ._integers import integers
from ._region import Region


class Spans:
    """A table with a row for each block, and a column for each of its ranges.

    Offsets and lengths are bytes, and broadcast as in NumPy. A list of regions has one for each
    column. With a single region, a 1-D array has an entry for each block. Without ``length``, a
    range goes to the end of its region.
    """

    def __init__(
        self,
        region: Region | Sequence[Region],
        offset: ArrayLike = 0,
        length: ArrayLike | None = None,
    ) -> None:
        regions = all_of("region", Region, region)
        starts = integers("offset", offset)
        ends = np.array([each.length for each in regions], np.uint64)
        sizes = None if length is None else integers("length", length)
        if isinstance(region, Region):
            starts = starts[:, np.newaxis] if starts.ndim == 1 else starts
            sizes = sizes[:, np.newaxis] if sizes is not None and sizes.ndim == 1 else sizes
        try:
            members = (
                np.array([[each._handle for each in regions]], np.uint64),
                starts,
                ends - np.minimum(starts, ends) if sizes is None else sizes,
            )
            shape = np.broadcast(*members).shape
        except ValueError:
            shape = ()
        if len(shape) != 2:
            raise invalid(
                f"{len(regions)} regions, offsets of shape {starts.shape} and lengths of shape "
                f"{np.shape(0 if sizes is None else sizes)} do not make a table of blocks by ranges"
            )
        if shape[1] > _native.STORE_MAX_SPANS:
            raise ArgumentError(
                errno.E2BIG,
                f"{shape[1]} ranges exceed a block's limit of {_native.STORE_MAX_SPANS}; "
                "store it in parts",
            )
        self._table = table(shape, members)
        self._blocks: int = shape[0]
        self._width = shape[1]
        self._regions = tuple(dict.fromkeys(regions))

    def __len__(self) -> int:
        return self._blocks

    def __repr__(self) -> str:
        return f"<netpath.Spans: {len(self)} blocks of {self._width} ranges>"
