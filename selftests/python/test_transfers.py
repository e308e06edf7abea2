# SPDX-License-Identifier: MIT
"""Descriptors, keys, notifications and failures."""

import concurrent.futures
import errno
import pickle
import re
import socket
import subprocess
import time

import numpy as np
import pytest
import torch
from support import LIMIT, busy, key_to, noise, run_script

import netpath
from netpath import Descriptors


def test_a_write_is_followed_by_its_notification(pair):
    source, destination = noise(3 << 20), np.zeros(3 << 20, np.uint8)
    transfer = pair.write(source, destination, notification=b"\0done", checksum=True)
    notification = pair.to_a.receive(LIMIT)
    assert np.array_equal(destination, source)
    assert (notification.data, notification.bytes) == (b"\0done", 3 << 20)
    completion = transfer.wait(LIMIT)
    assert transfer.done() and transfer.wait(0) == completion
    assert (completion.path, completion.bounced_bytes, completion.devmem_bytes) == (
        "tcp",
        3 << 20,
        0,
    )
    assert pair.a.stats().tx_bytes == pair.b.stats().rx_bytes == 3 << 20
    assert (pair.to_b.info().name, pair.to_b.info().tx_path) == ("b", "tcp")


def test_shuffled_blocks_of_many_regions_move_as_one(pair):
    sources, destinations = noise(64, 256, 512), np.zeros((64, 300, 512), np.uint8)
    regions = [pair.a.register(layer) for layer in sources]
    keys = [key_to(pair.b.register(layer)) for layer in destinations]
    random = np.random.default_rng(1)
    local, remote = random.permutation(256), random.permutation(300)[:256]
    ranges = Descriptors.blocks(regions, keys, local, torch.from_numpy(remote), 512)
    assert len(ranges) == 64 * 256
    pair.to_b.write(ranges).wait(LIMIT)
    expected = np.zeros_like(destinations)
    expected[:, remote] = sources[:, local]
    assert np.array_equal(destinations, expected)


def test_ranges_broadcast_and_join(pair):
    first, second = bytearray(b"......"), bytearray(b"......")
    regions = [pair.a.register(first), pair.a.register(second)]
    key = key_to(pair.b.register(b"abcdefgh"))
    rows = Descriptors(regions, key, [0, 2], [[0, 1], [4, 6]], [1, 2])
    tail = Descriptors(regions[0], key, local_offset=5, remote_offset=7)
    nothing = Descriptors.blocks(regions, key, [], [], 4)
    pair.to_b.read(Descriptors.concatenate([rows, tail, nothing])).wait(LIMIT)
    assert (first, second) == (b"a.bc.h", b"e.gh..")


@pytest.mark.parametrize("seed", range(20))
def test_ranges_broadcast_as_in_numpy(pair, seed):
    random = np.random.default_rng(seed)
    regions = [pair.a.allocate(100) for _ in range(random.choice([1, 3]))]
    keys = [key_to(pair.b.allocate(1)) for _ in range(random.choice([1, 3]))]
    shapes = [(), (1,), (4,), (3, 1), (3, 4), (2, 1, 4), (2, 3, 1)]
    numbers = [random.integers(0, 99, shapes[i], np.uint64) for i in random.integers(0, 7, 3)]
    numbers = [np.asfortranarray(each)[..., ::-1] if each.ndim else int(each) for each in numbers]
    handles = [np.uint64([[each._handle] for each in owners]) for owners in (regions, keys)]
    members = np.broadcast_arrays(handles[0], numbers[0], handles[1], *numbers[1:])
    expected = np.stack([member.astype(np.uint64) for member in members], axis=-1)
    assert Descriptors(regions, keys, *numbers)._table == expected.tobytes()


def test_prepared_ranges_are_checked_again_once_a_region_has_closed(pair):
    regions = [pair.a.allocate(4) for _ in range(3)]
    ranges = Descriptors(regions[:2], key_to(pair.b.allocate(4)))
    assert pair.to_b.write(ranges).wait(LIMIT).bytes == 8
    with pytest.raises(netpath.ArgumentError, match="another context"):
        pair.to_a.write(ranges)
    regions[2].close()
    assert pair.to_b.read(ranges).wait(LIMIT).bytes == 8
    regions[1].close()
    with pytest.raises(netpath.ClosedError, match="region is closed"):
        pair.to_b.write(ranges)


