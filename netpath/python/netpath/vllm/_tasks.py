# SPDX-License-Identifier: MIT
"""The event loop on which a worker talks to its peers while the model runs."""

from __future__ import annotations

import asyncio
import atexit
import logging
import threading
from collections.abc import Callable, Coroutine
from typing import Any

# vLLM gives handlers only to loggers below its own.
logger = logging.getLogger("vllm.netpath")


class Tasks:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._running: set[asyncio.Task[None]] = set()  # the loop's own references are weak
        self._thread = threading.Thread(target=self._run, name="netpath-vllm", daemon=True)
        self._thread.start()
        # Before the contexts are closed under its tasks.
        atexit.register(self.close)

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(function, *arguments)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """From the loop's thread."""
        task = self._loop.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finish)
        return task

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._thread.is_alive():
            self.call(self._loop.stop)
            self._thread.join()

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and task.exception():
            logger.error("a task of the connector failed", exc_info=task.exception())

    def _run(self) -> None:
        self._loop.run_forever()
        while tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks))
        self._loop.close()
