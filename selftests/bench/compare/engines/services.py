# SPDX-License-Identifier: MIT
"""netpath's store and checkpoints, from Python. The target is the server or the standby."""

import itertools
import tempfile

import numpy as np

import netpath

from . import Engine


class Store(Engine):
    """A read is a get of all blocks, and a write a put that replaces them."""

    def open(self) -> None:
        work = self.workload
        self.context = netpath.Context(path="tcp")
        first = np.arange(work.regions, dtype=np.uint64)[:, np.newaxis] * work.blocks
        offsets = (first + self.ids).ravel() * work.block
        self.spans = netpath.Spans(self.context.register(self.memory), offsets, work.block)
        self.keys = [netpath.store.name_key(str(index)) for index in range(len(offsets))]

    def offer(self) -> str:
        capacity = 4 * self.workload.length
        self.store = netpath.Store(self.context, tempfile.mkdtemp(), capacity=capacity)
        self.publish()
        return f"{self.host}:{self.store.serve(f'{self.host}:0')}"

    def connect(self, offer: str) -> None:
        self.store = netpath.Store.connect(self.context, offer)

    def move(self) -> None:
        if not self.workload.reads:
            self.store.put(self.keys, self.spans)
        elif self.store.get(self.keys, self.spans).prefix < len(self.keys):
            raise RuntimeError("a block is missing")

    def publish(self) -> None:
        if self.workload.reads:
            self.store.put(self.keys, self.spans)

    def collect(self) -> None:
        if not self.workload.reads:
            self.store.get(self.keys, self.spans)


class Checkpoint(Engine):
    """A write is a commit with every block marked, to a standby whose log is in memory."""

    def open(self) -> None:
        self.context = netpath.Context(path="tcp")
        self.pages = np.arange(self.workload.regions * self.workload.blocks)
        self.epochs = itertools.count(1)

    def offer(self) -> str:
        self._track(netpath.Checkpointer(self.context))
        return f"{self.host}:{self.log.serve(f'{self.host}:0')}"

    def connect(self, offer: str) -> None:
        self._track(netpath.Checkpointer.connect(self.context, offer))

    def move(self) -> None:
        self.log.mark("memory", self.pages)
        self.log.commit(next(self.epochs))

    def collect(self) -> None:
        self.log.restore()
        self.memory[:, self.ids] = self.memory[:, self.remote_ids]

    def _track(self, log: netpath.Checkpointer) -> None:
        self.log = log
        log.add(
            "memory", self.context.register(self.memory), "paged", page_size=self.workload.block
        )
