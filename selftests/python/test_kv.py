# SPDX-License-Identifier: MIT
"""The KV helper."""

import asyncio
import contextlib
import json
import struct

import numpy as np
import pytest
import torch
from support import LIMIT, busy, noise

import netpath
from netpath import kv
from netpath.kv import _request
from netpath.kv._endpoint import Kind, notification_of, tag_of

SHAPE = (8, 2, 4, 16)


class Ends:
    """A sender at a, with noise in its cache, and a receiver at b, with zeros."""

    def __init__(self, pair, sources=None, destinations=None, models="mm", axes=(0, 0)):
        self.sources = sources or [noise(*SHAPE, seed=layer) for layer in range(3)]
        self.destinations = destinations or [np.zeros(SHAPE, np.uint8) for _ in range(3)]
        ours = kv.PagedCache(pair.a, self.sources, model=models[0], block_axis=axes[0])
        theirs = kv.PagedCache(pair.b, self.destinations, model=models[1], block_axis=axes[1])
        self.sender, self.receiver = kv.Sender(pair.to_b, ours), kv.Receiver(pair.to_a, theirs)

    def send(self, outgoing, block_ids, metadata=b""):
        for layer in range(len(self.sources)):
            outgoing.send_layer(layer, block_ids)
        outgoing.finish(metadata)


@pytest.fixture
def ends(pair):
    return Ends(pair)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn], ids=str)
@pytest.mark.parametrize("axes", [(0, 0), (1, 1), (0, 1), (1, 0), (2, 1)], ids=str)
def test_blocks_land_in_any_layout(pair, dtype, axes):
    def arrange(blocks, axis):
        return torch.from_numpy(blocks).movedim(0, axis).contiguous().view(dtype)

    blocks = [noise(20, 2, 4, 3, 64, seed=layer) for layer in range(3)]
    sources = [arrange(layer, axes[0]) for layer in blocks]
    destinations = [arrange(np.zeros((12, 2, 4, 3, 64), np.uint8), axes[1]) for _ in blocks]
    ends = Ends(pair, sources, destinations, axes=axes)
    local, remote = [19, 0, 7, 8, 3], [4, 5, 6, 11, 1]

    with ends.receiver.request(remote, b"question") as incoming:
        with ends.sender.accept(LIMIT) as outgoing:
            assert (outgoing.metadata, outgoing.block_count) == (b"question", 5)
            ends.send(outgoing, local, b"answer")
        arrival = incoming.wait(LIMIT)
    assert (arrival.metadata, arrival.bytes) == (b"answer", 3 * 5 * blocks[0][0].size)
    assert outgoing.done() and incoming.done()

    for layer, destination in enumerate(destinations):
        expected = np.zeros((12, 2, 4, 3, 64), np.uint8)
        expected[remote] = blocks[layer][local]
        assert np.array_equal(destination.view(torch.uint8).movedim(axes[1], 0), expected)
        views = incoming.views(layer)
        assert [(view.shape[axes[1]], view.dtype) for view in views] == [
            (n, dtype) for n in (3, 1, 1)
        ]
        assert views[0].data_ptr() == destination.select(axes[1], 4).data_ptr()


def test_a_layer_is_usable_before_the_next_exists(ends):
    incoming = ends.receiver.request([1, 2])
    outgoing = ends.sender.accept(LIMIT)
    for layer in (2, 0, 1):
        with pytest.raises(netpath.ArgumentError, match="has not landed"):
            incoming.views(layer)
        outgoing.send_layer(layer, [5, 3])
        incoming.wait_layer(layer, LIMIT)
        assert np.array_equal(incoming.views(layer)[0], ends.sources[layer][[5, 3]])
    assert not incoming.done() and not outgoing.done()
    outgoing.finish()
    assert incoming.wait(LIMIT).metadata == b""


