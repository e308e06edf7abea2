# SPDX-License-Identifier: MIT
"""The prefill side."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import errno
from collections.abc import Generator
from typing import Any

from numpy.typing import ArrayLike

from .. import _streams
from .._arguments import Duration, as_bytes
from .._closing import Closing
from .._descriptors import Descriptors
from .._engine import logger
from .._errors import (
    AccessError,
    ClosedError,
    Error,
    MismatchError,
    MovedError,
    closed,
    fresh,
    invalid,
)
from .._peer import Peer
from .._transfer import Notification, Transfer
from . import _request
from ._cache import PagedCache
from ._endpoint import MAX_MESSAGE, Endpoint, Kind, notification_of
from ._errors import AbortedError, ProtocolError, malformed
from ._layout import difference

_MAX_QUEUED_BYTES = 4 * MAX_MESSAGE
_REQUEST_OVERHEAD = 256


class Sender(Endpoint):
    """Serves the requests of one peer's Receiver from ``cache``. It takes the peer over."""

    def __init__(self, peer: Peer, cache: PagedCache) -> None:
        self._queue: collections.OrderedDict[int, bytes] = collections.OrderedDict()
        self._early: dict[int, bytes] = {}  # requests that wait for READY
        self._ready: set[int] = set()  # those whose READY has overtaken them
        self._last_number = 0
        self._queued_bytes = 0
        self._open: dict[int, Outgoing] = {}
        self._mismatch: tuple[str, Transfer | None] | None = None
        super().__init__(peer, cache)

    def accept(self, timeout: Duration | None = None) -> Outgoing:
        """Wait for the next request. One from a cache that does not fit raises at both ends."""
        return self._wait(self._poll_request, timeout, "a request")

    async def accept_async(self) -> Outgoing:
        """accept(), for asyncio."""
        return await self._wait_async(self._poll_request)

    def close(self) -> None:
        """Close its requests and the peer."""
        for outgoing in list(self._open.values()):
            outgoing.close()
        self._peer.close()

    def _on_message(self, kind: Kind, number: int, body: bytes) -> None:
        if kind == Kind.CANCEL:
            if number in self._queue or number in self._early:
                self._dequeue(number)
            elif number in self._open:
                self._open[number]._fail(_given_up())
        elif kind in (Kind.REQUEST, Kind.EARLY_REQUEST) and number > self._last_number:
            self._last_number = number
            startable = kind == Kind.REQUEST or number in self._ready
            self._ready.discard(number)
            (self._queue if startable else self._early)[number] = body
            self._queued_bytes += len(body) + _REQUEST_OVERHEAD
            self._check_room()
        else:
            raise malformed(f"an unexpected {kind.name} message")

    def _on_notification(
        self, kind: Kind, number: int, body: bytes, notification: Notification
    ) -> None:
        if kind != Kind.READY:
            raise malformed(f"an unexpected {kind.name} message")
        if number in self._early:
            self._queue[number] = self._early.pop(number)
        elif number > self._last_number:
            self._ready.add(number)
            self._check_room()

    def _check_room(self) -> None:
        if self._queued_bytes + len(self._ready) * _REQUEST_OVERHEAD > _MAX_QUEUED_BYTES:
            raise ProtocolError(
                errno.ENOBUFS,
                f"over {_MAX_QUEUED_BYTES} bytes of the peer's requests wait; accept() them "
                "sooner, or have it open fewer",
            )

    def _dequeue(self, number: int) -> bytes:
        body = (self._queue if number in self._queue else self._early).pop(number)
        self._queued_bytes -= len(body) + _REQUEST_OVERHEAD
        return body

    def _poll_request(self) -> Outgoing | None:
        if not self._mismatch:
            self._check()
            if not self._queue:
                return None
            number = next(iter(self._queue))
            request = self._decode(self._dequeue(number))
            reason = difference(self._cache._layout, request.layout)
            if not reason:
                outgoing = self._open[number] = Outgoing(self, number, request)
                return outgoing
            self._mismatch = (reason, self._tell(Kind.MISMATCH, number, reason))
        # The caller is likely to disconnect, so the receiver must have the reason first.
        reason, told = self._mismatch
        if told and not told.done() and not self._failure:
            return None
        self._mismatch = None
        raise MismatchError(errno.EINVAL, reason)

    def _decode(self, body: bytes) -> _request.Request:
        try:
            return _request.decode(body)
        except Error as error:
            self._fail(fresh(error))
            raise


