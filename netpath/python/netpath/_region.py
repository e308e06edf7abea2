# SPDX-License-Identifier: MIT
"""Memory that transfers can use."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, NDArray

from . import _frameworks, _native, _streams
from ._arguments import Duration, milliseconds, unsigned
from ._buffer import Buffer, buffer_of
from ._calls import in_a_hurry
from ._closing import Closing
from ._errors import AccessError, ArgumentError, BusyError, UnsupportedError, closed, invalid, moved
from ._integers import integers
from ._keys import Key
from ._pin import Pin

if TYPE_CHECKING:
    from ._context import Context
    from ._peer import Peer
    from ._service import Service

# Signal handlers run between the steps of a long copy.
_COPY_STEP = 64 << 20


class Region(Closing):
    """From Context.register() or allocate(). It lasts until it or the context is closed."""

    def __init__(self, context: Context, handle: int, buffer: Buffer, pin: Pin) -> None:
        self._context = context
        self._engine = context._engine
        self._engine.buffers[handle] = buffer
        self._engine.pins.add(pin)
        self._pin = pin
        self._handle = handle
        self._closed = False
        self._vacated = False  # closed because its tensor was about to move
        self._keys: set[Key] = set()
        self._service_calls = 0  # calls of stores and checkpointers in progress
        self._checkpointers: list[Service] = []  # checkpointers that it was added to
        self._relays: set[Callable[[], object]] = set()  # each ends a subscriber's use of it
        self._length = buffer.length
        self._shape = buffer.shape
        self._dtype = buffer.dtype
        self._read_only = buffer.read_only
        self._sources: frozenset[_frameworks.Source] = frozenset()  # of the streams that use it
        self._follow(_frameworks.of_buffer(buffer, self._engine.gpu))

    @property
    def length(self) -> int:
        """Its size in bytes."""
        return self._length

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that it was registered or allocated with."""
        return self._shape

    @property
    def dtype(self) -> str:
        """The type of its elements, such as "uint8", "bfloat16" or "float8_e4m3fn"."""
        return self._dtype

    @property
    def read_only(self) -> bool:
        """Whether it can only be a source."""
        return self._read_only

    def create_key(
        self,
        *,
        read: bool = False,
        write: bool = False,
        peer: Peer | None = None,
        lifetime: Duration | None = None,
        ranges: ArrayLike | None = None,
    ) -> Key:
        """Let peers, or only ``peer``, read or write the region, for ``lifetime`` seconds.

        With ``ranges``, pairs of an offset and a length, the key covers no other byte.
        Transfers still count their offsets from the start of the region.
        """
        if not read and not write:
            raise invalid("a key needs read=True, write=True or both")
        if write:
            self._check_writable()
        if peer is not None and peer._context is not self._context:
            raise invalid("the key's peer belongs to another context")
        rights = _native.KEY_READ * bool(read) | _native.KEY_WRITE * bool(write)
        lifetime_ms, pairs = milliseconds("lifetime", lifetime, 48), None
        if ranges is not None:
            table = integers("ranges", ranges)
            if table.size and table.shape[-1:] != (2,):
                raise invalid(f"ranges must be (offset, length) pairs, not of shape {table.shape}")
            pairs = table.tobytes()
        with self._engine.lock:
            only, conditions = peer._live() if peer else 0, bytes(self._pin.conditions)
            made = _native.key_create(self._live(), rights, only, lifetime_ms, pairs, conditions)
            key = Key(self, *made)
            self._keys.add(key)
        return key

    def put(self, data: object, offset: int = 0, *, after: object = _streams.CURRENT) -> None:
        """Copy ``data``, which lies in host memory, into the region.

        It first waits for ``after``: by default the current CUDA stream; see Peer.write().
        """
        self._check_writable()
        source = buffer_of(data)
        if source.cuda_device is not None:
            raise invalid("put() takes host memory; copy between GPU tensors with their framework")
        self._copy(offset, source, after, put=True)

    def get(
        self, offset: int = 0, length: int | None = None, *, after: object = _streams.CURRENT
    ) -> bytearray:
        """Copy bytes out of the region; by default all from ``offset`` on. It waits like put()."""
        room = self._length - unsigned("offset", offset)
        length = max(room, 0) if length is None else unsigned("length", length)
        if length > room:
            raise ArgumentError(
                errno.ERANGE, f"{length} bytes at offset {offset} exceed the region's {self.length}"
            )
        data = bytearray(length)
        self._copy(offset, buffer_of(data), after, put=False)
        return data

    def as_numpy(self) -> NDArray[Any]:
        """View the memory as an array, which stays valid after the region is closed."""
        return self._viewable().as_numpy()

    def as_torch(self) -> Any:
        """View the memory as a PyTorch tensor, which stays valid after the region is closed.

        For another framework's CUDA array it waits for that framework's current stream, and
        from then on the region follows PyTorch's too.
        """
        buffer, gpu = self._viewable(), self._engine.gpu
        if buffer.cuda_device is None or gpu is None:
            return buffer.as_torch()
        torch = frozenset([_frameworks.named("torch", gpu)])
        _streams.finish(self._engine, _streams.CURRENT, self._sources - torch, [self])
        view = buffer.as_torch()
        with self._engine.lock:
            self._live()
            self._follow(self._sources | torch)
        return view

    def close(self) -> None:
        """Revoke its keys, cancel its transfers and wait for them; then let go of the memory.

        It keeps a CUDA tensor until the work that is queued on the current stream has finished.
        """
        last_use = _streams.LastUse(self._engine, self._sources)
        with self._engine.lock:
            if not all(each.closed for each in self._checkpointers):
                raise BusyError(errno.EBUSY, "a checkpointer has the region; close that first")
            self._engine.epoch = object()
            self._closed = True
        self._stop_uses()
        last_use.wait()
        self._drain(self._try_destroy)

    def __repr__(self) -> str:
        state = "closed " if self._closed or self._engine.refusal else ""
        return f"<{state}netpath.Region {self._dtype}{list(self._shape)}>"

    def _live(self) -> int:
        self._engine.handle()
        if self._vacated:
            raise moved()
        if self._closed:
            raise closed("the region is closed; register the memory again")
        if not self._pin.holds():
            raise moved()
        return self._handle

    def _transfers(self) -> list[_native.Operation]:
        pending, ours = list(self._engine.queue.pending), id(self._pin.conditions)
        return [each for each in pending if ours in map(id, each.pins)]

    def _follow(self, sources: frozenset[_frameworks.Source]) -> None:
        if sources == self._sources:
            return
        engine = self._engine
        with engine.lock:
            engine.sources.update(sources)
            engine.sources.subtract(self._sources)
            for source in self._sources:
                if not engine.sources[source]:
                    del engine.sources[source]
            self._sources = sources
            engine.epoch = object()

    def _stop_uses(self) -> None:
        with self._engine.lock:
            keys = list(self._keys)
            if not self._engine.refusal:
                for transfer in self._transfers():
                    transfer.cancel()
        for key in keys:
            key.close()
        if (self._service_calls or self._sources) and in_a_hurry():
            self._engine.calls.interrupt(self)
        for release in list(self._relays):
            release()

    def _drain(self, poll: Callable[[], bool | None]) -> None:
        self._engine.drain(poll, self._transfers, "the region's transfers")

    def _vacate(self) -> None:
        """close(), for a tensor that frees its memory once this returns."""
        with self._engine.lock:
            self._engine.epoch = object()
            self._closed = self._vacated = True
        self._stop_uses()
        self._drain(self._try_vacate)

    def _try_vacate(self) -> bool | None:
        """A checkpointer keeps the handle, but uses the memory only in calls that now fail."""
        with self._engine.slow_lock, self._engine.lock:
            if not self._engine.refusal and (self._service_calls or self._transfers()):
                return None
            if not all(each.closed for each in self._checkpointers):
                self._unpin()
                return True
        return self._try_destroy()

    def _unpin(self) -> None:
        with self._engine.lock:
            self._context._movable.discard(self)
            self._engine.pins.discard(self._pin)
            self._pin.release()
            self._follow(frozenset())

    def _buffer(self) -> Buffer:
        with self._engine.lock:
            return self._engine.buffers[self._live()]

    def _viewable(self) -> Buffer:
        buffer = self._buffer()
        if buffer.length and not buffer.address:
            raise UnsupportedError(
                errno.EOPNOTSUPP,
                "a view could outlive this memory; use get() and put(), or allocate a tensor "
                "with its framework and register that",
            )
        return buffer

    def _check_writable(self) -> None:
        if self._read_only:
            raise AccessError(errno.EACCES, "the memory is read-only; register a writable object")

    def _copy(self, offset: int, host: Buffer, after: object, *, put: bool) -> None:
        offset = unsigned("offset", offset)
        self._live()
        sources = self._sources | _frameworks.of_buffer(host, self._engine.gpu)
        _streams.finish(self._engine, after, sources, [self])
        # One that does not fit is refused whole.
        step = _COPY_STEP if offset + host.length <= self._length else host.length
        with self._engine.slow_lock:
            for at in range(0, host.length or 1, step or 1):
                length = min(host.length - at, step)
                _native.region_copy(self._live(), offset + at, host.address + at, length, put)

    def _try_destroy(self) -> bool | None:
        engine = self._engine
        with engine.slow_lock:
            if not self._handle or engine.stopped:
                return True
            if engine.refusal or self._service_calls or self._transfers():
                return None
            # Taken first, so that an interrupt cannot lead to a second free.
            handle, self._handle = self._handle, 0
            if not _native.region_destroy(handle):
                self._handle = handle
                return None
            self._unpin()
            engine.let_go([handle])
            return True
