# SPDX-License-Identifier: MIT
"""What the scheduler and the workers share about the stores: the keys of blocks and shards."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import store
from .._errors import ClosedError
from ._engine import Group
from ._plan import Stored, Table
from ._tasks import logger

_QUIET_SECONDS = 10


class Chain:
    """The keys of a request's blocks. ``model`` has all else that decides their bytes."""

    def __init__(self, model: str, request: Any, groups: Sequence[Group]) -> None:
        self.model = model
        self._request = request
        self._groups = groups
        self._step = math.gcd(*(group.block_tokens for group in groups))
        self._keys: list[bytes] = []

    def key(self, tokens: int) -> bytes:
        """For the blocks that end there."""
        return self._extend(tokens)[tokens // self._step - 1]

    def keys(self, group: int, indices: range) -> list[bytes]:
        size = self._groups[group].block_tokens
        steps = size // self._step
        keys = self._extend(indices.stop * size)
        return keys[(indices.start + 1) * steps - 1 : indices.stop * steps : steps]

    def stored(self, blocks: Table) -> Stored:
        keys: dict[tuple[int, int], bytes] = {}
        for group, each in enumerate(blocks):
            indices = range(min(each, default=0), max(each, default=-1) + 1)
            chain = self.keys(group, indices)
            keys |= {(group, index): chain[index - indices.start] for index in each}
        return Stored(blocks, keys)

    def _extend(self, tokens: int) -> list[bytes]:
        if tokens > (start := len(self._keys) * self._step):
            parent = self._keys[-1] if self._keys else None
            new = self._request.all_token_ids[start:tokens]
            self._keys += store.chain_keys(self.model, new, self._step, parent)
        return self._keys


def shard_keys(keys: Iterable[bytes], salts: Iterable[bytes]) -> NDArray[Any]:
    """A row for each block, and a column for each shard. Both are hashes, so XOR will do."""
    rows, columns = (np.frombuffer(b"".join(each), np.uint8) for each in (keys, salts))
    mixed = rows.reshape(-1, 1, store.KEY_BYTES) ^ columns.reshape(1, -1, store.KEY_BYTES)
    return mixed.view(f"V{store.KEY_BYTES}")[..., 0]


class Warnings:
    """While the stores are down, every request fails in the same way."""

    def __init__(self) -> None:
        self._quiet_until = 0.0

    def warn(self, doing: str, reason: object) -> None:
        if time.monotonic() >= self._quiet_until and not isinstance(reason, ClosedError):
            logger.warning("cannot %s the stores: %s", doing, reason)
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
