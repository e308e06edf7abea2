# SPDX-License-Identifier: MIT
"""torch.distributed on gloo. It has no lists of blocks, so small ones are packed, as users do."""

import os
import tempfile
import threading
from datetime import timedelta

import numpy as np
import torch
from workloads import MiB

from . import Engine

PIECE = 4 * MiB


class Gloo(Engine):
    def open(self) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = self.link.device
        work, ids = self.workload, self.ids.astype(np.intp)
        step = max(1, PIECE // work.block)
        self.pieces = [
            (region, ids[at : at + step])
            for region in self.memory.view(np.int64)
            for at in range(0, work.blocks, step)
        ]
        self.buffers = [
            region[picked[0]] if len(picked) == 1 else region[picked]
            for region, picked in self.pieces
        ]
        self.tensors = [torch.from_numpy(buffer) for buffer in self.buffers]
        self.signal = torch.zeros(1, dtype=torch.uint8)

    def offer(self) -> str:
        meeting = f"file://{tempfile.mkdtemp()}/gloo"
        threading.Thread(target=self._serve, args=(meeting,), daemon=True).start()
        return meeting

    def connect(self, offer: str) -> None:
        self.other = int(self.initiator)
        torch.distributed.init_process_group(
            "gloo", offer, timedelta(hours=1), world_size=2, rank=1 - self.other
        )
        self.group = torch.distributed.group.WORLD

    def move(self) -> None:
        """One byte asks for a read, or confirms a write."""
        if self.workload.reads:
            self._signal(self.initiator)
        if self.initiator == self.workload.reads:
            self._receive()
        else:
            self._send()
        if not self.workload.reads:
            self._signal(not self.initiator)

    def _serve(self, meeting: str) -> None:
        self.connect(meeting)
        while True:
            self.move()

    def _signal(self, sends: bool) -> None:
        (self.group.send if sends else self.group.recv)([self.signal], self.other, 1).wait()

    def _send(self) -> None:
        sends = []
        for index, (region, picked) in enumerate(self.pieces):
            if len(picked) > 1:
                np.take(region, picked, axis=0, out=self.buffers[index], mode="clip")
            sends.append(self.group.send([self.tensors[index]], self.other, 0))
        for send in sends:
            send.wait()

    def _receive(self) -> None:
        receives = [self.group.recv([tensor], self.other, 0) for tensor in self.tensors]
        for index, (region, picked) in enumerate(self.pieces):
            receives[index].wait()
            if len(picked) > 1:
                region[picked] = self.buffers[index]
