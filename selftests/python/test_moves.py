# SPDX-License-Identifier: MIT
"""Registered objects that leave their memory, or try to."""

import concurrent.futures
import copy
import ctypes
import gc
import mmap
import pickle
import threading
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
import torch.multiprocessing
from support import LIMIT, OnlyDLPack, busy, key_to

import netpath
from netpath import Descriptors, MovedError, Spans
from netpath.store import name_key

COUNT = 10_000


def queue(tensor):
    """What a multiprocessing queue does with a tensor."""
    return pickle.loads(ForkingPickler.dumps(tensor))


# These free the memory.
FREEING = {
    "share_memory_": lambda tensor: tensor.share_memory_(),
    "share a view": lambda tensor: tensor[:1].share_memory_(),
    "queue": queue,
    "free the storage": lambda tensor: tensor.untyped_storage().resize_(0),
    "grow the storage": lambda tensor: tensor.untyped_storage().resize_(2 * tensor.nbytes),
}
# These leave it to the region.
LEAVING = {
    "set_": lambda tensor: tensor.set_(tensor.clone()),
    "set_ to nothing": lambda tensor: tensor.set_(),
    "data": lambda tensor: setattr(tensor, "data", tensor.clone()),
    "offset": lambda tensor: tensor.set_(tensor.untyped_storage(), 1, tensor.shape),
    "shrink": lambda tensor: tensor.resize_(0),
}
MOVES = FREEING | LEAVING


def ones(count=COUNT):
    return torch.ones(count + 1)[:count]


@pytest.mark.parametrize("move", MOVES)
def test_nothing_succeeds_at_either_end_after_a_move(pair, move):
    tensor, other = ones(), torch.zeros(COUNT)
    region, theirs = pair.a.register(tensor), pair.b.register(other)
    ours, remote = Descriptors(region, key_to(theirs)), Descriptors(theirs, key_to(region))
    MOVES[move](tensor)
    # Whatever was freed is likely to be among these.
    bystanders = [torch.full((COUNT + 1,), 7.0) for _ in range(20)]
    for attempt in (
        lambda: pair.to_b.write(ours),
        lambda: pair.to_b.read(ours),
        lambda: region.create_key(read=True),
        lambda: region.put(b"x"),
        region.get,
        region.as_torch,
    ):
        with pytest.raises(MovedError, match="register the tensor again"):
            attempt()
    for start in (pair.to_a.write, pair.to_a.read):
        with pytest.raises(netpath.AccessError):
            start(remote, notification=b"done").wait(LIMIT)
    assert not other.any() and all((each == 7).all() for each in bystanders)
    with pytest.raises(netpath.WaitTimeoutError):
        pair.to_b.receive(0)
    region.close()


@pytest.mark.parametrize("move", ["share_memory_", "queue", "data", "set_"])
def test_a_tensor_can_be_registered_again_after_a_move(pair, move):
    tensor, other = ones(), torch.zeros(COUNT)
    pair.a.register(tensor).create_key(read=True)
    MOVES[move](tensor)
    pair.write(tensor, other).wait(LIMIT)
    assert (other == 1).all()


def test_a_move_ends_the_keys_of_regions_that_were_dropped(pair):
    tensor = ones()
    keys = [key_to(context.register(tensor)) for context in (pair.a, pair.b, pair.b)]
    gc.collect()
    tensor.share_memory_()
    for peer, key in zip((pair.to_a, pair.to_b, pair.to_b), keys, strict=True):
        with pytest.raises(netpath.AccessError, match="does not know the key"):
            peer.write(Descriptors(peer._context.allocate(8), key)).wait(LIMIT)


