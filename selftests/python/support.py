# SPDX-License-Identifier: MIT
"""What the tests share."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import numpy as np

import netpath

# Bounds a wait that would otherwise hang. Nothing should come near it.
LIMIT = 240


class Pair(contextlib.ExitStack):
    """Contexts ``a`` and ``b``, with ``to_b`` and ``to_a`` as their peers."""

    def __init__(self, memory="host"):
        super().__init__()
        self.a = self.enter_context(netpath.Context(memory, name="a", timeout=LIMIT))
        self.b = self.enter_context(netpath.Context(memory, name="b", timeout=LIMIT))
        self.address = f"127.0.0.1:{self.b.listen('127.0.0.1:0')}"
        self.to_b = self.a.connect(self.address, LIMIT)
        self.to_a = self.b.accept(LIMIT)

    def write(self, source, destination, **options):
        """Start writing all of ``source``, at a, to ``destination``, at b."""
        key = key_to(self.b.register(destination))
        return self.to_b.write(netpath.Descriptors(self.a.register(source), key), **options)


def key_to(region, **options):
    options = {"read": True, "write": not region.read_only, **options}
    return netpath.RemoteKey(region.create_key(**options).export())


def busy(context):
    """While this is held, no other thread handles the context's events, as under a busy GIL."""
    return context._engine.lock


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def run_script(source, logs=None, **environment):
    """Run Python in a process of its own, which must end cleanly. Returns what it printed.

    Only lines with ``logs`` in them may go to its standard error.
    """
    path = os.pathsep.join(filter(None, [os.path.dirname(__file__), os.getenv("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(source)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=LIMIT,
    )
    unexpected = [line for line in result.stderr.splitlines() if not logs or logs not in line]
    assert (result.returncode, unexpected) == (0, [])
    return result.stdout


class RemoteProcess(contextlib.ExitStack):
    """A peer in another process. While that is stopped, no transfer to it can finish."""

    LENGTH = 64 << 20
    SOURCE = f"""
import netpath, sys
context = netpath.Context(name="remote", timeout={LIMIT})
context.listen("127.0.0.1:0")
key = context.allocate({LENGTH}).create_key(read=True, write=True)
print(context.export().hex(), key.export().hex(), flush=True)
sys.stdin.read()
"""

    def __init__(self):
        super().__init__()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", self.SOURCE]
        self.process = self.enter_context(subprocess.Popen(command, **pipes))
        self.callback(self.process.kill)
        self.address, blob = map(bytes.fromhex, self.process.stdout.readline().split())
        self.key = netpath.RemoteKey(blob)
        self.context = self.enter_context(netpath.Context(timeout=LIMIT))
        self.peer = self.context.connect(self.address, LIMIT)
        self.callback(self.process.kill)

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def stuck_write(self, source=None, **options):
        """Stop the peer and write to it. Returns the region and the transfer."""
        region = self.context.register(np.ones(self.LENGTH, np.uint8) if source is None else source)
        self.stop()
        return region, self.peer.write(netpath.Descriptors(region, self.key), **options)


class OnlyDLPack:
    """Hides all of a tensor but the protocol."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)
