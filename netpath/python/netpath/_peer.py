# SPDX-License-Identifier: MIT
"""A connection to another context."""

from __future__ import annotations

import collections
import ctypes
import errno
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _abi, _library, _streams
from ._closing import Closing
from ._descriptors import Descriptors
from ._engine import logger
from ._errors import Error, PeerLostError, PeerTimeoutError, TransferCancelledError, closed, invalid
from ._transfer import Notification, Transfer, path_name, tally_of

if TYPE_CHECKING:
    from ._context import Context
    from ._region import Region

# Here, and as much again in the library, where notifications wait while Python is busy.
MAX_UNREAD_BYTES = 64 << 20
_NOTIFICATION_OVERHEAD = 256


@dataclass(frozen=True)
class PeerInfo:
    """Who a peer is, and which path serves each direction and why. A path is None until used."""

    name: str
    address: str
    lanes: int
    rx_page_size: int
    tx_path: str | None
    tx_reason: str
    rx_path: str | None
    rx_reason: str


class Peer(Closing):
    """From Context.connect() or accept(). Either end can write, read and notify."""

    def __init__(self, context: Context, handle: int) -> None:
        self._context = context
        self._engine = context._engine
        self._handle = handle
        self._connected = False
        self._loss: tuple[int, str] | None = None
        self._closed = False
        self._unread: collections.deque[Notification] = collections.deque()
        self._unread_bytes = 0
        self._info = _describe(handle)
        self._newest = 0  # the number of the last transfer
        self._told_up_to = 0  # what that was when a transfer last raised
        self._end_logged = False

    def info(self) -> PeerInfo:
        """Describe the peer, also one that is lost or closed."""
        with self._engine.lock:
            if self._handle and not self._engine.refusal:
                self._info = _describe(self._handle)
            return self._info

    def write(
        self,
        descriptors: Descriptors,
        *,
        notification: bytes | None = None,
        after: object = _streams.CURRENT,
        checksum: bool = False,
        timeout: float | None = None,
    ) -> Transfer:
        """Start writing to the peer's memory. Leave the source alone until the transfer is done.

        The peer gets ``notification`` once all bytes have landed. ``after`` is a CUDA stream or
        event to wait for, or None; by default the current stream, for CUDA memory. ``checksum``
        compares both ends afterwards. ``timeout`` shortens the context's for this transfer.
        """
        return self._move(_library.write, descriptors, notification, after, checksum, timeout)

    def read(
        self,
        descriptors: Descriptors,
        *,
        notification: bytes | None = None,
        after: object = _streams.CURRENT,
        checksum: bool = False,
        timeout: float | None = None,
    ) -> Transfer:
        """Like write(), the other way. The peer is notified once it may reuse the source."""
        return self._move(_library.read, descriptors, notification, after, checksum, timeout)

    def notify(
        self, notification: bytes, *, after: object = None, timeout: float | None = None
    ) -> Transfer:
        """Start sending a notification alone. Those without ``after`` arrive in order."""
        options = _options(_library.as_bytes("a notification", notification), after, False, timeout)
        with self._engine.lock:
            number = _library.call(_library.notify, self._live(), ctypes.byref(options))
            return self._track(number, ())

    def receive(self, timeout: float | None = None) -> Notification:
        """Wait for the next notification. Those that came before the peer was lost come first."""
        return self._engine.waiters.wait(self, self._poll_notification, timeout, "a notification")

    async def receive_async(self) -> Notification:
        """receive(), for asyncio."""
        return await self._engine.waiters.wait_async(self, self._poll_notification)

    def close(self) -> None:
        """Disconnect. Unfinished transfers fail, so wait for those that matter first."""
        with self._engine.lock:
            self._closed = True
            self._release()

    def __repr__(self) -> str:
        return f"<netpath.Peer {self._info.name!r} at {self._info.address}>"

    def _live(self) -> int:
        self._engine.handle()
        if self._closed:
            raise closed("the peer is closed; connect again")
        if self._loss:
            with self._engine.lock:
                self._release()
            raise self._lost_error(*self._loss)
        return self._handle

    def _lost_error(self, code: int, reason: str) -> Error:
        kind = PeerTimeoutError if code == errno.ETIMEDOUT else PeerLostError
        what = f"lost {self._info.name} at" if self._connected else "cannot connect to"
        return kind(code, f"{what} {self._info.address}: {reason.removeprefix('cannot connect: ')}")

    def _move(
        self,
        function: _library.Function,
        descriptors: Descriptors,
        notification: bytes | None,
        after: object,
        checksum: bool,
        timeout: float | None,
    ) -> Transfer:
        if not isinstance(descriptors, Descriptors):
            raise invalid(f"a transfer takes netpath.Descriptors, not {type(descriptors).__name__}")
        regions, rows = descriptors._regions, descriptors._rows
        if notification is not None:
            notification = _library.as_bytes("a notification", notification)
        options = _options(notification, _streams.choose(after, regions), checksum, timeout)
        with self._engine.lock:
            for region in regions:
                if region._context is not self._context:
                    raise invalid("a region belongs to another context than the peer")
                region._live()
                if function is _library.read:
                    region._check_writable()
            number = _library.call(
                function, self._live(), rows.ctypes.data, len(rows), ctypes.byref(options)
            )
            return self._track(number, regions)

    def _probe(self) -> Transfer:
        """Read nothing. Only the peer's library sees it, and must answer by the deadline."""
        with self._engine.lock:
            number = _library.call(_library.read, self._live(), None, 0, None)
            return self._track(number, ())._watch(None)

    def _track(self, number: int, regions: tuple[Region, ...]) -> Transfer:
        self._newest = number
        transfer = self._context._transfers[number] = Transfer(self, number, regions)
        return transfer

    def _poll_connected(self) -> Peer | None:
        if self._connected:
            return self
        self._live()
        return None

    def _poll_notification(self) -> Notification | None:
        with self._engine.lock:
            if self._closed or self._engine.refusal or not self._unread:
                self._live()
                return None
            notification = self._unread.popleft()
            self._unread_bytes -= len(notification.data) + _NOTIFICATION_OVERHEAD
            return notification

    def _on_connected(self) -> None:
        self.info()
        self._connected = True

    def _on_notification(self, event: _abi.Event) -> None:
        data = ctypes.string_at(event.notification, event.notification_length)
        self._unread.append(Notification(*tally_of(event), data))
        self._unread_bytes += len(data) + _NOTIFICATION_OVERHEAD
        if self._unread_bytes > MAX_UNREAD_BYTES:
            self._lose(errno.ENOBUFS, "too many of its notifications were unread; take them sooner")

    def _on_seen_failure(self) -> None:
        self._told_up_to = self._newest

    def _on_unseen_failure(self, number: int, has_payload: bool, error: Error) -> None:
        """The collector can call this anywhere, so the next event or call releases the handle."""
        ended = (
            self._closed or self._loss or self._engine.refusal or isinstance(error, PeerLostError)
        )
        if ended and self._end_logged:
            return
        reason = f"a transfer that nobody waited for failed: {error.strerror}"
        logger.error("%r: %s", self, reason)
        # A program that catches one failure may well drop the rest of its batch.
        expected = has_payload and number <= self._told_up_to
        if not ended and (expected or isinstance(error, TransferCancelledError)):
            return
        self._end_logged = True
        if not ended:
            self._loss = (error.errno or errno.EIO, reason)
            self._engine.waiters.wake(self)

    def _lose(self, code: int, reason: str) -> None:
        self._loss = self._loss or (code, reason)
        self._release()

    def _release(self) -> None:
        self.info()
        handle, self._handle = self._handle, 0
        if handle and not self._engine.refusal:
            del self._context._peers[handle]
            _library.peer_close(handle)
        self._engine.waiters.wake(self)


def _options(
    notification: bytes | None, after: object, checksum: bool, timeout: float | None
) -> _abi.TransferOpts:
    flag, handle = _streams.resolve(after)
    return _abi.TransferOpts(
        flags=flag | _abi.TRANSFER_CHECKSUM * bool(checksum),
        timeout_ms=_library.milliseconds("timeout", timeout),
        notification=notification,
        notification_length=len(notification or b""),
        after=handle,
    )


def _describe(handle: int) -> PeerInfo:
    info = _abi.PeerInfo()
    _library.peer_get_info(handle, ctypes.byref(info))
    return PeerInfo(
        name=_library.text(info.name),
        address=_library.text(info.address),
        lanes=info.lanes,
        rx_page_size=info.rx_page_size,
        tx_path=path_name(info.tx_path),
        tx_reason=_library.text(info.tx_reason),
        rx_path=path_name(info.rx_path),
        rx_reason=_library.text(info.rx_reason),
    )
