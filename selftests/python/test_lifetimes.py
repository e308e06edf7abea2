# SPDX-License-Identifier: MIT
"""Closing, collecting, exiting, forking and interrupting."""

import concurrent.futures
import copy
import gc
import os
import weakref

import numpy as np
import pytest
from support import LIMIT, Pair, key_to, run_script

import netpath

# glibc then spoils freed memory, so that a use of it is likely to crash.
POISON = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
DROPPED = "a transfer that nobody waited for failed"


def test_closed_objects_refuse_calls(pair):
    region = pair.a.allocate(8)
    ranges = netpath.Descriptors(region, key_to(pair.b.allocate(8)))
    for closing, attempts in (
        (region, [region.get, region.as_numpy, lambda: pair.to_b.write(ranges)]),
        (pair.to_b, [pair.to_b.receive, lambda: pair.to_b.notify(b"")]),
        (pair.a, [pair.a.stats, pair.a.accept, lambda: pair.a.allocate(1)]),
    ):
        closing.close()
        closing.close()
        for attempt in attempts:
            with pytest.raises(netpath.ClosedError, match=type(closing).__name__.lower()):
                attempt()
    assert pair.to_b.info().name == "b"


def test_handles_cannot_be_copied(pair):
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(pair.a.allocate(8))


def test_closing_a_region_revokes_its_keys(pair):
    memory = bytearray(4)
    with pair.b.register(memory) as region:
        key = key_to(region)
    with pytest.raises(netpath.AccessError):
        pair.to_b.write(netpath.Descriptors(pair.a.register(b"abcd"), key)).wait(LIMIT)
    assert memory == bytes(4)


def test_closing_a_region_ends_its_transfers(remote):
    region, transfer = remote.stuck_write(timeout=0.3)
    region.close()
    with pytest.raises((netpath.TransferCancelledError, netpath.PeerTimeoutError)):
        transfer.wait(LIMIT)


def test_closing_the_context_ends_every_wait(remote):
    _, transfer = remote.stuck_write()
    remote.context.listen("127.0.0.1:0")
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        waits = [
            pool.submit(wait, LIMIT)
            for wait in (transfer.wait, remote.peer.receive, remote.context.accept)
        ]
        remote.context.close()
        assert [type(wait.exception()) for wait in waits] == [netpath.ClosedError] * 3
    assert transfer.done()


def test_a_forgotten_context_is_closed_and_then_frees_its_memory(pair):
    context, memory = netpath.Context(), np.zeros(8)
    context.register(memory).create_key(read=True)
    context.connect(pair.address, LIMIT)
    peer, freed = pair.b.accept(LIMIT), concurrent.futures.Future()
    weakref.finalize(memory, freed.set_result, True)
    del context, memory
    gc.collect()
    with pytest.raises(netpath.PeerLostError):
        peer.receive(LIMIT)
    assert freed.result(LIMIT)


def test_contexts_leave_no_descriptors():
    def use():
        with Pair() as pair:
            pair.write(bytes(1 << 20), bytearray(1 << 20)).wait(LIMIT)
        return set(os.listdir("/proc/self/fd"))

    assert len(use()) >= len(use())


def test_any_order_of_closing_and_dropping_is_safe():
    source = """
        import contextlib, gc, itertools, netpath, support

        count = 0
        for order in itertools.permutations(range(4)):
            for closes in (True, False):
                pair = support.Pair()
                pair.pop_all()
                region = pair.a.register(bytearray(4 << 20))
                ranges = netpath.Descriptors(region, support.key_to(pair.b.allocate(4 << 20)))
                things = [pair.a, region, region.create_key(read=True), pair.to_b]
                transfers = [pair.to_b.read(ranges), pair.to_b.write(ranges)]
                other = pair.b
                del pair, region, ranges
                if not closes:
                    transfers.clear()
                for index in order:
                    if closes:
                        things[index].close()
                    things[index] = None
                    gc.collect()
                for transfer in transfers:
                    transfer.cancel()
                    with contextlib.suppress(netpath.Error):
                        transfer.wait()
                other.close()
                count += 1
        print(count)
    """
    assert run_script(source, DROPPED, **POISON) == "48\n"


def test_closing_races_with_calls_in_other_threads():
    source = """
        import concurrent.futures, netpath, support, threading

        def work(pair, key, started):
            while True:
                with pair.a.allocate(1 << 18) as region:
                    region.create_key(read=True)
                    region.put(b"x")
                    pair.to_b.write(netpath.Descriptors(region, key))
                started.set()

        seen = set()
        for _ in range(20):
            with support.Pair() as pair, concurrent.futures.ThreadPoolExecutor(3) as pool:
                key, started = support.key_to(pair.b.allocate(1 << 18)), threading.Event()
                workers = [pool.submit(work, pair, key, started) for _ in range(3)]
                started.wait()
                pair.a.close()
                seen.update(type(worker.exception()).__name__ for worker in workers)
        print(*seen)
    """
    assert run_script(source, DROPPED, **POISON) == "ClosedError\n"


