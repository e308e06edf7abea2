# SPDX-License-Identifier: MIT
"""The context: where memory is registered and peers are met."""

from __future__ import annotations

import collections
import dataclasses
import errno
import functools
import math
import mmap
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal

from . import _frameworks, _native, _streams
from ._arguments import (
    Amount,
    Duration,
    as_bytes,
    as_count,
    as_seconds,
    as_size,
    c_secret,
    c_string,
    milliseconds,
    unsigned,
)
from ._buffer import Buffer, buffer_of, orders_default_stream
from ._closing import Closing
from ._dtypes import ITEM_SIZES, name_of
from ._engine import Engine, logger
from ._errors import OutOfMemoryError, UnsupportedError, invalid, text
from ._peer import Peer
from ._pin import Pin
from ._region import Region

# The library's limit does not count lost peers, since those are closed as they go.
_MAX_BACKLOG = 1024
_PATHS = {
    "auto": _native.PATH_AUTO,
    "tcp": _native.PATH_TCP,
    "devmem": _native.PATH_DEVMEM,
    "rdma": _native.PATH_RDMA,
}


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
    failovers: int
    resent_bytes: int
    resumptions: int
    lanes_down: int


class Context(Closing):
    """One memory device, and the threads that move its data. Any thread may use it.

    ``memory`` is "host", "cuda[:N]", "udmabuf", "dmaplane[:NODE]" or "bar[:PROVIDER]".
    ``timeout`` is the seconds for which a peer may make no progress, and ``connect_wait``
    those for which a new one waits for its listener to start. ``advertise`` is the "host" or
    "host:port" at which peers reach this context, as behind NAT. The other options are
    those of struct netpath_ctx_opts, where 0 and None mean the default.
    """

    def __init__(
        self,
        memory: str = "host",
        *,
        path: Literal["auto", "tcp", "devmem", "rdma"] = "auto",
        name: str | None = None,
        interfaces: str | Sequence[str] | None = None,
        secret: str | bytes | None = None,
        timeout: Duration | None = None,
        connect_wait: Duration | None = None,
        advertise: str | None = None,
        lanes: Amount = 0,
        queues: Amount = 0,
        workers: Amount = 0,
        pool_size: Amount = 0,
        rx_page_size: Amount = 0,
        traffic_class: Amount = 0,
        no_auth: bool = False,
        send_only: bool = False,
        no_nic_restart: bool = False,
        no_io_uring: bool = False,
    ) -> None:
        if not isinstance(path, str) or path not in _PATHS:
            raise invalid(f"there is no path {path!r}; use one of {', '.join(_PATHS)}")
        if isinstance(interfaces, Sequence) and not isinstance(interfaces, str):
            interfaces = ",".join(map(str, interfaces))
        self._memory = memory or "host"
        self._listening = False
        # These are guarded by the engine's lock.
        self._peers: dict[int, Peer] = {}  # until the library has reported them lost
        self._on_end: dict[_native.Operation, Callable[[], None]] = {}
        self._movable: set[Region] = set()  # kept so that their keys can be revoked
        self._backlog: collections.deque[Peer] = collections.deque()
        self._engine = Engine(
            self,
            self._handle_event,
            flags=_native.CTX_NO_AUTH * bool(no_auth)
            | _native.CTX_SEND_ONLY * bool(send_only)
            | _native.CTX_NO_NIC_RESTART * bool(no_nic_restart)
            | _native.CTX_NO_IO_URING * bool(no_io_uring),
            path=_PATHS[path],
            name=c_string("name", name),
            memory=c_string("memory", memory),
            interfaces=c_string("interfaces", interfaces or None),
            secret=c_secret(secret),
            lanes=as_count("lanes", lanes),
            queues=as_count("queues", queues),
            workers=as_count("workers", workers),
            timeout_ms=milliseconds("timeout", timeout),
            connect_wait_ms=_wait_ms(connect_wait),
            advertise=c_string("advertise", advertise or None),
            pool_size=as_size("pool_size", pool_size),
            rx_page_size=as_size("rx_page_size", rx_page_size, 32),
            traffic_class=as_count("traffic_class", traffic_class),
        )

    @property
    def memory(self) -> str:
        """Its memory device, as it was named."""
        return self._memory

    def register(self, source: object) -> Region:
        """Make a region of a contiguous tensor or buffer, in place, and keep it alive.

        ``source`` is a PyTorch tensor, a NumPy array, or has DLPack or the buffer protocol.
        If it moves to other memory, every use of the region raises MovedError.
        """
        engine = self._engine
        if engine.gpu is not None and not engine.refusal and orders_default_stream(source):
            _streams.refuse_capture(engine, {each() for each in _frameworks.in_use(engine.gpu)})
        buffer = buffer_of(source)
        if buffer.cuda_device is not None and not self._memory.startswith("cuda"):
            raise UnsupportedError(
                errno.EOPNOTSUPP,
                f"the tensor is on a GPU, but the context's memory is {self._memory!r}; "
                f"use netpath.Context('cuda:{buffer.cuda_device}')",
            )
        return self._register(buffer)

    def allocate(self, shape: Amount | Sequence[int], dtype: object = "uint8") -> Region:
        """Make a region of zeroed memory on the context's device.

        ``shape`` counts elements, unless it is a size in bytes such as "1GiB".
        """
        name = name_of(dtype)
        if name not in ITEM_SIZES:
            raise invalid(f"dtype {name} is unknown; use one of {', '.join(ITEM_SIZES)}")
        shape = _shape_of(shape, name)
        length = unsigned("the size in bytes", math.prod(shape) * ITEM_SIZES[name], 63)
        if not length:
            return self._register(Buffer(0, 0, shape, name, owner=None))
        if self._memory == "host":
            return self._register(_map(-1, 0, length, shape, name))
        with self._engine.slow_lock:
            handle = _native.region_alloc(self._engine.handle(), length)
            try:
                return Region(self, handle, _map_region(handle, length, shape, name), Pin(None))
            except OSError:
                _native.region_destroy(handle)
                raise

    def listen(self, address: str) -> int:
        """Take connections at "host:port" or "[v6]:port". Returns the port; 0 picks one."""
        encoded = c_string("address", address or "")

        def start() -> int:
            with self._engine.slow_lock:
                port = _native.listen(self._engine.handle(), encoded)
                self._listening = True
            # Peers come and go, whether or not they are accepted.
            self._engine.start_reaper()
            return port

        return self._engine.run(start)

    def export(self) -> bytes:
        """Serialise where, and who, this context is. A peer passes the bytes to connect()."""
        with self._engine.lock:
            self._check_listening()
            return _native.address_export(self._engine.handle())

    def addresses(self) -> list[str]:
        """Where it listens or serves, as a peer on another host would write it. Best first."""
        found: list[str] = []
        with self._engine.lock:
            while address := _native.address_text(self._engine.handle(), len(found)):
                found.append(address)
        return found

    def accept(self, timeout: Duration | None = None) -> Peer:
        """Wait for a peer to connect."""
        return self._engine.wait(self._poll_backlog, timeout, "a peer to connect")

    async def accept_async(self) -> Peer:
        """accept(), for asyncio."""
        return await self._engine.wait_async(self._poll_backlog)

    def connect(self, address: str | bytes, timeout: Duration | None = None) -> Peer:
        """Connect to "host:port", "[v6]:port", or the bytes of another context's export()."""
        peer = self._start_connecting(address)
        try:
            return self._engine.wait(peer._poll_connected, timeout, "a connection")
        except BaseException:
            peer.close()
            raise

    async def connect_async(self, address: str | bytes) -> Peer:
        """connect(), for asyncio."""
        peer = self._start_connecting(address)
        try:
            return await self._engine.wait_async(peer._poll_connected)
        except BaseException:
            peer.close()
            raise

    def stats(self) -> Stats:
        """Read the counters."""
        with self._engine.lock:
            return Stats(**_native.ctx_get_stats(self._engine.handle()))

    def close(self) -> None:
        """Close its peers and regions, and restore the NICs. Unfinished transfers fail.

        Like Region.close(), it first waits for the current CUDA stream.
        """
        last_use = _streams.LastUse(self._engine, frozenset(self._engine.sources))
        try:
            last_use.wait()
        finally:
            self._engine.close()

    def __repr__(self) -> str:
        return f"<{'closed ' if self._engine.refusal else ''}netpath.Context {self._memory}>"

    def _device(self) -> str:
        """As PyTorch names it."""
        return "cpu" if self._engine.gpu is None else f"cuda:{self._engine.gpu}"

    def _register(self, buffer: Buffer) -> Region:
        engine, pin = self._engine, Pin(buffer.origin)
        on_gpu = buffer.cuda_device is not None
        with engine.slow_lock:
            try:
                handle = _native.region_register(
                    engine.handle(), buffer.address, buffer.length, on_gpu
                )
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
            # An event that is left over from an interrupt may name the next peer's handle.
            self._engine.handle_events()
            context = self._engine.handle()
            if isinstance(address, str):
                handle = _native.connect(context, c_string("address", address), False)
            else:
                blob = as_bytes("an address that is no str", address)
                handle = _native.connect(context, blob, True)
            peer = self._peers[handle] = Peer(self, handle)
        return peer

    def _shorten_backlog(self) -> None:
        """Drop the oldest peer that has nothing to offer, or else the oldest."""
        gone = (peer for peer in self._backlog if peer._loss and not peer._unread())
        peer = next(gone, self._backlog[0])
        if not peer._loss or peer._unread():
            logger.error(
                "dropped %r and %d notifications and messages: over %d peers wait; call accept()",
                peer,
                peer._unread(),
                _MAX_BACKLOG,
            )
        self._backlog.remove(peer)
        peer.close()

    def _handle_event(
        self, event: _native._PeerEvent | _native.Operation | Callable[[], None]
    ) -> None:
        """It can be interrupted anywhere, and then runs again."""
        if isinstance(event, tuple):
            self._handle_peer_event(*event)
        elif not isinstance(event, _native.Operation):
            event()
        elif event in self._on_end:
            self._on_end[event]()
            del self._on_end[event]

    def _handle_peer_event(self, kind: int, handle: int, code: int, reason: bytes) -> None:
        if kind == _native.EVENT_PEER_ACCEPTED and not self._engine.refusal:
            if handle not in self._peers:
                self._peers[handle] = Peer(self, handle)
            if self._peers[handle] not in self._backlog:
                self._backlog.append(self._peers[handle])
            if len(self._backlog) > _MAX_BACKLOG:
                self._shorten_backlog()

        peer = self._peers.get(handle)
        if not peer:
            return
        if kind in (_native.EVENT_PEER_ACCEPTED, _native.EVENT_PEER_CONNECTED):
            peer._on_connected()
        elif kind == _native.EVENT_NOTIFICATION:
            peer._lose(errno.ENOBUFS, "too many of its notifications were unread; take them sooner")
        elif kind == _native.EVENT_PEER_LOST:
            peer._lose(code or errno.ECONNRESET, text(reason))
            peer._release()


