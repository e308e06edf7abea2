# SPDX-License-Identifier: MIT
"""NIXL agents with memory, in this process or another. All goes through NIXL's Python API."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple

import numpy as np
from support import LIMIT, noise


class Buffer(NamedTuple):
    address: int
    length: int
    kind: str = "DRAM"
    device: int = 0

    def part(self, offset, length):
        return self._replace(address=self.address + offset, length=length)

    def blocks(self, size):
        return [self.part(at, size) for at in range(0, self.length, size)]

    @property
    def desc(self):
        return self.address, self.length, self.device


def pattern(length, seed):
    return noise(length, seed=seed).tobytes()


def eventually(condition, limit=LIMIT):
    deadline = time.monotonic() + limit
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {limit} s"
        time.sleep(0.002)
    return result


class Agent:
    """``nixl`` is NIXL's own agent, whose methods this has too."""

    def __init__(self, name, config=None, **params):
        from nixl._api import nixl_agent, nixl_agent_config

        self.nixl = nixl_agent(name, nixl_agent_config(backends=[], **config or {}))
        self.nixl.create_backend("NETPATH", params)
        self._arrays = []

    def __getattr__(self, name):
        return getattr(self.nixl, name)

    def close(self):
        self.__dict__.pop("nixl", None)

    def allocate(self, length, seed=None):
        """Registered host memory, with zeros or a pattern."""
        array = np.zeros(length, np.uint8) if seed is None else noise(length, seed=seed)
        self._arrays.append(array)
        return self.register(Buffer(array.ctypes.data, length))

    def register(self, buffer):
        self.register_memory([(*buffer.desc, "")], buffer.kind)
        return buffer

    def deregister(self, buffer):
        self.deregister_memory(self.get_reg_descs([(*buffer.desc, "")], buffer.kind))

    def contents(self, buffer):
        return ctypes.string_at(buffer.address, buffer.length)

    def learn(self, other):
        self.add_remote_agent(other.get_agent_metadata())

    def descs(self, buffers):
        buffers = [buffers] if isinstance(buffers, Buffer) else buffers
        return self.get_xfer_descs([each.desc for each in buffers], buffers[0].kind)

    def prepare(self, operation, ours, theirs, agent, notification=b""):
        lists = self.descs(ours), self.descs(theirs)
        return self.initialize_xfer(operation, *lists, agent, notification)

    def start(self, *arguments):
        handle = self.prepare(*arguments)
        self.transfer(handle)
        return handle

    def wait(self, handle):
        eventually(lambda: self.check_xfer_state(handle) != "PROC")
        assert self.check_xfer_state(handle) == "DONE"

    def move(self, *arguments):
        handle = self.start(*arguments)
        self.wait(handle)
        handle.release()

    def notifications(self, count):
        """Wait for at least so many, and return them by sender."""
        eventually(lambda: sum(map(len, self.update_notifs().values())) >= count)
        taken, self.nixl.notifs = self.nixl.notifs, {}
        return taken

    def flows(self):
        """This process's lanes, as the command shows them."""
        shown = subprocess.check_output(["netpath", "stat", "--json"], timeout=LIMIT)
        return [each for each in json.loads(shown)["flows"] if each["pid"] == os.getpid()]


class GpuAgent(Agent):
    """On the CUDA double, which stays loaded. So it needs a process of its own."""

    def __init__(self, *arguments, **params):
        from gpus import cu

        self._cu = cu
        cu("cuInit", 0)
        super().__init__(*arguments, **params)

    def _made_by(self, function, *arguments):
        result = ctypes.c_uint64()
        self._cu(function, ctypes.byref(result), *arguments)
        return result.value

    @contextlib.contextmanager
    def _on(self, gpu):
        self._cu("cuCtxPushCurrent_v2", self._made_by("cuDevicePrimaryCtxRetain", gpu))
        yield
        self._made_by("cuCtxPopCurrent_v2")

    def _copy(self, to, source, length):
        self._cu("cuMemcpyAsync", to, source, length, 0)
        self._cu("cuStreamSynchronize", 0)

    def allocate_on(self, gpu, length, seed=None, label=None):
        """Registered GPU memory. NIXL is told that its device is ``label``."""
        with self._on(gpu):
            address = self._made_by("cuMemAlloc_v2", length)
            pinned = self._made_by("cuMemHostAlloc", length, 0)
            ctypes.memmove(pinned, bytes(length) if seed is None else pattern(length, seed), length)
            self._copy(address, pinned, length)
        return self.register(Buffer(address, length, "VRAM", gpu if label is None else label))

    def contents(self, buffer):
        if buffer.kind == "DRAM":
            return super().contents(buffer)
        with self._on(self._made_by("cuPointerGetAttribute", 9, buffer.address)):  # its ordinal
            pinned = self._made_by("cuMemHostAlloc", buffer.length, 0)
            self._copy(pinned, buffer.address, buffer.length)
        return ctypes.string_at(pinned, buffer.length)


class RemoteError(Exception):
    """Has the name and the text of what another process raised."""


class Remote(contextlib.AbstractContextManager):
    """An agent in a process of its own, with the same methods."""

    def __init__(self, name, kind=Agent, *, prefix=(), **params):
        self._pipe, theirs = Pipe()
        source = f"import agents; agents.serve({theirs.fileno()})"
        with theirs:
            command = [*prefix, sys.executable, "-c", source]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdout=sys.stderr)
        try:
            self._call(kind, (name,), params)
        except BaseException:
            self.kill()
            raise

    def _call(self, *request):
        self._pipe.send(request)
        assert self._pipe.poll(LIMIT), f"no answer to {request[0]}"
        if isinstance(answer := self._pipe.recv(), RemoteError):
            raise answer
        return answer

    def __getattr__(self, method):
        return lambda *arguments, **options: self._call(method, arguments, options)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait(LIMIT)
        self._pipe.close()

    def leave(self):
        """End its process in order, and return the status."""
        self._pipe.close()
        return self.process.wait(LIMIT)

    def __exit__(self, *exception):
        self.kill()


def serve(fd):
    pipe, agent = Connection(fd), None
    while True:
        try:
            what, arguments, options = pipe.recv()
        except EOFError:
            return
        try:
            if agent:
                answer = getattr(agent, what)(*arguments, **options)
            else:
                agent, answer = what(*arguments, **options), None
        except Exception as error:
            answer = RemoteError(f"{type(error).__name__}: {error}")
        pipe.send(answer)