def test_the_interpreter_can_exit_in_mid_transfer():
    source = """
        import support
        pair = support.Pair()
        source, destination = bytearray(32 << 20), support.OnlyDLPack(support.noise(32 << 20))
        print(len([pair.write(source, destination) for _ in range(20)]))
    """
    assert run_script(source, DROPPED, **POISON) == "20\n"


def test_exiting_reports_a_dropped_transfer_that_it_cuts_short():
    source = """
        import atexit, logging, sys
        atexit.register(lambda: remote.process.kill())  # after netpath's own
        import support

        logging.basicConfig(stream=sys.stdout)
        remote = support.RemoteProcess()
        remote.stuck_write()
    """
    assert run_script(source).count(DROPPED) == 1


def test_a_child_process_cannot_use_or_harm_a_context():
    source = """
        import netpath, os, support, sys

        with support.Pair() as pair:
            region = pair.a.allocate(8)
            key = region.create_key(read=True)
            if not os.fork():
                for attempt in (region.get, pair.to_a.receive, pair.a.stats):
                    try:
                        attempt()
                    except netpath.ClosedError as error:
                        print("fork()" in str(error))
                for thing in (key, region, pair.to_b):
                    thing.close()
                with support.Pair() as own:
                    print(own.write(b"abc", bytearray(3)).wait().bytes)
                sys.exit()
            print(os.wait()[1], pair.write(b"abcd", bytearray(4)).wait().bytes)
    """
    assert run_script(source, **POISON).split() == ["True", "True", "True", "3", "0", "4"]


def test_a_child_process_holds_nothing_but_its_views(tmp_path):
    source = """
        import asyncio, gc, netpath, os, support, sys

        def descriptors():
            return len(os.listdir("/proc/self/fd"))

        def open_all(context):
            place = os.environ["AT"]
            return netpath.Store(context, place), netpath.Checkpointer(context, place + "/log")

        loop = asyncio.new_event_loop()
        before, pair = descriptors(), support.Pair()
        store, log = open_all(pair.a)
        view = pair.a.allocate(8).as_numpy()
        view[:] = 7
        loop.run_until_complete(asyncio.ensure_future(pair.to_b.notify(b""), loop=loop))
        wait, go = os.pipe()
        if not os.fork():
            print(descriptors() - 2 - before, view.sum())
            for attempt in (store.stats, log.checkpoints, lambda: open_all(pair.a)):
                try:
                    attempt()
                except netpath.ClosedError as error:
                    print("fork()" in str(error))
            store.close()
            del log, pair
            gc.collect()
            os.read(wait, 1)
            sys.exit()
        pair.close()
        with netpath.Context() as again:
            open_all(again)
            again.listen(pair.address)
        os.write(go, b".")
        print(os.wait()[1])
    """
    printed = run_script(source, AT=os.fspath(tmp_path), **POISON)
    assert printed.split() == ["0", "56", "True", "True", "True", "0"]


def test_a_signal_handler_can_close_the_context_in_any_call():
    source = """
        import netpath, signal, support

        for round in range(40):
            with support.Pair() as pair:
                ranges = netpath.Descriptors(pair.a.allocate(8), support.key_to(pair.b.allocate(8)))
                signal.signal(signal.SIGALRM, lambda *_: pair.a.close())
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.001 + round * 1e-5)
                    while True:
                        pair.to_b.write(ranges).wait()
                        pair.a.stats()
                except netpath.ClosedError:
                    print(end=".")
    """
    assert run_script(source, DROPPED, **POISON) == "." * 40


def test_ctrl_c_interrupts_a_wait():
    source = """
        import os, signal, support, threading

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with support.RemoteProcess() as remote:
            _, transfer = remote.stuck_write()
            for wait in (transfer.wait, remote.peer.receive):
                try:
                    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                    wait()
                except KeyboardInterrupt:
                    print("interrupted")
            remote.resume()
            print(transfer.wait().bytes == remote.LENGTH)
    """
    assert run_script(source).split() == ["interrupted", "interrupted", "True"]


def test_an_interrupt_at_any_point_of_a_wait_loses_no_completion():
    source = """
        import netpath, signal, support

        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt

        with support.Pair() as pair:
            ranges = netpath.Descriptors(pair.a.allocate(8), support.key_to(pair.b.allocate(8)))
            armed, interrupts = False, 0
            signal.signal(signal.SIGALRM, interrupt)
            signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
            while interrupts < 2000:
                transfers = [pair.to_b.write(ranges) for _ in range(3)]
                try:
                    armed = True
                    transfers[-1].wait()
                    armed = False
                except KeyboardInterrupt:
                    interrupts += 1
                assert [each.wait(support.LIMIT).bytes for each in transfers] == [8] * 3
            signal.setitimer(signal.ITIMER_REAL, 0)
    """
    run_script(source, **POISON)