@pytest.mark.parametrize("direction", ["write", "read"])
@pytest.mark.parametrize("move", ["share_memory_", "free the storage", "data"])
def test_a_transfer_in_flight_fails_and_has_its_memory_until_then(remote, move, direction):
    tensor = ones(remote.LENGTH // 8)
    storage, address = tensor.untyped_storage(), tensor.data_ptr()
    region = remote.context.register(tensor)
    remote.stop()
    transfer = getattr(remote.peer, direction)(Descriptors(region, remote.key))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        moving = pool.submit(MOVES[move], tensor)
        try:
            with pytest.raises(MovedError):
                while True:
                    region.get(0, 1)
            assert storage.data_ptr() == address or transfer.done()
        finally:
            remote.resume()
        moving.result(LIMIT)
    with pytest.raises(MovedError):
        transfer.wait(LIMIT)
    assert remote.peer.notify(b"").wait(LIMIT).bytes == 0


@pytest.mark.parametrize("move", ["share_memory_", "free the storage", "data"])
def test_a_peer_that_keeps_writing_fails_from_the_move_on(pair, move):
    tensor = ones(1 << 20)
    ranges = Descriptors(pair.a.allocate(tensor.nbytes), key_to(pair.b.register(tensor)))
    pair.to_b.write(ranges).wait(LIMIT)
    with busy(pair.a):
        during = [pair.to_b.write(ranges) for _ in range(8)]
        MOVES[move](tensor)
        bystanders = [torch.full((1 + (1 << 20),), 7.0) for _ in range(4)]
    with pytest.raises(netpath.AccessError):
        pair.to_b.write(ranges).wait(LIMIT)
    for transfer in during:
        transfer.cancel()
    pair.b.close()
    assert all((each == 7).all() for each in bystanders)


def test_a_tensor_that_returns_to_its_memory_works_again(pair):
    tensor, other = torch.nn.Parameter(torch.ones(8)), torch.zeros(8)
    ranges = Descriptors(pair.b.register(other), key_to(pair.a.register(tensor)))
    original, tensor.data = tensor.data, torch.zeros(8)
    tensor.data = original
    pair.to_a.read(ranges).wait(LIMIT)
    assert (other == 1).all()


@pytest.mark.parametrize(
    "wrap",
    [lambda x: x, OnlyDLPack, torch.utils.dlpack.to_dlpack],
    ids=["torch", "dlpack", "capsule"],
)
@pytest.mark.parametrize(
    "grow",
    [
        lambda tensor: tensor.resize_(2 * COUNT),
        lambda tensor: torch.ones(2 * COUNT, out=tensor[:0]),
        lambda tensor: torch.empty(0).set_(tensor.untyped_storage(), 0, (2 * COUNT,)),
        lambda tensor: torch.ops.inductor.resize_storage_bytes_(tensor, 0),
        lambda tensor: torch.utils.swap_tensors(tensor, torch.ones(1)),
    ],
    ids=["resize_", "out", "set_", "compiled", "swap"],
)
def test_other_moves_are_refused_until_the_last_region_is_closed(pair, wrap, grow):
    tensor = torch.ones(COUNT)
    address = tensor.data_ptr()
    with pair.a.register(wrap(tensor)):
        pair.b.register(tensor).close()
        with pytest.raises(RuntimeError, match="not resizable|has weakref"):
            grow(tensor)
        assert tensor.resize_(COUNT).data_ptr() == address
    gc.collect(0)
    grow(tensor)
    assert not vars(tensor.untyped_storage())


@pytest.mark.parametrize(
    "wrap",
    [
        OnlyDLPack,
        torch.utils.dlpack.to_dlpack,
        lambda tensor: tensor.numpy()[1:],
        lambda tensor: memoryview(tensor.numpy()),
        lambda tensor: OnlyDLPack(tensor.numpy()),
    ],
    ids=["dlpack", "capsule", "numpy", "memoryview", "dlpack of numpy"],
)
def test_a_tensor_is_found_behind_what_was_made_of_it(pair, wrap):
    tensor = ones()
    region = pair.b.register(wrap(tensor))
    key = key_to(region)
    tensor.share_memory_()
    with pytest.raises(MovedError):
        region.get()
    with pytest.raises(netpath.AccessError, match="does not know the key"):
        pair.to_b.write(Descriptors(pair.a.allocate(8), key)).wait(LIMIT)


def test_what_moves_nothing_leaves_the_region_working(pair):
    tensor, other = torch.zeros(COUNT).share_memory_(), torch.zeros(COUNT)
    ranges = Descriptors(pair.a.register(tensor), key_to(pair.b.register(other)))
    queue(tensor.share_memory_()).fill_(3)
    for clone in (copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
        assert clone.resize_(2 * COUNT).share_memory_().is_shared()
    tensor.unsqueeze_(0).requires_grad_()
    pair.to_b.write(ranges).wait(LIMIT)
    assert (other == 3).all()


def test_shared_memory_moves_again_under_the_other_strategy(pair, monkeypatch):
    tensor = torch.ones(8).share_memory_()
    region = pair.a.register(tensor)
    # The real call would start PyTorch's daemon.
    monkeypatch.setattr(torch.UntypedStorage, "_share_filename_cpu_", lambda _: region.get())
    monkeypatch.setattr(torch.multiprocessing, "_sharing_strategy", "file_system")
    with pytest.raises(MovedError):
        tensor.share_memory_()


@pytest.mark.parametrize("kind", ["as_numpy", "as_torch"])
def test_a_region_s_view_keeps_the_tensor_in_place(pair, kind):
    tensor = ones()
    with pair.a.register(tensor) as region:
        view = getattr(region, kind)()
        with pytest.raises(netpath.BusyError, match="delete the view"):
            tensor.share_memory_()
        assert region.get(0, 4) == np.float32(1).tobytes()
    with pytest.raises(netpath.BusyError, match="delete the view"):
        tensor.untyped_storage().resize_(0)
    del view
    assert tensor.share_memory_().is_shared()


def test_a_context_that_ends_lets_go_of_its_tensors():
    closed, collected = torch.ones(8), torch.ones(8)
    with netpath.Context() as context:
        context.register(closed)
    netpath.Context().register(collected).create_key(read=True)
    gc.collect()
    collected.share_memory_()
    assert closed.resize_(COUNT).numel() == COUNT and collected.is_shared()


def test_a_tensor_without_its_storage_is_refused(pair):
    for size in (0, 8):
        tensor = torch.ones(8)
        tensor.untyped_storage().resize_(size)
        with pytest.raises(netpath.ArgumentError, match="no memory for its elements"):
            pair.a.register(tensor)


@pytest.mark.parametrize(
    "wrap",
    [lambda x: x, lambda x: x[1:], memoryview, OnlyDLPack, lambda x: x.__dlpack__()],
    ids=["array", "view", "memoryview", "dlpack", "capsule"],
)
def test_an_array_cannot_be_resized(pair, wrap):
    array = np.zeros(8)
    with pair.a.register(wrap(array)), pytest.raises(ValueError, match="cannot resize"):
        array.resize(COUNT, refcheck=False)
    array.resize(COUNT, refcheck=False)


@pytest.mark.parametrize(
    "wrap",
    [lambda x: x, lambda x: np.ndarray(8, np.uint8, x), lambda x: np.frombuffer(x, np.uint8)],
    ids=["itself", "ndarray", "frombuffer"],
)
def test_a_buffer_cannot_be_resized_or_closed(pair, wrap):
    grown, mapped = bytearray(8), mmap.mmap(-1, 8)
    with pair.a.register(wrap(grown)), pair.a.register(wrap(mapped)):
        for attempt in (grown.clear, mapped.close, lambda: mapped.resize(1 << 20)):
            with pytest.raises(BufferError):
                attempt()
    grown.clear()
    mapped.close()


@pytest.mark.parametrize(
    "make, move",
    [
        (ctypes.c_uint8 * 8, lambda memory: ctypes.resize(memory, 1 << 20)),
        (lambda: np.zeros(8), lambda array: array.__setstate__(np.ones(COUNT).__reduce__()[2])),
    ],
    ids=["ctypes", "setstate"],
)
def test_a_move_that_nothing_can_stop_is_noticed(pair, make, move):
    memory = make()
    region = pair.b.register(memory)
    key = key_to(region)
    move(memory)
    with pytest.raises(MovedError):
        region.get()
    with pytest.raises(netpath.AccessError):
        pair.to_b.write(Descriptors(pair.a.allocate(8), key)).wait(LIMIT)


@pytest.mark.parametrize("move", ["share_memory_", "free the storage", "data"])
def test_stores_and_checkpoints_refuse_a_tensor_that_has_moved(tmp_path, move):
    tensor, keys = ones(), [name_key("block")]
    with netpath.Context() as context:
        store, log = (
            netpath.Store(context, tmp_path, capacity=64 << 20),
            netpath.Checkpointer(context),
        )
        region = context.register(tensor)
        spans = Spans(region)
        log.add("tensor", region)
        store.put(keys, spans)
        log.commit(1)
        MOVES[move](tensor)
        for attempt in (
            lambda: store.put([name_key("other")], spans),
            lambda: store.get(keys, spans),
            lambda: log.commit(2),
            log.restore,
        ):
            with pytest.raises(MovedError):
                attempt()
        assert (store.stats().blocks, len(log.checkpoints())) == (1, 1)
        log.close()
        region.close()


@pytest.mark.parametrize("move", ["share_memory_", "data"])
def test_a_move_during_a_store_s_call_waits_for_it_or_fails_it(tmp_path, monkeypatch, move):
    tensor, keys = ones(), [name_key("block")]
    with netpath.Context() as context:
        store = netpath.Store(context, tmp_path, capacity=64 << 20)
        store.put(keys, Spans(context.register(torch.full((COUNT,), 5.0))))
        region, mover = (
            context.register(tensor),
            threading.Thread(target=MOVES[move], args=[tensor]),
        )
        get = netpath._native.store_get

        def move_and_get(*arguments):
            mover.start()
            with pytest.raises(MovedError):
                while True:
                    region.get(0, 1)
            return get(*arguments)

        monkeypatch.setattr(netpath._native, "store_get", move_and_get)
        if move == "data":
            with pytest.raises(MovedError):
                store.get(keys, Spans(region))
        else:
            assert store.get(keys, Spans(region)).found.all()
        mover.join()
    assert (tensor == (1 if move == "data" else 5)).all()
