# SPDX-License-Identifier: MIT
"""Keeping a PyTorch tensor's memory in place, for which PyTorch has no call.

A reference keeps a storage alive, but not its memory. There are three ways to lose that:

- share_memory_(), which a multiprocessing queue calls too, and the storage's resize_() replace
  the memory. They go through the storage's Python object, where they are intercepted.
- Tensor.resize_(), out= and compiled code replace it from C++, unless the storage's
  ``resizable_`` flag is clear. It is cleared for as long as the storage is locked.
- set_() and ``.data =`` free nothing, but point the tensor elsewhere. They cannot be
  intercepted, so the members that they change are watched.

Members are found by experiment on a scratch tensor, so no offset depends on PyTorch's release.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from ._errors import BusyError, UnsupportedError

_MOVES = ("_share_fd_cpu_", "_share_filename_cpu_", "resize_")
_STORAGE_BYTES = 80  # less than a StorageImpl has
_TENSOR_WORDS = 32  # a search ends at its match, long before

# Guards _holders. The collector can unlock a storage anywhere, so it is reentrant.
_lock = threading.RLock()
_holders: dict[int, list[Holder]] = {}  # by the address of the StorageImpl
_was_resizable: set[int] = set()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Holder(Protocol):
    #: Stops all use of the memory, and unlocks the storage. With None, a move is refused.
    vacate: Callable[[], None] | None


@dataclass(frozen=True)
class _Offsets:
    tensor: tuple[int, ...]  # of storage_, storage_offset_ and numel_ in a TensorImpl
    data: int  # in a StorageImpl, as is the next
    resizable: int


def is_torch(source: object) -> bool:
    """Whoever has a tensor has imported PyTorch, so there is no need to do it here."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.Tensor)


def words(tensor: Any) -> list[int]:
    """The addresses of the words that say which bytes are the tensor's."""
    offsets = _offsets()
    members = [tensor._cdata + offset for offset in offsets.tensor]
    return [*members, tensor.untyped_storage()._cdata + offsets.data]


def lock(storage: Any, holder: Holder) -> None:
    resizable = _resizable(storage)
    with _lock:
        holders = _holders.setdefault(storage._cdata, [])
        holders.append(holder)
        if resizable.value:
            _was_resizable.add(storage._cdata)
            resizable.value = False
        for name in _MOVES:
            setattr(storage, name, functools.partial(_move, storage, name))


def unlock(storage: Any, holder: Holder) -> None:
    with _lock:
        holders = _holders[storage._cdata]
        holders.remove(holder)
        if holders:
            return
        del _holders[storage._cdata]
        for name in _MOVES:
            delattr(storage, name)
        if storage._cdata in _was_resizable:
            _was_resizable.remove(storage._cdata)
            _resizable(storage).value = True


def unknown_release() -> UnsupportedError:
    return UnsupportedError(
        errno.EOPNOTSUPP,
        f"netpath cannot keep a tensor of PyTorch {sys.modules['torch'].__version__} in place; "
        "upgrade both, or use Context.allocate() and Region.as_torch()",
    )


def _move(storage: Any, name: str, *arguments: Any, **options: Any) -> Any:
    if _would_move(storage, name):
        with _lock:
            steps = [holder.vacate for holder in _holders.get(storage._cdata, ())]
        if None in steps:
            raise BusyError(
                errno.EBUSY,
                "the tensor cannot move while a view from Region.as_numpy() or as_torch() points "
                "to its memory; delete the view first, or use a clone of the tensor",
            )
        for vacate in filter(None, steps):
            vacate()
    return getattr(type(storage), name)(storage, *arguments, **options)


def _would_move(storage: Any, name: str) -> bool:
    if name == "resize_":
        return storage._cdata in _was_resizable
    if storage.is_cuda:
        return False
    if not storage.is_shared():
        return True
    # Shared memory moves again if the other strategy is asked for.
    with contextlib.suppress(RuntimeError):
        storage._get_shared_fd()
        return name != "_share_fd_cpu_"
    return name != "_share_filename_cpu_"


def _resizable(storage: Any) -> ctypes.c_bool:
    return ctypes.c_bool.from_address(storage._cdata + _offsets().resizable)


def _find(address: int, count: int, value: int) -> int:
    for offset in range(0, 8 * count, 8):
        if ctypes.c_uint64.from_address(address + offset).value == value:
            return offset
    raise unknown_release()


@functools.cache
def _offsets() -> _Offsets:
    torch = sys.modules["torch"]
    # The offset and the number of elements differ from every size and stride.
    tensor = torch.empty(1000, dtype=torch.uint8, device="cpu")[291:410].view(7, 17)
    storage = tensor.untyped_storage()
    before = ctypes.string_at(storage._cdata, _STORAGE_BYTES)
    array = tensor.numpy()  # clears the flag
    after = ctypes.string_at(storage._cdata, _STORAGE_BYTES)
    del array
    cleared = [at for at in range(_STORAGE_BYTES) if (before[at], after[at]) == (1, 0)]
    if len(cleared) != 1 or storage.resizable() or tensor.untyped_storage() is not storage:
        raise unknown_release()
    members = (storage._cdata, tensor.storage_offset(), tensor.numel())
    return _Offsets(
        tuple(_find(tensor._cdata, _TENSOR_WORDS, value) for value in members),
        _find(storage._cdata, _STORAGE_BYTES // 8, storage.data_ptr()),
        cleared[0],
    )