def test_bad_descriptors_are_refused(pair):
    region, key = pair.a.allocate(8), key_to(pair.b.allocate(8))
    write = pair.to_b.write
    for attempt, reason in (
        (lambda: Descriptors(region, key, -1), "cannot be negative"),
        (lambda: Descriptors(region, key, 0.5), "must be integers"),
        (lambda: Descriptors(region, key, 1 << 64), "must be integers"),
        (lambda: Descriptors(region, key, [[1], [2, 3]]), "array of integers"),
        (lambda: Descriptors(region, key, [0, 1], [0, 1, 2]), "do not broadcast"),
        (lambda: Descriptors([region] * 2, [key] * 3), "2 regions and 3 keys"),
        (lambda: Descriptors(b"x", key), "must be a netpath.Region"),
        (lambda: Descriptors(region, b"x"), "must be a netpath.RemoteKey"),
        (lambda: Descriptors([region] * 4097, key, np.zeros(4096, int)), "split the transfer"),
        (lambda: Descriptors.blocks(region, key, [0, 1], [0], 4), "do not pair up"),
        (lambda: Descriptors.blocks(region, key, [1 << 62], [0], 4), "beyond any region"),
        (lambda: write(Descriptors(region, key, 4, 0, 5)), "past the 8 bytes of its local"),
        (lambda: write(Descriptors(region, key, 0, 1)), "past the 8 bytes of its remote"),
        (lambda: write(Descriptors(pair.b.allocate(8), key)), "another context"),
        (lambda: write(region), "takes netpath.Descriptors"),
        (lambda: write(Descriptors(region, key), after="later"), "must be a stream"),
        (lambda: write(Descriptors(region, key), timeout=0), "above 0"),
        (lambda: pair.to_b.notify("text"), "must be bytes"),
        (lambda: pair.to_b.notify(5), "must be bytes"),
        (lambda: pair.to_b.notify(bytes(netpath.MAX_NOTIFICATION + 1)), "exceeds the limit"),
        (lambda: pair.to_b.receive(-1), "0 or more seconds"),
        (lambda: netpath.RemoteKey(b"junk"), "not a netpath key"),
        (lambda: region.create_key(), "read=True"),
    ):
        with pytest.raises(netpath.ArgumentError, match=reason):
            attempt()


@pytest.mark.parametrize(
    "options, reason",
    [
        ({"memory": "tape"}, "tape"),
        ({"path": "pigeon"}, "no path 'pigeon'"),
        ({"lanes": 1 << 32}, "lanes must be an integer"),
        ({"lanes": 17}, "too many"),
        ({"name": "a\0b"}, "NUL"),
        ({"interfaces": ["missing0"]}, "missing0"),
        ({"interfaces": 7}, "interfaces must be a str"),
        ({"path": []}, "there is no path"),
    ],
)
def test_bad_options_are_refused(options, reason):
    with pytest.raises(netpath.Error, match=reason):
        netpath.Context(**options)


def test_none_means_the_default():
    with netpath.Context(None, interfaces=None) as context:
        assert context.memory == "host" and context.allocate(10).as_numpy().size == 10


def test_a_port_in_use_is_busy():
    with netpath.Context() as first, netpath.Context() as second:
        address = f"127.0.0.1:{first.listen('127.0.0.1:0')}"
        with pytest.raises(netpath.BusyError):
            second.listen(address)


def test_keys_limit_what_a_peer_can_do(pair):
    source, destination = pair.a.register(b"abcd"), pair.b.allocate(4)
    with pytest.raises(netpath.AccessError, match="does not allow writes"):
        pair.to_b.write(Descriptors(source, key_to(destination, write=False)))

    with destination.create_key(write=True) as key:
        revoked = netpath.RemoteKey(key.export())
    other = pair.a.connect(pair.b.export(), LIMIT)
    only_first = pickle.loads(pickle.dumps(key_to(destination, peer=pair.to_a)))
    for peer, key in ((pair.to_b, revoked), (other, only_first)):
        with pytest.raises(PermissionError, match="does not know the key") as caught:
            peer.write(Descriptors(source, key)).wait(LIMIT)
        assert caught.value.errno == errno.ENOKEY
    assert destination.get() == bytes(4)
    pair.to_b.write(Descriptors(source, only_first)).wait(LIMIT)
    assert destination.get() == b"abcd"


@pytest.mark.parametrize("count", [0, 1, 12])
def test_a_key_covers_exactly_its_ranges(pair, count):
    random = np.random.default_rng(count)
    ranges = np.stack([random.integers(0, 56, count), random.integers(0, 8, count)], axis=1)
    covered = np.zeros(64, bool)
    for offset, length in ranges:
        covered[offset : offset + length] = True
    source = pair.a.register(noise(64))
    key = pair.b.register(np.zeros(64, np.uint8)).create_key(write=True, ranges=ranges.tolist())
    remote = netpath.RemoteKey(key.export())
    for offset in range(61):
        for length in (1, 4):
            transfer = pair.to_b.write(Descriptors(source, remote, 0, offset, length))
            if covered[offset : offset + length].all():
                transfer.wait(LIMIT)
            else:
                with pytest.raises(netpath.AccessError, match="does not cover"):
                    transfer.wait(LIMIT)


