# SPDX-License-Identifier: MIT
"""Waiting, in threads and in asyncio alike.

A waiter gives a ``poll`` function, which returns None until it has a result, and names the
topic whose changes are worth another try; ``every`` is the longest time between two. Only
``poll`` takes anything, and it runs in the waiter, so a wait that is interrupted or cancelled
loses nothing.
"""

import asyncio
import contextlib
import errno
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from ._errors import WaitTimeoutError, invalid

T = TypeVar("T")
_RARELY = 3600.0


class Waiters:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._wakers: dict[object, list[Callable[[], None]]] = {}

    def wake(self, topic: object) -> None:
        with self._lock:
            wakers = list(self._wakers.get(topic, ()))
        for waker in wakers:
            waker()

    def wake_all(self) -> None:
        with self._lock:
            topics = list(self._wakers)
        for topic in topics:
            self.wake(topic)

    def wait(
        self,
        topic: object,
        poll: Callable[[], T | None],
        timeout: float | None,
        what: str,
        every: float = _RARELY,
    ) -> T:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise invalid(f"timeout must be 0 or more seconds, or None, not {timeout!r}")
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        changes: queue.SimpleQueue[None] = queue.SimpleQueue()
        with self._watching(topic, lambda: changes.put(None)):
            while (result := poll()) is None:
                left = deadline - time.monotonic()
                if left <= 0:
                    raise WaitTimeoutError(errno.ETIMEDOUT, f"waited {timeout:g} s for {what}")
                with contextlib.suppress(queue.Empty):
                    changes.get(timeout=min(left, every))
            return result

    async def wait_async(
        self, topic: object, poll: Callable[[], T | None], every: float = _RARELY
    ) -> T:
        loop = asyncio.get_running_loop()
        changed = asyncio.Event()

        def waker() -> None:
            # The loop may have been closed with this task still in it.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(changed.set)

        with self._watching(topic, waker):
            while (result := poll()) is None:
                timer = loop.call_later(every, changed.set)
                try:
                    await changed.wait()
                finally:
                    timer.cancel()
                changed.clear()
            return result

    @contextlib.contextmanager
    def _watching(self, topic: object, waker: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._wakers.setdefault(topic, []).append(waker)
        try:
            yield
        finally:
            with self._lock:
                self._wakers[topic].remove(waker)
                if not self._wakers[topic]:
                    del self._wakers[topic]
