# SPDX-License-Identifier: MIT
"""NIXL on UCX's TCP transport or on netpath, with a transfer that is prepared once."""

import os
from typing import Any

import nixl
import numpy as np

import netpath.nixl

from . import Engine


class _Nixl(Engine):
    def start(self, backend: str) -> None:
        # An initiator that polls needs no progress thread, which would spin beside it.
        config = nixl.nixl_agent_config(enable_prog_thread=not self.initiator, backends=[backend])
        self.agent = nixl.nixl_agent("initiator" if self.initiator else "target", config)
        regions = [(region.ctypes.data, region.nbytes, 0, "") for region in self.memory]
        self.agent.register_memory(regions, "DRAM")

    def offer(self) -> tuple[bytes, int]:
        return self.agent.get_agent_metadata(), self.memory.ctypes.data

    def connect(self, offer: tuple[bytes, int]) -> None:
        work, target = self.workload, self.agent.add_remote_agent(offer[0])
        first = np.arange(work.regions, dtype=np.uint64)[:, np.newaxis] * work.blocks
        self.lists = (
            self._prepare("NIXL_INIT_AGENT", self.memory.ctypes.data),
            self._prepare(target, offer[1]),
        )
        self.handle = self.agent.make_prepped_xfer(
            "READ" if work.reads else "WRITE",
            self.lists[0],
            (first + self.ids).ravel().astype(np.int32),
            self.lists[1],
            (first + self.remote_ids).ravel().astype(np.int32),
        )

    def move(self) -> None:
        state = self.agent.transfer(self.handle)
        while state == "PROC":
            state = self.agent.check_xfer_state(self.handle)
        if state != "DONE":
            raise RuntimeError(f"the transfer ended in state {state}")

    def _prepare(self, agent: str, base: int) -> Any:
        block = self.workload.block
        blocks = [(at, block, 0) for at in range(base, base + self.workload.length, block)]
        return self.agent.prep_xfer_dlist(agent, blocks, "DRAM")


class OnUcx(_Nixl):
    def open(self) -> None:
        os.environ.update(UCX_TLS="tcp", UCX_NET_DEVICES=self.link.device)
        self.spins = not self.initiator
        self.start("UCX")


class OnNetpath(_Nixl):
    def open(self) -> None:
        os.environ["XDG_CACHE_HOME"] = os.environ["TMPDIR"]
        os.environ["NIXL_PLUGIN_DIR"] = netpath.nixl.plugin_dir()
        os.environ.update(NETPATH_NIXL_PATH="tcp", NETPATH_NIXL_ADDRESS=self.host)
        self.start("NETPATH")
