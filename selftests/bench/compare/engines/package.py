# SPDX-License-Identifier: MIT
"""netpath from Python."""

import netpath

from . import Engine


class Package(Engine):
    def open(self) -> None:
        self.context = netpath.Context(path="tcp")
        self.regions = [self.context.register(region) for region in self.memory]

    def offer(self) -> tuple[bytes, list[bytes]]:
        self.context.listen("127.0.0.1:0")
        keys = [region.create_key(read=True, write=True).export() for region in self.regions]
        return self.context.export(), keys

    def connect(self, offer: tuple[bytes, list[bytes]]) -> None:
        peer = self.context.connect(offer[0])
        self.keys = [netpath.RemoteKey(blob) for blob in offer[1]]
        self.submit = peer.read if self.workload.reads else peer.write

    def move(self) -> None:
        ids, block = (self.ids, self.remote_ids), self.workload.block
        self.submit(netpath.Descriptors.blocks(self.regions, self.keys, *ids, block)).wait()
