# SPDX-License-Identifier: MIT
"""The extension in netpath/python/native. Functions and constants have the C API's names."""

from collections import deque
from collections.abc import Callable
from typing import TypeAlias, TypeVar, final

_T = TypeVar("_T")
# path, bytes, devmem_bytes, bounced_bytes, and the seconds or the data
_Result: TypeAlias = tuple[str | None, int, int, int, float]
_Notification: TypeAlias = tuple[str | None, int, int, int, bytes]
# notification, flags, after, timeout_ms, tag, and the owner of after, which the Operation keeps
_Options: TypeAlias = tuple[bytes | None, int, int, int, int, object]
# type, peer, errno, reason. That of a notification means that too many are unread.
_PeerEvent: TypeAlias = tuple[int, int, int, bytes]
# epoch, time_ns, bytes, scan_ns, full
_Checkpoint: TypeAlias = tuple[int, int, int, int, bool]

VERSION: str
WRITE: int
READ: int
NOTIFY: int
SEND: int
MAX_DESCS: int
MAX_NOTIFICATION: int
MAX_MESSAGE: int
PATH_AUTO: int
PATH_TCP: int
PATH_DEVMEM: int
PATH_RDMA: int
LOG_WARNING: int
LOG_INFO: int
CTX_NO_AUTH: int
CTX_SEND_ONLY: int
CTX_NO_NIC_RESTART: int
CTX_NO_IO_URING: int
KEY_READ: int
KEY_WRITE: int
TRANSFER_CHECKSUM: int
TRANSFER_AFTER_STREAM: int
TRANSFER_AFTER_EVENT: int
TRANSFER_IN_ORDER: int
EVENT_NOTIFICATION: int
EVENT_PEER_CONNECTED: int
EVENT_PEER_ACCEPTED: int
EVENT_PEER_LOST: int
STORE_KEY_BYTES: int
STORE_MAX_SPANS: int
STORE_READ_ONLY: int
STORE_EXISTING: int
STORE_FORMAT: int
STORE_TAKE_OVER: int
STORE_SQPOLL: int
STORE_EVICT: int
STORE_PUT_IF_ABSENT: int
STORE_PEEK: int
CHECKPOINT_READ_ONLY: int
CHECKPOINT_LATEST: int
CHECKPOINT_OPAQUE: int
CHECKPOINT_PAGED: int
CHECKPOINT_IMMUTABLE: int
CHECKPOINT_MAX_REGIONS: int
CHECKPOINT_MAX_NAME: int
PUBLISHER_DELTAS: int

@final
class Operation:
    id: int
    pins: tuple[bytearray, ...]
    after: object
    finished: bool
    result: _Result | None
    failure: tuple[int, bytes | None] | None  # with no reason if a pin did not hold
    def cancel(self) -> None: ...
    def disconnect(self) -> None:
        """Disconnect its peer, unless it has finished."""

@final
class Inbox:
    notifications: deque[_Notification]
    messages: deque[tuple[bytes, int]]
    held: deque[int]  # events to free, one as each message is read
    def take_notification(self) -> _Notification: ...

@final
class Queue:
    pending: set[Operation]
    inboxes: dict[int, Inbox]
    events: deque[_PeerEvent | Operation | Callable[[], None]]
    doorbells: list[int]  # eventfds, written at each change
    changes: int
    broken: bool
    def __new__(cls, ctx: int, max_unread: int, /) -> Queue: ...
    def submit(
        self,
        kind: int,
        peer: int,
        data: bytes,
        pins: tuple[bytearray, ...],
        options: _Options | None,
        /,
    ) -> Operation | None:
        """``data`` is a table of descriptors, or a message. None if a pin does not hold."""

    def wait(self, seen: int, timeout_ms: int, /) -> None:
        """Take events, or let another thread do so. Block only while ``changes`` is ``seen``."""

    def wake(self) -> None: ...
    def report(self, operation: Operation, /) -> None:
        """Put it in ``events`` once it has finished."""

    def inbox(self, peer: int, /) -> Inbox: ...
    def fd(self) -> int: ...
    def close(self) -> None:
        """Stop using the context. From then on wait() only sleeps."""

def holds(conditions: bytearray, /) -> bool: ...
def interruptibly(flag: bytearray, work: Callable[[], _T], /) -> _T:
    """Call ``work`` with netpath_interrupt_on() of the int in ``flag``."""

def table(rows: int, columns: int, members: tuple[int | tuple[int, ...], ...], /) -> bytes:
    """Structs of 64-bit members. Each is a constant, or a matrix's address and two strides."""

def ctx_create(
    *, log: Callable[[int, bytes], None], max_unread: int, **options: int | bytes | None
) -> int:
    """The caller keeps ``log`` alive."""

def ctx_destroy(ctx: int, /) -> None: ...
def ctx_get_stats(ctx: int, /) -> dict[str, int]: ...
def region_alloc(ctx: int, length: int, /) -> int: ...
def region_register(ctx: int, address: int, length: int, on_device: bool, /) -> int: ...
def region_destroy(region: int, /) -> bool:
    """False if it is busy."""

def region_file(region: int, /) -> tuple[int, int] | None:
    """The descriptor and offset at which the CPU can map it."""

def region_copy(region: int, offset: int, host: int, length: int, put: bool, /) -> int: ...
def fence_create(ctx: int, flags: int, after: int, owner: object, /) -> object:
    """The result keeps ``owner``, and destroys the fence when it is collected."""