def test_requests_overlap_and_carry_long_metadata(ends):
    lengths = (0, 1, 4097, 300_000)

    async def ask(block):
        incoming = ends.receiver.request([block], noise(lengths[block]).tobytes())
        await incoming.wait_layer_async(0)
        return (await incoming).metadata

    async def serve():
        for outgoing in reversed([await ends.sender.accept_async() for _ in lengths]):
            ends.send(outgoing, [7 - lengths.index(len(outgoing.metadata))], outgoing.metadata)
            await outgoing

    async def main():
        return await asyncio.wait_for(asyncio.gather(serve(), *map(ask, range(4))), LIMIT)

    assert asyncio.run(main())[1:] == [noise(length).tobytes() for length in lengths]
    assert np.array_equal(ends.destinations[2][:4], ends.sources[2][:3:-1])


def test_long_metadata_arrives_whole_while_the_other_end_does_not_look(ends):
    texts = [noise(15 << 20, seed=seed).tobytes() for seed in range(3)]
    incomings = [ends.receiver.request([block], text) for block, text in enumerate(texts)]
    ends.receiver._tell(Kind.CANCEL, 99).wait(LIMIT)
    for text in texts:
        with ends.sender.accept(LIMIT) as outgoing:
            assert outgoing.metadata == text
            ends.send(outgoing, [0], text[::-1])
    assert [incoming.wait(LIMIT).metadata[::-1] for incoming in incomings] == texts


def test_requests_that_the_sender_has_no_room_for_fail_at_both_ends(ends):
    incomings = [ends.receiver.request([block], bytes(14 << 20)) for block in range(5)]
    with pytest.raises(netpath.PeerLostError):
        incomings[4].wait(LIMIT)
    with pytest.raises(kv.ProtocolError, match="accept.. them sooner"):
        ends.sender.accept(LIMIT)


@pytest.mark.parametrize("ready_first", [False, True])
def test_a_request_that_follows_a_stream_starts_only_when_that_is_ready(pair, ends, ready_first):
    cache = ends.receiver._cache
    keys = [region.create_key(write=True) for region in cache.regions]

    def request(kind, number):
        body = _request.encode(cache._layout, keys, np.zeros(1, np.uint64), b"%d" % number)
        pair.to_a.send(body, tag=tag_of(kind, number)).wait(LIMIT)

    if ready_first:
        pair.to_a.notify(notification_of(Kind.READY, 3)).wait(LIMIT)
    request(Kind.EARLY_REQUEST, 1)
    pair.to_a.send(b"", tag=tag_of(Kind.CANCEL, 1))
    request(Kind.REQUEST, 2)
    request(Kind.EARLY_REQUEST, 3)
    assert ends.sender.accept(LIMIT).metadata == b"2"
    pair.to_a.notify(notification_of(Kind.READY, 1)).wait(LIMIT)
    if not ready_first:
        with pytest.raises(netpath.WaitTimeoutError):
            ends.sender.accept(0.05)
        pair.to_a.notify(notification_of(Kind.READY, 3))
    assert ends.sender.accept(LIMIT).metadata == b"3"


def test_a_request_that_cannot_follow_its_stream_is_withdrawn(ends):
    with pytest.raises(netpath.UnsupportedError, match="no streams"):
        ends.receiver.request([0], b"first", after=0)
    ends.receiver.request([0], b"second")
    assert ends.sender.accept(LIMIT).metadata == b"second"


def test_a_failed_layer_reaches_the_receiver_though_the_sender_does_not_look(ends, caplog):
    incoming = ends.receiver.request([0])
    outgoing = ends.sender.accept(LIMIT)
    incoming._keys[2].close()
    with busy(ends.sender._peer._context):
        ends.send(outgoing, [0])
    with pytest.raises(kv.AbortedError, match="its keys were refused"):
        incoming.wait(LIMIT)
    ends.sender.close()
    assert "a request that nobody waited for failed" in caplog.text


def test_leaving_the_block_raises_a_failure_that_only_done_has_seen(pair, ends):
    incoming = ends.receiver.request([0])
    incoming._keys[2].close()
    with pytest.raises(kv.AbortedError), ends.sender.accept(LIMIT) as outgoing:
        with busy(pair.a):
            ends.send(outgoing, [0])
        ends.sender._wait(lambda: outgoing.done() or None, LIMIT, "the failure")


