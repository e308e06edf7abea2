# SPDX-License-Identifier: MIT
"""The calls that are awaited."""

import asyncio
import gc
import os
import weakref

import numpy as np
import pytest
from support import LIMIT, Pair, noise

import netpath


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, LIMIT))


async def cancel_once_waiting(awaitable):
    task = asyncio.ensure_future(awaitable)
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_peers_meet_and_talk(pair):
    async def main():
        to_a, to_b = await asyncio.gather(pair.b.accept_async(), pair.a.connect_async(pair.address))
        notification, _ = await asyncio.gather(to_a.receive_async(), to_b.notify(b"hello"))
        return notification.data

    assert run(main()) == b"hello"


def test_many_transfers_are_awaited_together(pair):
    sources, destinations = noise(100, 1 << 16), np.zeros((100, 1 << 16), np.uint8)

    async def main():
        return await asyncio.gather(*map(pair.write, sources, destinations))

    assert [each.bytes for each in run(main())] == [1 << 16] * 100
    assert np.array_equal(destinations, sources)


def test_cancelling_the_task_cancels_the_transfer_and_keeps_its_memory(remote):
    memory = np.ones(remote.LENGTH, np.uint8)
    alive = weakref.ref(memory)
    region, transfer = remote.stuck_write(memory)
    del memory
    run(cancel_once_waiting(transfer))
    gc.collect()
    assert alive() is not None
    remote.resume()
    with pytest.raises(netpath.TransferCancelledError):
        transfer.wait(LIMIT)
    region.close()
    assert alive() is None


def test_a_cancelled_receive_loses_nothing(pair):
    run(cancel_once_waiting(pair.to_a.receive_async()))
    pair.to_b.notify(b"kept")
    assert run(pair.to_a.receive_async()).data == b"kept"


@pytest.mark.parametrize("what", ["peer", "context"])
def test_closing_in_another_thread_ends_every_task(remote, what):
    async def main():
        _, transfer = remote.stuck_write()
        waits = transfer, remote.peer.receive_async(), remote.peer.receive_message_async()
        ends = asyncio.gather(*waits, return_exceptions=True)
        await asyncio.sleep(0)
        await asyncio.to_thread(getattr(remote, what).close)
        return [type(end) for end in await ends]

    first = netpath.PeerLostError if what == "peer" else netpath.ClosedError
    assert run(main()) == [first, netpath.ClosedError, netpath.ClosedError]


def test_neither_a_loop_nor_a_context_leaves_descriptors_in_the_other(pair):
    async def talk(pair):
        receiving = asyncio.ensure_future(pair.to_a.receive_async())
        await asyncio.sleep(0)  # so that it has to wait
        await asyncio.gather(receiving, pair.to_b.notify(b""))

    async def outlive_a_context():
        with Pair() as own:
            await talk(own)
        await talk(pair)
        await asyncio.sleep(0)
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    async def twice():
        return await outlive_a_context(), await outlive_a_context()

    assert len({*run(twice()), *run(twice())}) == 1


def test_a_dead_peer_raises_in_the_task(remote):
    async def main():
        _, transfer = remote.stuck_write()
        asyncio.get_running_loop().call_soon(remote.process.kill)
        await transfer

    with pytest.raises(netpath.PeerLostError):
        run(main())
