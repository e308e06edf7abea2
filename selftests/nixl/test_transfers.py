# SPDX-License-Identifier: MIT
"""Reads and writes of host memory, and their cancellation."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from agents import eventually, pattern

KiB, MiB = 1 << 10, 1 << 20
LARGE = 64 * MiB  # more than the sockets hold, so it cannot reach a frozen agent
both_ways = pytest.mark.parametrize("operation", ["READ", "WRITE"])


def one_way(operation, initiator, target, length):
    """Buffers of the two, of which the source has pattern 1."""
    seeds = (None, 1) if operation == "READ" else (1, None)
    return initiator.allocate(length, seeds[0]), target.allocate(length, seeds[1])


@both_ways
@pytest.mark.parametrize("length", [1, 4 * KiB, 5 * MiB + 3])
def test_bytes_arrive(a, b, operation, length):
    ours, theirs = one_way(operation, a, b, length)
    a.learn(b)
    a.move(operation, ours, theirs, "b")
    assert a.contents(ours) == b.contents(theirs) == pattern(length, 1)


@both_ways
@pytest.mark.parametrize("target", ["a", "b"])
@pytest.mark.parametrize("seed", range(3))
def test_scattered_ranges_of_many_registrations_land_and_nothing_else(
    a, b, operation, target, seed
):
    dice, other = random.Random(seed), {"a": a, "b": b}[target]
    buffers = [
        [end.allocate(64 * KiB, 8 * i + j) for j in range(8)] for i, end in enumerate([a, other])
    ]
    a.learn(b)
    slots = [[block for each in side for block in each.blocks(KiB)] for side in buffers]
    expected = {slot: bytearray(a.contents(slot)) for side in slots for slot in side}
    lists = [], []
    for pair in zip(*(dice.sample(side, 300) for side in slots), strict=True):
        length = dice.choice([0, 1, KiB, dice.randrange(KiB)])
        offsets = [dice.randint(0, KiB - length) for _ in pair]
        for side, slot, offset in zip(lists, pair, offsets, strict=True):
            side.append(slot.part(offset, length))
        to = operation == "WRITE"
        expected[pair[to]][offsets[to] : offsets[to] + length] = a.contents(lists[not to][-1])
    a.move(operation, *lists, target)
    assert {slot: a.contents(slot) for slot in expected} == expected


def test_prepared_lists_are_posted_again_with_new_bytes_and_notifications(a, b):
    ours, theirs, fresh = a.allocate(MiB), b.allocate(MiB), a.allocate(4 * MiB, 1)
    a.learn(b)
    sides = [
        a.prep_xfer_dlist(name, a.descs(buffer.blocks(4 * KiB)))
        for name, buffer in (("NIXL_INIT_AGENT", ours), ("b", theirs))
    ]
    forth = list(range(256))
    handle = a.make_prepped_xfer("WRITE", sides[0], forth, sides[1], forth[::-1])
    for turn, source in enumerate(fresh.blocks(MiB)):
        a.move("WRITE", source, ours, "a")
        a.transfer(handle, b"turn %d" % turn)
        a.wait(handle)
        assert b.notifications(1) == {"a": [b"turn %d" % turn]}
        arrived = [b.contents(each) for each in reversed(theirs.blocks(4 * KiB))]
        assert b"".join(arrived) == a.contents(source)


def test_a_transfer_to_oneself_follows_memory_that_is_registered_anew(a):
    source, destination = a.allocate(MiB, 1), a.allocate(MiB)
    a.deregister(destination)
    a.register(destination)
    a.move("WRITE", source, destination, "a", b"mine")
    assert a.contents(destination) == pattern(MiB, 1)
    assert a.notifications(1) == {"a": [b"mine"]}


def test_a_transfer_to_oneself_crosses_registrations_that_touch(a):
    source, whole = a.allocate(8 * KiB, 1), a.allocate(8 * KiB)
    a.deregister(whole)
    halves = [a.register(half) for half in whole.blocks(4 * KiB)]
    local = a.prep_xfer_dlist("NIXL_INIT_AGENT", a.descs(source.blocks(4 * KiB)))
    remote = a.prep_xfer_dlist("a", a.descs(halves))
    assert a.transfer(a.make_prepped_xfer("WRITE", local, [0, 1], remote, [0, 1])) == "DONE"
    assert a.contents(whole) == pattern(8 * KiB, 1)


def test_memory_that_is_registered_twice_stays_until_both_have_ended(a, b, refused):
    """As tied weights are."""
    ours, theirs = one_way("WRITE", a, b, MiB)
    b.register(theirs)
    a.learn(b)
    b.deregister(theirs)
    a.move("WRITE", ours, theirs, "b")
    assert b.contents(theirs) == pattern(MiB, 1)
    b.deregister(theirs)
    with refused("NOT_FOUND", "deregistered that memory"):
        a.move("WRITE", ours, theirs, "b")


def test_an_empty_transfer_still_notifies(a, b):
    ours, theirs = a.allocate(8, 1), b.allocate(8)
    a.allocate(0)
    a.learn(b)
    a.move("WRITE", ours.part(0, 0), theirs.part(0, 0), "b", b"nothing")
    assert b.notifications(1) == {"a": [b"nothing"]}
    assert b.contents(theirs) == bytes(8)


def test_nixl_s_telemetry_and_netpath_s_counters_agree(agent, spawn):
    a, b = agent("a", {"capture_telemetry": True}), spawn("b")
    ours, theirs = one_way("READ", a, b, MiB)
    a.learn(b)
    handle = a.start("READ", ours, theirs, "b")
    a.wait(handle)
    assert a.query_xfer_backend(handle) == "NETPATH"
    assert a.get_xfer_telemetry(handle).totalBytes == MiB
    assert sum(flow["library"]["bytes"] for flow in b.flows()) == MiB


@pytest.fixture
def stuck(a, spawn):
    """Starts a transfer with an agent that is frozen, on lanes that are open."""
    b = spawn("b")

    def start(operation, notification=b""):
        ours, theirs = one_way(operation, a, b, LARGE)
        a.learn(b)
        a.move(operation, ours.part(0, MiB), theirs.part(0, MiB), "b")
        b.freeze()
        return a.start(operation, ours, theirs, "b", notification), ours, theirs

    return b, start


@both_ways
@pytest.mark.parametrize("notification", [b"short", bytes(5000)], ids=["short", "long"])
def test_releasing_cancels_and_nothing_lands_afterwards(a, stuck, operation, notification):
    b, start = stuck
    handle, ours, theirs = start(operation, notification)
    assert a.check_xfer_state(handle) == "PROC"
    # NIXL keeps the GIL while it releases, so another process has to end the freeze.
    os.spawnlp(os.P_NOWAIT, "sh", "sh", "-c", f"sleep 0.2; kill -CONT {b.process.pid}")
    handle.release()
    end, destination = (a, ours) if operation == "READ" else (b, theirs)
    landed = end.contents(destination)
    assert landed != pattern(LARGE, 1)

    a.move(operation, ours.part(0, MiB), theirs.part(0, MiB), "b", b"next")
    assert b.notifications(1) == {"a": [b"next"]}
    assert end.contents(destination) == landed


def test_an_active_transfer_cannot_be_posted_again_and_goes_on(a, stuck):
    b, start = stuck
    handle, _, theirs = start("WRITE")
    with pytest.raises(Exception, match="REPOST_ACTIVE"):
        a.transfer(handle)
    b.thaw()
    a.wait(handle)
    assert b.contents(theirs) == pattern(LARGE, 1)


def test_deregistering_ends_the_transfers_that_use_the_memory(a, stuck, refused):
    b, start = stuck
    handle, ours, _ = start("READ")
    threading.Timer(0.2, b.thaw).start()
    a.deregister(ours)
    landed = a.contents(ours)
    with refused("CANCELED", "deregistered during a transfer"):
        a.check_xfer_state(handle)
    with refused("NOT_FOUND", "prepare them again"):
        a.transfer(handle)
    assert a.contents(ours) == landed


@both_ways
def test_memory_that_its_owner_has_deregistered_is_out_of_reach(a, b, refused, operation):
    (ours, theirs), kept = one_way(operation, a, b, MiB), b.allocate(MiB)
    a.learn(b)
    b.deregister(theirs)
    with refused("NOT_FOUND", "it has deregistered that memory"):
        a.move(operation, ours, theirs, "b", b"never")
    assert a.contents(ours) != b.contents(theirs)
    a.move("WRITE", ours, kept, "b", b"next")
    assert b.notifications(1) == {"a": [b"next"]}


def test_a_list_that_has_outlived_its_memory_is_refused(a, b, refused):
    ours, theirs = one_way("WRITE", a, b, 8)
    a.learn(b)
    local = a.prep_xfer_dlist("NIXL_INIT_AGENT", a.descs(ours))
    remote = a.prep_xfer_dlist("b", a.descs(theirs))
    a.deregister(ours)
    a.allocate(8)
    with refused("NOT_FOUND", "prepare them again"):
        a.make_prepped_xfer("WRITE", local, [0], remote, [0])


def test_threads_share_an_agent_that_nixl_does_not_lock(a, b):
    size, threads, turns = 256 * KiB, 8, 40
    sources, back = a.allocate(size * turns, 1), a.allocate(size * threads)
    theirs = b.allocate(size * threads)
    a.learn(b)

    def work(number):
        there, here = theirs.blocks(size)[number], back.blocks(size)[number]
        for turn, source in enumerate(sources.blocks(size)):
            a.start("READ", here, there, "b").release()
            a.move("WRITE", source, there, "b", b"%d %d" % (number, turn))
            a.move("READ", here, there, "b")
            a.send_notif("b", b"%d %d" % (number, turn))
            assert a.contents(here) == a.contents(source)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    sent = [b"%d %d" % (number, turn) for number in range(threads) for turn in range(turns)]
    assert sorted(b.notifications(2 * len(sent))["a"]) == sorted(2 * sent)


def cpu_share(action, seconds=0.5):
    started, used = time.monotonic(), time.process_time()
    while time.monotonic() < started + seconds:
        action()
    return (time.process_time() - used) / (time.monotonic() - started)


def test_nothing_spins_while_a_transfer_waits_even_if_its_caller_polls(a, stuck):
    b, start = stuck
    handle, _, _ = start("READ")
    assert cpu_share(lambda: time.sleep(0.1)) < 0.05
    assert cpu_share(lambda: a.check_xfer_state(handle)) < 0.2
    b.thaw()
    a.wait(handle)


def test_a_sleeping_poll_lets_other_python_threads_run(a, stuck):
    b, start = stuck
    handle, _, _ = start("READ")

    def poll():
        while a.check_xfer_state(handle) == "PROC":
            pass

    poller = threading.Thread(target=poll)
    poller.start()
    # Each wait for a GIL that the poller kept would take 5 ms.
    waits = sorted(timed(lambda: time.sleep(0.0001)) for _ in range(101))
    b.thaw()
    poller.join()
    assert waits[50] < 0.003


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


@pytest.mark.parametrize("locks", [False, True], ids=["with pauses", "under NIXL's lock"])
def test_a_poll_does_not_sleep(agent, spawn, locks):
    # Its listener is the only way to make each release take its lock.
    a, b = agent("a", {"enable_listen_thread": locks}), spawn("b")
    ours, theirs = one_way("READ", a, b, MiB)
    a.learn(b)
    b.freeze()
    handle, times = a.start("READ", ours, theirs, "b"), []
    for _ in range(501):
        times.append(timed(lambda: a.check_xfer_state(handle)))
        if not locks:
            time.sleep(0.0001)
    b.thaw()
    eventually(lambda: a.check_xfer_state(handle) == "DONE")
    assert sorted(times)[250] < 0.0005