def _wait_ms(wait: Duration | None) -> int:
    return 0 if wait is None or as_seconds(wait) == 0 else milliseconds("connect_wait", wait)


def _vacate(engine: Engine, reference: weakref.ref[Region]) -> None:
    """A tensor must not keep the context alive. One that was collected may still be stopping."""
    if region := reference():
        region._vacate()
    else:
        engine.close()


def _shape_of(given: Any, dtype: str) -> tuple[int, ...]:
    if isinstance(given, str):
        elements, rest = divmod(as_size("a size", given), ITEM_SIZES[dtype])
        if rest:
            raise invalid(f"{given!r} is not a whole number of {dtype} elements")
        return (elements,)
    axes = getattr(given, "ndim", 0)
    sizes = given if axes or isinstance(given, Sequence) else (given,)
    return tuple(as_count("a size", size, 64) for size in sizes)


def _map(fd: int, offset: int, length: int, shape: tuple[int, ...], dtype: str) -> Buffer:
    """Map memory apart from the library, so that views of it can outlive the context."""
    flags = mmap.MAP_PRIVATE if fd < 0 else mmap.MAP_SHARED
    try:
        mapping = buffer_of(mmap.mmap(fd, length, flags, offset=offset))
    except OSError as error:
        raise OutOfMemoryError(
            error.errno, f"cannot map {length} bytes: {error.strerror}; ask for less"
        ) from None
    return Buffer(mapping.address, length, shape, dtype, owner=mapping, allocated=True)


def _map_region(handle: int, length: int, shape: tuple[int, ...], dtype: str) -> Buffer:
    if file := _native.region_file(handle):
        return _map(*file, length, shape, dtype)
    return Buffer(0, length, shape, dtype, owner=None)
