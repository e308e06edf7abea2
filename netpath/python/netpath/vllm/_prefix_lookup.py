# SPDX-License-Identifier: MIT
"""Asking the stores what they have, without holding the scheduler up."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from ..store import Store
from ._engine import Group
from ._plan import WorkerInfo
from ._progress import ProgressTracker
from ._settings import Settings
from ._stores import Chain, Warnings, shard_keys

Found = dict[int, NDArray[np.bool_]]  # by group


class PendingLookup:
    """For the tokens from ``start`` to ``stop``. Those before are in vLLM's own cache."""

    def __init__(
        self,
        groups: Sequence[Group],
        start: int,
        stop: int,
        answer: Future[Found],
        timeout: float,
        on_failure: Callable[[object], None],
    ) -> None:
        self.start = start
        self.attended = start  # up to where full attention has all its blocks
        self._groups = groups
        self._stop = stop
        self._answer: Future[Found] | None = answer
        self._deadline = time.monotonic() + timeout
        self._on_failure = on_failure
        # For each group, how many of its first n blocks since the start are missing.
        self._missing: list[list[int]] = []
        self._ends: dict[int, int] = {}

    def poll(self) -> bool:
        """Whether end() can be asked."""
        if answer := self._answer:
            if not answer.done() and time.monotonic() < self._deadline:
                return False
            if answer.done() and not answer.exception():
                found = answer.result()
                self._missing = [[0, *np.cumsum(~found[n]).tolist()] for n in range(len(found))]
            else:
                self._on_failure(answer.exception() if answer.done() else "lookup_timeout passed")
                answer.cancel()
            self._answer = None
        return True

    def end(self, local_tokens: int) -> int:
        """The most tokens from which the request can go on, once it has loaded."""
        if local_tokens not in self._ends:
            self._ends[local_tokens] = self._find_end(local_tokens) if self._missing else 0
        return max(self._ends[local_tokens], local_tokens)

    def _find_end(self, local_tokens: int) -> int:
        def has(number: int, end: int) -> bool:
            group, missing = self._groups[number], self._missing[number]
            needed, first = group.needed(local_tokens, end), self.start // group.block_tokens
            return missing[needed.start - first] == missing[needed.stop - first]

        full = [number for number, group in enumerate(self._groups) if group.kind == "full"]
        self.attended = local_tokens
        for end in range(self._stop, local_tokens, -alignment(self._groups)):
            if all(has(number, end) for number in full):
                self.attended = max(self.attended, end if full else 0)
                if all(has(number, end) for number in range(len(self._groups))):
                    return end
        return 0


def alignment(groups: Sequence[Group]) -> int:
    """A stored prefix ends where a block does in every group."""
    return math.lcm(*(group.block_tokens for group in groups))


class PrefixLookup:
    def __init__(
        self,
        settings: Settings,
        groups: Sequence[Group],
        workers: Sequence[WorkerInfo],
        progress: ProgressTracker,
    ) -> None:
        self._timeout = settings.lookup_timeout
        self._groups = groups
        self._salts = [
            sorted({salt for worker in workers for salt in worker.salts[number]})
            for number in range(len(groups))
        ]
        self._progress = progress
        self._warnings = Warnings()
        # Only keys pass through it, so it takes neither a GPU nor a NIC's queues. It gives up
        # on a store that hangs while there is still time to use what the others have.
        self._context = settings.create_context(
            "host",
            path="tcp",
            **dict.fromkeys(["queues", "pool_size", "rx_page_size", "traffic_class"], 0),
            timeout=min(settings.timeout, settings.lookup_timeout / 2),
            connect_wait=None,
        )
        self._context._engine.in_background = True
        self._store = Store.connect(self._context, settings.stores)
        self._threads = ThreadPoolExecutor(4, "netpath-lookup")

    def start(self, chain: Chain, start: int, tokens: int) -> PendingLookup:
        """Look for prefixes of up to that many tokens."""
        stop = max(tokens - tokens % alignment(self._groups), start)
        blocks: dict[int, list[bytes]] = {}
        states: dict[int, list[bytes]] = {}
        for number, group in enumerate(self._groups):
            indices = range(start // group.block_tokens, stop // group.block_tokens)
            (states if group.kind == "state" else blocks)[number] = chain.keys(number, indices)

        def ask() -> Found:
            # Few states are ever saved, and the rest should not count as misses.
            return self._find(blocks, use=True) | self._find(states, use=False)

        answer: Future[Found] = self._threads.submit(ask) if stop > start else Future()
        if stop == start:
            answer.set_result({})
        return PendingLookup(self._groups, start, stop, answer, self._timeout, self._fail)

    def check(self, keys: Mapping[int, list[bytes]]) -> Future[Found]:
        """Find out which blocks are still there, and leave their age as it is."""
        return self._threads.submit(self._find, keys, use=False)

    def close(self) -> None:
        self._context._engine.calls.hurry()
        self._threads.shutdown(cancel_futures=True)
        self._context.close()

    def _find(self, keys: Mapping[int, list[bytes]], use: bool) -> Found:
        """A block is there if all its shards are."""
        tables = {number: shard_keys(each, self._salts[number]) for number, each in keys.items()}
        if not tables:
            return {}
        # Later keys count as older, so the groups take turns as their tokens do.
        places = [np.linspace(0, 1, table.size, endpoint=False) for table in tables.values()]
        order = np.argsort(np.concatenate(places), kind="stable")
        asked = np.concatenate([table.ravel() for table in tables.values()])[order]
        found = np.empty(len(order), bool)
        found[order] = self._store.contains(asked.tolist(), use=use)
        parts = np.split(found, np.cumsum([table.size for table in tables.values()]))
        return {
            number: np.logical_and.reduce(part.reshape(table.shape), 1)
            for (number, table), part in zip(tables.items(), parts, strict=False)
        }

    def _fail(self, reason: object) -> None:
        self._warnings.warn("ask", reason)
        self._progress.count_failure("lookup")
