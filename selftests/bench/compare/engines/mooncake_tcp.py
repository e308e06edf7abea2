# SPDX-License-Identifier: MIT
"""Mooncake's Transfer Engine over TCP, with one batched call for a transfer."""

import os

import numpy as np
from mooncake.engine import TransferEngine
from workloads import MiB, Words

from . import Engine

SETTINGS = {
    "MC_FORCE_TCP": "1",
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    "MC_TCP_SLICE_SIZE": str(MiB),
    # By default a KV cache overflows its queues, whose lengths cannot be more than this.
    "MC_TCP_ADMISSION_TIMEOUT_MS": "60000",
    "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
    "MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER": "65535",
}


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"a call returned {status}")


class Mooncake(Engine):
    def open(self) -> None:
        os.environ.update(SETTINGS)
        self.engine = TransferEngine()
        _check(self.engine.initialize(self.host, "P2PHANDSHAKE", "tcp", ""))
        for region in self.memory:
            _check(self.engine.register_memory(region.ctypes.data, region.nbytes))

    def offer(self) -> tuple[str, int]:
        return f"{self.host}:{self.engine.get_rpc_port()}", self.memory.ctypes.data

    def connect(self, offer: tuple[str, int]) -> None:
        work = self.workload
        self.request = (
            offer[0],
            self._addresses(self.memory.ctypes.data, self.ids),
            self._addresses(offer[1], self.remote_ids),
            [work.block] * (work.regions * work.blocks),
        )

    def move(self) -> None:
        if self.workload.reads:
            _check(self.engine.batch_transfer_sync_read(*self.request))
        else:
            _check(self.engine.batch_transfer_sync_write(*self.request))

    def _addresses(self, base: int, ids: Words) -> list[int]:
        work = self.workload
        first = np.arange(work.regions, dtype=np.uint64)[:, np.newaxis] * work.blocks
        return list(((first + ids).ravel() * work.block + base).tolist())
