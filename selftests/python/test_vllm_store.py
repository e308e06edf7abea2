# SPDX-License-Identifier: MIT
"""The vLLM connector saves finished blocks, and loads a prompt's longest stored prefix."""

import socket
import time

import pytest
from serving import BLOCK, Clock, Server, StoreServer, make_adapter, make_image, make_request
from support import LIMIT, run_script

from netpath.vllm._identity import adapter_digest
from netpath.vllm._plan import Report

PROMPT = range(4 * BLOCK + 3)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def store(tmp_path):
    with StoreServer(tmp_path / "first") as made:
        yield made


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ({}, {"order": "BLHNC"}),
        ({"ranks": 2, "pages": 2}, {"ranks": 2, "pages": 2}),
        ({"ranks": 4, "heads": 2}, {"ranks": 2, "heads": 2}),
        ({"ranks": 4}, {"ranks": 1}),
        ({"ranks": 2, "heads": 6}, {"ranks": 3, "heads": 6}),
        ({"ranks": 2, "heads": 1}, {"ranks": 4, "heads": 1}),
        ({"stages": 2}, {"stages": 2, "ranks": 2}),
    ],
    ids=["one rank", "two ranks", "copies of heads", "fewer ranks", "more", "MLA", "stages"],
)
def test_another_server_loads_the_longest_prefix(store, source, target):
    stores = [store.address]
    with Server(stores=stores, **source) as first, Server(stores=stores, **target) as second:
        first.save(PROMPT)
        request = make_request([*PROMPT[: 3 * BLOCK], *range(500, 520)])
        assert second.load(request) == 3 * BLOCK
        assert second.has(request, range(3)) and not second.failed
        saved, loaded = (sum(each[2] for each in side.transfers) for side in (first, second))
        assert saved * 3 == loaded * 4 > 0
        assert {(each[0], each[1]) for each in second.transfers} == {("load", "store")}


def test_what_the_server_has_and_the_last_token_are_not_loaded(store):
    with Server(stores=[store.address]) as first, Server(stores=[store.address]) as second:
        first.save(PROMPT)
        request = make_request(PROMPT[: 4 * BLOCK])
        assert second.load(request, local_tokens=BLOCK) == 2 * BLOCK
        assert second.has(request, [1, 2])


def test_an_aborted_request_saves_what_it_has_computed(store):
    with Server(stores=[store.address]) as first, Server(stores=[store.address]) as second:
        aborted = make_request(PROMPT, num_in_flight_tokens=1)
        first.start(aborted)
        aborted.num_computed_tokens = 3 * BLOCK
        first.finish(aborted, completed=False)
        first.wait_sent(aborted)
        request = make_request(PROMPT)
        assert second.load(request) == 2 * BLOCK and second.has(request, range(2))


def test_a_request_that_is_aborted_during_its_load_saves_nothing(store):
    with Server(stores=[store.address]) as server:
        server.save(PROMPT)
        request = make_request(PROMPT)
        server.planner.add(request)
        server.schedule(request)
        server.planner.finish(request, server.engine.block_ids(request), completed=False)
        assert not server.planner.take_plan().saves
        server.wait_received(request)


def test_only_new_blocks_are_saved(store):
    with Server(stores=[store.address]) as server:
        server.save(PROMPT[: 3 * BLOCK])
        server.save(PROMPT)
        first, second = (each[2] for each in server.transfers)
        assert first == 3 * second


@pytest.mark.parametrize(
    ("server", "fields"),
    [
        ({"model": "other"}, {}),
        ({"block": 2 * BLOCK}, {}),
        ({}, {"cache_salt": "tenant"}),
        ({"weights": 2}, {}),
        ({}, {"prompt_embeds": object()}),
        ({}, {"skip_reading_prefix_cache": True}),
        ({}, {"skip_reading_external_kv": True}),
    ],
    ids=lambda change: next(iter(change), "same"),
)
def test_a_prefix_serves_only_its_own_kind(store, server, fields):
    with Server(stores=[store.address]) as first, Server(stores=[store.address], **server) as other:
        first.save(PROMPT)
        assert other.load(make_request(PROMPT, **fields)) == 0
        assert first.load(make_request(PROMPT)) == 4 * BLOCK


def loadable(server, **fields):
    request = make_request(PROMPT, **fields)
    server.planner.add(request)
    tokens = server.match(request)
    server.planner.finish(request, [], completed=False)
    return tokens == 4 * BLOCK


def test_an_update_or_a_reset_starts_new_keys(store):
    with Server(stores=[store.address]) as server:
        server.save(PROMPT)
        server.update(1)
        assert loadable(server) and not server.engine.forgotten
        server.planner.reset()
        assert not loadable(server)
        server.save(PROMPT)
        assert loadable(server)
        server.planner.reset()
        server.update(2)
        assert not loadable(server) and server.engine.forgotten == [[]]
        server.save(PROMPT)
    with Server(stores=[store.address], weights=2) as fresh:
        assert loadable(fresh)


