# SPDX-License-Identifier: MIT
"""Every call follows the current stream, and none breaks a graph capture.

These run on a GPU, and by run-double on the CUDA double.
"""

import asyncio
import contextlib
import gc
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpus import FRAMEWORKS, MOMENT
from support import LIMIT, Pair, key_to

import netpath
from netpath import Descriptors, Spans, kv

SIZE = 64 << 10
BLOCK = [bytes(32)]


@pytest.fixture(params=FRAMEWORKS)
def gpu(request):
    return request.param()


@pytest.fixture
def pair():
    with Pair("cuda:0") as made:
        yield made


def kv_ends(pair, source, destination):
    ours, theirs = (
        kv.PagedCache(context, [layer], model="m")
        for context, layer in ((pair.a, source), (pair.b, destination))
    )
    return kv.Sender(pair.to_b, ours), kv.Receiver(pair.to_a, theirs)


def elsewhere(function):
    """Call it in a thread whose current stream is the default one."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(function).result()


def test_copies_wait(gpu, pair):
    tensor = gpu.zeros(SIZE)
    region = pair.a.register(tensor)
    with gpu.late_fill(tensor, 7, MOMENT):
        assert region.get() == b"\7" * SIZE
    with gpu.late_fill(tensor, 8, MOMENT):
        region.put(b"\5" * SIZE)
    assert gpu.holds(tensor, 5)


def test_a_key_is_handed_out_only_when_the_memory_is_ready(gpu, pair):
    tensor, seen = gpu.zeros(SIZE), np.zeros(SIZE, np.uint8)
    region, local = pair.b.register(tensor), pair.a.register(seen)
    with gpu.late_fill(tensor, 7) as stall:
        key = region.create_key(read=True)
        assert not stall.ended
        threading.Timer(MOMENT, stall.end).start()
        pair.to_b.read(Descriptors(local, netpath.RemoteKey(key.export()))).wait(LIMIT)
    assert (seen == 7).all()


def test_transfers_wait_and_do_not_block(gpu, pair):
    tensor, host = gpu.zeros(SIZE), np.zeros(SIZE, np.uint8)
    ranges = Descriptors(pair.a.register(tensor), key_to(pair.b.register(host)))
    for move, late in ((pair.to_b.write, 7), (pair.to_b.read, 8)):
        with gpu.late_fill(tensor, late) as stall:
            transfer = move(ranges)
            time.sleep(MOMENT)
            assert not transfer.done() and not stall.ended
        transfer.wait(LIMIT)
    assert (host == 7).all() and gpu.holds(tensor, 7)


@pytest.mark.parametrize("kind", ["notification", "message"])
def test_announcements_wait_in_order_and_do_not_block(gpu, pair, kind):
    post = pair.to_b.notify if kind == "notification" else pair.to_b.send
    receive = pair.to_a.receive if kind == "notification" else pair.to_a.receive_message
    tensor = gpu.zeros(SIZE)
    pair.a.register(tensor)
    with gpu.late_fill(tensor, 7) as stall:
        post(b"first")
        elsewhere(lambda: post(b"second"))
        with pytest.raises(netpath.WaitTimeoutError):
            receive(MOMENT)
        assert not stall.ended
    assert [receive(LIMIT).data, receive(LIMIT).data] == [b"first", b"second"]


def test_no_call_waits_for_another_stream_or_if_told_not_to(gpu, pair, tmp_path):
    tensor = gpu.zeros(SIZE)
    region = pair.a.register(tensor)
    key, loose = region.create_key(read=True), pair.a.register(tensor)
    store, log = netpath.Store(pair.a, tmp_path), netpath.Checkpointer(pair.a)
    log.add("tensor", region)
    with gpu.late_fill(gpu.zeros(SIZE), 7) as stall:
        assert region.get(after=None) == bytes(SIZE)
        pair.to_b.send(key.export(after=None), after=None).wait(LIMIT)
        pair.to_b.notify(b"", after=None).wait(LIMIT)
        with gpu.new_stream():
            assert region.get() == bytes(SIZE)
            pair.to_b.send(key.export()).wait(LIMIT)
            store.put(BLOCK, Spans(region))
            assert store.get(BLOCK, Spans(region)).prefix == 1
            log.commit(1)
            log.restore()
            loose.close()
        assert not stall.ended


def test_a_store_waits(gpu, pair, tmp_path):
    tensor = gpu.zeros(SIZE)
    spans, store = Spans(pair.a.register(tensor)), netpath.Store(pair.a, tmp_path)
    with gpu.late_fill(tensor, 7, MOMENT):
        store.put(BLOCK, spans)
    with gpu.late_fill(tensor, 8, MOMENT):
        assert store.get(BLOCK, spans).prefix == 1
    assert gpu.holds(tensor, 7)


def test_a_primary_and_its_standby_wait(gpu, pair):
    state, spare = gpu.zeros(SIZE), gpu.zeros(SIZE)
    standby = netpath.Checkpointer(pair.a)
    standby.add("state", pair.a.register(spare))
    primary = netpath.Checkpointer.connect(pair.b, f"127.0.0.1:{standby.serve('127.0.0.1:0')}")
    primary.add("state", pair.b.register(state))
    primary.commit(1)
    with gpu.late_fill(state, 7, MOMENT):
        primary.commit(2)
    primary.close()
    standby.wait(LIMIT)
    with gpu.late_fill(spare, 8, MOMENT):
        standby.restore()
    assert gpu.holds(spare, 7)


def test_a_publisher_and_a_subscriber_wait(gpu):
    source, target = gpu.zeros(SIZE), gpu.zeros(SIZE)

    def receive():
        with gpu.late_fill(target, 8, MOMENT):
            return subscriber.receive({"a": target}, timeout=LIMIT)

    with (
        ThreadPoolExecutor() as pool,
        netpath.Context("cuda:0") as here,
        netpath.Context("cuda:0") as there,
    ):
        subscriber = netpath.Subscriber(there, "127.0.0.1:0")
        publisher = netpath.Publisher(here, [subscriber.address])
        with gpu.late_fill(source, 7, MOMENT):
            published = pool.submit(publisher.publish, {"a": source}, after=gpu.current())
            assert receive().version == published.result(LIMIT).version
    assert gpu.holds(target, 7)


def test_loading_waits(gpu, pair, tmp_path):
    import safetensors.numpy

    tensor = gpu.zeros(SIZE)
    safetensors.numpy.save_file({"a": np.full(SIZE, 7, np.uint8)}, tmp_path / "a.safetensors")
    with gpu.late_fill(tensor, 8, MOMENT):
        netpath.Directory(pair.a, tmp_path).load({"a": tensor})
    assert gpu.holds(tensor, 7)


def test_kv_ends_wait_and_do_not_block(gpu, pair):
    source, destination = gpu.zeros(2, SIZE), gpu.zeros(2, SIZE)
    sender, receiver = kv_ends(pair, source, destination)
    with gpu.late_fill(destination, 8) as stall:
        incoming = receiver.request([0, 1])
        with pytest.raises(netpath.WaitTimeoutError):
            sender.accept(MOMENT)
        assert not stall.ended
    outgoing = sender.accept(LIMIT)
    with gpu.late_fill(source, 7) as stall:
        outgoing.send_layer(0, [1, 0])
        outgoing.finish()
        with pytest.raises(netpath.WaitTimeoutError):
            incoming.wait(MOMENT)
        assert not stall.ended
    incoming.wait(LIMIT)
    assert gpu.holds(destination, 7)


def test_a_kv_request_holds_up_no_other(gpu, pair):
    destination = gpu.zeros(2, SIZE)
    sender, receiver = kv_ends(pair, gpu.zeros(2, SIZE), destination)
    with gpu.late_fill(destination, 8) as stall:
        receiver.request([0], b"late")
        elsewhere(lambda: receiver.request([1], b"prompt"))
        assert sender.accept(LIMIT).metadata == b"prompt" and not stall.ended


def test_a_coroutine_gives_its_stream_to_a_thread(gpu, pair, tmp_path):
    tensor, host = gpu.zeros(SIZE), np.zeros(SIZE, np.uint8)
    region, store = pair.a.register(tensor), netpath.Store(pair.a, tmp_path)
    ranges = Descriptors(region, key_to(pair.b.register(host)))

    async def main():
        with gpu.late_fill(tensor, 7, MOMENT):
            await asyncio.to_thread(store.put, BLOCK, Spans(region), after=gpu.current())
        with gpu.late_fill(tensor, 8, MOMENT):
            await asyncio.to_thread(store.get, BLOCK, Spans(region), after=gpu.record())
        assert gpu.holds(tensor, 7)
        with gpu.late_fill(tensor, 9, MOMENT):
            transfer = pair.to_b.write(ranges)
            with gpu.new_stream():
                await transfer

    asyncio.run(main())
    assert (host == 9).all()


def test_a_transfer_keeps_its_event(gpu, pair):
    tensor = gpu.zeros(SIZE)
    with gpu.late_fill(tensor, 7):
        event = gpu.record()
        transfer, kept = pair.to_b.notify(b"", after=event), weakref.ref(event)
        del event
        assert kept() is not None
    transfer.wait(LIMIT)


@pytest.mark.parametrize("what", ["region", "context"])
def test_closing_keeps_the_tensor_until_its_kernels_end(gpu, what):
    tensor = gpu.zeros(SIZE)
    with netpath.Context("cuda:0") as context:
        region = context.register(tensor)
        with gpu.late_fill(tensor, 7, MOMENT) as stall:
            (region if what == "region" else context).close()
            assert stall.ended


def test_ctrl_c_ends_a_wait_and_closing_then_waits_for_no_stream(gpu, pair):
    tensor = gpu.zeros(SIZE)
    region = pair.a.register(tensor)
    with gpu.late_fill(tensor, 7) as stall:
        with pytest.raises(KeyboardInterrupt), region:
            main = threading.get_ident()
            threading.Timer(MOMENT, signal.pthread_kill, (main, signal.SIGINT)).start()
            region.get()
            time.sleep(LIMIT)
        assert not stall.ended


def test_calls_on_a_capturing_stream_are_refused_and_touch_nothing(gpu, pair, tmp_path):
    source, destination = gpu.zeros(2, SIZE), gpu.zeros(2, SIZE)
    sender, receiver = kv_ends(pair, source, destination)
    incoming, outgoing = receiver.request([0]), sender.accept(LIMIT)
    region, loose = pair.a.register(source), pair.a.register(source)
    ranges = Descriptors(region, key_to(pair.b.register(destination)))
    key = region.create_key(read=True)
    store, log = netpath.Store(pair.a, tmp_path), netpath.Checkpointer(pair.a)
    log.add("source", region)
    log.commit(1)
    calls = [
        lambda: pair.to_b.write(ranges),
        lambda: pair.to_b.read(ranges),
        lambda: pair.to_b.write(ranges, after=gpu.current()),
        lambda: pair.to_b.write(ranges, after=gpu.record()),
        lambda: pair.to_b.notify(b""),
        lambda: pair.to_b.send(b""),
        lambda: region.put(b"\1"),
        region.get,
        key.export,
        lambda: store.put(BLOCK, Spans(region)),
        lambda: store.get(BLOCK, Spans(region)),
        lambda: log.commit(2),
        log.restore,
        lambda: receiver.request([1]),
        lambda: outgoing.send_layer(0, [0]),
        loose.close,
        sender._cache.close,
        pair.a.close,
    ]
    with gpu.capture():
        for call in calls:
            with pytest.raises(netpath.BusyError, match="being captured"):
                call()

    assert loose.get() == bytes(2 * SIZE)
    assert (store.prefix(BLOCK), len(log.checkpoints()), receiver._last_number) == (0, 1, 1)
    outgoing.send_layer(0, [0])
    outgoing.finish()
    incoming.wait(LIMIT)
    sender._cache.close()
    with pytest.raises(netpath.ClosedError):
        sender._cache.regions[0].get()


def test_work_goes_on_beside_a_capture(gpu, pair, tmp_path):
    source, destination = gpu.zeros(SIZE), gpu.zeros(SIZE)
    store, log = netpath.Store(pair.a, tmp_path), netpath.Checkpointer(pair.a)
    region = pair.a.register(source)
    log.add("source", region)
    earlier = gpu.record()

    def work():
        region.put(b"\7" * SIZE)
        store.put(BLOCK, Spans(region), after=earlier)
        log.commit(1)
        pair.to_b.write(Descriptors(region, key_to(target))).wait(LIMIT)

    assert pair.to_b.info().tx_path is None  # no lane is open yet
    with gpu.capture():
        target = pair.b.register(destination)
        elsewhere(work)
        key = netpath.RemoteKey(target.create_key(read=True).export(after=None))
        pair.to_b.read(Descriptors(region, key), after=None).wait(LIMIT)
    assert gpu.holds(destination, 7) and gpu.holds(source, 7)


@pytest.mark.parametrize("how", ["collected", "closed by another thread"])
def test_letting_go_of_tensors_breaks_no_capture(gpu, how):
    with contextlib.ExitStack() as stack:
        context, tensor = netpath.Context("cuda:0"), gpu.zeros(SIZE)
        region, engine, kept = context.register(tensor), context._engine, weakref.ref(tensor)
        del tensor
        stack.enter_context(gpu.capture())
        if how == "collected":
            del context, region
            gc.collect()
        else:
            elsewhere(region.close)
            elsewhere(context.close)
        deadline = time.monotonic() + LIMIT
        while not engine.stopped:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        assert kept() is None