def fence_wait(fence: object, /) -> int: ...
def key_create(
    region: int,
    rights: int,
    peer: int,
    lifetime_ms: int,
    ranges: bytes | None,
    conditions: bytes,
    /,
) -> tuple[int, bytes]:
    """The handle and the blob."""

def key_revoke(key: int, /) -> None: ...
def remote_key_import(blob: bytes, /) -> tuple[int, int]:
    """The handle and the length."""

def remote_key_free(key: int, /) -> None: ...
def listen(ctx: int, address: bytes | None, /) -> int: ...
def address_export(ctx: int, /) -> bytes: ...
def address_text(ctx: int, index: int, /) -> str | None: ...
def connect(ctx: int, address: bytes | None, is_blob: bool, /) -> int: ...
def peer_disconnect(peer: int, /) -> None: ...
def peer_close(peer: int, /) -> None: ...
def peer_get_info(
    peer: int, /
) -> tuple[bytes, bytes, int, int, str | None, bytes, str | None, bytes]: ...
def event_free(event: int, /) -> None: ...
def store_name_key(name: bytes, /) -> bytes: ...
def store_chain_keys(parent: bytes, tokens: bytes, block_tokens: int, /) -> bytes: ...
def store_open(
    ctx: int, location: bytes | None, flags: int, depth: int, capacity: int, dram: int, /
) -> int: ...
def store_connect(ctx: int, address: bytes, /) -> int: ...
def store_serve(store: int, address: bytes, /) -> int: ...
def store_close(store: int, /) -> None: ...
def store_put(store: int, keys: bytes, spans: bytes, flags: int, model: bytes, /) -> bytearray: ...
def store_get(store: int, keys: bytes, spans: bytes | None, /) -> tuple[bytes, int]:
    """A byte for each block, which is 0, ENOENT or EBADMSG, and the length of those found."""

def store_verify(store: int, keys: bytes, spans: bytes | None, /) -> tuple[bytes, int]: ...
def store_prefix(store: int, keys: bytes, /) -> int: ...
def store_contains(store: int, keys: bytes, flags: int, /) -> bytearray: ...
def store_drop(store: int, model: bytes, /) -> int: ...
def store_list_models(store: int, after: bytes, /) -> list[tuple[bytes, int, int]]: ...
def store_delete(store: int, keys: bytes, /) -> int: ...
def store_longest_prefix(stores: bytes, keys: bytes, /) -> tuple[int, int]:
    """The index of the store, and the length."""

def store_list(store: int, after: bytes | None, /) -> list[tuple[bytes, int]]: ...
def store_get_stats(store: int, /) -> dict[str, int]: ...
def checkpoint_open(
    ctx: int, location: bytes | None, flags: int, keep: int, slack: int, silence_ms: int, /
) -> int: ...
def checkpoint_connect(ctx: int, address: bytes, /) -> int: ...
def checkpoint_close(log: int, /) -> None: ...
def checkpoint_add(
    log: int, name: bytes | None, region: int, tracking: int, page_size: int, /
) -> int: ...
def checkpoint_mark(log: int, region: int, pages: bytes, /) -> int: ...
def checkpoint_commit(log: int, epoch: int, /) -> _Checkpoint: ...
def checkpoint_restore(log: int, epoch: int, /) -> _Checkpoint: ...
def checkpoint_get_next(log: int, epoch: int, /) -> _Checkpoint: ...
def checkpoint_verify(log: int, epoch: int, /) -> int: ...
def checkpoint_compact(log: int, /) -> int: ...
def checkpoint_get_region(log: int, epoch: int, number: int, /) -> tuple[str, int, int, int]: ...
def checkpoint_serve(log: int, address: bytes, /) -> int: ...
def checkpoint_wait(log: int, timeout_ms: int, /) -> tuple[int, bytes] | None:
    """The errno and the message of the cause, or None if the primary is not gone."""

def publisher_create(ctx: int, members: bytes, flags: int, /) -> int:
    """Each address ends with a NUL, as do the paths of directory_open()."""

def publisher_destroy(publisher: int, /) -> None: ...
def publish(
    publisher: int, regions: bytes, description: bytes, wait_ms: int, members: int, /
) -> list[tuple[int, bytes]]:
    """For each member an errno or 0, and a message."""

def subscriber_create(ctx: int, address: bytes, /) -> int: ...
def subscriber_destroy(subscriber: int, /) -> None: ...
def subscriber_poll(subscriber: int, timeout_ms: int, /) -> tuple[int, bytes] | None: ...
def subscriber_receive(
    subscriber: int, regions: bytes, orders: list[tuple[int, bytes]], receipt: bytearray, /
) -> int:
    """``receipt`` gets a struct netpath_receipt, also after a failure."""

def subscriber_answer(subscriber: int, offers: bytes, refusal: bytes | None, /) -> None: ...
def subscriber_release(subscriber: int, /) -> None: ...
def directory_open(ctx: int, paths: bytes, /) -> int: ...
def directory_connect(ctx: int, address: bytes, /) -> int: ...
def directory_serve(directory: int, address: bytes, /) -> int: ...
def directory_close(directory: int, /) -> None: ...
def directory_list(directory: int, /) -> list[tuple[bytes, int]]: ...
def directory_read(directory: int, regions: bytes, picks: bytes, /) -> int: ...

# These return None for what they cannot read.
def parse_count(text: bytes, /) -> int | None: ...
def parse_size(text: bytes, /) -> int | None: ...
def parse_duration(text: bytes, /) -> float | None: ...

# That of the environment, or b"" if it has none.
def read_secret(given: bytes | None = None, /) -> bytes: ...
