# SPDX-License-Identifier: MIT
"""KV events, which tell routers what the stores hold.

A server announces each block once, when it has saved it or found it there. The stores do not
know who has done so. So it asks after its blocks in turn, and withdraws those that have gone.
"""

from __future__ import annotations

import collections
import itertools
import time
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from ._engine import Engine
from ._plan import Stored
from ._prefix_lookup import Found, PrefixLookup

MAX_BLOCKS = 1 << 19
CHECK_SECONDS = 1.0
_CHECK_BLOCKS = 4096

_Block = tuple[int, Any]  # its group and hash


class Events:
    def __init__(self, engine: Engine, stores: PrefixLookup) -> None:
        self._engine = engine
        self._stores = stores
        # Routers go by full attention, and would take a lost window for a lost prefix.
        full = [number for number, group in enumerate(engine.groups) if group.kind == "full"]
        self._groups = full or range(len(engine.groups))
        self._events: list[Any] = []
        # Their keys, with those used least recently first.
        self._announced: collections.OrderedDict[_Block, bytes] = collections.OrderedDict()
        self._unchecked: list[_Block] = []
        self._check: tuple[dict[int, list[_Block]], Future[Found]] | None = None
        self._next_check = 0.0

    def saved(self, request: Any, save: Stored) -> None:
        for group in self._groups:
            blocks, hashes = save.blocks[group], self._engine.block_hashes(request, group)
            indices = [index for index in sorted(blocks) if index < len(hashes)]
            new = [index for index in indices if (group, hashes[index]) not in self._announced]
            for _, run in itertools.groupby(enumerate(new), lambda pair: pair[1] - pair[0]):
                (_, first), *rest = run
                stored = range(first, first + 1 + len(rest))
                self._events.append(self._engine.stored_event(request, group, stored))
            for index in reversed(indices):
                self._announced[group, hashes[index]] = save.keys[group, index]
                self._announced.move_to_end((group, hashes[index]))
        excess = max(len(self._announced) - MAX_BLOCKS, 0)
        self._withdraw(list(itertools.islice(self._announced, excess)))

    def clear(self) -> None:
        """The server no longer looks for what it has announced."""
        self._withdraw(list(self._announced))
        self._check = None

    def take(self) -> list[Any]:
        if self._check and self._check[1].done():
            (asked, answer), self._check = self._check, None
            for group, blocks in asked.items():
                gone = [True] * len(blocks) if answer.exception() else ~answer.result()[group]
                self._withdraw(itertools.compress(blocks, gone))
        if not self._check and self._announced and time.monotonic() >= self._next_check:
            self._start_check()
        events, self._events = self._events, []
        return events

    def _start_check(self) -> None:
        self._unchecked = self._unchecked or list(reversed(self._announced))
        asked = collections.defaultdict(list)
        for block in self._unchecked[-_CHECK_BLOCKS:]:
            if block in self._announced:
                asked[block[0]].append(block)
        del self._unchecked[-_CHECK_BLOCKS:]
        keys = {group: [self._announced[each] for each in asked[group]] for group in asked}
        self._check = asked, self._stores.check(keys)
        self._next_check = time.monotonic() + CHECK_SECONDS

    def _withdraw(self, blocks: Iterable[_Block]) -> None:
        hashes = collections.defaultdict(list)
        for group, block_hash in blocks:
            if self._announced.pop((group, block_hash), None):
                hashes[group].append(block_hash)
        self._events += itertools.starmap(self._engine.removed_event, hashes.items())
