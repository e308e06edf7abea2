# SPDX-License-Identifier: MIT
"""Messages of any length about numbered requests, over a peer's notifications."""

from __future__ import annotations

import abc
import enum
import errno
import struct
import threading
from collections.abc import Callable
from typing import TypeVar

from .._abi import MAX_NOTIFICATION
from .._closing import Closing
from .._errors import ArgumentError, Error, PeerLostError, TransferCancelledError, fresh, invalid
from .._peer import Peer
from .._transfer import Notification, Transfer
from ._cache import PagedCache
from ._errors import ProtocolError, malformed

T = TypeVar("T")

_MAGIC = b"npkv"
_VERSION = 1
_HEADER = struct.Struct("<4sBBQ")  # magic, version, kind, request
_ROOM = MAX_NOTIFICATION - _HEADER.size
MAX_MESSAGE = 16 << 20
PROBE_SECONDS = 1.0


class Kind(enum.IntEnum):
    PART = 0  # the start of the request's next message other than LAYER
    REQUEST = 1  # from the receiver; see _request.py
    CANCEL = 2  # from the receiver; empty
    LAYER = 3  # with the write of a layer; its index
    FINISH = 4  # from the sender; metadata
    ABORT = 5  # from the sender; the reason
    MISMATCH = 6  # from the sender; the difference


def frame(kind: Kind, number: int, body: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, _VERSION, kind, number) + body


class Channel(Closing):
    """One end of a connection. Whoever waits reads the notifications, for all requests."""

    def __init__(self, peer: Peer, cache: PagedCache) -> None:
        if peer._context is not cache._context:
            raise invalid("the peer and the cache belong to different contexts")
        self._peer = peer
        self._cache = cache
        # Guards the state of this end and of its requests. Nests outside the engine's locks.
        self._lock = threading.RLock()
        self._failure: Error | None = None
        self._parts: dict[int, bytearray] = {}
        self._part_bytes = 0

    @abc.abstractmethod
    def _handle(self, kind: Kind, number: int, body: bytes, notification: Notification) -> None: ...

    def _send(self, kind: Kind, number: int, body: bytes = b"", after: object = None) -> Transfer:
        """Only the last notification waits for ``after``, so the parts stay in order."""
        if len(body) > MAX_MESSAGE:
            raise ArgumentError(
                errno.EMSGSIZE,
                f"{len(body)} bytes of metadata and block ids exceed the limit of {MAX_MESSAGE}",
            )
        last = max(len(body) - 1, 0) // _ROOM * _ROOM
        with self._lock:
            for start in range(0, last, _ROOM):
                self._notify(frame(Kind.PART, number, body[start : start + _ROOM]))
            return self._notify(frame(kind, number, body[last:]), after)

    def _notify(self, data: bytes, after: object = None) -> Transfer:
        with self._peer._engine.lock:
            return self._peer.notify(data, after=after)._watch(self._on_undelivered)

    def _on_undelivered(self, error: Error) -> None:
        """The other end would wait for ever, so both must lose the connection."""
        if not isinstance(error, TransferCancelledError | PeerLostError):
            self._peer._lose(error.errno or errno.EIO, f"a message failed: {error.strerror}")

    def _tell(self, kind: Kind, number: int, reason: str = "") -> Transfer | None:
        """Send news that a peer which is gone does not need. It takes only the engine's lock."""
        try:
            return self._notify(frame(kind, number, reason.encode(errors="replace")[:_ROOM]))
        except Error as error:
            with self._peer._engine.lock:
                self._on_undelivered(error)
            return None

    def _wait(self, poll: Callable[[], T | None], timeout: float | None, what: str) -> T:
        waiters = self._peer._engine.waiters
        return waiters.wait(self._peer, lambda: self._poll(poll), timeout, what, PROBE_SECONDS)

    async def _wait_async(self, poll: Callable[[], T | None]) -> T:
        waiters = self._peer._engine.waiters
        return await waiters.wait_async(self._peer, lambda: self._poll(poll), PROBE_SECONDS)

    def _wake(self) -> None:
        self._peer._engine.waiters.wake(self._peer)

    def _poll(self, poll: Callable[[], T]) -> T:
        with self._lock:
            try:
                while not self._failure and (notification := self._peer._poll_notification()):
                    self._parse(notification)
            except Error as error:
                self._fail(fresh(error))
            return poll()

    def _fail(self, error: Error) -> None:
        self._failure = error
        if isinstance(error, ProtocolError):
            self._peer.close()

    def _check(self) -> None:
        if self._failure:
            raise fresh(self._failure)

    def _parse(self, notification: Notification) -> None:
        data = notification.data
        if len(data) < _HEADER.size or not data.startswith(_MAGIC):
            raise malformed("a notification that is no KV message")
        _, version, code, number = _HEADER.unpack_from(data)
        if version != _VERSION:
            raise ProtocolError(
                errno.EPROTONOSUPPORT,
                f"the peer speaks version {version} of netpath.kv, and this end {_VERSION}; "
                "install the same release at both",
            )
        if code > max(Kind):
            raise malformed(f"a message of unknown kind {code}")
        kind, body = Kind(code), data[_HEADER.size :]
        if kind == Kind.PART:
            self._part_bytes += len(body)
            if len(body) != _ROOM or self._part_bytes > 4 * MAX_MESSAGE:
                raise malformed("a part of a message that is too short, or too many parts")
            self._parts.setdefault(number, bytearray()).extend(body)
            return
        if kind not in (Kind.LAYER, Kind.CANCEL) and number in self._parts:
            self._part_bytes -= len(self._parts[number])
            parts = self._parts.pop(number)
            # Before an ABORT, they belong to a FINISH that was cancelled.
            body = body if kind == Kind.ABORT else bytes(parts) + body
        self._handle(kind, number, body, notification)
