# SPDX-License-Identifier: MIT
"""The KV store from Python."""

import concurrent.futures
import hashlib
import struct

import numpy as np
import pytest
import torch
from support import LIMIT, noise, run_script

import netpath
from netpath import store
from netpath.kv import PagedCache


@pytest.fixture
def context():
    with netpath.Context(timeout=LIMIT) as made:
        yield made


def names(count):
    return [store.name_key(str(number)) for number in range(count)]


def test_keys_are_the_documented_hashes():
    def blake(data):
        return hashlib.blake2b(data, digest_size=32).digest()

    first = blake(b"T" + blake(b"Nmodel") + struct.pack("<2I", 1, 2))
    second = blake(b"T" + first + struct.pack("<2I", 3, 2**32 - 1))
    assert store.chain_keys("model", [1, 2, 3, 2**32 - 1, 5], 2) == [first, second]
    assert store.chain_keys("model", torch.tensor([3, 2**32 - 1]), 2, parent=first) == [second]
    assert store.chain_keys("other", [1, 2], 2) != [first]
    assert store.chain_keys("model", [], 2) == []


@pytest.mark.parametrize("axis, shape", [(0, (8, 2, 5)), (1, (2, 8, 5))])
def test_a_paged_cache_comes_back_in_other_blocks(context, tmp_path, axis, shape):
    layers = [torch.randn(shape).to(torch.bfloat16) for _ in range(3)]
    empty = [torch.zeros_like(layer) for layer in layers]
    source = PagedCache(context, layers, model="m", block_axis=axis)
    target = PagedCache(context, empty, model="m", block_axis=axis)
    keys = names(4)
    with netpath.Store(context, tmp_path) as disk:
        disk.put(keys[:2] + keys[3:], source.spans([5, 1, 7]))
    with netpath.Store(context, tmp_path) as disk:
        loaded = disk.get(keys, target.spans([0, 6, 2, 3]))
        assert disk.prefix(keys) == loaded.prefix == 2
        assert dict(disk.blocks()) == {key: 60 for key in keys[:2] + keys[3:]}
    assert (loaded.found.tolist(), loaded.bytes) == ([True, True, False, True], 180)
    for ours, theirs in zip(layers, empty, strict=True):
        assert torch.equal(ours.movedim(axis, 0)[[5, 1, 7]], theirs.movedim(axis, 0)[[0, 6, 3]])
        assert not theirs.movedim(axis, 0)[[1, 2, 4, 5, 7]].any()


def test_clients_in_threads_share_a_server(context, tmp_path):
    with netpath.Context(timeout=LIMIT) as host:
        port = netpath.Store(host, tmp_path, dram=1 << 20).serve("127.0.0.1:0")
        remote = netpath.Store.connect(context, f"127.0.0.1:{port}")

        def round_trip(seed):
            data, back, key = noise(300001, seed=seed), np.zeros(300001, np.uint8), names(8)[seed]
            with context.register(data) as source, context.register(back) as target:
                remote.put([key], netpath.Spans(source))
                return remote.get([key], netpath.Spans(target)).prefix and (data == back).all()

        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert all(pool.map(round_trip, range(8)))
        assert remote.delete(names(9)[6:]) == 2
        assert store.longest_prefix([remote], names(8)) == (remote, 6)
        assert remote.stats().blocks == 6
    assert store.longest_prefix([remote], names(8)) == (None, 0)
    with pytest.raises(netpath.PeerLostError, match="no store at"):
        remote.prefix(names(1))


def test_damage_is_reported_for_its_block(context, tmp_path):
    region = context.register(noise(2, 4096))
    spans = netpath.Spans(region, [0, 4096], 4096)
    disk = netpath.Store(context, tmp_path)
    disk.put(names(2), spans)
    with open(tmp_path / "store.blocks", "r+b") as file:
        file.seek(5000)
        file.write(b"wrong bytes")
    assert disk.get(names(2), spans).damaged.tolist() == [False, True]
    assert disk.verify(names(3)).found.tolist() == [True, False, False]


def test_a_lower_capacity_evicts_only_if_told(context, tmp_path):
    with netpath.Store(context, tmp_path) as disk:
        disk.put(names(3), netpath.Spans(context.allocate(4096), [0, 0, 0], 4096))
    with pytest.raises(netpath.Error, match=r"evict 1 of the store's 3 blocks.*evict=True"):
        netpath.Store(context, tmp_path, capacity=8192)
    with netpath.Store(context, tmp_path, capacity=8192, evict=True) as disk:
        assert (disk.stats().evictions, disk.prefix(names(3))) == (1, 2)


def test_a_batch_beyond_the_capacity_says_that_its_head_is_stored(context, tmp_path):
    with netpath.Store(context, tmp_path, capacity=8192) as disk:
        with pytest.raises(netpath.ArgumentError, match="its first blocks are stored"):
            disk.put(names(3), netpath.Spans(context.allocate(4096), [0, 0, 0], 4096))
        assert disk.verify(names(3)).found.tolist() == [True, True, False]


