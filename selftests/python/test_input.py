# SPDX-License-Identifier: MIT
"""Empty tensors, and numbers and secrets as programs and people have them."""

import datetime

import numpy as np
import pytest
import torch
from support import LIMIT, OnlyDLPack, key_to, noise

import netpath
from netpath import Descriptors, Spans, kv
from netpath.store import name_key
from netpath.vllm._cache import Cache, LayerSpec, Place

EMPTY = {
    "bytearray": bytearray,
    "numpy": lambda: np.ones((0, 4), np.float32),
    "numpy view": lambda: np.ones((4, 4))[::2, 4:],
    "torch": lambda: torch.ones(3, 0, dtype=torch.float16),
    "dlpack": lambda: OnlyDLPack(torch.ones(4, 4).t()[:0]),
}


@pytest.mark.parametrize("make", EMPTY.values(), ids=EMPTY)
def test_an_empty_tensor_moves_with_the_others(pair, make):
    source, destination = noise(100), np.zeros(100, np.uint8)
    ours = [pair.a.register(each) for each in (make(), source)]
    keys = [key_to(pair.b.register(each)) for each in (make(), destination)]
    assert pair.to_b.write(Descriptors(ours, keys), checksum=True).wait(LIMIT).bytes == 100
    assert np.array_equal(source, destination)

    alone = Descriptors(ours[0], keys[0])
    assert pair.to_b.read(alone).wait(LIMIT).bytes == 0
    pair.to_b.write(alone, notification=b"n", checksum=True).wait(LIMIT)
    assert pair.to_a.receive(LIMIT).data == b"n"
    with pytest.raises(netpath.ArgumentError):
        pair.to_b.write(Descriptors(ours[1], keys[0], length=1))

    ours[0].put(b"")
    assert ours[0].get() == b""
    assert ours[0].as_numpy().shape == ours[0].as_torch().shape == ours[0].shape
    ours[0].close()


@pytest.mark.parametrize("served", [False, True])
def test_empty_tensors_are_stored(pair, tmp_path, served):
    keys, data, back = [name_key("empty"), name_key("mixed")], noise(100), np.zeros(100, np.uint8)
    with netpath.Context(timeout=LIMIT) as owner:
        store = netpath.Store(owner, tmp_path, capacity="1MiB")
        context = pair.a if served else owner
        if served:
            store = netpath.Store.connect(context, f"127.0.0.1:{store.serve('127.0.0.1:0')}")
        empty = context.allocate((0, 4), "float32")
        store.put(keys[:1], Spans(empty))
        store.put(keys[1:], Spans([empty, context.register(data), empty]))
        assert store.get(keys[:1], Spans(empty)).found.all()
        assert store.get(keys[1:], Spans([context.register(back), empty])).found.all()
    assert np.array_equal(data, back)
    assert dict(netpath.Store(pair.b, tmp_path).blocks()) == {keys[0]: 0, keys[1]: 100}


@pytest.mark.parametrize("length", [0, 100])
@pytest.mark.parametrize("standby", [False, True])
def test_empty_tensors_are_checkpointed(pair, tmp_path, length, standby):
    def add(log, context, state):
        log.add("opaque", context.register(torch.empty(0)))
        log.add("state", context.register(state))
        log.add("paged", context.register(np.ones((3, 0))), "paged")
        log.add("immutable", context.allocate(0), "immutable")

    state, restored = noise(length), np.zeros(length, np.uint8)
    with netpath.Context(timeout=LIMIT) as owner:
        log = disk = netpath.Checkpointer(owner, tmp_path / "log", keep=1, silence=LIMIT)
        if standby:
            log = netpath.Checkpointer.connect(pair.a, f"127.0.0.1:{disk.serve('127.0.0.1:0')}")
        add(log, pair.a if standby else owner, state)
        for epoch in (1, 2, 3):
            state += 1
            log.mark("paged", [])
            assert log.commit(epoch).bytes == length
        disk.compact()
    log = netpath.Checkpointer(pair.b, tmp_path / "log")
    add(log, pair.b, restored)
    assert log.restore().epoch == 3 and np.array_equal(state, restored)
    assert [each.length for each in log.regions()] == [0, length, 0, 0]
    assert not log.commit(4).full


@pytest.mark.parametrize("shape", [(2, 8, 0), (0, 8, 4), (2, 0, 4), (0,)], ids=str)
def test_a_cache_may_have_an_empty_layer(pair, tmp_path, shape):
    def cache_of(context, layer):
        return kv.PagedCache(context, [torch.empty(shape), layer], model="m", block_axis=np.int8(1))

    source, destination = noise(2, 8, 4), np.zeros((2, 8, 4), np.uint8)
    ours, theirs = cache_of(pair.a, source), cache_of(pair.b, destination)
    sender, receiver = kv.Sender(pair.to_b, ours), kv.Receiver(pair.to_a, theirs)
    with receiver.request([7, 0]) as incoming, sender.accept(LIMIT) as outgoing:
        for layer in range(2):
            outgoing.send_layer(layer, [1, 2])
        outgoing.finish()
        arrival = incoming.wait(LIMIT)
    assert (arrival.path, arrival.bytes) == ("tcp", 16)
    assert {view.numel() for view in incoming.views(0)} == {0}

    store = netpath.Store(pair.b, tmp_path)
    store.put([name_key("k")], theirs.spans([7]))
    assert store.get([name_key("k")], theirs.spans([3])).found.all()
    assert np.array_equal(destination[:, [7, 0, 3]], source[:, [1, 2, 1]])


