# SPDX-License-Identifier: MIT
"""Move tensors between hosts over TCP, without a copy. See Documentation/python.rst."""

try:
    from . import _native
except ImportError as error:
    raise ImportError(
        f"netpath cannot load its extension: {error}. Install the package with 'pip install .' on "
        "this machine, or from the wheel that 'make wheel' builds"
    ) from error

from . import checkpoint, directory, kv, store, weights
from ._context import Context, Stats
from ._descriptors import Descriptors
from ._errors import (
    AccessError,
    ArgumentError,
    BusyError,
    ChecksumError,
    ClosedError,
    DiskFullError,
    Error,
    MismatchError,
    MovedError,
    NotFoundError,
    OutOfMemoryError,
    PeerLostError,
    PeerTimeoutError,
    ReplacedError,
    TransferCancelledError,
    UnsupportedError,
    WaitTimeoutError,
)
from ._keys import Key, RemoteKey
from ._peer import Peer, PeerInfo
from ._region import Region
from ._spans import Spans
from ._transfer import Completion, Message, Notification, Transfer
from .checkpoint import Checkpointer
from .directory import Directory, load
from .store import Store
from .weights import Publisher, Subscriber

__version__: str = _native.VERSION
#: The most bytes that a notification can have.
MAX_NOTIFICATION = 4096
#: The most bytes that a message can have.
MAX_MESSAGE = 1 << 30

__all__ = [
    "MAX_MESSAGE",
    "MAX_NOTIFICATION",
    "AccessError",
    "ArgumentError",
    "BusyError",
    "Checkpointer",
    "ChecksumError",
    "ClosedError",
    "Completion",
    "Context",
    "Descriptors",
    "Directory",
    "DiskFullError",
    "Error",
    "Key",
    "Message",
    "MismatchError",
    "MovedError",
    "NotFoundError",
    "Notification",
    "OutOfMemoryError",
    "Peer",
    "PeerInfo",
    "PeerLostError",
    "PeerTimeoutError",
    "Publisher",
    "Region",
    "RemoteKey",
    "ReplacedError",
    "Spans",
    "Stats",
    "Store",
    "Subscriber",
    "Transfer",
    "TransferCancelledError",
    "UnsupportedError",
    "WaitTimeoutError",
    "checkpoint",
    "directory",
    "kv",
    "load",
    "store",
    "weights",
]

# Tracebacks and pickles then use the public names.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
