# SPDX-License-Identifier: MIT
"""Messages of any length."""

import asyncio
import concurrent.futures

import numpy as np
import pytest
from support import LIMIT, noise

import netpath

MIB = 1 << 20


def test_messages_keep_their_order_and_tags_and_outlast_the_sender(pair):
    lengths = (0, 1, 4097, 100_000, MIB)
    messages = [netpath.Message(noise(n).tobytes(), (1 << 64) - 1 - n) for n in lengths]
    for transfer in [pair.to_b.send(each.data, tag=each.tag) for each in messages]:
        transfer.wait(LIMIT)
    pair.a.close()
    with pytest.raises(netpath.PeerLostError):
        pair.to_a.receive(LIMIT)
    assert [pair.to_a.receive_message(LIMIT) for _ in messages] == messages
    with pytest.raises(netpath.PeerLostError):
        pair.to_a.receive_message(LIMIT)


def test_a_message_is_copied_from_any_buffer(pair):
    array = noise(4, 8)
    expected = array.T.tobytes()
    pair.to_b.send(array.T)
    array[:] = 0
    assert pair.to_a.receive_message(LIMIT) == netpath.Message(expected, 0)


def test_unread_messages_hold_up_their_sender_and_nothing_else(pair):
    transfers = [pair.to_b.send(bytes([number]) * MIB) for number in range(12)]
    transfers[3].wait(LIMIT)
    # These waits take events at the reader, but read no message.
    for _ in range(20):
        pair.to_b.notify(b"")
        pair.to_a.receive(LIMIT)
    with pytest.raises(netpath.WaitTimeoutError):
        transfers[4].wait(0.1)
    transfers.pop().cancel()
    assert [pair.to_a.receive_message(LIMIT).data[0] for _ in transfers] == list(range(11))
    transfers[-1].wait(LIMIT)
    with pytest.raises(netpath.WaitTimeoutError, match="a message"):
        pair.to_a.receive_message(0)


def test_each_message_goes_to_one_of_the_threads_that_wait(pair):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        waits = [pool.submit(pair.to_b.receive_message, LIMIT) for _ in range(400)]
        for tag in range(400):
            pair.to_a.send(b"", tag=tag).wait(LIMIT)
        assert sorted(wait.result().tag for wait in waits) == list(range(400))


def test_loops_and_threads_wait_on_one_context(pair):
    async def echo():
        for _ in range(200):
            await pair.to_b.send((await pair.to_b.receive_message_async()).data)

    async def ask():
        for number in range(200):
            await pair.to_a.send(b"%d" % number)
            assert (await pair.to_a.receive_message_async()).data == b"%d" % number

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        rivals = [
            pool.submit(pair.to_b.receive, LIMIT),
            pool.submit(asyncio.run, asyncio.wait_for(pair.to_a.receive_async(), LIMIT)),
        ]
        echoing = pool.submit(asyncio.run, asyncio.wait_for(echo(), LIMIT))
        asyncio.run(asyncio.wait_for(ask(), LIMIT))
        echoing.result()
        for peer in (pair.to_a, pair.to_b):
            peer.notify(b"end").wait(LIMIT)
        assert [rival.result().data for rival in rivals] == [b"end"] * 2


def test_bad_messages_are_refused(pair):
    for attempt, reason in (
        (lambda: pair.to_b.send("text"), "must be bytes"),
        (lambda: pair.to_b.send(b"", tag=-1), "tag must be an integer"),
        (lambda: pair.to_b.send(b"", tag=1 << 64), "tag must be an integer"),
        (lambda: pair.to_b.send(bytes(netpath.MAX_MESSAGE + 1)), "exceeds the limit"),
    ):
        with pytest.raises(netpath.ArgumentError, match=reason):
            attempt()


def test_addresses_of_objects_are_not_sent(pair):
    for dtype in (object, [("a", "u1"), ("b", object)]):
        with pytest.raises(netpath.Error, match="Python objects"):
            pair.to_b.send(np.zeros(2, dtype))
    pair.to_b.send(np.zeros(2, [("Odd", "u1")])).wait(LIMIT)
    assert pair.to_a.receive_message(LIMIT).data == bytes(2)
