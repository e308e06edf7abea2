# SPDX-License-Identifier: MIT
"""Checkpoints from Python."""

import concurrent.futures
import contextlib
import gzip
import os
import pathlib
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support import LIMIT, noise

import netpath
from netpath.checkpoint import SavedRegion


@pytest.fixture
def context():
    with netpath.Context(timeout=LIMIT) as made:
        yield made


def test_ranks_restore_to_the_same_epoch(context, tmp_path):
    def open_rank(rank, state):
        log = netpath.Checkpointer(context, tmp_path / f"rank{rank}")
        log.add("state", context.register(state), "paged", page_size=state[0].nbytes)
        return log

    for rank, last in enumerate((7, 6)):
        state = np.zeros((10, 8), np.int32)
        with open_rank(rank, state) as log:
            for epoch in range(1, last + 1):
                state[epoch] = epoch
                log.mark("state", [epoch])
                assert log.commit(epoch).bytes == (320 if epoch == 1 else 32)

    states = [np.ones((10, 8), np.int32) for _ in range(2)]
    logs = [open_rank(rank, state) for rank, state in enumerate(states)]
    common = min(log.checkpoints()[-1].epoch for log in logs)
    for log, state in zip(logs, states, strict=True):
        assert log.restore(common).epoch == 6
        assert state[:, 0].tolist() == [0, 1, 2, 3, 4, 5, 6, 0, 0, 0]
        assert log.regions() == [SavedRegion("state", 320, "paged", 32)]
        assert not log.commit(7).full


def test_a_standby_waits_and_takes_over(context):
    state, copy = noise(100000), np.zeros(100000, np.uint8)
    standby = netpath.Checkpointer(context, silence=LIMIT)
    standby.add("state", context.register(copy))
    address = f"127.0.0.1:{standby.serve('127.0.0.1:0')}"
    with netpath.Context(timeout=LIMIT) as other:
        primary = netpath.Checkpointer.connect(other, address)
        primary.add("state", other.register(state))
        primary.commit(1)
        state[5000] ^= 1
        assert primary.commit(2).bytes == 4096
        with pytest.raises(netpath.WaitTimeoutError):
            standby.wait(0.01)
    assert "has closed" in str(standby.wait(LIMIT))
    assert standby.restore().epoch == 2 and np.array_equal(copy, state)


def test_a_replaced_primary_is_told(context):
    standby = netpath.Checkpointer(context, silence=LIMIT)
    standby.add("state", context.allocate(100))
    primary = netpath.Checkpointer.connect(context, f"127.0.0.1:{standby.serve('127.0.0.1:0')}")
    primary.add("state", context.allocate(100))
    primary.commit(1)
    standby.restore()
    with pytest.raises(netpath.ReplacedError, match="the standby has taken over"):
        primary.commit(2)


class SlowLink(contextlib.ExitStack):
    """A relay. From ``congest`` on, pages trickle and the control connection waits behind them."""

    def __init__(self, port):
        super().__init__()
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._port, self._control, self._ended = port, None, False
        self.slow_steps = 0
        thread = threading.Thread(target=self._run)
        thread.start()
        self.callback(thread.join)
        self.callback(setattr, self, "_ended", True)

    def congest(self, steps):
        self.slow_steps = steps

    def _run(self):
        with selectors.DefaultSelector() as selector, contextlib.ExitStack() as sockets:
            selector.register(self._listener, selectors.EVENT_READ)
            while not self._ended:
                ready = {key.fileobj: key.data for key, _ in selector.select(0.01)}
                if self._listener in ready:
                    near = sockets.enter_context(self._listener.accept()[0])
                    far = sockets.enter_context(socket.create_connection(("127.0.0.1", self._port)))
                    selector.register(near, selectors.EVENT_READ, far)
                    selector.register(far, selectors.EVENT_READ, near)
                    self._control = self._control or near
                    continue
                slow = self.slow_steps and any(map(self._has_pages, ready))
                for source, target in ready.items():
                    if not (slow and source is self._control):
                        self._forward(selector, source, target, 100 if slow else 1 << 16)
                if slow:
                    self.slow_steps -= 1
                    time.sleep(0.02)

    def _has_pages(self, source):
        return source is not self._control and len(source.recv(4096, socket.MSG_PEEK)) == 4096

    @staticmethod
    def _forward(selector, source, target, size):
        with contextlib.suppress(OSError):
            if data := source.recv(size):
                return target.sendall(data)
            target.shutdown(socket.SHUT_WR)
        return selector.unregister(source)


