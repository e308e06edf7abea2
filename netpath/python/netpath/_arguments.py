# SPDX-License-Identifier: MIT
"""Checking arguments, and converting them for the extension."""

import datetime
import math
import numbers
import operator
import os
import time
from collections.abc import Callable, Iterable
from typing import Any, SupportsFloat, TypeAlias

import numpy as np

from . import _native
from ._errors import invalid

#: A number of Python, NumPy or PyTorch, or text as the command reads it.
Amount: TypeAlias = SupportsFloat | str
#: Seconds, or a time with its unit.
Duration: TypeAlias = Amount | datetime.timedelta


def c_string(what: str, value: str | None) -> bytes | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise invalid(f"{what} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise invalid(f"{what} must be a str without NUL characters")
    return os.fsencode(value)


def c_strings(what: str, values: Iterable[str]) -> bytes:
    """Each ends with a NUL."""
    return b"".join((c_string(what, value) or b"") + b"\0" for value in values)


def c_secret(secret: str | bytes | None) -> bytes | None:
    if secret is None:
        return None
    if not isinstance(secret, str | bytes | bytearray):
        raise invalid(f"secret must be a str or bytes, not {type(secret).__name__}")
    encoded = os.fsencode(secret) if isinstance(secret, str) else bytes(secret)
    if b"\0" in encoded:
        raise invalid(
            "secret has a NUL byte; give both ends its hex(), or name its file in "
            "NETPATH_SECRET_FILE"
        )
    return encoded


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


def _number(value: Any, parse: Callable[[bytes], float | None]) -> float:
    """The int or float that it stands for, or NaN."""
    if isinstance(value, str):
        number = parse(value.encode()) if value.isascii() and "\0" not in value else None
        return math.nan if number is None else number
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    if isinstance(value, int):
        return value
    return float(value) if isinstance(value, numbers.Real) else math.nan


def _whole(what: str, value: Any, number: float, bits: int, wanted: str) -> int:
    if not 0 <= number < 1 << bits or number % 1:
        raise invalid(f"{what} must be {wanted}, from 0 to 2**{bits} - 1, not {value!r}")
    return int(number)


def as_count(what: str, value: Any, bits: int = 32) -> int:
    """An option, which may come from a file or from arithmetic: 4, 4.0 or "4"."""
    return _whole(what, value, _number(value, _native.parse_count), bits, "an integer")


def as_size(what: str, value: Any, bits: int = 64) -> int:
    wanted = "an integer of bytes or a size such as '1.5GiB'"
    return _whole(what, value, _number(value, _native.parse_size), bits, wanted)


def as_seconds(value: Any) -> float:
    """NaN if it is no duration, which fails the caller's check of its range."""
    if type(value) is float or type(value) is int:
        return value
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    return _number(value, _native.parse_duration)


def deadline_of(timeout: Duration) -> float:
    """When a wait ends, by time.monotonic()."""
    seconds = as_seconds(timeout)
    if not seconds >= 0:
        raise invalid(
            f"timeout must be 0 or more seconds, a time such as '500ms', or None, not {timeout!r}"
        )
    return time.monotonic() + seconds


def milliseconds(what: str, duration: Duration | None, bits: int = 32) -> int:
    """Convert a duration. None becomes 0, the library's default."""
    if duration is None:
        return 0
    seconds = as_seconds(duration)
    if not seconds > 0:
        raise invalid(
            f"{what} must be a number of seconds above 0, a time such as '500ms', or None, "
            f"not {duration!r}"
        )
    return math.ceil(min(seconds * 1000, (1 << bits) - 1))