@pytest.mark.parametrize("ranges", [[1, 2, 3], [(0, 65)], [(-1, 1)], [(0.5, 1)], 7])
def test_bad_ranges_make_no_key(pair, ranges):
    with pytest.raises(netpath.ArgumentError):
        pair.b.register(noise(64)).create_key(read=True, ranges=ranges)


def test_a_key_expires(pair):
    key = key_to(pair.b.allocate(4), lifetime=0.001)
    with pytest.raises(netpath.WaitTimeoutError):
        pair.to_b.receive(0.05)
    with pytest.raises(netpath.AccessError, match="expired"):
        pair.to_b.write(Descriptors(pair.a.allocate(4), key)).wait(LIMIT)


def test_notifications_keep_their_order_and_outlast_the_sender(pair):
    messages = [b"", *(b"%d" % number for number in range(200))]
    for transfer in [pair.to_b.notify(message) for message in messages]:
        transfer.wait(LIMIT)
    pair.a.close()
    assert [pair.to_a.receive(LIMIT).data for _ in messages] == messages
    with pytest.raises(netpath.PeerLostError, match="lost a at 127.0.0.1"):
        pair.to_a.receive(LIMIT)


def test_unread_notifications_are_bounded(pair):
    with pytest.raises(netpath.PeerLostError):
        for _ in range(40):
            batch = [pair.to_b.notify(bytes(netpath.MAX_NOTIFICATION)) for _ in range(500)]
            batch[-1].wait(LIMIT)
            # The library's queue is in order, so this wait takes the batch out of it.
            pair.to_a.notify(b"").wait(LIMIT)
    with pytest.raises(netpath.PeerLostError, match="unread"):
        while True:
            pair.to_a.receive(LIMIT)


def test_a_busy_process_misses_no_notification(pair):
    messages = [number.to_bytes(netpath.MAX_NOTIFICATION, "big") for number in range(2000)]
    with busy(pair.b):
        for transfer in [pair.to_b.notify(message) for message in messages]:
            transfer.wait(LIMIT)
    assert [pair.to_a.receive(LIMIT).data for _ in messages] == messages


def refused_ranges(pair):
    with pair.b.allocate(8) as region:
        return Descriptors(pair.a.allocate(8), key_to(region))


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_transfer_that_is_dropped_and_fails_disconnects_both_ends(pair, when, caplog):
    with busy(pair.a):
        kept = [pair.to_b.write(refused_ranges(pair), notification=b"done")]
        if when == "before":
            kept.clear()
    while kept and not kept[0].done():
        pair.to_b.notify(b"").wait(LIMIT)
    kept.clear()
    with pytest.raises(netpath.PeerLostError, match="nobody waited for failed: .*know the key"):
        pair.to_b.receive(LIMIT)
    with pytest.raises(netpath.PeerLostError):
        while True:
            assert pair.to_a.receive(LIMIT).data == b""
    assert "nobody waited for failed" in caplog.text


def test_a_program_that_has_seen_a_failure_can_drop_the_rest_of_its_batch(pair, caplog):
    ranges = refused_ranges(pair)
    batch = [pair.to_b.write(ranges) for _ in range(3)]
    batch[1].cancel()
    with pytest.raises(netpath.AccessError):
        batch[0].wait(LIMIT)
    batch.clear()
    pair.write(b"abc", bytearray(3)).wait(LIMIT)
    pair.a.close()
    assert caplog.text.count("nobody waited for failed") == 1


@pytest.mark.parametrize("what", ["peer", "context"])
def test_closing_reports_a_dropped_transfer_that_it_cuts_short(remote, what, caplog):
    remote.stuck_write()
    getattr(remote, what).close()
    remote.process.kill()
    remote.context.close()
    assert caplog.text.count("nobody waited for failed") == 1


def test_a_dropped_transfer_disconnects_though_its_context_is_left_alone(pair):
    pair.to_b.write(refused_ranges(pair))
    with pytest.raises(netpath.PeerLostError):
        pair.to_a.receive(LIMIT)


def test_dropped_transfers_leave_nothing_behind(pair):
    for _ in range(500):
        pair.to_b.notify(b"")
    pair.to_b.notify(b"").wait(LIMIT)
    pair.a._engine.progress()
    assert not pair.a._engine.queue.pending and not pair.a._on_end


