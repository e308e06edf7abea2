# SPDX-License-Identifier: MIT
"""Ordering a transfer after CUDA work."""

import sys
from collections.abc import Iterable
from typing import Any

from . import _native
from ._arguments import unsigned
from ._buffer import Buffer
from ._errors import invalid
from ._region import Region
from ._torch import is_torch

CURRENT = "current"


def choose(after: object, regions: Iterable[Region]) -> object:
    """Replace CURRENT by the stream for the first CUDA tensor, or by None if there is none."""
    if not isinstance(after, str) or after != CURRENT:
        return after
    return next((_current_stream(each._buffer()) for each in regions if each._on_gpu), None)


def _current_stream(buffer: Buffer) -> int:
    """The stream on which the buffer's framework is queueing work, or else the default one."""
    if is_torch(buffer.origin):
        return int(sys.modules["torch"].cuda.current_stream(buffer.cuda_device).cuda_stream)
    if _is_cupy(buffer.tensor):
        return int(sys.modules["cupy"].cuda.get_current_stream(buffer.cuda_device).ptr)
    return 0


def resolve(after: Any) -> tuple[int, int]:
    """Turn a stream, an event or None into a transfer's flag and handle."""
    if after is None:
        return 0, 0
    if isinstance(after, int):
        return _native.TRANSFER_AFTER_STREAM, unsigned("a stream's handle", after)
    if hasattr(after, "cuda_stream"):
        return _native.TRANSFER_AFTER_STREAM, after.cuda_stream
    if hasattr(after, "cuda_event"):
        if not after.cuda_event:
            raise invalid("the CUDA event was never recorded; call its record() first")
        return _native.TRANSFER_AFTER_EVENT, after.cuda_event
    if hasattr(after, "ptr") and hasattr(after, "wait_event"):
        return _native.TRANSFER_AFTER_STREAM, after.ptr
    if hasattr(after, "ptr") and hasattr(after, "record"):
        return _native.TRANSFER_AFTER_EVENT, after.ptr
    raise invalid(
        f"after must be a stream or an event of PyTorch or CuPy, or a stream's handle, "
        f"not {after!r}"
    )


def finish(regions: Iterable[Region]) -> None:
    """Wait for the current stream of the first CUDA tensor, if there is one."""
    buffer = next((each._buffer() for each in regions if each._on_gpu), None)
    if buffer and is_torch(buffer.origin):
        sys.modules["torch"].cuda.current_stream(buffer.cuda_device).synchronize()
    elif buffer and _is_cupy(buffer.tensor):
        sys.modules["cupy"].cuda.get_current_stream(buffer.cuda_device).synchronize()


def _is_cupy(tensor: object) -> bool:
    return type(tensor).__module__.partition(".")[0] == "cupy"
