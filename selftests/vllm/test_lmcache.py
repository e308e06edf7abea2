# SPDX-License-Identifier: MIT
"""LMCache's NIXL channel on the NETPATH back end, with its own allocator and handshake."""

import os

import pytest
import torch
from servers import LOGS, free_port

import netpath.nixl

CHUNK, CHUNKS = torch.Size([2, 4, 256, 512]), 8


@pytest.fixture
def end(monkeypatch):
    monkeypatch.syspath_prepend(os.environ["LMCACHE_SITE"])
    monkeypatch.setenv("XDG_CACHE_HOME", str(LOGS))
    monkeypatch.setenv("NIXL_PLUGIN_DIR", netpath.nixl.plugin_dir())
    from lmcache.inprocess.v1.transfer_channel import CreateTransferChannel
    from lmcache.v1.memory_allocators.paged_tensor_memory_allocator import (
        PagedTensorMemoryAllocator,
    )

    def make(role, address):
        memory = torch.zeros(CHUNKS, *CHUNK, dtype=torch.bfloat16)
        pages = PagedTensorMemoryAllocator(memory, [CHUNK], [memory.dtype])
        place = pages.buffer_ptr, pages.buffer_size, pages.align_bytes
        channel = CreateTransferChannel(
            "nixl", False, role, *place, 0, address, device="cpu", backends=["NETPATH"]
        )
        return channel, [pages.allocate(CHUNK, memory.dtype) for _ in range(CHUNKS)]

    return make


def test_chunks_are_written_and_read_back(end):
    address = f"127.0.0.1:{free_port()}"
    (receiver, theirs), (sender, ours) = end("receiver", address), end("sender", None)
    assert list(sender.nixl_agent.backends) == list(receiver.nixl_agent.backends) == ["NETPATH"]
    sender.lazy_init_peer_connection("sender", "receiver", address)
    sources, back, there = ours[:4], ours[4:], theirs[::-2]
    for chunk in sources:
        chunk.tensor.normal_()

    indexes = {"remote_indexes": [chunk.meta.address for chunk in there]}
    sender.batched_write(sources, {"receiver_id": "receiver", **indexes})
    sender.batched_read(back, {"sender_id": "receiver", **indexes})
    for source, *copies in zip(sources, there, back, strict=True):
        assert all(torch.equal(source.tensor, copy.tensor) for copy in copies)