def test_a_slow_link_is_no_dead_primary(context):
    state, copy = noise(1 << 20), np.zeros(1 << 20, np.uint8)
    standby = netpath.Checkpointer(context, silence=1.5)
    standby.add("state", context.register(copy))
    with SlowLink(standby.serve("127.0.0.1:0")) as link, netpath.Context(timeout=LIMIT) as other:
        primary = netpath.Checkpointer.connect(other, link.address)
        primary.add("state", other.register(state))
        primary.commit(1)
        state += 1
        link.congest(steps=120)
        primary.commit(2)
        assert not link.slow_steps
        with pytest.raises(netpath.WaitTimeoutError):
            standby.wait(0)
    assert standby.restore().epoch == 2 and np.array_equal(copy, state)


STANDBY = f"""
import netpath
standby = netpath.Checkpointer(netpath.Context(timeout={LIMIT}), silence={LIMIT})
print(standby.serve("127.0.0.1:0"))
while timeout := input():
    try:
        print(standby.wait(float(timeout)))
    except netpath.WaitTimeoutError:
        print("waiting")
"""
IMPATIENT_PRIMARY = """
import netpath
context = netpath.Context(timeout=0.5)
primary = netpath.Checkpointer.connect(context, "127.0.0.1:" + input())
primary.add("state", context.allocate(100))
print("ready")
while epoch := input():
    try:
        print(primary.commit(int(epoch)).epoch)
    except netpath.PeerLostError as error:
        print(type(error).__name__)
"""


@contextlib.contextmanager
def script(source):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", source], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def ask(process, line):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


@contextlib.contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    yield
    process.send_signal(signal.SIGCONT)


def test_a_paused_standby_waits_for_the_primary_that_gave_up_on_it():
    with script(STANDBY) as standby, script(IMPATIENT_PRIMARY) as primary:
        assert ask(primary, int(standby.stdout.readline())) == "ready"
        assert any(ask(primary, 1) == "1" for _ in range(LIMIT))
        with contextlib.ExitStack() as slow_to_return:
            with stopped(standby):
                assert ask(primary, 2) == "PeerTimeoutError"
                slow_to_return.enter_context(stopped(primary))
            assert ask(standby, 0.5) == "waiting"
        assert any(ask(primary, 3) == "3" for _ in range(LIMIT))
        assert ask(standby, 0) == "waiting"


def test_a_log_of_version_2_opens(context, tmp_path):
    fixture = pathlib.Path(__file__).parents[1] / "fixtures/version-2-checkpoints.gz"
    (tmp_path / "log").write_bytes(gzip.decompress(fixture.read_bytes()))
    state = bytearray(40)
    standby = netpath.Checkpointer(context, tmp_path / "log", silence=0.01)
    standby.add("state", context.register(state))
    standby.serve("127.0.0.1:0")
    assert "has not come back" in str(standby.wait(LIMIT))
    assert [each.epoch for each in standby.checkpoints()] == [10, 20]
    standby.restore()
    assert state == b"1" + b"s" * 38 + b"2"


def test_closing_the_context_ends_a_wait(context):
    standby = netpath.Checkpointer(context)
    standby.serve("127.0.0.1:0")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(standby.wait)
        context.close()
        assert isinstance(waiting.exception(LIMIT), netpath.ClosedError)


def test_a_log_that_has_lost_everything_does_not_pass_for_new(context, tmp_path):
    with netpath.Checkpointer(context, tmp_path / "log") as log:
        log.add("state", context.allocate(100000))
        log.commit(1)
    os.truncate(tmp_path / "log", 50000)
    with pytest.raises(netpath.ChecksumError, match="remove it"):
        netpath.Checkpointer(context, tmp_path / "log").checkpoints()


def test_mistakes_are_named(context, tmp_path):
    (tmp_path / "notes").write_text("not a log")
    log, region = netpath.Checkpointer(context), context.register(bytes(100))
    log.add("weights", region, "immutable")
    for error, message, mistake in [
        (netpath.NotFoundError, "no checkpoint yet", log.verify),
        (netpath.AccessError, "read-only", log.restore),
        (netpath.BusyError, "close that first", region.close),
        (netpath.ArgumentError, "already", lambda: log.add("weights", region)),
        (netpath.ArgumentError, "no tracking", lambda: log.add("more", region, "dirty")),
        (netpath.ArgumentError, "as paged", lambda: log.mark("weights", [0])),
        (netpath.ArgumentError, "no standby", log.wait),
        (
            netpath.ArgumentError,
            "left alone",
            lambda: netpath.Checkpointer(context, tmp_path / "notes"),
        ),
    ]:
        with pytest.raises(error, match=message):
            mistake()
    log.close()
    region.close()
    assert (tmp_path / "notes").read_text() == "not a log"
