# SPDX-License-Identifier: MIT
"""Just enough of /dev/dmaplane to make objects worth looking at."""

import fcntl
import mmap
import os
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count

from common.netlink import Family, Message
from harness import Bed, equal, run, wait_for

BUF_CREATE, BUF_DESTROY, BUF_EXPORT, BUF_IMPORT = 0xC050D902, 0x4008D903, 0x4010D904, 0xC030D906
CHANNEL_CREATE, CHANNEL_WAKE, RDMA_OPEN = 0xC040D920, 0xD921, 0xC0A0D930
HOST, BAR, COHERENT = range(3)
NO_CPU_MAP, NODE_STRICT, UNCACHED, READ_ONLY = 1, 2, 8, 1
NOP, COPY, FILL, CHECKSUM, WAIT, REGISTER, DEREGISTER, SEND, RECV, WRITE = range(10)
LISTEN, CONNECT, ACCEPT = range(3)
ESTABLISHED, CLOSED = 2, 3
PACED = 1
SQ_TAIL, CQ_HEAD, CQ_TAIL = 0, 1, 33
SQE, CQE = struct.Struct("B3xIQIIQQQII8x"), struct.Struct("Qi12xI4x")

# Totals stay until unload, so each case takes users that no earlier run has had.
uids = count(100_000 + 100 * os.getpid())


@cache
def family() -> Family:
    return Family(os.environ["KSRC"], "dmaplane")


def get(kind: str, **request: int) -> Message:
    return family().do(f"{kind}-get", request, f"get a {kind}")


def dump(kind: str, uid: int | None = None) -> list[Message]:
    replies = family().dump(f"{kind}-get", {}, f"list each {kind}")
    return [reply for reply in replies if uid in (None, reply["uid"])]


def ops(owner: Message) -> dict[str, Message]:
    return {op["op"]: op for op in owner["stats"].get("ops", [])}


