# SPDX-License-Identifier: MIT
"""Transfers, and what they report at each end."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._arguments import Duration
from ._errors import Error, closed, from_library, moved

if TYPE_CHECKING:
    from ._engine import Engine
    from ._peer import Peer
    from ._region import Region


@dataclass(frozen=True)
class TransferResult:
    """How this end moved a transfer's payload. ``path`` is None if there was none."""

    path: str | None
    bytes: int
    devmem_bytes: int
    bounced_bytes: int


@dataclass(frozen=True)
class Completion(TransferResult):
    """A transfer succeeded, ``seconds`` after it was submitted."""

    seconds: float


@dataclass(frozen=True)
class Notification(TransferResult):
    """A peer sent ``data``, alone or with a transfer that has ended."""

    data: bytes


@dataclass(frozen=True)
class Message:
    """A peer sent ``data`` with Peer.send(), and gave it ``tag``."""

    data: bytes
    tag: int


class Transfer:
    """A write, a read, a notification or a message in progress. Call wait(), or await it.

    Cancelling a task that awaits the transfer cancels the transfer. Dropping it does not, but
    a failure that nobody is left to see is logged, and disconnects the peer.
    """

    _accounted = True  # its end was seen, asked for, or has a handler

    def __init__(
        self, peer: Peer, operation: _native.Operation, regions: tuple[Region, ...]
    ) -> None:
        self._peer = peer
        self._operation = peer._newest = operation
        self._regions = regions
        self._accounted = False

    def done(self) -> bool:
        """Whether it has ended in any way, so that nothing touches its local memory."""
        engine = self._peer._engine
        if not self._operation.finished:
            engine.progress()
        return self._operation.finished or engine.stopped

    def wait(self, timeout: Duration | None = None) -> Completion:
        """Wait for the end, and raise if it failed. It goes on after a timeout or Ctrl-C."""
        return self._peer._engine.wait(self._poll, timeout, "a transfer")

    def cancel(self) -> None:
        """Ask it to stop. It ends in TransferCancelledError, or succeeds if this came too late."""
        self._accounted = True
        engine = self._peer._engine
        with engine.lock:
            if not engine.refusal:
                self._operation.cancel()

    def __await__(self) -> Generator[Any, None, Completion]:
        finished = functools.partial(getattr, self._operation, "finished")
        try:
            return (yield from self._peer._engine.wait_async(self._poll, finished).__await__())
        except asyncio.CancelledError:
            self.cancel()
            raise

    def __del__(self) -> None:
        if self._accounted or self._operation.result or self._peer._engine.forked:
            return
        peer, operation = self._peer, self._operation
        unseen = functools.partial(peer._on_unseen_failure, operation.id, bool(self._regions))
        if error := _error(peer._engine, operation, self._regions):
            unseen(error)
        else:
            self._watch(unseen)

    def _watch(self, on_failure: Callable[[Error], None] | None) -> None:
        """Take on the duty to report a failure. ``on_failure`` runs under the engine's lock.

        This takes no lock, since the collector can call it anywhere.
        """
        self._accounted = True
        if on_failure:
            engine, operation = self._peer._engine, self._operation
            report = functools.partial(_report, on_failure, engine, operation, self._regions)
            self._peer._context._on_end[operation] = report
            engine.queue.report(operation)
            engine.start_reaper()

    def _poll(self) -> Completion | None:
        operation = self._operation
        if result := operation.result:
            self._accounted = True
            # A frozen dataclass's constructor takes several times as long.
            made = object.__new__(Completion)
            it = made.__dict__
            it["path"], it["bytes"], it["devmem_bytes"], it["bounced_bytes"], it["seconds"] = result
            return made
        engine = self._peer._engine
        if operation.failure or engine.stopped:
            if error := _error(engine, operation, self._regions):
                self._accounted = True
                self._peer._on_seen_failure()
                raise error
        return None


def _error(
    engine: Engine, operation: _native.Operation, regions: tuple[Region, ...]
) -> Error | None:
    if engine.stopped and not operation.finished:
        return closed(f"the transfer did not finish: {engine.refusal}")
    if not operation.failure:
        return None
    code, reason = operation.failure
    if reason is None or any(region._vacated for region in regions):
        return moved()
    return from_library(code, reason)


def _report(
    on_failure: Callable[[Error], None],
    engine: Engine,
    operation: _native.Operation,
    regions: tuple[Region, ...],
) -> None:
    if error := _error(engine, operation, regions):
        on_failure(error)