def test_a_request_can_be_empty(ends):
    incoming = ends.receiver.request([])
    ends.send(ends.sender.accept(LIMIT), [], b"all cached")
    assert incoming.wait(LIMIT).metadata == b"all cached" and incoming.views(0) == []


@pytest.mark.parametrize(
    "models, layers, reason",
    [
        (["big", "small"], [np.zeros(SHAPE, np.uint8)] * 3, "sender has 'big'.*receiver 'small'"),
        ("mm", [np.zeros(SHAPE, np.uint8)] * 2, "sender has 3 layers and the receiver 2"),
        ("mm", [np.zeros(SHAPE, np.int8)] * 3, "'uint8'.* at the sender and 'int8'"),
        ("mm", [np.zeros((8, 2, 16, 4), np.uint8)] * 3, r"\[2, 4, 16\].*\[2, 16, 4\]"),
    ],
    ids=["model", "layers", "dtype", "shape"],
)
def test_a_mismatch_raises_at_both_ends(pair, models, layers, reason):
    ends = Ends(pair, destinations=layers, models=models)
    incoming = ends.receiver.request([0])
    with pytest.raises(kv.MismatchError, match=reason):
        ends.sender.accept(LIMIT)
    pair.a.close()
    with pytest.raises(kv.MismatchError, match=reason):
        incoming.wait(LIMIT)


def test_bad_arguments_are_refused(pair, ends):
    ends.receiver.request([0, 1])
    outgoing = ends.sender.accept(LIMIT)
    outgoing.send_layer(0, [0, 1])
    layer = np.zeros(SHAPE)
    for attempt, reason in (
        (lambda: kv.PagedCache(pair.a, [layer, layer.T], model="m"), "not contiguous"),
        (lambda: kv.PagedCache(pair.a, [], model="m"), "at least one layer"),
        (lambda: kv.PagedCache(pair.a, [layer], model=""), "identifies the model"),
        (lambda: kv.PagedCache(pair.a, [layer], model="m", block_axis=4), "no axis 4"),
        (lambda: kv.Sender(pair.to_a, kv.PagedCache(pair.a, [layer], model="m")), "different"),
        (lambda: ends.receiver.request([8]), "no block 8; the cache has 8"),
        (lambda: ends.receiver.request([3, 3]), "twice"),
        (lambda: ends.receiver.request([[3]]), "must be a list"),
        (lambda: ends.receiver.request([3], bytes(17 << 20)), "exceed the limit"),
        (lambda: outgoing.send_layer(3, [0, 1]), "no layer 3"),
        (lambda: outgoing.send_layer(1, [0]), "wants 2 blocks, not 1"),
        (lambda: outgoing.send_layer(0, [0, 1]), "sent already"),
        (outgoing.finish, "layer 1 was not sent"),
    ):
        with pytest.raises(netpath.ArgumentError, match=reason):
            attempt()


def test_the_sender_s_exception_reaches_the_receiver(ends):
    incoming = ends.receiver.request([0])
    with pytest.raises(RuntimeError), ends.sender, ends.sender.accept(LIMIT) as outgoing:
        outgoing.send_layer(0, [0])
        raise RuntimeError("out of\x1b memory")
    with pytest.raises(kv.AbortedError, match=r"the sender gave up: out of\? memory"):
        incoming.wait(LIMIT)


def test_nothing_lands_after_a_request_is_closed(ends):
    first = ends.receiver.request([0])
    late = ends.sender.accept(LIMIT)
    first.close()
    with pytest.raises(kv.AbortedError, match="the receiver gave up"):
        ends.send(late, [1])
        late.wait(LIMIT)
    late.close()
    assert not np.any(ends.destinations)

    second = ends.receiver.request([0])
    ends.send(ends.sender.accept(LIMIT), [2])
    second.wait(LIMIT)
    assert np.array_equal(ends.destinations[0][0], ends.sources[0][2])


def test_a_dead_sender_fails_the_request(remote):
    cache = kv.PagedCache(remote.context, [np.zeros(SHAPE)], model="m")
    incoming = kv.Receiver(remote.peer, cache).request([0])
    remote.process.kill()
    with pytest.raises(netpath.PeerLostError, match="lost remote at .*may have been killed"):
        incoming.wait(LIMIT)
    assert incoming.done()


