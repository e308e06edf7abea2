# SPDX-License-Identifier: MIT
"""Long calls into the library, which a signal or a hurried close() ends.

Python runs signal handlers only in the main thread, and only between its own instructions. So
the main thread hands a long call to a helper, and waits. A handler then runs at once, with none
of the library's locks held, and may itself use netpath. If it returns, the call has gone on
undisturbed. If it raises, the call is interrupted, and the exception waits until it has ended.

No exception arrives out of the blue in a helper, so the work can keep its books in plain code.
"""

from __future__ import annotations

import _thread
import asyncio
import contextlib
import queue
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, TypeVar

from . import _native
from ._errors import closed

T = TypeVar("T")

# A wait notices no signal that comes to another thread, nor any while it is in the library.
SLICE_MS = 100
FORKED = "a context does not survive fork(); create one in the child process"


class _Call:
    def __init__(self, work: Callable[[], Any], users: Sequence[object]) -> None:
        self.work: Callable[[], Any] | None = work  # None once it must not start
        self.users = users
        self.flag = bytearray(4)  # the int of netpath_interrupt_on()
        self.running = threading.Lock()
        self.result: Any = None
        self.error: BaseException | None = None

    def interrupt(self) -> None:
        self.flag[0] = 1

    def abort(self) -> None:
        """Further signals cannot cut this short, since the call may be using memory."""
        while True:
            with contextlib.suppress(BaseException):
                self.work = None
                self.interrupt()
                with self.running:
                    return


class Calls:
    """Those of one context. It takes no lock, since a signal handler can enter it anywhere."""

    def __init__(self) -> None:
        self._current: set[_Call] = set()
        self._idle: list[queue.SimpleQueue[Any]] = []  # whoever pops one owns its helper
        self._hurried = False
        self._dismissed = False
        self._closed = False
        self._forked = False

    def run(self, work: Callable[[], T], users: Sequence[object] = (), hurry: bool = False) -> T:
        """``users`` are for interrupt(). With ``hurry`` it is interrupted from the start."""
        if not _is_main() or not (helper := self._helper()):
            return self.run_here(work, users, hurry)
        call, done = _Call(work, users), threading.Lock()
        call.flag[0] = hurry
        done.acquire()
        try:
            helper.put((call, done))
            while not done.acquire(timeout=SLICE_MS / 1000) and not self._forked:
                pass
        except BaseException:
            if not self._forked:
                call.abort()
            raise
        if self._forked:
            raise closed(FORKED)
        try:
            if call.error:
                raise call.error
            return call.result  # type: ignore[no-any-return]
        finally:
            call.error = None  # or its traceback would close a cycle

    def run_here(
        self, work: Callable[[], T], users: Sequence[object] = (), hurry: bool = False
    ) -> T:
        call = _Call(work, users)
        call.flag[0] = hurry
        return self._carry_out(call, work, for_main=_is_main())

    def interrupt(self, user: object) -> None:
        for call in list(self._current):
            if user in call.users:
                call.interrupt()

    def hurry(self) -> None:
        """Interrupt every call, also the later ones."""
        self._hurried = True
        for call in list(self._current):
            call.interrupt()

    @property
    def dismissed(self) -> bool:
        """Whether this thread is to wait no more. A daemon holds up no exit."""
        return self._dismissed and not _is_main() and not threading.current_thread().daemon

    def dismiss(self) -> None:
        """As hurry(), but the main thread, which calls it, can still run its exit handlers."""
        self._dismissed = True
        for call in list(self._current):
            call.interrupt()

    def close(self) -> None:
        """End the helpers. Later calls run in their own threads."""
        self._closed = True
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().put(None)

    def disown(self) -> None:
        self._closed = self._forked = True
        self._idle.clear()

    def _carry_out(self, call: _Call, work: Callable[[], T], for_main: bool) -> T:
        try:
            self._current.add(call)
            if self._hurried or (self._dismissed and not for_main):
                call.interrupt()
            return _native.interruptibly(call.flag, work)
        finally:
            self._current.discard(call)

    def _helper(self) -> queue.SimpleQueue[Any] | None:
        if self._closed or sys.is_finalizing():
            return None
        try:
            return self._idle.pop()
        except IndexError:
            inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
            return inbox if start_thread(lambda: self._help(inbox)) else None

    def _help(self, inbox: queue.SimpleQueue[Any]) -> None:
        while order := inbox.get():
            call, done = order
            with call.running:
                try:
                    if work := call.work:
                        call.result = self._carry_out(call, work, for_main=True)
                except BaseException as error:
                    call.error = error
                # An idle helper must keep no context alive.
                del order, call, work
            self._idle.append(inbox)
            if self._closed:
                self.close()
            done.release()


def _is_main() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def start_thread(function: Callable[[], None]) -> bool:
    """Not with threading, whose locks the collector may have interrupted."""

    def run() -> None:
        # A signal that came to this thread would not interrupt the main thread's system call.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGALRM})
        function()

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # the interpreter refuses threads as it exits
        return False
    return True


def abandons_calls() -> bool:
    """Whether close() interrupts other threads' calls: asyncio cannot cancel to_thread()."""
    return isinstance(sys.exc_info()[1], asyncio.CancelledError) or in_a_hurry()


def in_a_hurry() -> bool:
    """Whether this thread is reacting to SIGINT or SIGTERM, or else is on its way out."""
    error, seen = sys.exc_info()[1], set()
    while error and id(error) not in seen:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            return True
        seen.add(id(error))
        error = error.__context__
    if not _is_main():
        return False
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    functions: list[Any] = [getattr(each, "func", each) for each in handlers]
    # asyncio.run() turns Ctrl-C into a cancellation like any other, and only counts it.
    if getattr(getattr(functions[0], "__self__", None), "_interrupt_count", 0):
        return True
    codes = [each.__code__ for each in functions if hasattr(each, "__code__")]
    frame: FrameType | None = sys._getframe() if codes else None
    while frame and not any(frame.f_code is code for code in codes):
        frame = frame.f_back
    return frame is not None
