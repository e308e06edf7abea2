# SPDX-License-Identifier: MIT
"""One run of an engine: a fresh process for each end, which does what it is asked."""

import importlib
import multiprocessing
import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from engines import Engine
from workloads import GiB, Missing, Sample, Workload

LIMIT_SECONDS = 120


class _End:
    def __init__(self, engine: str, workload: Workload, initiator: bool) -> None:
        module, name = engine.split(".")
        kind = getattr(importlib.import_module(f"engines.{module}"), name)
        self.workload, self.memory = workload, workload.allocate()
        self.ids = workload.ids(initiator=initiator)
        if initiator == workload.reads:
            self.erase()
        else:
            workload.fill(self.memory, self.ids)
        self.engine: Engine = kind(workload, self.memory, initiator=initiator)
        self.offer, self.connect = self.engine.offer, self.engine.connect
        self.cpu = time.process_time

    def erase(self) -> None:
        self.memory.fill(0)

    def verify(self) -> bool:
        return self.workload.holds_payload(self.memory, self.ids)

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
        end = None
        while True:
            method, *values = pipe.recv()
            end = end or _End(*arguments)
            pipe.send(getattr(end, method)(*values))
    except Exception as error:
        pipe.send(Missing(f"{type(error).__name__}: {error}"))


class _Remote:
    def __init__(self, pipe: Connection, log: Path) -> None:
        self.pipe, self.log = pipe, log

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
    try:
        yield _Remote(ours, log)
    finally:
        process.kill()
        process.join()


def measure(engine: str, workload: Workload, seconds: float, log: Path) -> Sample:
    with (
        _start(log, engine, workload, False) as target,
        _start(log, engine, workload, True) as initiator,
    ):
        destination = initiator if workload.reads else target
        initiator("connect", target("offer"))
        initiator("move", seconds / 4)
        destination("erase")
        before = [end("cpu") for end in (initiator, target)]
        times = initiator("move", seconds)
        after = [end("cpu") for end in (initiator, target)]
        if not destination("verify"):
            raise Missing("it delivered wrong bytes")
    gibs = len(times) * workload.length / GiB
    cpu = [(end - start) / gibs for start, end in zip(before, after, strict=True)]
    typical = statistics.median if workload.is_latency else statistics.fmean
    return Sample(typical(times), *cpu)