def test_a_context_that_loses_an_event_fails_every_wait():
    source = """
        import netpath, resource, support

        with support.Pair() as pair:
            pair.to_a.send(bytes(128 << 20)).wait()
            with open("/proc/self/statm") as sizes:
                used = int(sizes.read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20), resource.RLIM_INFINITY))
            for wait in (pair.to_b.receive_message, pair.to_a.receive):
                try:
                    wait()
                except netpath.Error as error:
                    print(type(error).__name__, "lack of memory" in error.strerror)
    """
    assert run_script(source).split() == ["ClosedError", "True", "PeerLostError", "False"]


def test_an_interrupted_handler_loses_no_event(pair, monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(pair.to_b, "_lose", interrupt)
    pair.to_a.close()
    with pytest.raises(KeyboardInterrupt):
        pair.to_b.receive(LIMIT)
    with pytest.raises(netpath.PeerLostError):
        pair.to_b.receive(LIMIT)


def test_a_listener_that_is_left_alone_closes_the_peers_that_leave(pair):
    for _ in range(3):
        pair.a.connect(pair.address, LIMIT).close()
    deadline = time.monotonic() + LIMIT
    while (len(pair.b._backlog), len(pair.b._peers)) != (3, 1):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_full_backlog_drops_peers_that_have_left_first(pair, monkeypatch, caplog):
    def visit(message):
        peer = pair.a.connect(pair.address, LIMIT)
        peer.notify(message).wait(LIMIT)
        return peer

    def settle():
        pair.to_b.notify(b"").wait(LIMIT)
        pair.to_a.receive(LIMIT)

    monkeypatch.setattr(netpath._context, "_MAX_BACKLOG", 2)
    first = visit(b"first")
    pair.a.connect(pair.address, LIMIT).close()
    backlog = pair.b._backlog
    pair.b._engine.wait(lambda: backlog and backlog[-1]._loss or None, LIMIT, "it")
    visit(b"second")
    settle()
    assert not caplog.text
    visit(b"third")
    with pytest.raises(netpath.PeerLostError):
        first.receive(LIMIT)
    assert "and 1 notifications and messages: over 2 peers wait" in caplog.text
    assert [pair.b.accept(0).receive(LIMIT).data for _ in range(2)] == [b"second", b"third"]


def test_threads_share_a_peer(pair):
    def move(seed):
        source, destination = noise(1 << 18, seed=seed), np.zeros(1 << 18, np.uint8)
        pair.write(source, destination).wait(LIMIT)
        return np.array_equal(source, destination)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(move, range(64)))


def test_a_refused_connection_names_the_address(pair):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"cannot connect to {address}") as caught:
            pair.a.connect(address, LIMIT)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.errno) == (netpath.PeerLostError, errno.ECONNREFUSED)


def test_secrets_must_agree():
    with netpath.Context(secret="one" * 8) as server, netpath.Context(secret="two" * 8) as client:
        with pytest.raises(netpath.ArgumentError, match="call listen"):
            server.accept(0)
        server.listen("127.0.0.1:0")
        with pytest.raises(netpath.PeerLostError, match="secret"):
            client.connect(server.export(), LIMIT)
        with pytest.raises(TimeoutError, match="a peer to connect"):
            server.accept(0)


def test_a_killed_peer_fails_everything_with_the_cause(remote):
    _, transfer = remote.stuck_write()
    remote.process.kill()
    for attempt in (transfer.wait, remote.peer.receive, lambda _: remote.peer.notify(b"")):
        with pytest.raises(netpath.PeerLostError, match="may have been killed"):
            attempt(LIMIT)


def test_a_stopped_peer_fails_by_the_deadline(remote):
    _, transfer = remote.stuck_write(timeout=0.3)
    with pytest.raises(netpath.PeerTimeoutError, match="no progress"):
        transfer.wait(LIMIT)


def test_a_transfer_outlasts_a_wait_that_times_out(remote):
    _, transfer = remote.stuck_write()
    with pytest.raises(netpath.WaitTimeoutError):
        transfer.wait(0.01)
    assert not transfer.done()
    remote.resume()
    assert transfer.wait(LIMIT).bytes == remote.LENGTH


def test_a_cancelled_transfer_leaves_the_peer_working(remote):
    _, transfer = remote.stuck_write()
    transfer.cancel()
    remote.resume()
    with pytest.raises(netpath.TransferCancelledError):
        transfer.wait(LIMIT)
    assert remote.peer.notify(b"").wait(LIMIT).bytes == 0


def test_lanes_on_loopback_are_not_paced(pair):
    pair.write(noise(8 << 20), bytearray(8 << 20)).wait(LIMIT)
    shown = subprocess.check_output(["ss", "-HtiO", "dst", pair.address], text=True, timeout=LIMIT)
    senders = [line for line in shown.splitlines() if re.search(r" bytes_sent:\d{7}", line)]
    assert senders and all(" reno " in line for line in senders)