@pytest.mark.parametrize("finishes", ["with the report", "later"])
def test_a_request_that_straddles_an_update_is_not_saved(store, finishes):
    with Server(stores=[store.address]) as server:
        request = make_request(PROMPT)
        server.start(request)
        server.update(2)
        event = server.planner.take_plan().event
        if finishes == "with the report":
            server.finish(request)
        server.planner.apply_reports(server._reports(event))
        if finishes == "later":
            server.finish(request)
        server.wait_sent(request)
        assert server.engine.forgotten == [[request]] and not store.store.stats().blocks


def test_an_adapter_is_known_by_what_the_workers_have_or_will_load(store, tmp_path):
    with Server(stores=[store.address]) as server:
        lora = make_adapter(tmp_path / "a", "old")
        server.planner.apply_reports(
            [Report(loaded={1: adapter_digest(lora.lora_path)}, resident={1})]
        )
        server.save(PROMPT, lora_request=lora)
        assert not loadable(server)
        copy = make_adapter(tmp_path / "b", "old", 2, lora_name="b")
        assert loadable(server, lora_request=copy)

        reloading = make_adapter(tmp_path / "a", "new", load_inplace=True)
        assert loadable(server, lora_request=lora) and not server.engine.forgotten
        assert not loadable(server, lora_request=reloading) and server.engine.forgotten
        server.planner.apply_reports(
            [Report(loaded={2: adapter_digest(copy.lora_path)}, resident={2})]
        )
        assert not loadable(server, lora_request=lora)


@pytest.mark.parametrize(
    ("hashed", "first", "second", "shared"),
    [
        (True, ("a" * 64, None), ("a" * 64, None), True),
        (True, ("a" * 64, None), ("b" * 64, None), False),
        (True, ("a client's name", [1]), ("a client's name", [2]), False),
        (False, ("a" * 64, [1]), ("a" * 64, [2]), False),
        (False, ("renderer0-mm-1", [1]), ("renderer0-mm-2", [1]), True),
    ],
)
def test_an_image_is_known_by_its_content(store, hashed, first, second, shared):
    with Server(stores=[store.address]) as server:
        server.engine.hashes_media = hashed
        server.save(PROMPT, mm_features=[make_image(*first)])
        assert loadable(server, mm_features=[make_image(*second)]) == shared


def test_stores_share_the_blocks(store, tmp_path):
    with StoreServer(tmp_path / "second") as other:
        with Server(stores=[store.address, other.address]) as server:
            server.save(PROMPT)
        counts = [each.store.stats().blocks for each in (store, other)]
        assert sum(counts) == 4 * server.heads
        with Server(stores=[other.address, store.address]) as server:
            request = make_request(PROMPT)
            assert server.load(request) == 4 * BLOCK and server.has(request, range(4))


def test_blocks_are_dropped_by_their_model(store):
    with Server(stores=[store.address]) as one, Server(stores=[store.address], model="n") as other:
        one.save(PROMPT)
        other.save(PROMPT)
        assert store.store.drop("n") == 4 * other.heads
        assert loadable(one) and not loadable(other)


def test_a_conversation_loses_its_end_first(tmp_path):
    with (
        StoreServer(tmp_path, capacity=8 * 4 * 4096) as store,
        Server(stores=[store.address]) as server,
    ):
        for blocks in (2, 4, 8):
            server.save(range(blocks * BLOCK))
        server.save(range(500, 500 + 3 * BLOCK))
        assert server.load(make_request(range(9 * BLOCK))) == 5 * BLOCK


def test_keys_stay_as_they_were_stored(store):
    """Users' stores would start cold after any change of these."""
    with Server(stores=[store.address]) as server:
        server.save(PROMPT[:BLOCK])
    assert min(store.store.blocks())[0].hex()[:16] == "3ad36afc06a77647"


def test_sleep_keeps_the_keys(store):
    with Server(stores=[store.address]) as server:
        server.save(PROMPT)
        server.planner.identity.going_to_sleep = True
        server.planner.reset()
        assert loadable(server)


def test_events_follow_what_the_stores_hold(store, clock, monkeypatch):
    def next_events():
        def has_events():
            clock.now += 1
            return server.events

        server.run_until(has_events)
        events, server.events = server.events, []
        return events

    with Server(stores=[store.address], events=True) as server:
        request = make_request(PROMPT)
        names = server.engine.block_hashes(request, 0)
        server.save(PROMPT[: 2 * BLOCK])
        assert next_events() == [("stored", 0, names[:2])]
        server.save(PROMPT)
        assert next_events() == [("stored", 0, names[2:])]

        server.planner.add(request)
        server.match(request)
        store.store.delete(server.stored_keys(request, 3)[:1])
        assert next_events() == [("removed", 0, names[3:])]
        server.save(PROMPT)
        assert next_events() == [("stored", 0, names[3:])]

        monkeypatch.setattr("netpath.vllm._events.MAX_BLOCKS", 3)
        server.save(PROMPT)
        assert next_events() == [("removed", 0, names[3:])]
        server.update(2)
        assert next_events() == [("removed", 0, names[2::-1])]


