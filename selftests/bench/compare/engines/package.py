# SPDX-License-Identifier: MIT
"""netpath from Python, with descriptors that are prepared once."""

import netpath

from . import Engine


class Package(Engine):
    def open(self) -> None:
        self.context = netpath.Context(path="tcp")
        self.regions = [self.context.register(region) for region in self.memory]

    def offer(self) -> tuple[bytes, list[bytes]]:
        self.context.listen(f"{self.host}:0")
        keys = [region.create_key(read=True, write=True).export() for region in self.regions]
        return self.context.export(), keys

    def connect(self, offer: tuple[bytes, list[bytes]]) -> None:
        peer = self.context.connect(offer[0])
        keys = [netpath.RemoteKey(blob) for blob in offer[1]]
        self.ranges = netpath.Descriptors.blocks(
            self.regions, keys, self.ids, self.remote_ids, self.workload.block
        )
        self.submit = peer.read if self.workload.reads else peer.write

    def move(self) -> None:
        self.submit(self.ranges).wait()
