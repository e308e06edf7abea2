# SPDX-License-Identifier: MIT
"""Finding the memory behind an object, and making tensors of it, without a copy."""

import errno
import math
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dlpack
from ._dtypes import name_of
from ._errors import ArgumentError, UnsupportedError, invalid
from ._frameworks import tells_its_stream
from ._pin import Pin
from ._torch import is_torch


@dataclass(frozen=True, eq=False)
class Buffer:
    """Contiguous memory, which stays valid while this object lives and ``origin`` is pinned."""

    address: int
    length: int
    shape: tuple[int, ...]
    dtype: str
    owner: object
    tensor: Any = None  # the caller's own kind of view, if it can be sliced
    cuda_device: int | None = None
    read_only: bool = False
    origin: object = None  # the object through which the caller could move it
    producer: object = None  # what exported it by DLPack
    allocated: bool = False  # by Context.allocate()

    @property
    def device(self) -> str:
        """As PyTorch names it."""
        return "cpu" if self.cuda_device is None else f"cuda:{self.cuda_device}"

    def as_numpy(self) -> NDArray[Any]:
        if self.cuda_device is not None:
            raise _unsupported("NumPy cannot reach CUDA memory; use as_torch() or get()")
        if isinstance(self.tensor, np.ndarray):
            return self.tensor.view()
        try:
            dtype = np.dtype(self.dtype)
        except TypeError:
            raise _unsupported(f"NumPy has no {self.dtype}; use as_torch()") from None
        if not self.length:
            return np.empty(self.shape, dtype)
        return np.asarray(_Bytes(self)).view(dtype).reshape(self.shape)

    def as_torch(self) -> Any:
        import torch

        dtype = getattr(torch, self.dtype, None)
        if not isinstance(dtype, torch.dtype):
            raise _unsupported(f"PyTorch has no {self.dtype}; use as_numpy()")
        if self.read_only:
            raise _unsupported("PyTorch has no read-only tensors; use as_numpy()")
        if not self.length:
            return torch.empty(self.shape, dtype=dtype, device=self.device)
        if self.cuda_device is None:
            raw = torch.from_numpy(np.asarray(_Bytes(self)))
        else:
            raw = torch.as_tensor(_Bytes(self), device=self.device)
        return raw.view(dtype).view(self.shape)


class _Bytes:
    """A buffer under the array interface. Whatever is made from it holds on to it."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        weakref.finalize(self, Pin(buffer.origin).release)
        data = (buffer.address, buffer.read_only)
        interface = {"version": 3, "typestr": "|u1", "shape": (buffer.length,), "data": data}
        if buffer.cuda_device is None:
            self.__array_interface__ = interface
        else:
            self.__cuda_array_interface__ = interface


def _unsupported(message: str) -> UnsupportedError:
    return UnsupportedError(errno.EOPNOTSUPP, message)


def _not_contiguous(shape: object, strides: object, fix: str) -> ArgumentError:
    return invalid(
        f"the tensor is not contiguous (shape {shape}, strides {strides}), and netpath never "
        f"copies; register the tensor that it is a view of, or the result of {fix}"
    )


def _from_torch(source: Any) -> Buffer:
    """Not through DLPack, which refuses parameters and orders streams."""
    if source.device.type not in ("cpu", "cuda"):
        raise _unsupported(f"the tensor is on {source.device}; move it to the CPU or to CUDA")
    if str(source.layout) != "torch.strided" or source.is_nested:
        raise invalid("the tensor is sparse or nested; make a dense one of it")
    if source.is_conj() or source.is_neg():
        raise invalid("the tensor is a lazy view; call resolve_conj() and resolve_neg() on it")
    shape = tuple(source.shape)
    if not source.is_contiguous():
        raise _not_contiguous(shape, source.stride(), ".contiguous()")
    # An alias keeps the storage even if the caller points the tensor at another.
    alias = source.detach()
    address, length = alias.data_ptr(), alias.nbytes
    end = alias.storage_offset() * alias.element_size() + length
    if length and (not address or alias.untyped_storage().nbytes() < end):
        raise invalid(
            "the tensor has no memory for its elements: its storage was shrunk, or it wraps "
            "other tensors; pass one that holds the data"
        )
    device = alias.device.index if alias.is_cuda else None
    return Buffer(address, length, shape, name_of(alias.dtype), alias, alias, device, origin=source)


def _from_numpy(source: NDArray[Any]) -> Buffer:
    if source.dtype.hasobject:
        raise invalid("the array holds Python objects, which mean nothing to a peer")
    if not source.flags.c_contiguous:
        raise _not_contiguous(source.shape, source.strides, "numpy.ascontiguousarray()")
    return Buffer(
        source.ctypes.data,
        source.nbytes,
        source.shape,
        name_of(source.dtype),
        owner=source,
        tensor=source,
        read_only=not source.flags.writeable,
        origin=source,
    )


def _from_memoryview(view: memoryview) -> Buffer:
    if not view.c_contiguous:
        raise _not_contiguous(view.shape, view.strides, "bytearray()")
    try:
        array = np.asarray(view)
    except (ValueError, NotImplementedError):  # a format that NumPy does not know
        array = np.frombuffer(view, np.uint8)
    return _from_numpy(array)


def _from_dlpack(source: object) -> Buffer:
    export = _dlpack.Export(source)
    on_gpu = export.device_type in (_dlpack.CUDA, _dlpack.CUDA_MANAGED)
    if not on_gpu and export.device_type not in (_dlpack.CPU, _dlpack.CUDA_HOST):
        raise _unsupported(
            f"the tensor is on DLPack device type {export.device_type}; "
            "move it to the CPU or to CUDA"
        )
    if not export.is_contiguous():
        raise _not_contiguous(export.shape, export.strides, "a contiguous copy")
    return Buffer(
        export.address,
        math.prod(export.shape) * export.item_size,
        export.shape,
        export.dtype,
        owner=export,
        tensor=source if hasattr(source, "__getitem__") else None,
        cuda_device=export.device_id if on_gpu else None,
        read_only=export.read_only,
        origin=export.producer,
        producer=source,
    )


def orders_default_stream(source: Any) -> bool:
    """Whether buffer_of() may have its framework make that wait for the current one."""
    if is_torch(source) or isinstance(source, np.ndarray) or not hasattr(source, "__dlpack__"):
        return False
    device = source.__dlpack_device__()[0] if hasattr(source, "__dlpack_device__") else None
    return device != _dlpack.CPU and not tells_its_stream(source)


def buffer_of(source: Any) -> Buffer:
    if is_torch(source):
        return _from_torch(source)
    if isinstance(source, np.ndarray):
        return _from_numpy(source)
    if _dlpack.is_capsule(source) or hasattr(source, "__dlpack__"):
        return _from_dlpack(source)
    try:
        view = memoryview(source)
    except TypeError:
        raise invalid(
            f"type {type(source).__name__} has no memory to share; pass a PyTorch tensor, a NumPy "
            "array, or an object with DLPack or the buffer protocol"
        ) from None
    return _from_memoryview(view)
