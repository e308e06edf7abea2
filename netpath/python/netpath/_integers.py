# SPDX-License-Identifier: MIT
"""Arrays of integers from callers, checked."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import invalid
from ._torch import is_torch


def integers(what: str, values: Any) -> NDArray[np.uint64]:
    """Convert offsets, lengths or block ids, which must not be negative or have fractions."""
    try:
        array = np.asarray(values.cpu() if is_torch(values) else values)
    except (TypeError, ValueError) as error:
        raise invalid(f"{what} must be an array of integers: {error}") from None
    if array.size and array.dtype.kind not in "iu":
        raise invalid(f"{what} must be integers of at most 64 bits, not {array.dtype}")
    if array.size and array.dtype.kind == "i" and array.min() < 0:
        raise invalid(f"{what} cannot be negative, but has {array.min()}")
    return array.astype(np.uint64, copy=False)
