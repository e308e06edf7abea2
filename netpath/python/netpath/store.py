# SPDX-License-Identifier: MIT
"""The KV store: blocks of regions, kept on disk under keys. See Documentation/store.rst."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native, _streams
from ._arguments import Amount, as_bytes, as_count, as_size, c_location, c_string
from ._closing import Closing
from ._context import Context
from ._descriptors import all_of
from ._errors import PeerLostError, invalid
from ._integers import integers
from ._region import Region
from ._service import Service
from ._spans import Spans

__all__ = [
    "KEY_BYTES",
    "Loaded",
    "Stats",
    "Store",
    "Usage",
    "chain_keys",
    "longest_prefix",
    "name_key",
]

#: The bytes in a key.
KEY_BYTES = 32


def name_key(name: str | bytes) -> bytes:
    """The key for a name, as the command makes it."""
    raw = os.fsencode(name) if isinstance(name, str) else as_bytes("name", name)
    return _native.store_name_key(raw)


def chain_keys(
    model: str | bytes, tokens: ArrayLike, block_tokens: int, parent: bytes | None = None
) -> list[bytes]:
    """A key for each full block of ``tokens``. ``parent`` is that of the block before them."""
    numbers = integers("tokens", tokens)
    if numbers.ndim != 1 or numbers.max(initial=0) >> np.uint64(32):
        raise invalid("tokens must be a flat list of integers below 2**32")
    block_tokens = as_count("block_tokens", block_tokens, 64)
    if not block_tokens:
        raise invalid("block_tokens must be at least 1")
    start = name_key(model) if parent is None else _join([parent])
    packed = numbers.astype(np.uint32).tobytes()
    joined = _native.store_chain_keys(start, packed, block_tokens)
    return [joined[at : at + KEY_BYTES] for at in range(0, len(joined), KEY_BYTES)]


@dataclasses.dataclass(frozen=True)
class Loaded:
    """The outcome of a get. The memory of a block that was not found means nothing."""

    found: NDArray[np.bool_]
    damaged: NDArray[np.bool_]
    bytes: int

    @property
    def prefix(self) -> int:
        """How many leading blocks were found."""
        return len(self.found) if self.found.all() else int(self.found.argmin())


@dataclasses.dataclass(frozen=True)
class Stats:
    """See struct netpath_store_stats."""

    capacity: int
    blocks: int
    bytes: int
    dram_bytes: int
    puts: int
    hits: int
    misses: int
    evictions: int
    written_bytes: int
    read_bytes: int
    dram_read_bytes: int
    damaged: int
    lost_records: int
    disk_full: int
    disk_errors: int
    io_uring: int
    direct_io: int
    registered_buffers: int
    sqpoll: int
    lookups: int
    lookup_hits: int
    servers: int


@dataclasses.dataclass(frozen=True)
class Usage:
    """The blocks of one model, and how much of the capacity they take."""

    blocks: int
    bytes: int


class Store(Closing):
    """A store in a directory or on a block device. It lasts until it or the context is closed.

    With None for a location it lives in host memory alone, and needs a capacity. The options are
    those of struct netpath_store_opts. Any thread may use it; calls block, and release the GIL.
    """

    def __init__(
        self,
        context: Context,
        location: str | os.PathLike[str] | None,
        *,
        capacity: Amount = 0,
        dram: Amount = 0,
        depth: Amount = 0,
        read_only: bool = False,
        existing: bool = False,
        format: bool = False,
        take_over: bool = False,
        sqpoll: bool = False,
        evict: bool = False,
    ) -> None:
        self._start(
            context,
            "in memory" if location is None else location,
            _native.store_open,
            None if location is None else c_location(location),
            _native.STORE_READ_ONLY * bool(read_only)
            | _native.STORE_EXISTING * bool(existing)
            | _native.STORE_FORMAT * bool(format)
            | _native.STORE_TAKE_OVER * bool(take_over)
            | _native.STORE_SQPOLL * bool(sqpoll)
            | _native.STORE_EVICT * bool(evict),
            as_count("depth", depth),
            as_size("capacity", capacity),
            as_size("dram", dram),
        )

    @classmethod
    def connect(cls, context: Context, address: str | Iterable[str]) -> Store:
        """Use the stores that other processes serve, as one. Each call connects if it has to.

        Give one address, a list, or text with commas or spaces. A name stands for all its servers.
        """
        several = isinstance(address, Iterable) and not isinstance(address, str | bytes)
        listed: list[Any] = list(address) if several else [address]
        joined = b",".join(c_string("address", each or "") or b"" for each in listed)
        store = cls.__new__(cls)
        store._start(context, os.fsdecode(joined), _native.store_connect, joined)
        return store

    def serve(self, address: str) -> int:
        """Let others use it, in place of the context's listen(). Returns the port."""
        return self._service.call(_native.store_serve, c_string("address", address or ""))

    def put(
        self,
        keys: Sequence[bytes],
        spans: Spans,
        *,
        replace: bool = True,
        model: str | None = None,
        after: object = _streams.CURRENT,
    ) -> NDArray[np.bool_]:
        """Store a block under each key, durably. Returns which ones it wrote.

        Without ``replace`` it skips those that are there, which count as used. ``model`` labels
        the blocks that it writes, for drop().

        It first waits for ``after``: by default the current CUDA stream; see Peer.write().
        """
        flags = 0 if replace else _native.STORE_PUT_IF_ABSENT
        joined = _join_for(keys, spans)
        label = c_string("model", model) or b""
        self._service.follow(after, spans._regions)
        written = self._service.call(
            _native.store_put, joined, spans._table, flags, label, regions=spans._regions
        )
        return np.frombuffer(written, np.bool_)

    def get(
        self, keys: Sequence[bytes], spans: Spans, *, after: object = _streams.CURRENT
    ) -> Loaded:
        """Load the block under each key. A missing or damaged one raises nothing.

        It first waits for ``after``, as put() does.
        """
        joined = _join_for(keys, spans)
        for region in spans._regions:
            region._check_writable()
        self._service.follow(after, spans._regions)
        return self._read(_native.store_get, joined, spans._table, spans._regions)

    def verify(self, keys: Sequence[bytes]) -> Loaded:
        """Read blocks from disk only to check them."""
        return self._read(_native.store_verify, _join(keys), None, ())

    def prefix(self, keys: Sequence[bytes]) -> int:
        """How many leading keys have their blocks stored."""
        return self._service.call(_native.store_prefix, _join(keys))

    def contains(self, keys: Sequence[bytes], *, use: bool = True) -> NDArray[np.bool_]:
        """Which keys have their blocks stored.

        With ``use`` those count as used, the later as older, and the lookup counts in the stats.
        """
        flags = 0 if use else _native.STORE_PEEK
        found = self._service.call(_native.store_contains, _join(keys), flags)
        return np.frombuffer(found, np.bool_)

    def delete(self, keys: Sequence[bytes]) -> int:
        """Remove blocks. Returns how many were there."""
        return self._service.call(_native.store_delete, _join(keys))

    def drop(self, model: str) -> int:
        """Remove the blocks that were put with this label. Returns how many there were."""
        return self._service.call(_native.store_drop, c_string("model", model) or b"")

    def models(self) -> dict[str, Usage]:
        """The labels that have blocks."""
        usage: dict[str, Usage] = {}
        last = b""
        while page := self._service.call(_native.store_list_models, last):
            usage |= {os.fsdecode(name): Usage(blocks, size) for name, blocks, size in page}
            last = page[-1][0]
        return usage

    def blocks(self) -> Iterator[tuple[bytes, int]]:
        """The key and length of each block, in the order of the keys."""
        last = None
        while page := self._service.call(_native.store_list, last):
            yield from page
            last = page[-1][0]

    def stats(self) -> Stats:
        """Read the counters."""
        return Stats(**self._service.call(_native.store_get_stats))

    def close(self) -> None:
        """Wait for the calls in progress, and stop serving."""
        self._service.close()

    def __repr__(self) -> str:
        return f"<{'closed ' if self._service.closed else ''}netpath.Store {self._place!r}>"

    def _start(
        self, context: Context, place: object, create: Callable[..., int], *arguments: object
    ) -> None:
        if not isinstance(context, Context):
            raise invalid("a store's first argument is its netpath.Context")
        self._context = context
        self._place = str(place)
        self._service = Service(context._engine, "store", _native.store_close, create, *arguments)

    def _read(
        self,
        function: Callable[[int, bytes, bytes | None], tuple[bytes, int]],
        keys: bytes,
        spans: bytes | None,
        regions: Sequence[Region],
    ) -> Loaded:
        codes, length = self._service.call(function, keys, spans, regions=regions)
        status = np.frombuffer(codes, np.uint8)
        return Loaded(status == 0, status == errno.EBADMSG, length)


