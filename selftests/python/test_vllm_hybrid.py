# SPDX-License-Identifier: MIT
"""The vLLM connector with windows, states, stages, block sizes and several samples.

The pool wipes a block as soon as it is free, so one that is read too late shows.
"""

import random
import threading

import pytest
from serving import BLOCK, CHUNK, WINDOW, Server, StoreServer, make_request
from support import LIMIT

FAMILIES = [
    ("sliding",),
    ("sliding", "sliding", "full"),
    ("chunked", "full"),
    ("state", "full"),
    ("state",),
]
family = pytest.mark.parametrize("kinds", FAMILIES, ids="+".join)


@pytest.fixture
def stores(tmp_path):
    with StoreServer(tmp_path) as made:
        yield [made.address]


def assert_all_free(server):
    server.run_until(lambda: not server.planner.is_busy())
    assert not +server.engine.references and not server.failures


@family
@pytest.mark.parametrize("seed", range(6))
def test_any_two_servers_of_a_model_fit(kinds, seed):
    pick = random.Random(f"{kinds} {seed}").choice
    common = {"kinds": kinds, "layers": 6, "blocks": 100, "heads": pick([1, 2, 4])}
    common["inside"] = pick(["tokens", "columns"])

    def start():
        shape = {"stages": pick([1, 2, 3]), "block": pick([4, 8, 16]), "pages": pick([1, 2])}
        return Server(pick([1, 2, 4]), **common, **shape)

    with start() as prefiller, start() as decoder:
        # At these lengths the last token needs a block that vLLM frees before the request ends.
        for length in (2, 2 * CHUNK, 2 * CHUNK + 1, WINDOW - 1 + 2 * 16, pick(range(3, 90))):
            _, request = prefiller.prefill(range(length), pick([5, 3 * BLOCK]))
            local_tokens = pick(range(0, length - 1, decoder.block))
            assert decoder.load(request, local_tokens) == length - 1 - local_tokens
            assert not decoder.failed and decoder.is_right(request, length - 1, local_tokens)
            decoder.finish(request)
        assert_all_free(prefiller)


def test_only_the_window_is_read():
    with Server(kinds=["sliding"]) as prefiller, Server(kinds=["sliding"]) as decoder:
        _, request = prefiller.prefill(range(12 * BLOCK + 1))
        decoder.load(request)
        assert decoder.has(request, [10, 11])


def test_a_prefill_needs_no_more_room_than_any_request():
    with Server(kinds=["sliding"], blocks=5) as prefiller, Server(kinds=["sliding"]) as decoder:
        _, request = prefiller.prefill(range(40 * BLOCK), chunk=BLOCK)
        assert decoder.load(request) and decoder.is_right(request, 40 * BLOCK - 1)


@pytest.mark.parametrize("chunk", [1, 100])
def test_a_block_that_is_not_whole_serves_no_other_request(stores, chunk):
    with (
        Server(kinds=["sliding"], block=4) as prefiller,
        Server(kinds=["sliding"], block=16, stores=stores) as decoder,
    ):
        _, request = prefiller.prefill(range(45), chunk)
        assert decoder.load(request) and not decoder.failed and decoder.is_right(request, 44)
        decoder.planner.allocated(request, [], 0)
        decoder.compute(request, 45)
        decoder.planner.scheduled([request.request_id], {}, {})
        decoder.finish(request)
        assert_all_free(decoder)
        hidden, saved = len(decoder.engine.hidden), decoder.moved("save") > 0
        assert (hidden, saved) == ((2, False) if chunk == 1 else (0, True))


def test_a_decoder_that_needs_more_than_was_kept_computes(caplog):
    with Server(kinds=["sliding"], blocks=99) as prefiller, Server(blocks=99) as decoder:
        _, request = prefiller.prefill(range(60 * BLOCK))
        decoder.load(request)
        assert decoder.failed and "has not kept all the blocks" in caplog.text


def test_a_state_serves_no_shorter_prompt():
    with Server(kinds=["state"]) as prefiller, Server(kinds=["state"]) as decoder:
        _, request = prefiller.prefill(range(20))
        assert decoder.load(make_request(range(19), request.kv_transfer_params)) == 0
        assert prefiller.generate(make_request([1], {"do_remote_decode": True})) is None


@family
@pytest.mark.parametrize(("saving_ranks", "loading_ranks"), [(1, 4), (4, 2)])
def test_every_prefix_is_loaded_that_was_kept(stores, kinds, saving_ranks, loading_ranks):
    shape = {"kinds": kinds, "heads": 2, "stores": stores}
    with Server(saving_ranks, **shape) as first, Server(loading_ranks, **shape) as second:
        first.save(range(10 * BLOCK + 3))
        assert_all_free(first)
        for shared in range(11):
            request = make_request([*range(shared * BLOCK), *range(500, 510)])
            # A state is kept where a step ends.
            tokens = (shared - shared % 3 if "state" in kinds else shared) * BLOCK
            assert second.load(request) == tokens
            assert not tokens or second.is_right(request, tokens)
            second.finish(request)
        assert_all_free(second)


def test_a_window_needs_none_of_the_blocks_before_it(stores, tmp_path):
    with Server(kinds=["sliding", "full"], stores=stores) as server:
        server.save(range(10 * BLOCK))
        server.planner.add(request := make_request(range(10 * BLOCK + 1)))
        server.match(request)
        for group, index, blocks in [(0, 7, 10), (0, 8, 7), (1, 5, 5)]:
            server.planner._stores._store.delete(server.stored_keys(request, index, group))
            server.planner.add(again := make_request(range(10 * BLOCK + 1)))
            assert server.match(again) == blocks * BLOCK


