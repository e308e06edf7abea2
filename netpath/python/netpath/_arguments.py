# SPDX-License-Identifier: MIT
"""Checking arguments, and converting them for the extension."""

import math
import operator
import os
import time
from typing import Any

from ._errors import invalid


def c_string(what: str, value: str | None) -> bytes | None:
    if value is None:
        return None
    if not isinstance(value, str) or "\0" in value:
        raise invalid(f"{what} must be a str without NUL characters")
    return os.fsencode(value)


def c_location(location: Any) -> bytes | None:
    if not isinstance(location, str | bytes | os.PathLike):
        raise invalid(f"location must be a str or a pathlib.Path, not {location!r}")
    return c_string("location", os.fsdecode(location))


def as_bytes(what: str, value: Any) -> bytes:
    if type(value) is bytes:
        return value
    try:
        view = memoryview(value)
    except TypeError:
        raise invalid(f"{what} must be bytes, not {type(value).__name__}") from None
    # A structured format has the names of its fields between colons.
    if "O" in "".join(view.format.split(":")[::2]):
        raise invalid(f"{what} holds Python objects, which mean nothing to a peer")
    return bytes(view)


def unsigned(what: str, value: Any, bits: int = 64) -> int:
    """Check an integer, since the extension would silently cut it to size."""
    try:
        number = operator.index(value)
    except TypeError:
        number = -1
    if not 0 <= number < 1 << bits:
        raise invalid(f"{what} must be an integer from 0 to 2**{bits} - 1, not {value!r}")
    return number


def deadline_of(timeout: float) -> float:
    """When a wait ends, by time.monotonic()."""
    if not (isinstance(timeout, (int, float)) and timeout >= 0):
        raise invalid(f"timeout must be 0 or more seconds, or None, not {timeout!r}")
    return time.monotonic() + timeout


def milliseconds(what: str, seconds: float | None, bits: int = 32) -> int:
    """Convert a duration. None becomes 0, the library's default."""
    if seconds is None:
        return 0
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise invalid(f"{what} must be a number of seconds above 0, or None, not {seconds!r}")
    return math.ceil(min(seconds * 1000, (1 << bits) - 1))