def longest_prefix(stores: Sequence[Store], keys: Sequence[bytes]) -> tuple[Store | None, int]:
    """Ask all stores at once. Returns the first with the longest prefix, and its length.

    A store that cannot be reached has nothing. If none has anything, the result is (None, 0).
    """
    joined = _join(keys)
    if not stores:
        return None, 0
    asked = all_of("stores", Store, stores)
    services = [store._service for store in asked]

    def ask() -> tuple[int, int]:
        with contextlib.ExitStack() as using:
            handles = [using.enter_context(service.in_use()) for service in services]
            return _native.store_longest_prefix(np.array(handles, np.uintp).tobytes(), joined)

    with contextlib.suppress(PeerLostError):
        best, length = services[0].run(ask, services)
        if length:
            return asked[best], length
    return None, 0


def _join(keys: Sequence[bytes]) -> bytes:
    listed = list(keys) if isinstance(keys, Sequence) and not isinstance(keys, str) else [None]
    if not all(isinstance(key, bytes) and len(key) == KEY_BYTES for key in listed):
        raise invalid(
            f"keys must be a list of {KEY_BYTES} bytes each; make them with "
            "netpath.store.chain_keys() or name_key()"
        )
    return b"".join(keys)


def _join_for(keys: Sequence[bytes], spans: Spans) -> bytes:
    if not isinstance(spans, Spans):
        raise invalid("spans must be a netpath.Spans, such as from PagedCache.spans()")
    joined = _join(keys)
    if len(spans) != len(keys):
        raise invalid(f"there are {len(keys)} keys, but spans for {len(spans)} blocks")
    return joined