@pytest.fixture(params=["directory", "memory", "served"])
def any_store(request, context, tmp_path):
    """With room for 8 sectors."""
    if request.param != "served":
        yield netpath.Store(
            context, tmp_path if request.param == "directory" else None, capacity="32K"
        )
        return
    with netpath.Context(timeout=LIMIT) as host:
        port = netpath.Store(host, tmp_path, capacity="32K").serve("127.0.0.1:0")
        yield netpath.Store.connect(context, f"127.0.0.1:{port}")


def sectors(context, count):
    return netpath.Spans(context.allocate(4096), [0] * count, 4096)


def test_a_lookup_counts_and_a_peek_does_not(context, any_store):
    keys = names(11)
    any_store.put(keys[:8], sectors(context, 8))
    assert any_store.contains([keys[7], keys[9]], use=False).tolist() == [True, False]
    assert any_store.contains([keys[10], keys[6]]).tolist() == [False, True]
    any_store.put(keys[8:10], sectors(context, 2))
    assert np.flatnonzero(~any_store.contains(keys, use=False)).tolist() == [5, 7, 10]
    assert any_store.prefix(keys) == 5
    stats = any_store.stats()
    assert (stats.lookups, stats.lookup_hits, stats.misses, stats.hits) == (13, 6, 7, 0)
    assert any_store.contains([]).shape == (0,)


def test_a_chain_that_is_put_again_keeps_its_head_longest(context, any_store):
    keys = names(11)
    assert any_store.put(keys[:3], sectors(context, 3)).all()
    written = any_store.put(keys[:8], sectors(context, 8), replace=False)
    assert written.tolist() == [False] * 3 + [True] * 5
    assert any_store.stats().lookups == 0
    any_store.put(keys[8:], sectors(context, 3))
    assert any_store.prefix(keys) == 5


def test_blocks_are_dropped_by_model(context, any_store):
    keys, odd = names(5), 'b "\\\n\x1b \u6a21\udcff'
    mixed = netpath.Spans(context.allocate(8192), [0, 0], [1, 8192])
    any_store.put(keys[:2], mixed, model=" a\n")
    any_store.put(keys[2:4], mixed, model=odd)
    any_store.put(keys[4:], sectors(context, 1))
    assert any_store.models() == dict.fromkeys(["a", odd], store.Usage(2, 3 * 4096))
    assert [any_store.drop(name) for name in (odd, odd, "other")] == [2, 0, 0]
    assert any_store.contains(keys).tolist() == [True, True, False, False, True]
    assert list(any_store.models()) == ["a"]
    with pytest.raises(netpath.ArgumentError, match="name the model"):
        any_store.drop(None)
    with pytest.raises(netpath.ArgumentError, match="at most 255 bytes"):
        any_store.put(keys[:2], mixed, model="m" * 256)


def test_a_store_in_memory_needs_a_capacity_that_the_host_has(context):
    with pytest.raises(netpath.ArgumentError, match="or a capacity"):
        netpath.Store(context, None)
    with pytest.raises(netpath.ArgumentError, match="ask for less"):
        netpath.Store(context, None, capacity="1000T")


def test_a_full_disk_raises(tmp_path):
    source = f"""
        import netpath, resource
        context = netpath.Context()
        disk = netpath.Store(context, {str(tmp_path)!r})
        spans = netpath.Spans(context.allocate(2 << 20))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        try:
            disk.put([bytes(32)], spans)
        except netpath.DiskFullError:
            print(disk.stats().disk_full)
    """
    assert run_script(source) == "1\n"


def test_mistakes_are_named(context, tmp_path):
    disk, region = netpath.Store(context, tmp_path), context.allocate(100)
    spans, key = netpath.Spans(region), names(1)
    disk.put(key, spans)
    for error, message, mistake in [
        (netpath.BusyError, "another writer", lambda: netpath.Store(context, tmp_path)),
        (netpath.ArgumentError, "32 bytes", lambda: disk.put(["name"], spans)),
        (netpath.ArgumentError, "2 keys", lambda: disk.put(names(2), spans)),
        (netpath.ArgumentError, "ends past", lambda: disk.put(key, netpath.Spans(region, 1, 100))),
        (netpath.ArgumentError, "100 bytes", lambda: disk.get(key, netpath.Spans(region, 1))),
        (netpath.ArgumentError, "table", lambda: netpath.Spans([region, region], [1, 2, 3])),
        (netpath.ArgumentError, "below 2", lambda: store.chain_keys("m", [1 << 32], 1)),
        (
            netpath.AccessError,
            "read-only",
            lambda: disk.get(key, netpath.Spans(context.register(bytes(100)))),
        ),
    ]:
        with pytest.raises(error, match=message):
            mistake()
    region.close()
    with pytest.raises(netpath.ClosedError, match="region is closed"):
        disk.get(key, spans)
    context.close()
    with pytest.raises(netpath.ClosedError):
        disk.prefix(key)
    with netpath.Context() as again:
        assert netpath.Store(again, tmp_path).prefix(key) == 1
