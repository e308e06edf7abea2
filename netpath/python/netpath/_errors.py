# SPDX-License-Identifier: MIT
"""The exceptions. Each has an ``errno``, and a ``strerror`` that names the cause and the fix."""

import errno


class Error(OSError):
    """The base of all that netpath raises."""


class ArgumentError(Error, ValueError):
    """The call was given something that cannot work."""


class MismatchError(Error, ValueError):
    """The two ends have different models, or tensors or blocks that differ."""


class AccessError(Error, PermissionError):
    """A key, a right, a secret or a privilege is missing."""


class UnsupportedError(Error):
    """This memory, path or peer cannot do that."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the device has no room."""


class ClosedError(Error, ValueError):
    """The object was closed, or belongs to the parent of this process."""


class MovedError(Error):
    """A registered tensor has left the memory that it was registered with."""


class PeerLostError(Error, ConnectionError):
    """The peer could not be reached, or is gone."""


class PeerTimeoutError(PeerLostError, TimeoutError):
    """The peer made no progress by its deadline, and was dropped."""


class WaitTimeoutError(Error, TimeoutError):
    """A wait ran out of time. What it waited for goes on."""


class TransferCancelledError(Error):
    """The transfer was cancelled, and nothing more of it lands."""


class ChecksumError(Error):
    """Source and destination differ, or stored data is damaged."""


class NotFoundError(Error):
    """There is no such store, checkpoint or device."""


class BusyError(Error):
    """Another writer, primary or user has it, or the CUDA stream is being captured."""


class ReplacedError(BusyError):
    """Another process has taken over from this primary, which is refused for good."""


class DiskFullError(Error):
    """The disk has no room, or a quota is used up."""


_CODES: dict[type[Error], str] = {
    ArgumentError: "EINVAL ERANGE E2BIG EMSGSIZE EFAULT EXDEV EFBIG EMEDIUMTYPE EEXIST",
    AccessError: "EACCES EPERM ENOKEY EKEYREVOKED EKEYEXPIRED EROFS",
    UnsupportedError: "EOPNOTSUPP EPROTONOSUPPORT",
    OutOfMemoryError: "ENOMEM ENOSPC EDQUOT",
    PeerLostError: "ENOTCONN ECONNRESET ECONNABORTED ECONNREFUSED ESHUTDOWN EPIPE EPROTO "
    "EHOSTUNREACH ENETUNREACH ENETDOWN EHOSTDOWN",
    PeerTimeoutError: "ETIMEDOUT",
    TransferCancelledError: "ECANCELED",
    ChecksumError: "EBADMSG",
    NotFoundError: "ENOENT ENODEV",
    BusyError: "EBUSY EADDRINUSE",
    ReplacedError: "EIDRM",
}
_CLASSES = {getattr(errno, name): kind for kind, names in _CODES.items() for name in names.split()}


def text(raw: bytes) -> str:
    """Decode text that may be a peer's, so that it is safe to print."""
    decoded = raw.decode(errors="replace")
    return "".join(char if char.isprintable() else "?" for char in decoded)


def from_library(code: int, message: bytes) -> Error:
    """The extension raises what this returns."""
    return _CLASSES.get(code, Error)(code, text(message))


def invalid(message: str) -> ArgumentError:
    return ArgumentError(errno.EINVAL, message)


def closed(message: str) -> ClosedError:
    return ClosedError(errno.EBADF, message)


def moved() -> MovedError:
    return MovedError(
        errno.ESTALE,
        "the tensor has left the memory that was registered, as after share_memory_(), a "
        "multiprocessing queue, a resize, set_() or assigning .data; close the region, and "
        "register the tensor again",
    )


def fresh(error: Error) -> Error:
    """Copy a stored error, so that its traceback does not grow with each raise."""
    return type(error)(*error.args)
