# SPDX-License-Identifier: MIT
"""Moving one rank's shards of blocks to and from the stores, on threads of its own."""

from __future__ import annotations

import collections
import errno
import itertools
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .. import _native
from .._errors import UnsupportedError
from .._spans import Spans
from ..store import Store
from ._cache import Cache
from ._layout import Layout
from ._plan import Stored, Table
from ._progress import ProgressTracker
from ._stores import Warnings, shard_keys
from ._tasks import logger

_MAX_LABEL = 255  # NETPATH_STORE_MAX_MODEL_NAME


class _Shards:
    """Those of one group. Each has the same spans: one for each part of each page."""

    def __init__(self, layout: Layout, group: int) -> None:
        self.salts = layout.salts(group)
        spans = [
            (layer, layer.offset + page * layer.page_stride, part)
            for layer in layout.layers_of(group)
            for page in range(layer.pages_per_block)
            for part in layer.parts
        ]
        if len(spans) > _native.STORE_MAX_SPANS:
            raise UnsupportedError(
                errno.EOPNOTSUPP,
                f"a block lies in {len(spans)} pieces, and a store takes "
                f"{_native.STORE_MAX_SPANS}; use a smaller --block-size",
            )
        count = layout.shard_count(group)
        self._offsets = np.array(
            [
                [
                    at + layout.head_offset(part, shard * part.heads // count)
                    for _, at, part in spans
                ]
                for shard in layout.shards(group)
            ]
        )
        self._strides = np.array([each.page_stride * each.pages_per_block for each, _, _ in spans])
        self._regions = [layer.region for layer, _, _ in spans]
        self._lengths = [part.head_length for _, _, part in spans]
        self.length = sum(self._lengths)

    def spans(self, cache: Cache, block_ids: list[int]) -> Spans:
        offsets = self._offsets + self._strides * np.array(block_ids)[:, np.newaxis, np.newaxis]
        regions = [cache.regions[number] for number in self._regions]
        return Spans(regions, offsets.reshape(-1, len(regions)), self._lengths)


class StoreIO:
    """``after`` is a CUDA event that follows the blocks' last use, or None."""

    def __init__(
        self, cache: Cache, addresses: tuple[str, ...], label: str, progress: ProgressTracker
    ) -> None:
        layout = cache.layout
        self._cache = cache
        # It can be a path, whose end tells most.
        self._label = label.encode()[-_MAX_LABEL:].decode(errors="ignore")
        self._progress = progress
        self._shards = {n: _Shards(layout, n) for n in range(layout.groups) if layout.shards(n)}
        self._store = Store.connect(cache.context, addresses)
        cache.context._engine.in_background = True
        # Apart, since a request waits for a load and none for a save.
        self._loaders = ThreadPoolExecutor(4, "netpath-load")
        self._savers = ThreadPoolExecutor(1, "netpath-save")
        self._unsaved: collections.deque[tuple[str, Stored, Any]] = collections.deque()
        self._load_warnings, self._save_warnings = Warnings(), Warnings()

    def load(self, request: str, load: Stored, after: Any) -> None:
        self._loaders.submit(lambda: self._progress.fetched(request, self._load(load, after)))

    def save(self, job: str, save: Stored, after: Any) -> None:
        self._unsaved.append((job, save, after))
        self._savers.submit(self._save_all)

    def close(self) -> None:
        """Loads and saves in progress fail, so that a stalled store holds up no exit."""
        self._cache.context._engine.calls.hurry()
        self._loaders.shutdown(cancel_futures=True)
        self._savers.shutdown(cancel_futures=True)

    def _batches(
        self, parts: Sequence[tuple[Stored, Table]]
    ) -> Iterator[tuple[list[bytes], Spans, int]]:
        """The keys, spans and length of each group's shards."""
        for group, shards in self._shards.items():
            block_ids = {
                stored.keys[group, index]: block
                for stored, blocks in parts
                for index, block in sorted(blocks[group].items())
            }
            if block_ids:
                keys = shard_keys(block_ids, shards.salts).ravel().tolist()
                yield keys, shards.spans(self._cache, list(block_ids.values())), shards.length

    def _load(self, load: Stored, after: Any) -> bool:
        started, moved = time.monotonic(), 0
        try:
            own = self._cache.layout.own_part(load.blocks)
            for keys, spans, _ in self._batches([(load, own)]):
                loaded = self._store.get(keys, spans, after=after)
                moved += loaded.bytes
                if loaded.damaged.any():  # so that the next save replaces them
                    logger.warning("the stores have %d damaged blocks", loaded.damaged.sum())
                    self._store.delete(list(itertools.compress(keys, loaded.damaged)))
                if not loaded.found.all():
                    raise LookupError("blocks have gone since their lookup")
        except Exception as error:
            self._load_warnings.warn("load from", error)
            self._progress.count_failure("load")
            return False
        finally:
            self._count("load", moved, started)
        return True

    def _save_all(self) -> None:
        """Windows let go of a block at a time, and a put for each could not keep up."""
        if waiting := [self._unsaved.popleft() for _ in range(len(self._unsaved))]:
            jobs, saves, events = zip(*waiting, strict=True)
            succeeded = self._save(saves, events[-1])
            for job in jobs:
                self._progress.end_job(job, succeeded)

    def _save(self, saves: Sequence[Stored], after: Any) -> bool:
        """Blocks that the stores have are put as well: only that keeps a chain's head newest."""
        started, moved, layout = time.monotonic(), 0, self._cache.layout
        copies = list(map(layout.is_copy, range(layout.groups)))
        parts = [
            (save, [{} if copies[group] else each for group, each in enumerate(save.blocks)])
            for save in saves
        ]
        try:
            for keys, spans, length in self._batches(parts):
                new = self._store.put(keys, spans, replace=False, model=self._label, after=after)
                moved += int(new.sum()) * length
        except Exception as error:
            self._save_warnings.warn("save to", error)
            self._progress.count_failure("save")
            return False
        finally:
            self._count("save", moved, started)
        return True

    def _count(self, operation: str, moved: int, started: float) -> None:
        if moved:
            seconds = time.monotonic() - started
            self._progress.count_transfer(operation, "store", moved, None, seconds)