def test_an_empty_layer_does_not_fit_a_full_one(pair):
    sender = kv.Sender(pair.to_b, kv.PagedCache(pair.a, [noise(8, 4)], model="m"))
    receiver = kv.Receiver(pair.to_a, kv.PagedCache(pair.b, [noise(8, 0)], model="m"))
    incoming = receiver.request([1])
    for wait in (sender.accept, incoming.wait):
        with pytest.raises(kv.MismatchError, match=r"of 4 bytes at the sender.* of 0 bytes"):
            wait(LIMIT)


def test_the_connector_leaves_empty_layers_out(pair):
    def layout_of(layers):
        specs = {name: LayerSpec(tensor, 0, "kernel", 4, 2) for name, tensor in layers.items()}
        return Cache(pair.a, specs, {}, Place(0, 1, 0, 1), groups=1, block_count=8).layout

    full = {"b": torch.zeros(8, 2, 4, 4)}
    assert layout_of({"a": torch.tensor([]), **full, "c": torch.zeros(8, 0, 4, 4)}) == layout_of(
        full
    )


@pytest.mark.parametrize(
    "timeout",
    [
        np.float32(1 / 64),
        np.array([1 / 64]),
        torch.tensor(1 / 64),
        datetime.timedelta(seconds=1 / 64),
        np.timedelta64(15625000, "ns"),
        "15.625 ms",
    ],
    ids=repr,
)
def test_timeouts_of_any_kind(pair, timeout):
    with pytest.raises(netpath.WaitTimeoutError, match=r"waited 0\.015625 s"):
        pair.to_a.receive(timeout)
    standby = netpath.Checkpointer(pair.a, silence=timeout)
    standby.serve("127.0.0.1:0")
    with pytest.raises(netpath.WaitTimeoutError, match=r"waited 0\.015625 s"):
        standby.wait(timeout)


@pytest.mark.parametrize("kind", [np.int64, np.uint32, np.float32, torch.tensor, float, str])
def test_sizes_and_counts_of_any_kind(pair, tmp_path, kind):
    with netpath.Context(lanes=kind(5), workers=kind(1), timeout=kind(LIMIT)) as context:
        assert context.connect(pair.address, kind(LIMIT)).info().lanes >= 5
        assert context.allocate(kind(12)).shape == (12,)
        store = netpath.Store(context, tmp_path, capacity=kind(1 << 20), depth=kind(2))
        assert store.stats().capacity == 1 << 20


def test_sizes_with_units_and_shapes_in_arrays(pair, tmp_path):
    assert netpath.Store(pair.a, tmp_path, capacity="1.5 GiB").stats().capacity == 3 << 29
    assert pair.a.allocate("1Ki", "float32").shape == (256,)
    assert pair.a.allocate(np.array([2, 3])).shape == pair.a.allocate(torch.tensor([2, 3])).shape
    with pytest.raises(netpath.ArgumentError, match="not a whole number of float32"):
        pair.a.allocate("6 B", "float32")


@pytest.mark.parametrize(
    "bad",
    [np.float32("nan"), np.int8(-1), np.ones(2), torch.tensor(1j), "soon", "1\0", "\udc80"],
    ids=ascii,
)
@pytest.mark.parametrize("option", ["timeout", "lanes", "pool_size"])
def test_what_is_no_number_is_named(option, bad):
    with pytest.raises(netpath.ArgumentError, match=f"{option} must be"):
        netpath.Context(**{option: bad})


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"path": "rdma", "traffic_class": 256}, "256 is not a traffic class; use one up to 255"),
        ({"path": "rdma", "traffic_class": -1}, "traffic_class must be"),
        ({"traffic_class": 104}, "only the rdma path has a traffic class"),
    ],
)
def test_a_bad_traffic_class_is_refused(options, said):
    with pytest.raises(netpath.ArgumentError, match=said):
        netpath.Context(**options)


def test_a_secret_in_bytes_and_addresses_with_line_ends():
    with netpath.Context(secret="s\xe9", advertise=" 127.0.0.1\n") as server:
        port = server.listen(" 127.0.0.1:0\r\n")
        assert server.addresses() == [f"127.0.0.1:{port}"]
        with netpath.Context(secret="s\xe9\n".encode(), name="client") as client:
            client.connect(f"\t127.0.0.1:{port}\n", LIMIT)
            assert server.accept(LIMIT).info().name == "client"
    with pytest.raises(netpath.ArgumentError, match=r"NUL byte.*NETPATH_SECRET_FILE"):
        netpath.Context(secret=b"a\0b")


def test_a_secret_that_was_read_from_a_file():
    with netpath.Context(secret="two words") as server:
        address = f"127.0.0.1:{server.listen('127.0.0.1:0')}"
        with netpath.Context(secret="\ufefftwo words \r\n", name="client") as client:
            client.connect(address, LIMIT)
            assert server.accept(LIMIT).info().name == "client"
    with pytest.raises(netpath.ArgumentError, match="empty or only white space"):
        netpath.Context(secret="\n")