class Outgoing(Closing):
    """A request at its Sender: send every layer, call finish(), then wait() or await it."""

    def __init__(self, sender: Sender, number: int, request: _request.Request) -> None:
        self._sender = sender
        self._number = number
        self._request = request
        self._unsent = set(range(len(request.keys)))
        self._transfers: list[Transfer] = []
        self._succeeded = 0  # how many of the first transfers are known to have
        self._finished = False
        self._failure: Error | None = None
        self._accounted = False  # its failure was raised, logged or asked for
        self._abort: Transfer | None = None

    @property
    def metadata(self) -> bytes:
        """What the receiver passed to request()."""
        return self._request.metadata

    @property
    def block_count(self) -> int:
        """How many blocks the receiver wants of each layer."""
        return len(self._request.block_ids)

    def send_layer(
        self, layer: int, block_ids: ArrayLike, *, after: object = _streams.CURRENT
    ) -> None:
        """Start sending these blocks of a layer. It does not block; see Peer.write()."""
        sender, cache = self._sender, self._sender._cache
        layer, ids = cache._check_layer(layer), cache._check_blocks(block_ids)
        if len(ids) != self.block_count:
            raise invalid(f"the receiver wants {self.block_count} blocks, not {len(ids)}")
        ours, theirs = cache._layout.layers[layer], self._request.layout.layers[layer]
        piece = min(ours.run_length, theirs.run_length)
        descriptors = Descriptors(
            cache.regions[layer],
            self._request.keys[layer],
            ours.offsets(ids, piece),
            theirs.offsets(self._request.block_ids, piece),
            piece,
        )
        notification = notification_of(Kind.LAYER, self._number, layer.to_bytes(4, "little"))
        with sender._lock:
            sender._poll_now(self._check)
            if layer not in self._unsent:
                raise invalid(f"layer {layer} was sent already")
            try:
                transfer = sender._peer.write(descriptors, notification=notification, after=after)
            except (MovedError, ClosedError) as error:
                # Unlike after a bad argument, no second try can send this layer.
                self._accounted = True
                self._fail(fresh(error), _reason(error))
                raise
            transfer._watch(self._on_layer_failed)
            self._transfers.append(transfer)
            self._unsent.remove(layer)

    def finish(self, metadata: bytes = b"") -> None:
        """End the request, with ``metadata`` for the receiver. It does not block."""
        metadata = as_bytes("metadata", metadata)
        with self._sender._lock:
            self._sender._poll_now(self._check)
            if self._unsent:
                raise invalid(f"layer {min(self._unsent)} was not sent; send every layer first")
            if self._finished:
                raise invalid("the request was finished already")
            self._transfers.append(self._sender._send(Kind.FINISH, self._number, metadata))
            self._finished = True

    def done(self) -> bool:
        """Whether it is finished or has failed, and its blocks can be reused."""
        with contextlib.suppress(Error):
            self._sender._poll_now(self._poll)
        ended = self._finished or self._failure is not None
        return ended and all(transfer.done() for transfer in self._transfers)

    def wait(self, timeout: Duration | None = None) -> None:
        """Wait until the receiver has it all. After a failure, close() before reusing blocks."""
        self._sender._wait(self._report, timeout, "the layers to land")

    def __await__(self) -> Generator[Any, None, None]:
        try:
            yield from self._sender._wait_async(self._report).__await__()
        except asyncio.CancelledError:
            self.abort("its task was cancelled")
            raise

    def abort(self, reason: str) -> None:
        """Give up, and have the receiver raise AbortedError with ``reason``. It does not block."""
        with self._sender._lock:
            self.done()  # it may have succeeded unnoticed
            self._accounted = True
            self._fail(closed(f"the request was aborted: {reason}"), reason)

    def close(self) -> None:
        """Abort it unless it has succeeded, and wait until its blocks can be reused."""
        reason = "the request was closed before it was complete"
        with self._sender._lock:
            unreported = self._finished and not self._accounted
            self.abort(reason)
            if unreported and self._failure:
                logger.error("a request that nobody waited for failed: %s", self._failure.strerror)
        transfers = list(filter(None, [*self._transfers, self._abort]))
        self._sender._engine.drain(
            lambda: all(each.done() for each in transfers) or None,
            lambda: [each._operation for each in transfers],
            "the request's transfers",
        )
        for transfer in transfers:
            with contextlib.suppress(Error):
                transfer.wait()

    def __exit__(self, *exception: object) -> None:
        """Leaving the block normally waits for a finished request, so as not to cut it short."""
        try:
            if exception[1] is not None:
                self.abort(str(exception[1]) or type(exception[1]).__name__)
            elif self._finished and not self._accounted:
                self.wait()
        finally:
            self.close()

    def _check(self) -> None:
        if self._failure:
            self._accounted = True
            raise fresh(self._failure)
        self._sender._check()

    def _on_layer_failed(self, error: Error) -> None:
        """Tell the receiver now, since the caller may not look for a long time."""
        if not self._failure:
            self._sender._tell(Kind.ABORT, self._number, _reason(error))

    def _report(self) -> bool | None:
        try:
            return self._poll()
        except Error:
            self._accounted = True
            raise

    def _poll(self) -> bool | None:
        try:
            if self._failure:
                raise fresh(self._failure)
            transfers = self._transfers
            while self._succeeded < len(transfers) and transfers[self._succeeded]._poll():
                self._succeeded += 1
            if self._finished and self._succeeded == len(transfers):
                self._sender._open.pop(self._number, None)
                return True
            self._sender._check()
        except AccessError as error:
            # The receiver revokes its keys as it cancels, and either news can come first.
            self._fail(_given_up(), _reason(error))
            raise _given_up() from None
        except Error as error:
            self._fail(fresh(error), _reason(error))
            raise
        return None

    def _fail(self, error: Error, reason: str | None = None) -> None:
        if not self._sender._open.pop(self._number, None):
            return
        self._failure = error
        for transfer in self._transfers:
            transfer.cancel()
        if reason is not None:
            self._abort = self._sender._tell(Kind.ABORT, self._number, reason)
        self._sender._wake()


def _reason(error: Error) -> str:
    return "its keys were refused" if isinstance(error, AccessError) else str(error.strerror)


def _given_up() -> AbortedError:
    return AbortedError(errno.ECANCELED, "the receiver gave up")
