# SPDX-License-Identifier: MIT
"""The KV store: blocks of regions, kept on disk under keys. See Documentation/store.rst."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import errno
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _abi, _library, _streams
from ._closing import Closing
from ._context import Context
from ._descriptors import all_of
from ._errors import Error, PeerLostError, invalid
from ._integers import integers
from ._library import c_location, c_string, unsigned
from ._region import Region
from ._service import Service
from ._spans import Spans

__all__ = ["KEY_BYTES", "Loaded", "Stats", "Store", "chain_keys", "longest_prefix", "name_key"]

#: The bytes in a key.
KEY_BYTES = _abi.STORE_KEY_BYTES
_PAGE = 1024
# A key is raw bytes, and NumPy has no pointers.
_BLOCK = np.dtype(
    [
        (name, {"key": f"V{KEY_BYTES}", "spans": np.uintp}.get(name, kind))
        for name, kind, *_ in _abi.StoreBlock._fields_
    ]
)


def name_key(name: str | bytes) -> bytes:
    """The key for a name, as the command makes it."""
    raw = os.fsencode(name) if isinstance(name, str) else _library.as_bytes("name", name)
    key = ctypes.create_string_buffer(KEY_BYTES)
    _library.store_name_key(raw, len(raw), key)
    return key.raw


def chain_keys(
    model: str | bytes, tokens: ArrayLike, block_tokens: int, parent: bytes | None = None
) -> list[bytes]:
    """A key for each full block of ``tokens``. ``parent`` is that of the block before them."""
    numbers = integers("tokens", tokens)
    if numbers.ndim != 1 or numbers.max(initial=0) >> np.uint64(32):
        raise invalid("tokens must be a flat list of integers below 2**32")
    if not unsigned("block_tokens", block_tokens):
        raise invalid("block_tokens must be at least 1")
    packed = numbers.astype(np.uint32)
    keys = np.empty(len(packed) // block_tokens, _BLOCK["key"])
    start = name_key(model) if parent is None else _join([parent])
    _library.store_chain_keys(
        start, packed.ctypes.data, len(packed), block_tokens, keys.ctypes.data
    )
    return [bytes(key) for key in keys]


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


class Store(Closing):
    """A store in a directory or on a block device. It lasts until it or the context is closed.

    The options are those of struct netpath_store_opts. Any thread may use it; calls block, and
    release the GIL.
    """

    def __init__(
        self,
        context: Context,
        location: str | os.PathLike[str],
        *,
        capacity: int = 0,
        dram: int = 0,
        depth: int = 0,
        read_only: bool = False,
        existing: bool = False,
        format: bool = False,
        take_over: bool = False,
        sqpoll: bool = False,
        evict: bool = False,
    ) -> None:
        options = _abi.StoreOpts(
            flags=_abi.STORE_READ_ONLY * bool(read_only)
            | _abi.STORE_EXISTING * bool(existing)
            | _abi.STORE_FORMAT * bool(format)
            | _abi.STORE_TAKE_OVER * bool(take_over)
            | _abi.STORE_SQPOLL * bool(sqpoll)
            | _abi.STORE_EVICT * bool(evict),
            depth=unsigned("depth", depth, 32),
            capacity=unsigned("capacity", capacity),
            dram=unsigned("dram", dram),
        )
        self._start(
            context, location, _library.store_open, c_location(location), ctypes.byref(options)
        )

    @classmethod
    def connect(cls, context: Context, address: str) -> Store:
        """Use a store that another process serves. Each call connects if it has to."""
        store = cls.__new__(cls)
        store._start(context, address, _library.store_connect, c_string("address", address or ""))
        return store

    def serve(self, address: str) -> int:
        """Let others use it, in place of the context's listen(). Returns the port."""
        return self._service.call(_library.store_serve, c_string("address", address or ""))

    def put(self, keys: Sequence[bytes], spans: Spans, *, replace: bool = True) -> None:
        """Store a block under each key, durably, once the current CUDA stream has finished."""
        flags = 0 if replace else _abi.STORE_PUT_IF_ABSENT
        blocks = _blocks(keys, _check_spans(spans))
        with self._service.in_use(spans._regions) as handle:
            _streams.finish(spans._regions)
            _library.call(_library.store_put, handle, blocks.ctypes.data, len(blocks), flags)

    def get(self, keys: Sequence[bytes], spans: Spans) -> Loaded:
        """Load the block under each key. A missing or damaged one raises nothing."""
        blocks = _blocks(keys, _check_spans(spans))
        for region in spans._regions:
            region._check_writable()
        return self._read(_library.store_get, blocks, spans._regions)

    def verify(self, keys: Sequence[bytes]) -> Loaded:
        """Read blocks from disk only to check them."""
        return self._read(_library.store_verify, _blocks(keys, None), ())

    def prefix(self, keys: Sequence[bytes]) -> int:
        """How many leading keys have their blocks stored."""
        joined = _join(keys)
        return self._service.call(_library.store_prefix, joined, len(joined) // KEY_BYTES)

    def delete(self, keys: Sequence[bytes]) -> int:
        """Remove blocks. Returns how many were there."""
        joined = _join(keys)
        return self._service.call(_library.store_delete, joined, len(joined) // KEY_BYTES)

    def blocks(self) -> Iterator[tuple[bytes, int]]:
        """The key and length of each block, in the order of the keys."""
        page, last = np.empty(_PAGE, _BLOCK), None
        while count := self._service.call(_library.store_list, last, page.ctypes.data, _PAGE):
            yield from ((bytes(block["key"]), int(block["length"])) for block in page[:count])
            last = bytes(page[count - 1]["key"])

    def stats(self) -> Stats:
        """Read the counters."""
        stats = _abi.StoreStats()
        self._service.call(_library.store_get_stats, ctypes.byref(stats))
        return Stats(*(getattr(stats, field.name) for field in dataclasses.fields(Stats)))

    def close(self) -> None:
        """Wait for the calls in progress, and stop serving."""
        self._service.close()

    def __repr__(self) -> str:
        return f"<{'closed ' if self._service.closed else ''}netpath.Store {self._place!r}>"

    def _start(
        self, context: Context, place: object, create: _library.Function, *arguments: object
    ) -> None:
        if not isinstance(context, Context):
            raise invalid("a store's first argument is its netpath.Context")
        self._context = context
        self._place = str(place)
        self._service = Service(context._engine, "store", _library.store_close, create, *arguments)

    def _read(
        self, function: _library.Function, blocks: NDArray[Any], regions: Sequence[Region]
    ) -> Loaded:
        status = blocks["status"]
        with self._service.in_use(regions) as handle:
            _streams.finish(regions)
            try:
                _library.call(function, handle, blocks.ctypes.data, len(blocks))
            except Error:
                if not np.isin(-status, (0, errno.ENOENT, errno.EBADMSG)).all():
                    raise
        found = status == 0
        return Loaded(found, status == -errno.EBADMSG, int(blocks["length"][found].sum()))


def longest_prefix(stores: Sequence[Store], keys: Sequence[bytes]) -> tuple[Store | None, int]:
    """Ask all stores at once. Returns the first with the longest prefix, and its length.

    A store that cannot be reached has nothing. If none has anything, the result is (None, 0).
    """
    joined, best = _join(keys), ctypes.c_size_t()
    if not stores:
        return None, 0
    with contextlib.ExitStack() as using, contextlib.suppress(PeerLostError):
        asked = all_of("stores", Store, stores)
        handles = [using.enter_context(store._service.in_use()) for store in asked]
        length = _library.call(
            _library.store_longest_prefix,
            (ctypes.c_void_p * len(handles))(*handles),
            len(handles),
            joined,
            len(joined) // KEY_BYTES,
            ctypes.byref(best),
        )
        if length:
            return asked[best.value], length
    return None, 0


def _join(keys: Sequence[bytes]) -> bytes:
    listed = list(keys) if isinstance(keys, Sequence) and not isinstance(keys, str) else [None]
    if not all(isinstance(key, bytes) and len(key) == KEY_BYTES for key in listed):
        raise invalid(
            f"keys must be a list of {KEY_BYTES} bytes each; make them with "
            "netpath.store.chain_keys() or name_key()"
        )
    return b"".join(keys)


def _check_spans(spans: Spans) -> Spans:
    if not isinstance(spans, Spans):
        raise invalid("spans must be a netpath.Spans, such as from PagedCache.spans()")
    return spans


def _blocks(keys: Sequence[bytes], spans: Spans | None) -> NDArray[Any]:
    """These point into ``spans``, which the caller keeps."""
    joined = np.frombuffer(_join(keys), _BLOCK["key"])
    blocks = np.zeros(len(joined), _BLOCK)
    blocks["key"] = joined
    if spans is not None:
        table = spans._table
        if len(table) != len(blocks):
            raise invalid(f"there are {len(blocks)} keys, but spans for {len(table)} blocks")
        blocks["spans"] = table.ctypes.data + np.arange(len(table)) * table[:1].nbytes
        blocks["nr_spans"] = table.shape[1]
    return blocks
