# SPDX-License-Identifier: MIT
"""An engine at work: a process for each end, which does what it is asked."""

import importlib
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from engines import Engine
from link import Link
from workloads import GiB, Missing, Sample, Workload

LIMIT_SECONDS = 120

# Takes one turn of about that many seconds.
Turn = Callable[[float], Sample]


class _End:
    def __init__(self, engine: str, workload: Workload, link: Link, initiator: bool) -> None:
        if not initiator:
            link.enter_target()
        module, name = engine.split(".")
        kind = getattr(importlib.import_module(f"engines.{module}"), name)
        self.workload, self.memory = workload, workload.allocate()
        self.memory.fill(0)
        self.engine: Engine = kind(workload, self.memory, link, initiator=initiator)
        self.offer, self.connect = self.engine.offer, self.engine.connect
        self.cpu = time.process_time

    def spins(self) -> bool:
        return self.engine.spins

    def fill(self) -> None:
        self.workload.fill(self.memory, self.engine.ids)
        self.engine.publish()

    def verify(self) -> bool:
        self.engine.collect()
        return self.workload.holds_payload(self.memory, self.engine.ids)

    def move(self, seconds: float) -> list[float]:
        """Repeat the transfer for that long, and return the time of each."""
        clock, move = time.perf_counter, self.engine.move
        times = [clock()]
        while times[-1] <= times[0] + seconds:
            move()
            times.append(clock())
        return [end - start for start, end in zip(times, times[1:], strict=False)]


def _serve(pipe: Connection, log: Path, *arguments: Any) -> None:
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        end = _End(*arguments)
        while True:
            method, *values = pipe.recv()
            pipe.send(getattr(end, method)(*values))
    except Exception as error:
        pipe.send(Missing(f"{type(error).__name__}: {error}"))
        # Until it is killed, so that a request still finds the pipe open.
        while True:
            pipe.recv()


class _Remote:
    def __init__(self, pid: int, pipe: Connection, log: Path) -> None:
        self.pid, self.pipe, self.log = pid, pipe, log

    def __call__(self, *request: Any) -> Any:
        try:
            self.pipe.send(request)
            if not self.pipe.poll(LIMIT_SECONDS):
                raise Missing(f"{request[0]} took over {LIMIT_SECONDS} s")
            answer = self.pipe.recv()
        except (EOFError, ConnectionError):
            raise Missing(f"its process died; see {self.log}") from None
        if isinstance(answer, Missing):
            raise answer
        return answer


@contextmanager
def _start(log: Path, *arguments: Any) -> Iterator[_Remote]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, log, *arguments))
    process.start()
    theirs.close()
    assert process.pid
    try:
        yield _Remote(process.pid, ours, log)
    finally:
        process.kill()
        process.join()


def _time(workload: Workload, initiator: _Remote, target: _Remote, seconds: float) -> Sample:
    before = [end("cpu") for end in (initiator, target)]
    times = initiator("move", seconds)
    after = [end("cpu") for end in (initiator, target)]
    gibs = len(times) * workload.length / GiB
    cpu = [(end - start) / gibs for start, end in zip(before, after, strict=True)]
    typical = statistics.median if workload.is_latency else statistics.fmean
    return Sample(typical(times), *cpu)


@contextmanager
def running(engine: str, workload: Workload, link: Link, log: Path) -> Iterator[Turn]:
    """It warms up with zeros, so what is verified at the end came from the turns."""
    with (
        _start(log, engine, workload, link, False) as target,
        _start(log, engine, workload, link, True) as initiator,
    ):
        source, destination = (target, initiator) if workload.reads else (initiator, target)
        initiator("connect", target("offer"))
        initiator("move", 0.05)
        source("fill")
        spinners = [end for end in (initiator, target) if end("spins")]

        def signal_spinners(number: int) -> None:
            for end in spinners:
                os.kill(end.pid, number)

        def take_turn(seconds: float) -> Sample:
            signal_spinners(signal.SIGCONT)
            try:
                return _time(workload, initiator, target, seconds)
            finally:
                signal_spinners(signal.SIGSTOP)

        signal_spinners(signal.SIGSTOP)
        yield take_turn
        signal_spinners(signal.SIGCONT)
        if not destination("verify"):
            raise Missing("it delivered wrong bytes")