@pytest.mark.parametrize("awaited", [False, True], ids=["blocking", "asyncio"])
def test_a_frozen_sender_fails_the_request_but_a_slow_one_does_not(remote, awaited):
    async def wait(incoming):
        await incoming

    with netpath.Context(timeout=2) as context:
        cache = kv.PagedCache(context, [np.zeros(SHAPE)], model="m")
        incoming = kv.Receiver(context.connect(remote.address, LIMIT), cache).request([0])
        with pytest.raises(netpath.WaitTimeoutError):
            incoming.wait(4)
        remote.stop()
        with pytest.raises(netpath.PeerTimeoutError):
            if awaited:
                asyncio.run(asyncio.wait_for(wait(incoming), LIMIT))
            else:
                incoming.wait(LIMIT)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_request_s_keys_cover_its_blocks_and_no_other_byte(pair, axis):
    destinations = [np.zeros(shape, np.uint8) for shape in ((4, 4, 4, 2), (5, 5, 5, 1))]
    ends = Ends(pair, [each.copy() for each in destinations], destinations, axes=(axis, axis))
    one = pair.a.register(bytearray(b"\1"))
    for blocks in ([], [3, 0]):
        ends.receiver.request(blocks)
        keys = ends.sender.accept(LIMIT)._request.keys
        for key, destination in zip(keys, destinations, strict=True):
            expected = np.zeros_like(destination)
            np.moveaxis(expected, axis, 0)[blocks] = 1
            for offset, covered in enumerate(expected.ravel()):
                with contextlib.nullcontext() if covered else pytest.raises(netpath.AccessError):
                    pair.to_b.write(netpath.Descriptors(one, key, 0, offset)).wait(LIMIT)
            assert np.array_equal(destination, expected)
            with pytest.raises(netpath.AccessError):
                pair.to_b.read(netpath.Descriptors(one, key)).wait(LIMIT)


@pytest.mark.parametrize("end", ["finished", "closed", "aborted"])
def test_a_request_s_keys_end_with_it(pair, ends, end):
    incoming = ends.receiver.request([0])
    outgoing = ends.sender.accept(LIMIT)
    if end == "finished":
        ends.send(outgoing, [0])
    else:
        (incoming if end == "closed" else outgoing).close()
    with contextlib.nullcontext() if end == "finished" else pytest.raises(netpath.Error):
        incoming.wait(LIMIT)
    # The next request for the same block does not bring the old keys back.
    ends.receiver.request([0])
    before = np.copy(ends.destinations)
    for key in outgoing._request.keys:
        with pytest.raises(netpath.AccessError):
            pair.to_b.write(netpath.Descriptors(pair.a.register(b"late"), key)).wait(LIMIT)
    assert np.array_equal(ends.destinations, before)


def test_a_block_belongs_to_one_request_at_a_time(pair, ends):
    other = kv.Receiver(pair.b.connect(pair.address, LIMIT), ends.receiver._cache)
    first = ends.receiver.request([0, 1])
    ends.receiver.request([4])
    for receiver in (ends.receiver, other):
        with pytest.raises(netpath.ArgumentError, match="block 1 belongs to an open request"):
            receiver.request([2, 1])
    pair.a.close()
    with pytest.raises(netpath.PeerLostError):
        first.wait(LIMIT)
    assert not other.request([2, 1, 4]).done()


@pytest.mark.parametrize("side", ["sources", "destinations"])
def test_a_layer_that_has_moved_fails_the_request(pair, side):
    ends = Ends(pair, *([torch.zeros(SHAPE) for _ in range(3)] for _ in range(2)))
    incoming = ends.receiver.request([0])
    getattr(ends, side)[1].data = torch.zeros(SHAPE)
    errors = [netpath.MovedError, kv.AbortedError][:: 1 if side == "sources" else -1]
    with pytest.raises(errors[0]), ends.sender.accept(LIMIT) as outgoing:
        ends.send(outgoing, [0])
    with pytest.raises(errors[1], match="has left the memory"):
        incoming.wait(LIMIT)


