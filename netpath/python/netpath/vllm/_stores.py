# SPDX-License-Identifier: MIT
"""What the scheduler and the workers share about store servers: keys, and resting."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from .. import store
from .._context import Context
from .._errors import ClosedError
from ._tasks import logger

REST_SECONDS = 10.0


def shard_keys(keys: Iterable[bytes], shards: Sequence[int]) -> list[bytes]:
    """Each rank stores its own part of a block. These are block by block."""
    return [store.name_key(key + b"%d" % shard) for key in keys for shard in shards]


class StoreServer:
    """One that has failed is left alone for a while, so that not every request waits for it."""

    def __init__(self, context: Context, address: str) -> None:
        self.address = address
        self.store = store.Store.connect(context, address)
        self._rests_until = 0.0

    @property
    def resting(self) -> bool:
        return time.monotonic() < self._rests_until

    def rest(self, reason: object) -> None:
        if not self.resting and not isinstance(reason, ClosedError):
            logger.warning(
                "leaving the store at %s alone for %g s: %s", self.address, REST_SECONDS, reason
            )
            self._rests_until = time.monotonic() + REST_SECONDS
