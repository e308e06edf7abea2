# SPDX-License-Identifier: MIT
"""Waiting for a context's events in asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._engine import Engine


class Watcher:
    """Has one loop poll one engine's queue. The loop keeps it until either is closed.

    The loop also watches a doorbell, which rings when another thread has taken events.
    """

    def __init__(self, engine: Engine, loop: asyncio.AbstractEventLoop) -> None:
        self._engine = engine
        self._loop = loop
        self._waiters: dict[asyncio.Future[None], Callable[[], object] | None] = {}
        self._fds: list[int] = []
        self._finalizer = weakref.finalize(self, _close, engine.queue.doorbells, self._fds)
        self._finalizer.atexit = False  # type: ignore[misc]
        # It starts rung, for what has changed since the first waiter polled.
        self._doorbell = os.eventfd(1, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._fds.append(self._doorbell)
        engine.queue.doorbells.append(self._doorbell)
        with engine.lock:
            # A copy, since any thread may close the context while the loop watches.
            if not engine.refusal:
                self._fds.append(os.dup(engine.queue.fd()))
        for fd in self._fds:
            loop.add_reader(fd, self._on_readable)

    async def wait(self, ready: Callable[[], object] | None, every: float | None) -> None:
        future = self._loop.create_future()
        timer = self._loop.call_later(every, _resolve, future) if every else None
        self._waiters[future] = ready
        try:
            await future
        finally:
            del self._waiters[future]
            if timer:
                timer.cancel()

    def _disown(self) -> None:
        """In a forked child. The loop is left alone, since it shares its epoll with the parent."""
        self._finalizer()

    def _on_readable(self) -> None:
        engine = self._engine
        engine.progress()
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._doorbell)
        if engine.refusal:
            for fd in self._fds if engine.stopped else self._fds[1:]:
                self._loop.remove_reader(fd)
        for future, ready in self._waiters.items():
            if not ready or engine.refusal or engine.calls.dismissed or ready():
                _resolve(future)


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _close(doorbells: list[int], fds: list[int]) -> None:
    if fds:
        doorbells.remove(fds[0])
    for fd in fds:
        os.close(fd)
