# SPDX-License-Identifier: MIT
"""libnetpath's functions, and the conversion of what goes in and out. Calls release the GIL."""

import ctypes
import math
import operator
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from . import _abi
from ._errors import from_errno, invalid

Function = Callable[..., int]

PATHS = {
    "auto": _abi.PATH_AUTO,
    "tcp": _abi.PATH_TCP,
    "devmem": _abi.PATH_DEVMEM,
    "rdma": _abi.PATH_RDMA,
}
PATH_NAMES = {number: name for name, number in PATHS.items()}

try:
    _library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libnetpath.so"))
except OSError as error:
    raise ImportError(
        f"netpath cannot load its library: {error}. Install the package with 'pip install .' on "
        "this machine, or from the wheel that 'make wheel' builds"
    ) from error


def _bind(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    function = _library["netpath_" + name]
    function.restype = result
    function.argtypes = arguments
    return function


_ptr = c_void_p
version = _bind("version", c_char_p)
ctx_create = _bind("ctx_create", c_int, _ptr, _ptr, _ptr)
ctx_destroy = _bind("ctx_destroy", None, _ptr)
ctx_get_stats = _bind("ctx_get_stats", c_int, _ptr, _ptr)
region_alloc = _bind("region_alloc", c_int, _ptr, c_uint64, c_uint32, _ptr, _ptr)
region_register = _bind("region_register", c_int, _ptr, _ptr, c_uint64, _ptr, _ptr)
region_register_device = _bind(
    "region_register_device", c_int, _ptr, c_uint64, c_uint64, _ptr, _ptr
)
region_destroy = _bind("region_destroy", c_int, _ptr, _ptr)
region_host_address = _bind("region_host_address", _ptr, _ptr)
region_get_extent = _bind("region_get_extent", c_int, _ptr, c_uint64, _ptr)
region_put = _bind("region_put", c_int, _ptr, c_uint64, _ptr, c_size_t, _ptr)
region_get = _bind("region_get", c_int, _ptr, c_uint64, _ptr, c_size_t, _ptr)
key_create = _bind("key_create", c_int, _ptr, c_uint32, _ptr, _ptr, _ptr)
key_revoke = _bind("key_revoke", None, _ptr)
key_export = _bind("key_export", c_int, _ptr, _ptr, c_size_t)
remote_key_import = _bind("remote_key_import", c_int, _ptr, c_size_t, _ptr, _ptr)
remote_key_length = _bind("remote_key_length", c_uint64, _ptr)
remote_key_free = _bind("remote_key_free", None, _ptr)
listen = _bind("listen", c_int, _ptr, c_char_p, _ptr)
address_export = _bind("address_export", c_int, _ptr, _ptr, c_size_t)
connect = _bind("connect", c_int, _ptr, c_char_p, _ptr, _ptr)
connect_blob = _bind("connect_blob", c_int, _ptr, _ptr, c_size_t, _ptr, _ptr)
peer_close = _bind("peer_close", None, _ptr)
peer_get_info = _bind("peer_get_info", c_int, _ptr, _ptr)
write = _bind("write", c_int64, _ptr, _ptr, c_size_t, _ptr, _ptr)
read = _bind("read", c_int64, _ptr, _ptr, c_size_t, _ptr, _ptr)
notify = _bind("notify", c_int64, _ptr, _ptr, _ptr)
cancel = _bind("cancel", c_int, _ptr, c_int64)
event_fd = _bind("event_fd", c_int, _ptr)
event_wait = _bind("event_wait", c_int, _ptr, c_int, _ptr)
event_free = _bind("event_free", None, _ptr)

store_name_key = _bind("store_name_key", None, _ptr, c_size_t, _ptr)
store_chain_keys = _bind("store_chain_keys", c_int, _ptr, _ptr, c_size_t, c_size_t, _ptr)
store_open = _bind("store_open", c_int, _ptr, c_char_p, _ptr, _ptr, _ptr)
store_connect = _bind("store_connect", c_int, _ptr, c_char_p, _ptr, _ptr)
store_serve = _bind("store_serve", c_int, _ptr, c_char_p, _ptr)
store_close = _bind("store_close", None, _ptr)
store_put = _bind("store_put", c_int, _ptr, _ptr, c_size_t, c_uint32, _ptr)
store_get = _bind("store_get", c_int, _ptr, _ptr, c_size_t, _ptr)
store_verify = _bind("store_verify", c_int, _ptr, _ptr, c_size_t, _ptr)
store_prefix = _bind("store_prefix", c_int64, _ptr, _ptr, c_size_t, _ptr)
store_longest_prefix = _bind(
    "store_longest_prefix", c_int64, _ptr, c_size_t, _ptr, c_size_t, _ptr, _ptr
)
store_delete = _bind("store_delete", c_int64, _ptr, _ptr, c_size_t, _ptr)
store_list = _bind("store_list", c_int64, _ptr, _ptr, _ptr, c_size_t, _ptr)
store_get_stats = _bind("store_get_stats", c_int, _ptr, _ptr, _ptr)

checkpoint_open = _bind("checkpoint_open", c_int, _ptr, c_char_p, _ptr, _ptr, _ptr)
checkpoint_connect = _bind("checkpoint_connect", c_int, _ptr, c_char_p, _ptr, _ptr)
checkpoint_close = _bind("checkpoint_close", None, _ptr)
checkpoint_add = _bind("checkpoint_add", c_int, _ptr, c_char_p, _ptr, c_int, c_uint32, _ptr)
checkpoint_mark = _bind("checkpoint_mark", c_int, _ptr, c_uint32, _ptr, c_size_t, _ptr)
checkpoint_commit = _bind("checkpoint_commit", c_int, _ptr, c_uint64, _ptr, _ptr)
checkpoint_restore = _bind("checkpoint_restore", c_int, _ptr, c_uint64, _ptr, _ptr)
checkpoint_verify = _bind("checkpoint_verify", c_int, _ptr, c_uint64, _ptr)
checkpoint_compact = _bind("checkpoint_compact", c_int, _ptr, _ptr)
checkpoint_get_next = _bind("checkpoint_get_next", c_int, _ptr, c_uint64, _ptr, _ptr)
checkpoint_get_region = _bind("checkpoint_get_region", c_int, _ptr, c_uint64, c_uint32, _ptr, _ptr)
checkpoint_serve = _bind("checkpoint_serve", c_int, _ptr, c_char_p, _ptr)
checkpoint_wait = _bind("checkpoint_wait", c_int, _ptr, c_int, _ptr)


def call(function: Function, *arguments: object) -> int:
    """Call a function whose last argument is a struct netpath_error."""
    error = _abi.Error()
    result = function(*arguments, ctypes.byref(error))
    if result < 0:
        raise from_errno(-result, text(error.message))
    return result


def create(function: Function, *arguments: object) -> int:
    """Call a function whose last arguments are a new handle and a struct netpath_error."""
    handle = c_void_p()
    call(function, *arguments, ctypes.byref(handle))
    return handle.value or 0


def export(function: Function, handle: int) -> bytes:
    """Return the blob of a key or an address; empty if there is none."""
    blob = ctypes.create_string_buffer(_abi.MAX_BLOB)
    length = function(handle, blob, len(blob))
    return blob.raw[: max(length, 0)]


def text(raw: bytes) -> str:
    """Decode text that may be a peer's, so that it is safe to print."""
    decoded = raw.decode(errors="replace")
    return "".join(char if char.isprintable() else "?" for char in decoded)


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
    try:
        return bytes(memoryview(value))
    except TypeError:
        raise invalid(f"{what} must be bytes, not {type(value).__name__}") from None


def unsigned(what: str, value: Any, bits: int = 64) -> int:
    """Check an integer, since ctypes would silently cut it to size."""
    try:
        number = operator.index(value)
    except TypeError:
        number = -1
    if not 0 <= number < 1 << bits:
        raise invalid(f"{what} must be an integer from 0 to 2**{bits} - 1, not {value!r}")
    return number


def milliseconds(what: str, seconds: float | None, bits: int = 32) -> int:
    """Convert a duration. None becomes 0, the library's default."""
    if seconds is None:
        return 0
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise invalid(f"{what} must be a number of seconds above 0, or None, not {seconds!r}")
    return math.ceil(min(seconds * 1000, (1 << bits) - 1))
