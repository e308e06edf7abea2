# SPDX-License-Identifier: MIT
"""One rank's side of the connector. No call waits for the network."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._closing import Closing
from ._cache import Cache
from ._links import Links
from ._plan import Plan, Progress, WorkerInfo
from ._progress import ProgressTracker
from ._pull import Pull
from ._server import Server
from ._settings import Settings
from ._store_io import StoreIO
from ._tasks import Tasks, logger


class Worker(Closing):
    """With an address to listen at, it can prefill. ``label`` marks its blocks in the stores."""

    def __init__(self, cache: Cache, settings: Settings, listen: str | None, label: str) -> None:
        context, layout = cache.context, cache.layout
        address, host, port = b"", "", "0"
        if listen:
            context.listen(listen)
            address = context.export()
            host, port = context.addresses()[0].rsplit(":", 1)
            logger.info("decoders reach this rank at %s", ", ".join(context.addresses()))
        groups = range(layout.groups)
        self.info = WorkerInfo(
            *(address, host.strip("[]"), int(port), layout.stage),
            salts=list(map(layout.salts, groups)),
            gathers=any(map(layout.is_replicated, groups)),
        )
        self.progress = ProgressTracker()
        self.cache = cache
        self._traffic = context.stats()
        self._store_io = None
        if settings.stores:
            self._store_io = StoreIO(cache, settings.stores, label, self.progress)
        self._tasks = Tasks()
        # These belong to the loop.
        self._server = Server(cache, settings, self._tasks, self.progress) if listen else None
        self._links = Links(cache, settings.timeout, self._tasks)
        self._pulls: dict[str, Pull] = {}

    def prepare(self, plan: Plan, all_gather: Callable[[Any], Any]) -> None:
        """The part of a plan that runs on the model's stream, before its step."""
        for read in plan.reads.values():
            self.cache.clear_ends(read.blocks)
        for copy in plan.copies.values():
            self.cache.copy(copy.source, copy.target)
        self.progress.received(plan.copies)
        if self.info.gathers:
            for blocks in plan.gathers.values():
                self.cache.gather(blocks, all_gather)
            self.progress.received(plan.gathers)

    def carry_out(self, plan: Plan, after: object = None) -> None:
        """On a GPU, blocks are filled or saved only ``after`` this CUDA event."""
        if self._store_io:
            for request, load in plan.loads.items():
                self._store_io.load(request, load, after)
            for job, save in plan.saves.items():
                self._store_io.save(job, save, after)
        self._tasks.call(self._carry_out, plan, after)

    def take_progress(self) -> Progress:
        progress = self.progress.take_progress()
        if progress:
            before, self._traffic = self._traffic, self.cache.context.stats()
            for counter in ("tx", "rx", "devmem", "bounced"):
                field = f"{counter}_bytes"
                if moved := getattr(self._traffic, field) - getattr(before, field):
                    self.progress.count_traffic(counter, moved)
        if not self.info.gathers:
            progress.received |= progress.fetched
            progress.fetched = set()
        return progress

    def close(self) -> None:
        self._tasks.close()
        if self._store_io:
            self._store_io.close()
        self.cache.context.close()

    def _carry_out(self, plan: Plan, after: object) -> None:
        for hold, offer in plan.offers.items():
            assert self._server
            self._server.offer(hold, offer)
        for name, claim in plan.claims.items():
            self._pulls[name] = Pull(
                name, claim, self.cache, self._links, self._tasks, self.progress
            )
            self._tasks.spawn(self._run_pull(name))
        for name, read in plan.reads.items():
            self._pulls[name].start(read, after)
        for name in plan.drops & self._pulls.keys():
            self._pulls[name].drop()

    async def _run_pull(self, name: str) -> None:
        await self._pulls[name].run()
        del self._pulls[name]