def test_nothing_is_announced_that_was_not_saved(store):
    with Server(stores=[store.address], events=True) as server:
        store.close()
        server.save(PROMPT)
        assert (server.events, server.failures) == ([], ["save"])


def test_blocks_that_vanish_after_the_lookup_are_reported(store):
    with Server(stores=[store.address]) as first, Server(stores=[store.address]) as second:
        first.save(PROMPT)
        request = make_request(PROMPT)
        second.planner.add(request)
        second.run_until(lambda: second.planner.match(request, 0) == 4 * BLOCK)
        assert store.store.delete(second.stored_keys(request, 2)[:1]) == 1
        second.schedule(request)
        second.wait_received(request)
        assert (second.failed, second.failures) == ({request.request_id}, ["load"])
        assert second.match(request) == 2 * BLOCK
        store.store.delete(second.stored_keys(request, 1))
        second.received.clear()
        second.schedule(request)
        second.wait_received(request)
        assert second.planner.match(request, 0) == 0, "it would be tried for ever"


def test_a_damaged_block_is_reported_and_saved_again(store, tmp_path):
    with Server(stores=[store.address]) as server:
        _, values = next(server.contents(server.save(PROMPT), lambda group: [1], len(PROMPT)))
        page = values[0, 0].numpy().tobytes()
        for path in (tmp_path / "first").iterdir():
            if (offset := path.read_bytes().find(page)) >= 0:
                with path.open("r+b") as file:
                    file.seek(offset)
                    file.write(bytes(len(page)))
        request = make_request(PROMPT)
        server.load(request)
        assert server.failed == {request.request_id}
        server.save(PROMPT)
        assert server.load(make_request(PROMPT)) == 4 * BLOCK and server.failures == ["load"]


def test_a_store_that_dies_after_the_lookup_fails_the_load(store):
    with Server(stores=[store.address]) as server:
        server.save(PROMPT)
        request = make_request(PROMPT)
        server.planner.add(request)
        server.run_until(lambda: server.planner.match(request, 0) == 4 * BLOCK)
        store.close()
        server.schedule(request)
        server.wait_received(request)
        assert server.failed == {request.request_id}
        server.save(range(100, 120))
        assert server.failures == ["load", "save"]


def test_a_store_that_refuses_saves_still_serves_loads(store, tmp_path):
    with Server(stores=[store.address]) as server:
        server.save(PROMPT)
    with (
        StoreServer(tmp_path / "first", read_only=True) as reader,
        Server(stores=[reader.address]) as server,
    ):
        server.save(range(100, 120))
        assert server.load(make_request(PROMPT)) == 4 * BLOCK
        assert (server.failed, server.failures) == (set(), ["save"])


def test_a_silent_store_delays_one_lookup_and_the_others_serve(store):
    with Server(stores=[store.address]) as server:
        server.save(PROMPT)
    silent = socket.create_server(("127.0.0.1", 0))
    stores = [f"127.0.0.1:{silent.getsockname()[1]}", store.address]
    with silent, Server(stores=stores, lookup_timeout=2) as server:
        assert loadable(server)
        started = time.monotonic()
        assert all(loadable(server) for _ in range(10))
        assert time.monotonic() - started < 5 and not server.failures


def test_a_request_waits_for_its_lookup_only_so_long(clock):
    silent = socket.create_server(("127.0.0.1", 0))
    with silent, Server(stores=[f"127.0.0.1:{silent.getsockname()[1]}"]) as server:
        server.planner.add(request := make_request(PROMPT))
        assert server.planner.match(request, 0) is None
        clock.now = LIMIT
        assert server.match(request) == 0
        server.step()
        assert server.failures == ["lookup"]


def test_a_silent_store_holds_up_neither_shutdown_nor_exit():
    source = """
        import serving, socket, sys

        silent = socket.create_server(("127.0.0.1", 0))
        stores = [f"127.0.0.1:{silent.getsockname()[1]}"]
        servers = [serving.Server(stores=stores) for _ in range(2)]
        for server in servers:
            server.generate(serving.make_request(range(100)))
            server.step()
        saves = [silent.accept() for _ in servers]
        servers[0].close()
        sys.exit()
    """
    started = time.monotonic()
    run_script(source)
    assert time.monotonic() - started < 25  # either save would wait for longer


def test_a_store_that_was_down_is_used_again(tmp_path):
    with StoreServer(tmp_path, "127.0.0.2:0") as store, Server(stores=[store.address]) as server:
        server.save(PROMPT)
        store.close()
        assert not loadable(server)
        server.step()
        assert server.failures == ["lookup"]
        with StoreServer(tmp_path, store.address):
            server.run_until(lambda: loadable(server))


def test_blocks_wait_for_both_their_save_and_their_decoder(store):
    with Server(stores=[store.address]) as prefiller, Server() as decoder:
        held, request = prefiller.prefill(PROMPT)
        prefiller.run_until(lambda: prefiller.transfers)
        prefiller.run_for(0.1)
        assert not prefiller.is_free(held)
        decoder.load(request)
        prefiller.wait_sent(held)
        assert decoder.has(request, range(5))
