# SPDX-License-Identifier: MIT
"""The engines of loops.h."""

import ctypes
import os
import socket
import threading
from ctypes import c_bool, c_char, c_size_t, c_uint64, c_void_p

from . import Engine

_loops = ctypes.CDLL(os.environ["LOOPS"])
_loops.bare_open.restype = _loops.library_open.restype = c_void_p


class _Pages(ctypes.Structure):
    _fields_ = [
        ("memory", c_void_p),
        ("nr_regions", c_uint64),
        ("nr_blocks", c_uint64),
        ("block", c_uint64),
        ("ids", c_void_p),
        ("reads", c_bool),
    ]


class _Blob(ctypes.Structure):
    _fields_ = [("length", c_size_t), ("bytes", c_char * 320)]


def _pages(engine: Engine) -> object:
    work, memory, ids = engine.workload, engine.memory.ctypes.data, engine.ids.ctypes.data
    return ctypes.byref(_Pages(memory, work.regions, work.blocks, work.block, ids, work.reads))


class Bare(Engine):
    def open(self) -> None:
        self.socket = socket.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.link.device == "lo":
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")

    def offer(self) -> object:
        self.socket.bind((self.host, 0))
        self.socket.listen()
        threading.Thread(target=self._serve, daemon=True).start()
        return self.socket.getsockname()

    def connect(self, offer: tuple[str, int]) -> None:
        self.socket.connect(offer)
        self.handle = self._adopt(self.socket)

    def move(self) -> None:
        _loops.bare_move(self.handle)

    def _serve(self) -> None:
        _loops.bare_serve(self._adopt(self.socket.accept()[0]))

    def _adopt(self, connection: socket.socket) -> c_void_p:
        return c_void_p(_loops.bare_open(_pages(self), connection.detach()))


class Library(Engine):
    lanes, peers = 0, 1

    def open(self) -> None:
        self.handle = c_void_p(_loops.library_open(_pages(self), self.lanes))

    def offer(self) -> bytes:
        blobs = (_Blob * (1 + self.workload.regions))()
        _loops.library_offer(self.handle, f"{self.host}:0".encode(), blobs)
        return bytes(blobs)

    def connect(self, offer: bytes) -> None:
        _loops.library_connect(
            self.handle, offer, c_void_p(self.remote_ids.ctypes.data), self.peers
        )

    def move(self) -> None:
        _loops.library_move(self.handle)


class OneLane(Library):
    lanes = 1


class Peers(Library):
    peers = 8