@pytest.mark.parametrize("error", [netpath.MovedError, netpath.ClosedError])
def test_a_layer_that_cannot_start_reaches_the_receiver_without_a_close(pair, error):
    ends = Ends(pair, *([torch.zeros(SHAPE) for _ in range(3)] for _ in range(2)))
    incoming = ends.receiver.request([0])
    outgoing = ends.sender.accept(LIMIT)
    if error is netpath.MovedError:
        ends.sources[1].data = torch.zeros(SHAPE)
    else:
        ends.sender._cache.regions[1].close()
    with pytest.raises(error):
        outgoing.send_layer(1, [0])
    with pytest.raises(kv.AbortedError):
        incoming.wait(LIMIT)


@pytest.mark.parametrize(
    "message, reason",
    [
        (b"hello", "no KV message"),
        (0, "no KV message"),
        (tag_of(Kind.FINISH, 1) + (1 << 52), "version 3"),
        (tag_of(15, 1), "unknown kind"),
        (tag_of(Kind.REQUEST, 1), "unexpected REQUEST"),
        (tag_of(Kind.LAYER, 1), "unexpected LAYER"),
        (tag_of(Kind.FINISH, 2), "unexpected FINISH"),
        (notification_of(Kind.FINISH, 1), "unexpected FINISH"),
        (notification_of(Kind.LAYER, 1, struct.pack("<I", 3)), "does not exist"),
        (notification_of(Kind.LAYER, 1, struct.pack("<I", 0)), "0 bytes of layer 0, not 128"),
    ],
    ids=range(10),
)
def test_the_receiver_checks_what_it_gets(pair, ends, message, reason):
    incoming = ends.receiver.request([0])
    if isinstance(message, int):
        pair.to_b.send(b"", tag=message)
    else:
        pair.to_b.notify(message)
    with pytest.raises(kv.ProtocolError, match=reason):
        incoming.wait(LIMIT)


@pytest.mark.parametrize(
    "change, block, reason",
    [
        ({"model": 5}, 0, "lacks a field"),
        ({"blocks": 2}, 0, "do not add up"),
        ({"blocks": -1}, 0, "do not add up"),
        ({"layers": []}, 0, "do not add up"),
        ({"keys": ["00"]}, 0, "unreadable key"),
        ({"keys": [None]}, 0, "unreadable key"),
        ({"layers": [["uint8", [8, 0], 0]]}, 0, "impossible"),
        ({"layers": [["uint8", [8, 1 << 70], 0]]}, 0, "impossible"),
        ({"layers": [["uint8", [8, 128], 2]]}, 0, "impossible"),
        ({}, 8, "outside its own cache"),
    ],
)
def test_the_sender_checks_what_it_gets(pair, ends, change, block, reason):
    key = pair.b.allocate(SHAPE).create_key(write=True).export().hex()
    header = {"model": "m", "layers": [["uint8", SHAPE, 0]], "keys": [key], "blocks": 1}
    text = json.dumps({**header, **change}).encode()
    body = struct.pack("<I", len(text)) + text + struct.pack("<Q", block)
    pair.to_a.send(body, tag=tag_of(Kind.REQUEST, 1))
    with pytest.raises(kv.ProtocolError, match=reason):
        ends.sender.accept(LIMIT)
    with pytest.raises(netpath.PeerLostError):
        pair.to_a.receive(LIMIT)


def test_a_damaged_request_raises_nothing_else(pair):
    cache = kv.PagedCache(pair.b, [np.zeros(SHAPE)], model="m")
    keys = [cache.regions[0].create_key(write=True)]
    body = _request.encode(cache._layout, keys, np.arange(3, dtype=np.uint64), b"")
    variants = [body[:length] for length in range(len(body))]
    for position in range(len(body)):
        variants += [body[:position] + bytes([c]) + body[position + 1 :] for c in b'\0\xff"[9-.']
    refused = 0
    for variant in variants:
        try:
            _request.decode(variant)
        except kv.ProtocolError:
            refused += 1
    assert refused > len(body)
