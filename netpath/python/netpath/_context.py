# SPDX-License-Identifier: MIT
"""The context: where memory is registered and peers are met."""

from __future__ import annotations

import collections
import ctypes
import dataclasses
import errno
import functools
import math
import mmap
import weakref
from collections.abc import Sequence
from typing import Literal

from . import _abi, _library
from ._buffer import Buffer, buffer_of
from ._closing import Closing
from ._dtypes import ITEM_SIZES, name_of
from ._engine import Engine, logger
from ._errors import OutOfMemoryError, UnsupportedError, invalid
from ._library import c_string, unsigned
from ._peer import MAX_UNREAD_BYTES, Peer
from ._pin import Pin
from ._region import Region
from ._transfer import Transfer

# The library's limit does not count lost peers, since those are closed as they go.
_MAX_BACKLOG = 1024


@dataclasses.dataclass(frozen=True)
class Stats:
    """What a context has done since it was created; see struct netpath_ctx_stats."""

    tx_bytes: int
    rx_bytes: int
    devmem_bytes: int
    bounced_bytes: int
    fragments: int
    tokens_held: int
    credit_stalls: int
    unsteers: int
    transfers: int
    refused: int
    peers: int
    io_uring: int


class Context(Closing):
    """One memory device, and the threads that move its data. Any thread may use it.

    ``memory`` is "host", "cuda[:N]", "udmabuf", "dmaplane[:NODE]" or "bar[:PROVIDER]".
    ``timeout`` is the seconds for which a peer may make no progress. The other options are
    those of struct netpath_ctx_opts, where 0 and None mean the default.
    """

    def __init__(
        self,
        memory: str = "host",
        *,
        path: Literal["auto", "tcp", "devmem", "rdma"] = "auto",
        name: str | None = None,
        interfaces: str | Sequence[str] | None = None,
        secret: str | None = None,
        timeout: float | None = None,
        lanes: int = 0,
        queues: int = 0,
        workers: int = 0,
        pool_size: int = 0,
        rx_page_size: int = 0,
        no_auth: bool = False,
        send_only: bool = False,
        no_nic_restart: bool = False,
        no_io_uring: bool = False,
    ) -> None:
        if not isinstance(path, str) or path not in _library.PATHS:
            raise invalid(f"there is no path {path!r}; use one of {', '.join(_library.PATHS)}")
        if isinstance(interfaces, Sequence) and not isinstance(interfaces, str):
            interfaces = ",".join(map(str, interfaces))
        options = _abi.CtxOpts(
            flags=_abi.CTX_NO_AUTH * bool(no_auth)
            | _abi.CTX_SEND_ONLY * bool(send_only)
            | _abi.CTX_NO_NIC_RESTART * bool(no_nic_restart)
            | _abi.CTX_NO_IO_URING * bool(no_io_uring),
            path=_library.PATHS[path],
            name=c_string("name", name),
            memory=c_string("memory", memory),
            interfaces=c_string("interfaces", interfaces or None),
            secret=c_string("secret", secret),
            lanes=unsigned("lanes", lanes, 32),
            queues=unsigned("queues", queues, 32),
            workers=unsigned("workers", workers, 32),
            timeout_ms=_library.milliseconds("timeout", timeout),
            pool_size=unsigned("pool_size", pool_size),
            rx_page_size=unsigned("rx_page_size", rx_page_size, 32),
            max_unread=MAX_UNREAD_BYTES,
        )
        self._memory = memory or "host"
        self._listening = False
        # These are guarded by the engine's lock.
        self._peers: dict[int, Peer] = {}
        self._transfers: dict[int, Transfer] = {}
        self._movable: set[Region] = set()  # kept so that their keys can be revoked
        self._backlog: collections.deque[Peer] = collections.deque()
        self._engine = Engine(options)
        self._engine.start(self, self._handle_event)

    @property
    def memory(self) -> str:
        """Its memory device, as it was named."""
        return self._memory

    def register(self, source: object) -> Region:
        """Make a region of a contiguous tensor or buffer, in place, and keep it alive.

        ``source`` is a PyTorch tensor, a NumPy array, or has DLPack or the buffer protocol.
        If it moves to other memory, every use of the region raises MovedError.
        """
        buffer = buffer_of(source)
        if not buffer.length:
            raise invalid(f"a tensor of shape {buffer.shape} is empty, so it cannot be a region")
        if buffer.cuda_device is None:
            return self._register(_library.region_register, buffer)
        if not self._memory.startswith("cuda"):
            raise UnsupportedError(
                errno.EOPNOTSUPP,
                f"the tensor is on a GPU, but the context's memory is {self._memory!r}; "
                f"use netpath.Context('cuda:{buffer.cuda_device}')",
            )
        return self._register(_library.region_register_device, buffer)

    def allocate(self, shape: int | Sequence[int], dtype: object = "uint8") -> Region:
        """Make a region of zeroed memory on the context's device."""
        sizes = shape if isinstance(shape, Sequence) else (shape,)
        shape, name = tuple(unsigned("a size", size) for size in sizes), name_of(dtype)
        if name not in ITEM_SIZES:
            raise invalid(f"dtype {name} is unknown; use one of {', '.join(ITEM_SIZES)}")
        length = unsigned("the size in bytes", math.prod(shape) * ITEM_SIZES[name], 63)
        if not length:
            raise invalid(f"a tensor of shape {shape} is empty, so it cannot be a region")
        if self._memory == "host":
            return self._register(_library.region_register, _map(-1, 0, length, shape, name))
        with self._engine.slow_lock:
            handle = _library.create(_library.region_alloc, self._engine.handle(), length, 0)
            try:
                return Region(self, handle, _map_region(handle, length, shape, name), Pin(None))
            except OSError:
                _library.region_destroy(handle, None)
                raise

    def listen(self, address: str) -> int:
        """Take connections at "host:port" or "[v6]:port". Returns the port; 0 picks one."""
        encoded = c_string("address", address or "")
        with self._engine.slow_lock:
            port = _library.call(_library.listen, self._engine.handle(), encoded)
            self._listening = True
        return port

    def export(self) -> bytes:
        """Serialise where, and who, this context is. A peer passes the bytes to connect()."""
        with self._engine.lock:
            self._check_listening()
            return _library.export(_library.address_export, self._engine.handle())

    def accept(self, timeout: float | None = None) -> Peer:
        """Wait for a peer to connect."""
        return self._engine.waiters.wait(self, self._poll_backlog, timeout, "a peer to connect")

    async def accept_async(self) -> Peer:
        """accept(), for asyncio."""
        return await self._engine.waiters.wait_async(self, self._poll_backlog)

    def connect(self, address: str | bytes, timeout: float | None = None) -> Peer:
        """Connect to "host:port", "[v6]:port", or the bytes of another context's export()."""
        peer = self._start_connecting(address)
        try:
            return self._engine.waiters.wait(peer, peer._poll_connected, timeout, "a connection")
        except BaseException:
            peer.close()
            raise

    async def connect_async(self, address: str | bytes) -> Peer:
        """connect(), for asyncio."""
        peer = self._start_connecting(address)
        try:
            return await self._engine.waiters.wait_async(peer, peer._poll_connected)
        except BaseException:
            peer.close()
            raise

    def stats(self) -> Stats:
        """Read the counters."""
        stats = _abi.CtxStats()
        with self._engine.lock:
            _library.ctx_get_stats(self._engine.handle(), ctypes.byref(stats))
        return Stats(*(getattr(stats, field.name) for field in dataclasses.fields(Stats)))

    def close(self) -> None:
        """Close its peers and regions, and restore the NICs. Unfinished transfers fail."""
        self._engine.close()
        with self._engine.lock:
            if self._engine.stopped:
                self._transfers.clear()  # so that those which were dropped report it now

    def __repr__(self) -> str:
        return f"<{'closed ' if self._engine.refusal else ''}netpath.Context {self._memory}>"

    def _register(self, function: _library.Function, buffer: Buffer) -> Region:
        engine, pin = self._engine, Pin(buffer.origin)
        with engine.slow_lock:
            try:
                handle = _library.create(function, engine.handle(), buffer.address, buffer.length)
            except BaseException:
                pin.release()
                raise
            region = Region(self, handle, buffer, pin)
            if pin.movable:
                self._movable.add(region)
                pin.vacate = functools.partial(_vacate, engine, weakref.ref(region))
            return region

    def _check_listening(self) -> None:
        self._engine.handle()
        if not self._listening:
            raise invalid("the context does not listen; call listen() first")

    def _poll_backlog(self) -> Peer | None:
        with self._engine.lock:
            self._check_listening()
            return self._backlog.popleft() if self._backlog else None

    def _start_connecting(self, address: str | bytes) -> Peer:
        with self._engine.lock:
            context = self._engine.handle()
            if isinstance(address, str):
                handle = _library.create(_library.connect, context, c_string("address", address))
            else:
                blob = _library.as_bytes("an address that is no str", address)
                handle = _library.create(_library.connect_blob, context, blob, len(blob))
            peer = self._peers[handle] = Peer(self, handle)
        return peer

    def _shorten_backlog(self) -> None:
        """Drop the oldest peer that has nothing to offer, or else the oldest."""
        gone = (peer for peer in self._backlog if peer._loss and not peer._unread)
        peer = next(gone, self._backlog[0])
        if not peer._loss or peer._unread:
            logger.error(
                "dropped %r and %d notifications: over %d peers wait; call accept()",
                peer,
                len(peer._unread),
                _MAX_BACKLOG,
            )
        self._backlog.remove(peer)
        peer.close()

    def _handle_event(self, event: _abi.Event) -> None:
        if event.type == _abi.EVENT_PEER_ACCEPTED:
            self._peers[event.peer] = Peer(self, event.peer)
            self._backlog.append(self._peers[event.peer])
            if len(self._backlog) > _MAX_BACKLOG:
                self._shorten_backlog()
        elif event.type == _abi.EVENT_COMPLETION and event.id in self._transfers:
            self._transfers.pop(event.id)._complete(event)

        if peer := self._peers.get(event.peer):
            if event.type in (_abi.EVENT_PEER_ACCEPTED, _abi.EVENT_PEER_CONNECTED):
                peer._on_connected()
            elif event.type == _abi.EVENT_NOTIFICATION:
                peer._on_notification(event)
            elif event.type == _abi.EVENT_PEER_LOST:
                peer._lose(-event.status or errno.ECONNRESET, _library.text(event.reason))
            if peer._loss:
                peer._release()
            self._engine.waiters.wake(peer)
        self._engine.waiters.wake(self)


def _vacate(engine: Engine, reference: weakref.ref[Region]) -> None:
    """A tensor must not keep the context alive. One that was collected may still be stopping."""
    if region := reference():
        region._vacate()
    else:
        engine.close()


def _map(fd: int, offset: int, length: int, shape: tuple[int, ...], dtype: str) -> Buffer:
    """Map memory apart from the library, so that views of it can outlive the context."""
    flags = mmap.MAP_PRIVATE if fd < 0 else mmap.MAP_SHARED
    try:
        mapping = buffer_of(mmap.mmap(fd, length, flags, offset=offset))
    except OSError as error:
        raise OutOfMemoryError(
            error.errno, f"cannot map {length} bytes: {error.strerror}; ask for less"
        ) from None
    return Buffer(mapping.address, length, shape, dtype, owner=mapping)


def _map_region(handle: int, length: int, shape: tuple[int, ...], dtype: str) -> Buffer:
    extent = _abi.Extent()
    if not _library.region_host_address(handle) or _library.region_get_extent(
        handle, 0, ctypes.byref(extent)
    ):
        return Buffer(0, length, shape, dtype, owner=None)
    return _map(extent.fd, extent.offset, length, shape, dtype)
