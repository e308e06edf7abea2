# SPDX-License-Identifier: MIT
"""The life of a C context, and the thread that takes its events.

The thread keeps the engine alive, and the engine the registered memory. It refers to the
public objects only weakly, so they can be collected in any order: that only tells the thread
to stop. The thread destroys the C context, and lets go of the memory after that.
"""

import atexit
import ctypes
import logging
import os
import select
import signal
import threading
import weakref
from collections.abc import Callable

from . import _abi, _library
from ._buffer import Buffer
from ._errors import closed
from ._pin import Pin
from ._service import Service
from ._waiters import Waiters

logger = logging.getLogger("netpath")
_LEVELS = {_abi.LOG_WARNING: logging.WARNING, _abi.LOG_INFO: logging.INFO}
_running: set["Engine"] = set()


def _log(_data: int | None, level: int, message: bytes) -> None:
    logger.log(_LEVELS.get(level, logging.DEBUG), "%s", _library.text(message))


_log_fn = _abi.log_fn(_log)


class Engine:
    """A C handle is checked and used under one of two locks, and retired under both.

    ``slow_lock`` is for calls that can block, and nests outside ``lock``, which is for the
    rest and for handling events. So a long copy holds up no transfer.
    """

    def __init__(self, options: _abi.CtxOpts) -> None:
        options.log = _log_fn
        self.slow_lock = threading.RLock()
        self.lock = threading.RLock()
        self.waiters = Waiters()
        self.buffers: dict[int, Buffer] = {}  # by the handle of their region
        self.pins: set[Pin] = set()  # of those buffers
        self.services: set[Service] = set()
        self.refusal: str | None = None  # why no call may start
        self.stopped = False  # nothing touches registered memory any more
        self.forked = False
        self._handle = _library.create(_library.ctx_create, ctypes.byref(options))

    def start(self, owner: object, handle_event: Callable[[_abi.Event], None]) -> None:
        """Pass events to a method of ``owner``, until that is collected or close() is called."""
        try:
            self._handle_event = weakref.WeakMethod(handle_event)
            self._stop_fd = os.eventfd(0)
            self._thread = threading.Thread(target=self._run, name="netpath", daemon=True)
            self._thread.start()
        except Exception:
            _library.ctx_destroy(self._handle)
            raise
        self._stop_once = weakref.finalize(owner, self._stop)
        _running.add(self)

    def handle(self) -> int:
        if self.refusal:
            raise closed(self.refusal)
        return self._handle

    def close(self) -> None:
        self._stop_once()
        if not self.forked and threading.current_thread() is not self._thread:
            self._thread.join()

    def _stop(self) -> None:
        """Takes no lock, since the collector can call it anywhere."""
        if not self.forked:
            self.refusal = self.refusal or "the context is closed"
            os.eventfd_write(self._stop_fd, 1)

    def _run(self) -> None:
        # A signal that came to this thread would not interrupt the main thread's wait.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGALRM})
        poller = select.poll()
        poller.register(_library.event_fd(self._handle), select.POLLIN)
        poller.register(self._stop_fd, select.POLLIN)
        while self._stop_fd not in dict(poller.poll()):
            while not self.refusal and self._take_event():
                pass
        os.close(self._stop_fd)
        # Calls in progress end first, and later ones are refused.
        with self.slow_lock, self.lock:
            services = list(self.services)
        for service in services:
            service.close()
        _library.ctx_destroy(self._handle)
        self._unpin()
        self.buffers.clear()
        self.stopped = True
        self.waiters.wake_all()
        _running.discard(self)

    def _take_event(self) -> bool:
        event = ctypes.POINTER(_abi.Event)()
        if _library.event_wait(self._handle, 0, ctypes.byref(event)):
            return False
        try:
            if handle_event := self._handle_event():
                with self.lock:
                    handle_event(event.contents)
        except Exception as error:
            # Going on would leave a gap in a peer's notifications, or a wait without an end.
            logger.exception("closing a context that cannot handle its events")
            self.refusal = f"the context closed itself after {error!r}; create another"
            self._stop_once()
        finally:
            _library.event_free(event)
        return True

    def _unpin(self) -> None:
        with self.lock:
            while self.pins:
                self.pins.pop().release()

    def _disown(self) -> None:
        """The threads did not come along, and may have held the locks."""
        self.forked = self.stopped = True
        self.refusal = "a context does not survive fork(); create one in the child process"
        self.slow_lock = threading.RLock()
        self.lock = threading.RLock()
        self.waiters = Waiters()
        self._unpin()


@atexit.register
def _close_all() -> None:
    """Restore the NICs, and stop the threads before the interpreter frees the memory."""
    for engine in list(_running):
        engine.close()


def _disown_all() -> None:
    while _running:
        _running.pop()._disown()


os.register_at_fork(after_in_child=_disown_all)