@contextmanager
def as_user(real: int, effective: int) -> Iterator[None]:
    """An effective user other than root has no capabilities."""
    os.setresuid(real, effective, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


class Device:
    """A descriptor that charges a new user, or the given one."""

    def __init__(self, bed: Bed, uid: int | None = None) -> None:
        self.bed = bed
        self.uid = next(uids) if uid is None else uid
        with as_user(self.uid, 0):
            self.file = bed.enter_context(open("/dev/dmaplane", "rb+", 0))

    def create(self, size: int = 4096, memory: int = HOST, flags: int = 0, node: int = 0) -> int:
        request = struct.pack("QII4xI56x", size, memory, flags, node)
        return struct.unpack_from("I", fcntl.ioctl(self.file, BUF_CREATE, request), 24)[0]

    def destroy(self, handle: int) -> None:
        fcntl.ioctl(self.file, BUF_DESTROY, struct.pack("I4x", handle))

    def export(self, handle: int) -> int:
        return fcntl.ioctl(self.file, BUF_EXPORT, bytearray(struct.pack("I12x", handle)))

    def adopt(self, dmabuf: int, flags: int) -> None:
        fcntl.ioctl(self.file, BUF_IMPORT, struct.pack("iI40x", dmabuf, flags))


def address(host: str, port: int) -> bytes:
    if not host:
        return bytes(24)
    kind = socket.AF_INET6 if ":" in host else socket.AF_INET
    return struct.pack("HH4x16s", kind, port, socket.inet_pton(kind, host))


class Channel:
    def __init__(self, device: Device, sq: int = 64, cq: int = 64, poll_us: int = 0) -> None:
        request = bytearray(struct.pack("III52x", sq, cq, poll_us))
        self._fd = fcntl.ioctl(device.file, CHANNEL_CREATE, request)
        self.id, size, self._sq_offset, self._cq_offset = struct.unpack_from("IIII", request, 16)
        self._sq, self._cq = sq, cq
        self._map = mmap.mmap(self._fd, size, trackfd=False)
        self._words = memoryview(self._map).cast("I")
        device.bed.callback(self.close)

    def close(self) -> None:
        if not self._map.closed:
            self._words.release()
            self._map.close()
            os.close(self._fd)

    def submit(self, op: int, handle: int = 0, length: int = 0, **fields: int) -> None:
        """The handle is the source or the destination, as the operation has it."""
        handles = (handle, 0) if op in (CHECKSUM, SEND, WRITE) else (0, handle)
        endpoint, tag, rkey, value = (
            fields.get(f, 0) for f in ("endpoint", "tag", "rkey", "value")
        )
        offset = self._sq_offset + self._words[SQ_TAIL] % self._sq * SQE.size
        SQE.pack_into(self._map, offset, op, endpoint, tag, *handles, 0, 0, length, rkey, value)
        self._words[SQ_TAIL] += 1
        fcntl.ioctl(self._fd, CHANNEL_WAKE, 0)

    def reap(self) -> tuple[int, int]:
        """The result and the value of the next completion."""
        while self._words[CQ_HEAD] == self._words[CQ_TAIL]:
            assert select.select([self._fd], [], [], 20)[0], "no completion came"
        offset = self._cq_offset + self._words[CQ_HEAD] % self._cq * CQE.size
        _, result, value = CQE.unpack_from(self._map, offset)
        self._words[CQ_HEAD] += 1
        fcntl.ioctl(self._fd, CHANNEL_WAKE, 0)
        return result, value

    def run(self, op: int, handle: int = 0, length: int = 0, result: int = 0, **fields: int) -> int:
        self.submit(op, handle, length, **fields)
        actual, value = self.reap()
        equal(actual, result)
        return value

    def listen(self, host: str = "0.0.0.0") -> tuple[int, int]:
        """The endpoint and its port."""
        return self._open(LISTEN, 0, 0, address(host, 0) + address("", 0), 0)

    def accept(self, listener: int) -> int:
        return self._open(ACCEPT, PACED, listener, bytes(48), 0)[0]

    def connect(self, host: str, port: int, credits: int) -> int:
        return self._open(CONNECT, PACED, 0, address("", 0) + address(host, port), credits)[0]

    def _open(self, role: int, flags: int, listener: int, ends: bytes, credits: int) -> tuple:
        request = struct.pack("III4x48sI92x", role, flags, listener, ends, credits)
        return struct.unpack_from("I2xH", fcntl.ioctl(self._fd, RDMA_OPEN, request), 12)


class Link:
    """A client in a, with two credits, connected to a server in b. One user has both."""

    def __init__(self, bed: Bed, ip: int = 4) -> None:
        bed.callback(run, "selftests/vm/rdma-setup off")
        run("selftests/vm/rdma-setup")
        self.device = Device(bed)
        self.buffer = self.device.create(1 << 16)
        self.server, self.client = Channel(self.device), Channel(self.device)
        with bed.b.entered():
            self.listener, self.port = self.server.listen(bed.b.address[ip])
            self.accepted = self.server.accept(self.listener)
        with bed.a.entered():
            self.connected = self.client.connect(bed.b.address[ip], self.port, credits=2)
        self.server.run(WAIT, endpoint=self.accepted, value=ESTABLISHED)
        self.client.run(WAIT, endpoint=self.connected, value=ESTABLISHED)

    def send_early(self, messages: int, length: int) -> None:
        """The sends find no receive at first."""
        for _ in range(messages):
            self.client.submit(SEND, self.buffer, length, endpoint=self.connected)
        wait_for(lambda: get("channel", id=self.client.id)["stats"]["window-stalls"])
        for _ in range(messages):
            self.server.submit(RECV, self.buffer, length, endpoint=self.accepted)
        for channel in self.client, self.server:
            equal([channel.reap()[0] for _ in range(messages)], [0] * messages)

    def write_burst(self, writes: int, length: int) -> None:
        """More writes than credits, into a window that stays open."""
        rkey = self.server.run(REGISTER, self.buffer, length, endpoint=self.accepted, value=1)
        for _ in range(writes):
            self.client.submit(WRITE, self.buffer, length, endpoint=self.connected, rkey=rkey)
        equal([self.client.reap()[0] for _ in range(writes)], [0] * writes)
