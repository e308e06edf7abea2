# SPDX-License-Identifier: MIT
"""Transfers, and what they report at each end."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _abi, _library
from ._errors import Error, closed, fresh, from_errno, moved

if TYPE_CHECKING:
    from ._peer import Peer
    from ._region import Region


@dataclass(frozen=True)
class Tally:
    """How this end moved a transfer's payload. ``path`` is None if there was none."""

    path: str | None
    bytes: int
    devmem_bytes: int
    bounced_bytes: int


@dataclass(frozen=True)
class Completion(Tally):
    """A transfer succeeded, ``seconds`` after it was submitted."""

    seconds: float


@dataclass(frozen=True)
class Notification(Tally):
    """A peer sent ``data``, alone or with a transfer that has ended."""

    data: bytes


def path_name(path: int) -> str | None:
    return _library.PATH_NAMES[path] if path else None


def tally_of(event: _abi.Event) -> tuple[str | None, int, int, int]:
    return path_name(event.path), event.bytes, event.devmem_bytes, event.bounced_bytes


class Transfer:
    """A write, a read or a notification in progress. Call wait(), or await it.

    Cancelling a task that awaits the transfer cancels the transfer. Dropping it does not, but
    a failure that nobody is left to see is logged, and disconnects the peer.
    """

    def __init__(self, peer: Peer, number: int, regions: tuple[Region, ...]) -> None:
        self._peer = peer
        self._engine = peer._engine
        self._number = number
        self._regions = regions
        self._outcome: Completion | Error | None = None
        self._accounted = False  # its failure was raised, asked for, or has a handler
        self._on_failure: Callable[[Error], None] | None = None

    def done(self) -> bool:
        """Whether it has ended in any way, so that nothing touches its local memory."""
        return self._outcome is not None or self._engine.stopped

    def wait(self, timeout: float | None = None) -> Completion:
        """Wait for the end, and raise if it failed. It goes on after a timeout or Ctrl-C."""
        return self._engine.waiters.wait(self, self._poll, timeout, "a transfer")

    def cancel(self) -> None:
        """Ask it to stop. It ends in TransferCancelledError, or succeeds if this came too late."""
        self._accounted = True
        self._stop()

    def __await__(self) -> Generator[Any, None, Completion]:
        try:
            return (yield from self._engine.waiters.wait_async(self, self._poll).__await__())
        except asyncio.CancelledError:
            self.cancel()
            raise

    def __del__(self) -> None:
        if not self._accounted and not self._engine.forked and (error := self._error()):
            self._peer._on_unseen_failure(self._number, bool(self._regions), error)

    def _stop(self) -> None:
        with self._engine.lock:
            if self._peer._handle and not self._engine.refusal:
                _library.cancel(self._peer._handle, self._number)

    def _watch(self, on_failure: Callable[[Error], None] | None) -> Transfer:
        """Take on the duty to report a failure. The engine's lock is held since the submission.

        ``on_failure`` runs under that lock, in the thread that handles events.
        """
        self._accounted, self._on_failure = True, on_failure
        return self

    def _error(self) -> Error | None:
        stopped, outcome = self._engine.stopped, self._outcome
        if outcome is None and stopped:
            return closed(f"the transfer did not finish: {self._engine.refusal}")
        return outcome if isinstance(outcome, Error) else None

    def _poll(self) -> Completion | None:
        if error := self._error():
            self._accounted = True
            self._peer._on_seen_failure()
            raise fresh(error)
        return self._outcome if isinstance(self._outcome, Completion) else None

    def _complete(self, event: _abi.Event) -> None:
        cut_short = event.status and any(region._vacated for region in self._regions)
        if cut_short or not all(region._pin.holds() for region in self._regions):
            self._outcome = moved()
        elif event.status:
            self._outcome = from_errno(-event.status, _library.text(event.reason))
        else:
            self._outcome = Completion(*tally_of(event), event.elapsed_ns / 1e9)
        on_failure, self._on_failure = self._on_failure, None
        if on_failure and isinstance(self._outcome, Error):
            on_failure(self._outcome)
        self._engine.waiters.wake(self)