def test_a_prefix_that_two_prompts_share_gets_a_checkpoint(stores):
    with Server(kinds=["state", "full"], stores=stores) as server:
        server.save(range(10 * BLOCK))
        request = make_request([*range(5 * BLOCK), *range(500, 520)])
        assert (server.load(request), request.shared_prefix_boundary) == (3 * BLOCK, 5 * BLOCK)


def test_a_long_request_keeps_few_blocks(stores):
    with Server(kinds=["sliding"], stores=stores, blocks=12) as server:
        server.planner.add(request := make_request(range(40 * BLOCK + 1)))
        server.match(request)
        for end in range(BLOCK, 41 * BLOCK, BLOCK):
            server.run_until(lambda: not server.planner.outgoing.will_free())
            server.compute(request, end)
        server.finish(request)
        assert_all_free(server)
        assert server.load(make_request(range(20 * BLOCK + 1))) == 20 * BLOCK


@pytest.mark.parametrize("how", ["preemption", "reset"])
def test_a_request_that_starts_again_keeps_no_blocks(how):
    with Server(kinds=["sliding"]) as server:
        server.start(request := make_request(range(10 * BLOCK), {"do_remote_decode": True}))
        server.engine.unpin([dict(enumerate(server.engine.block_ids(request)[0]))])
        assert +server.engine.references and not server.planner.is_busy()
        if how == "preemption":
            server.planner.scheduled([request.request_id], {}, {})
        else:
            server.planner.unload()
        assert_all_free(server)


def samples(server, count, tokens, params):
    """Start them. The first has its blocks when this returns, and the others are waiting."""
    leader, *others = requests = [make_request(tokens, params) for _ in range(count)]
    for request in requests:
        server.planner.add(request)
    server.schedule(leader)
    server.wait_received(leader)
    if not server.failed:
        server.run_for(0.1)
        assert all(server.planner.match(request, 0) is None for request in others)
    return leader, others


@family
@pytest.mark.parametrize("source", ["read", "load"])
def test_the_samples_of_a_prompt_fetch_it_once(stores, kinds, source):
    shape = {"kinds": kinds, "blocks": 100, "stores": stores if source == "load" else []}
    tokens = range(6 * BLOCK + 1)
    with Server(**shape) as first, Server(2, **shape) as server:
        params = None
        if source == "read":
            params = first.prefill(tokens)[1].kv_transfer_params
        else:
            first.save(tokens)
        leader, others = samples(server, 3, tokens, params)
        once = server.moved(source)
        for request in others * (source == "load"):  # their lookups
            state = server.planner._states[request.request_id]
            server.run_until(state.lookup.poll)
        server.planner.allocated(leader, [], 0)
        for request, local_tokens in zip(others, (0, 2 * BLOCK), strict=True):
            server.admit(request, server.planner.match(request, local_tokens), local_tokens)
        server.step()
        assert server.is_right(others[0], 6 * BLOCK)
        assert server.is_right(others[1], 6 * BLOCK, 2 * BLOCK)
        assert [server.received[request.request_id] for request in others] == [2, 2]
        assert server.moved(source) == once > 0
        assert_all_free(first)


@pytest.mark.parametrize("leader_has", ["run", "been aborted"])
def test_a_sample_that_cannot_copy_reads_for_itself(leader_has):
    tokens = range(3 * BLOCK)
    with Server(kinds=["state"]) as prefiller, Server(kinds=["state"]) as decoder:
        params = prefiller.prefill(tokens)[1].kv_transfer_params
        leader, (late,) = samples(decoder, 2, tokens, params)
        if leader_has == "run":
            decoder.planner.allocated(leader, [], 0)
            decoder.compute(leader, len(tokens))
        else:
            decoder.finish(leader, completed=False)
        decoder.schedule(late)
        decoder.wait_received(late)
        assert decoder.is_right(late, len(tokens) - 1) and len(decoder.transfers) == 2


def test_nothing_is_copied_from_a_failed_read():
    with Server(model="other") as prefiller, Server() as decoder:
        params = prefiller.prefill(range(20))[1].kv_transfer_params
        leader, (other,) = samples(decoder, 2, range(20), params)
        decoder.planner.allocated(leader, [], decoder.planner.match(leader, 0))
        decoder.admit(other, decoder.planner.match(other, 0))
        assert not decoder.planner.take_plan().copies


def test_saves_that_wait_go_together(stores):
    with Server(kinds=["sliding"], stores=stores) as server:
        server.workers[0]._store_io._savers.submit((gate := threading.Event()).wait, LIMIT)
        server.start(request := make_request(range(12 * BLOCK)), chunk=BLOCK)
        server.finish(request)
        server.step()
        gate.set()
        assert_all_free(server)
        assert len(server.transfers) == 1
        request = make_request(range(5 * BLOCK + 1))
        assert server.load(request) == 5 * BLOCK and server.is_right(request, 5 * BLOCK)


def test_a_slow_store_gets_about_half_of_the_cache(stores):
    with Server(stores=stores) as server:
        server.workers[0]._store_io._savers.submit((gate := threading.Event()).wait, LIMIT)
        for first in range(10):
            server.generate(make_request(range(first, first + 7 * BLOCK)))
        server.step()
        kept = len(+server.engine.references)
        gate.set()
        assert (kept, server.failures) == (21, ["save"] * 7)
