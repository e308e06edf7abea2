# SPDX-License-Identifier: MIT
"""The decode side."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _streams
from .._arguments import Duration, as_bytes
from .._closing import Closing
from .._errors import Error, MismatchError, MovedError, PeerLostError, closed, fresh, invalid, text
from .._keys import Key
from .._peer import Peer
from .._transfer import Notification, Transfer, TransferResult
from . import _request
from ._cache import PagedCache
from ._endpoint import MAX_REASON, PROBE_SECONDS, Endpoint, Kind, notification_of
from ._errors import AbortedError, malformed


@dataclass(frozen=True)
class Arrival(TransferResult):
    """A request is complete. ``metadata`` is what the sender passed to finish()."""

    metadata: bytes


class Receiver(Endpoint):
    """Gets blocks from one peer's Sender into ``cache``. It takes the peer over."""

    def __init__(self, peer: Peer, cache: PagedCache) -> None:
        self._open: dict[int, Incoming] = {}
        self._last_number = 0
        self._probe: Transfer | None = None
        self._next_probe = time.monotonic() + PROBE_SECONDS
        super().__init__(peer, cache)

    def request(
        self, block_ids: ArrayLike, metadata: bytes = b"", *, after: object = _streams.CURRENT
    ) -> Incoming:
        """Ask for blocks, to land in ``block_ids`` of every layer. It does not block.

        ``metadata`` tells the sender what is wanted. The request starts after ``after``, as in
        Peer.write(), so that CUDA work which is queued on the blocks cannot overwrite them.
        The sender can write these blocks alone, and no other open request may name them.
        """
        cache, ids = self._cache, self._cache._check_blocks(block_ids).copy()
        metadata = as_bytes("metadata", metadata)
        if len(np.unique(ids)) != len(ids):
            raise invalid("block_ids names a block twice; each needs a place of its own")
        after = _streams.choose(self._engine, after, _streams.sources_of(cache.regions))
        _streams.refuse_capture(self._engine, [after])
        with self._lock, contextlib.ExitStack() as made:
            self._poll_now(self._check)
            cache._reserve(ids)
            made.callback(cache._free, ids)
            # Keys of its own cover no other block, and end with the request.
            keys = [
                made.enter_context(region.create_key(write=True, peer=self._peer, ranges=ranges))
                for region, ranges in zip(cache.regions, cache._ranges(ids), strict=True)
            ]
            number = self._last_number = self._last_number + 1
            body = _request.encode(cache._layout, keys, ids, metadata)
            self._send(Kind.REQUEST if after is None else Kind.EARLY_REQUEST, number, body)
            made.callback(self._tell, Kind.CANCEL, number)
            if after is not None:
                ready = self._peer.notify(notification_of(Kind.READY, number), after=after)
                ready._watch(self._on_undelivered)
            incoming = self._open[number] = Incoming(self, number, ids, keys)
            made.pop_all()
        return incoming

    def close(self) -> None:
        """Close its requests and the peer."""
        for incoming in list(self._open.values()):
            incoming.close()
        self._peer.close()

    def _fail(self, error: Error) -> None:
        super()._fail(error)
        for incoming in list(self._open.values()):
            incoming._end(error)

    def _watch_sender(self) -> None:
        """A request may wait its turn for long, so only a probe tells a slow peer from a frozen."""
        if time.monotonic() < self._next_probe or (self._probe and not self._probe.done()):
            return
        self._next_probe = time.monotonic() + PROBE_SECONDS
        with contextlib.suppress(Error):
            self._probe = self._peer._probe()

    def _on_undelivered(self, error: Error) -> None:
        """The sender would wait for ever, so both ends must lose the connection."""
        if not isinstance(error, PeerLostError):
            self._peer._lose(error.errno or errno.EIO, f"a request failed: {error.strerror}")

    def _find(self, kind: Kind, expected: tuple[Kind, ...], number: int) -> Incoming | None:
        """None if the sender's news has crossed our CANCEL."""
        if kind not in expected or not 0 < number <= self._last_number:
            raise malformed(f"an unexpected {kind.name} message")
        return self._open.get(number)

    def _on_notification(
        self, kind: Kind, number: int, body: bytes, notification: Notification
    ) -> None:
        if incoming := self._find(kind, (Kind.LAYER,), number):
            incoming._on_layer(body, notification)

    def _on_message(self, kind: Kind, number: int, body: bytes) -> None:
        incoming = self._find(kind, (Kind.FINISH, Kind.MISMATCH, Kind.ABORT), number)
        if not incoming:
            return
        if kind == Kind.FINISH:
            incoming._on_finish(body)
        elif kind == Kind.MISMATCH:
            incoming._end(MismatchError(errno.EINVAL, text(body[:MAX_REASON])))
        else:
            incoming._on_abort(text(body[:MAX_REASON]))


