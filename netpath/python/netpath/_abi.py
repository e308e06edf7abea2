# SPDX-License-Identifier: MIT
"""The constants and structs of the C headers, under their names. A test compares the two."""

from ctypes import (
    CFUNCTYPE,
    Structure,
    c_char,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)

MAX_DESCS = 1 << 24
MAX_NOTIFICATION = 4096
MAX_NAME = 63
MAX_BLOB = 320
MAX_TEXT = 512

PATH_AUTO, PATH_TCP, PATH_DEVMEM, PATH_RDMA = range(4)
LOG_WARNING, LOG_INFO, LOG_DEBUG = range(3)

CTX_NO_AUTH = 1 << 0
CTX_SEND_ONLY = 1 << 1
CTX_NO_NIC_RESTART = 1 << 2
CTX_NO_IO_URING = 1 << 3

KEY_READ = 1 << 0
KEY_WRITE = 1 << 1

TRANSFER_CHECKSUM = 1 << 0
TRANSFER_AFTER_STREAM = 1 << 1
TRANSFER_AFTER_EVENT = 1 << 2

EVENT_COMPLETION = 1
EVENT_NOTIFICATION = 2
EVENT_PEER_CONNECTED = 4
EVENT_PEER_ACCEPTED = 5
EVENT_PEER_LOST = 6

STORE_KEY_BYTES = 32
STORE_MAX_SPANS = 4096
STORE_READ_ONLY = 1 << 0
STORE_EXISTING = 1 << 1
STORE_FORMAT = 1 << 2
STORE_TAKE_OVER = 1 << 3
STORE_SQPOLL = 1 << 4
STORE_EVICT = 1 << 5
STORE_PUT_IF_ABSENT = 1 << 0

CHECKPOINT_READ_ONLY = 1 << 0
CHECKPOINT_LATEST = (1 << 64) - 1
CHECKPOINT_OPAQUE, CHECKPOINT_PAGED, CHECKPOINT_IMMUTABLE = range(3)

log_fn = CFUNCTYPE(None, c_void_p, c_int, c_char_p)


class Sized(Structure):
    """A struct that starts with its own size."""

    def __init__(self, **members: object) -> None:
        super().__init__(size=sizeof(self), **members)


class Error(Structure):
    _fields_ = [("code", c_int), ("message", c_char * MAX_TEXT)]


class CtxOpts(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("flags", c_uint32),
        ("path", c_int),
        ("name", c_char_p),
        ("memory", c_char_p),
        ("interfaces", c_char_p),
        ("secret", c_char_p),
        ("lanes", c_uint32),
        ("queues", c_uint32),
        ("workers", c_uint32),
        ("timeout_ms", c_uint32),
        ("pool_size", c_uint64),
        ("pool_fds", c_void_p),
        ("nr_pool_fds", c_uint32),
        ("rx_page_size", c_uint32),
        ("log", log_fn),
        ("log_data", c_void_p),
        ("max_unread", c_uint64),
    ]


class CtxStats(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("tx_bytes", c_uint64),
        ("rx_bytes", c_uint64),
        ("devmem_bytes", c_uint64),
        ("bounced_bytes", c_uint64),
        ("fragments", c_uint64),
        ("tokens_held", c_uint64),
        ("credit_stalls", c_uint64),
        ("unsteers", c_uint64),
        ("transfers", c_uint64),
        ("refused", c_uint64),
        ("peers", c_uint32),
        ("io_uring", c_uint32),
    ]


class Extent(Structure):
    _fields_ = [("fd", c_int32), ("reserved", c_uint32), ("offset", c_uint64), ("length", c_uint64)]


class Condition(Structure):
    _fields_ = [("word", c_void_p), ("value", c_uint64)]


class KeyOpts(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("peer", c_void_p),
        ("lifetime_ms", c_uint64),
        ("user_data", c_uint64),
        ("ranges", c_void_p),
        ("nr_ranges", c_size_t),
        ("conditions", c_void_p),
        ("nr_conditions", c_size_t),
    ]


class PeerInfo(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("tx_path", c_int),
        ("rx_path", c_int),
        ("lanes", c_uint32),
        ("rx_page_size", c_uint32),
        ("name", c_char * (MAX_NAME + 1)),
        ("address", c_char * MAX_BLOB),
        ("tx_reason", c_char * MAX_TEXT),
        ("rx_reason", c_char * MAX_TEXT),
    ]


class Desc(Structure):
    _fields_ = [
        ("region", c_void_p),
        ("local_offset", c_uint64),
        ("key", c_void_p),
        ("remote_offset", c_uint64),
        ("length", c_uint64),
    ]


class TransferOpts(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("flags", c_uint32),
        ("timeout_ms", c_uint32),
        ("user_data", c_uint64),
        ("notification", c_char_p),
        ("notification_length", c_size_t),
        ("after", c_void_p),
    ]


class Event(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("type", c_int),
        ("status", c_int),
        ("reason", c_char_p),
        ("peer", c_void_p),
        ("peer_name", c_char_p),
        ("id", c_int64),
        ("user_data", c_uint64),
        ("elapsed_ns", c_uint64),
        ("path", c_int),
        ("reserved", c_uint32),
        ("bytes", c_uint64),
        ("devmem_bytes", c_uint64),
        ("bounced_bytes", c_uint64),
        ("notification", c_void_p),
        ("notification_length", c_size_t),
        ("fragments", c_void_p),
        ("nr_fragments", c_size_t),
    ]


class StoreOpts(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("flags", c_uint32),
        ("depth", c_uint32),
        ("capacity", c_uint64),
        ("dram", c_uint64),
    ]


class StoreStats(Sized):
    _fields_ = [("size", c_size_t)] + [
        (name, c_uint64)
        for name in """capacity blocks bytes dram_bytes puts hits misses evictions written_bytes
            read_bytes dram_read_bytes damaged lost_records disk_full disk_errors io_uring
            direct_io registered_buffers sqpoll""".split()
    ]


class StoreSpan(Structure):
    _fields_ = [("region", c_void_p), ("offset", c_uint64), ("length", c_uint64)]


class StoreBlock(Structure):
    _fields_ = [
        ("key", c_char * STORE_KEY_BYTES),
        ("spans", c_void_p),
        ("nr_spans", c_uint32),
        ("status", c_int32),
        ("length", c_uint64),
    ]


class CheckpointOpts(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("flags", c_uint32),
        ("keep", c_uint32),
        ("slack", c_uint64),
        ("silence_ms", c_uint32),
        ("reserved", c_uint32),
    ]


class CheckpointInfo(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("epoch", c_uint64),
        ("time_ns", c_uint64),
        ("bytes", c_uint64),
        ("scan_ns", c_uint64),
        ("full", c_uint32),
        ("nr_regions", c_uint32),
    ]


class CheckpointRegion(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("length", c_uint64),
        ("tracking", c_int),
        ("page_size", c_uint32),
        ("name", c_char * (MAX_NAME + 1)),
    ]
