# SPDX-License-Identifier: MIT
"""The C handle of a store or a checkpointer, whose calls are too long to hold a lock."""

from __future__ import annotations

import contextlib
import errno
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import _streams
from ._calls import abandons_calls, start_thread
from ._errors import DiskFullError, Error, closed, invalid, moved

if TYPE_CHECKING:
    from ._engine import Engine
    from ._region import Region

T = TypeVar("T")


class Service:
    """The engine keeps it, and closes it before the C context. It refers to no Context."""

    def __init__(
        self,
        engine: Engine,
        what: str,
        free: Callable[[int], object],
        create: Callable[..., int],
        *arguments: object,
    ) -> None:
        self.engine = engine
        self._what = what
        self._free = free
        self._closed = False
        self._calls = 0
        self._handle = 0

        def start() -> None:
            with engine.slow_lock:
                self._handle = create(engine.handle(), *arguments)
                engine.services.add(self)

        try:
            self.run(start, ())
        except BaseException:
            # It may have opened just as an interrupt came.
            if self._handle:
                self.close()
            raise

    @property
    def closed(self) -> bool:
        return self._closed or bool(self.engine.refusal)

    @contextlib.contextmanager
    def in_use(self, regions: Sequence[Region] = ()) -> Iterator[int]:
        """Give the handle, within run(). Neither it nor the regions are freed meanwhile."""
        engine = self.engine
        with engine.lock:
            engine.handle()
            if self._closed:
                raise closed(f"the {self._what} is closed; open it again")
            for region in regions:
                if region._engine is not engine:
                    raise invalid(f"a region belongs to another context than the {self._what}")
                region._live()
            self._count(regions, 1)
        try:
            yield self._handle
            with engine.lock:
                if not all(region._pin.holds() for region in regions):
                    raise moved()
        finally:
            with engine.lock:
                self._count(regions, -1)
            if self._closed or any(region._closed for region in regions):
                engine.queue.wake()

    def follow(self, after: object, regions: Sequence[Region]) -> None:
        """Wait for the CUDA work on these regions, on the caller's thread."""
        if not self.closed:
            ours = [region for region in regions if region._engine is self.engine]
            _streams.finish(self.engine, after, _streams.sources_of(ours), (self, *ours))

    def call(
        self, function: Callable[..., T], *arguments: Any, regions: Sequence[Region] = ()
    ) -> T:
        """Call ``function`` with the handle and ``arguments``, perhaps in another thread."""

        def work() -> T:
            with self.in_use(regions) as handle:
                return function(handle, *arguments)

        return self.run(work, regions)

    def close(self) -> None:
        engine, hurry = self.engine, abandons_calls()
        with engine.lock:
            self._closed = True
        if hurry:
            engine.calls.interrupt(self)
        engine.wait(lambda: engine.run(self._try_free, (), hurry), None, "calls in progress")

    def close_with(self, owner: object) -> Any:
        """Once that is collected. The collector can run anywhere, so a thread does it."""
        finalizer: Any = weakref.finalize(owner, _close_later, weakref.ref(self))
        finalizer.atexit = False
        return finalizer

    def run(self, work: Callable[[], T], users: Sequence[object]) -> T:
        """Closing this service or one of ``users`` in a hurry interrupts it."""
        try:
            return self.engine.run(work, (self, *users))
        except Error as error:
            if error.errno == errno.ENOSPC:
                raise DiskFullError(error.errno, error.strerror) from None
            if error.errno == errno.EINTR:
                raise closed(
                    f"the call was cut short, since the {self._what} or a region is being closed"
                ) from None
            raise

    def _count(self, regions: Sequence[Region], change: int) -> None:
        self._calls += change
        for region in regions:
            region._service_calls += change

    def _try_free(self) -> bool | None:
        with self.engine.slow_lock:
            if self.engine.stopped:
                return True
            if self._calls:
                return None
            handle, self._handle = self._handle, 0
            self._free(handle)
            self.engine.services.discard(self)
            return True


def _close_later(reference: weakref.ref[Service]) -> None:
    if (service := reference()) and not service.closed:
        start_thread(service.close)