class Incoming(Closing):
    """A request at its Receiver. Once it is done or closed, nothing lands in its blocks."""

    def __init__(
        self, receiver: Receiver, number: int, block_ids: NDArray[np.uint64], keys: list[Key]
    ) -> None:
        self._receiver = receiver
        self._cache = receiver._cache
        self._number = number
        self._block_ids = block_ids
        self._keys = keys
        self._landed: dict[int, Notification] = {}
        self._metadata: bytes | None = None
        self._outcome: Arrival | Error | None = None

    def done(self) -> bool:
        """Whether it has ended in any way."""
        with contextlib.suppress(Error):
            self._receiver._poll_now(self._poll)
        return self._outcome is not None

    def wait(self, timeout: Duration | None = None) -> Arrival:
        """Wait for every layer and the sender's metadata. It goes on after a timeout."""
        return self._receiver._wait(self._poll, timeout, "the request's layers")

    def __await__(self) -> Generator[Any, None, Arrival]:
        try:
            return (yield from self._receiver._wait_async(self._poll).__await__())
        except asyncio.CancelledError:
            self.close()
            raise

    def wait_layer(self, layer: int, timeout: Duration | None = None) -> None:
        """Wait for one layer, to use it while the others are on their way."""
        index = self._cache._check_layer(layer)
        self._receiver._wait(lambda: self._poll_layer(index), timeout, f"layer {index}")

    async def wait_layer_async(self, layer: int) -> None:
        """wait_layer(), for asyncio."""
        index = self._cache._check_layer(layer)
        await self._receiver._wait_async(lambda: self._poll_layer(index))

    def views(self, layer: int) -> list[Any]:
        """View a layer that has landed: one tensor for each run of consecutive block ids.

        Joined along the block axis they are the blocks in the order of the request. They are
        slices of what was registered, and PyTorch tensors for memory from Context.allocate().
        """
        index = self._cache._check_layer(layer)
        if not self._receiver._poll_now(lambda: self._poll_layer(index)):
            raise invalid(f"layer {index} has not landed; call wait() or wait_layer() first")
        return self._cache._views(index, self._block_ids)

    def close(self) -> None:
        """Give the request up unless it is done. This needs no help from the sender."""
        with self._receiver._lock:
            if self._outcome is None:
                # Told first, so that the sender learns why its writes fail.
                self._receiver._tell(Kind.CANCEL, self._number)
                self._end(closed("the request was closed before it was complete"))

    def _poll(self) -> Arrival | None:
        if self._outcome is None:
            self._receiver._watch_sender()
        if isinstance(self._outcome, Error):
            raise fresh(self._outcome)
        return self._outcome

    def _poll_layer(self, layer: int) -> bool | None:
        self._poll()
        return layer in self._landed or None

    def _on_layer(self, body: bytes, notification: Notification) -> None:
        layers, layer = self._cache._layout.layers, int.from_bytes(body[:4], "little")
        if len(body) != 4 or layer >= len(layers) or layer in self._landed:
            raise malformed("a layer that does not exist, or one layer twice")
        expected = layers[layer].block_length * len(self._block_ids)
        if notification.bytes != expected:
            raise malformed(f"{notification.bytes} bytes of layer {layer}, not {expected}")
        self._keys[layer].close()
        self._landed[layer] = notification
        self._end_if_complete()

    def _on_finish(self, metadata: bytes) -> None:
        if self._metadata is not None:
            raise malformed("the end of a request twice")
        self._metadata = metadata
        self._end_if_complete()

    def _on_abort(self, reason: str) -> None:
        error: Error = AbortedError(errno.ECANCELED, f"the sender gave up: {reason}")
        # The sender sees only that a key was refused, but the cause may be at this end.
        for region in self._cache.regions:
            try:
                region._buffer()
            except MovedError as cause:
                error = fresh(cause)
            except Error:
                continue
        self._end(error)

    def _end_if_complete(self) -> None:
        if self._metadata is None or len(self._landed) < len(self._keys):
            return
        layers = self._landed.values()
        arrival = Arrival(
            path=next((layer.path for layer in layers if layer.path), None),
            bytes=sum(layer.bytes for layer in layers),
            devmem_bytes=sum(layer.devmem_bytes for layer in layers),
            bounced_bytes=sum(layer.bounced_bytes for layer in layers),
            metadata=self._metadata,
        )
        self._end(arrival)

    def _end(self, outcome: Arrival | Error) -> None:
        for key in self._keys:
            key.close()
        self._cache._free(self._block_ids)
        self._outcome = outcome
        del self._receiver._open[self._number]
        self._receiver._wake()
