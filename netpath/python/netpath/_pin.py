# SPDX-License-Identifier: MIT
"""Keeping an object's memory from being freed, and noticing when it is no longer the object's."""

from __future__ import annotations

import contextlib
import ctypes
import struct
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _native, _torch

# The data pointer follows the head of the object, in an ndarray and in a ctypes instance.
_DATA_OFFSET = object.__basicsize__
_CTYPES = ctypes.Array.__mro__[1]
_CONDITION = struct.Struct("PQ")  # struct netpath_condition; one with no word never holds


class Pin:
    """Holds ``origin`` and whatever it is a view of in place, until release().

    ``conditions`` are the words that change if it leaves its memory all the same. The library
    checks them for peers, and holds() for this end. Their owners live as long as the pin.
    """

    def __init__(self, origin: object) -> None:
        self.vacate: Callable[[], None] | None = None
        self._kept: list[object] = []
        self._storage: Any = None
        self.conditions = bytearray().join(
            _CONDITION.pack(address, ctypes.c_uint64.from_address(address).value)
            for address in self._hold(origin)
        )

    @property
    def movable(self) -> bool:
        """Whether ``vacate`` can be called."""
        return self._storage is not None

    def holds(self) -> bool:
        """Whether the memory is the object's, or was when the pin was released."""
        return _native.holds(self.conditions)

    def release(self) -> None:
        """No key may have the conditions any more."""
        self.conditions[:] = b"" if self.holds() else _CONDITION.pack(0, 0)
        storage, self._storage = self._storage, None
        if storage is not None:
            _torch.unlock(storage, self)
        self._kept.clear()

    def _hold(self, owner: Any) -> list[int]:
        while isinstance(owner, np.ndarray | memoryview):
            base = owner.obj if isinstance(owner, memoryview) else owner.base
            if base is None:
                break
            owner = base
        self._kept.append(owner)
        if _torch.is_torch(owner):
            words = _torch.words(owner)
            # This stops swap_tensors(), after which the words could be freed.
            self._kept.append(weakref.ref(owner))
            self._storage = owner.untyped_storage()
            _torch.lock(self._storage, self)
            return words
        if isinstance(owner, np.ndarray):
            # This stops resize(), even with refcheck=False.
            self._kept.append(weakref.ref(owner))
        else:
            # An array need not hold the export that stops a bytearray or an mmap from moving.
            with contextlib.suppress(TypeError):
                self._kept.append(memoryview(owner))
        return [id(owner) + _DATA_OFFSET] if isinstance(owner, np.ndarray | _CTYPES) else []
