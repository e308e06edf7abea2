# SPDX-License-Identifier: MIT
"""The C handle of a store or a checkpointer, whose calls are too long to hold a lock."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ._errors import DiskFullError, OutOfMemoryError, closed, invalid, moved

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
        with engine.slow_lock, _naming_a_full_disk():
            self._handle = create(engine.handle(), *arguments)
            engine.services.add(self)

    @property
    def closed(self) -> bool:
        return self._closed or bool(self.engine.refusal)

    @contextlib.contextmanager
    def in_use(self, regions: Sequence[Region] = ()) -> Iterator[int]:
        """Give the handle. Neither it nor the regions are freed meanwhile."""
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
            with _naming_a_full_disk():
                yield self._handle
            with engine.lock:
                if not all(region._pin.holds() for region in regions):
                    raise moved()
        finally:
            with engine.lock:
                self._count(regions, -1)
            if self._closed or any(region._closed for region in regions):
                engine.queue.wake()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        with self.in_use() as handle:
            return function(handle, *arguments)

    def close(self) -> None:
        with self.engine.lock:
            self._closed = True
        self.engine.wait(self._try_free, None, "calls in progress")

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


@contextlib.contextmanager
def _naming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise DiskFullError(error.errno, error.strerror) from None
