# SPDX-License-Identifier: MIT
"""Strided tensors, alike for PyTorch and NumPy."""

from typing import Any

import numpy as np

from ._torch import is_torch


def span_of(tensor: Any) -> tuple[str, int, int] | None:
    """Its device, and the first address and the end of its elements."""
    if 0 in tensor.shape:
        return None
    device = str(tensor.device) if is_torch(tensor) else "cpu"
    address = tensor.data_ptr() if is_torch(tensor) else tensor.ctypes.data
    size, strides = tensor.itemsize, _strides_of(tensor)
    steps = [(count - 1) * stride for count, stride in zip(tensor.shape, strides, strict=True)]
    below = sum(step for step in steps if step < 0)
    return device, address + below, address + sum(steps) - below + size


def same_bits(a: Any, b: Any) -> bool:
    if not is_torch(a):
        return bool(a.tobytes() == b.tobytes())
    import torch

    plain = (each.detach().resolve_conj().resolve_neg().contiguous() for each in (a, b))
    return bool(torch.equal(*(each.reshape(-1).view(torch.uint8) for each in plain)))


def is_row_major(tensor: Any) -> bool:
    if is_torch(tensor):
        return bool(tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg())
    return not isinstance(tensor, np.ndarray) or bool(tensor.flags.c_contiguous)


def may_repeat_elements(tensor: Any) -> bool:
    """As after expand() or unfold(): a step along one axis stays within the shorter ones."""
    if is_row_major(tensor):
        return False
    reach = tensor.itemsize
    for step, count in sorted(zip(map(abs, _strides_of(tensor)), tensor.shape, strict=True)):
        if count > 1 and step < reach:
            return True
        reach += (count - 1) * step
    return False


def is_array(tensor: Any) -> bool:
    """Only these have strides, and can be staged."""
    return is_torch(tensor) or isinstance(tensor, np.ndarray)


def _strides_of(array: Any) -> list[int]:
    """In bytes."""
    if is_torch(array):
        return [stride * array.element_size() for stride in array.stride()]
    return list(array.strides)


def empty_like(tensor: Any) -> Any:
    if is_torch(tensor):
        return tensor.new_empty(tensor.shape)
    return np.empty(tensor.shape, tensor.dtype)


def copy(target: Any, source: Any) -> None:
    if not is_torch(target):
        target[...] = source
        return
    import torch

    # PyTorch refuses to write one element several times.
    for axis, (count, step) in enumerate(zip(target.shape, target.stride(), strict=True)):
        if count > 1 and not step:
            target, source = target.detach().narrow(axis, 0, 1), source.narrow(axis, 0, 1)
    # Only this mode may write a tensor that was made in it.
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        target.copy_(source)
