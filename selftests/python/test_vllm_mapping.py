# SPDX-License-Identifier: MIT
"""The vLLM connector puts every byte of a prefiller's blocks where a decoder wants it."""

import itertools

import pytest
from serving import BLOCK, CONTENT, Server
from support import run_script

import netpath
from netpath.vllm import _shards

PROMPT = range(4 * BLOCK + 3)


def transfer(prefiller, decoder, local_blocks=0):
    held, request = prefiller.prefill(PROMPT)
    local_tokens = local_blocks * BLOCK
    assert decoder.load(request, local_tokens) == len(PROMPT) - 1 - local_tokens
    assert (decoder.failed, decoder.failures) == (set(), [])
    assert decoder.has(request, range(local_blocks, 5))
    prefiller.wait_sent(held)
    assert prefiller.failures == []


def test_each_head_is_read_once_from_a_rank_that_has_it():
    sizes = (1, 2, 3, 4, 6, 8, 12, 16)
    for heads, ranks, remote_ranks in itertools.product(sizes, repeat=3):
        if any(heads % each and each % heads for each in (ranks, remote_ranks)):
            continue  # vLLM refuses these
        for rank in range(ranks):
            found = [
                head
                for partner in _shards.partners(rank, ranks, remote_ranks)
                for head in _shards.heads_from(partner, remote_ranks, rank, ranks, heads)
                if head in _shards.heads_of(partner, remote_ranks, heads)
            ]
            first = rank * heads // ranks
            assert found == list(range(first, first + max(heads // ranks, 1)))
            for partner in _shards.partners(rank, ranks, remote_ranks):
                assert rank in _shards.partners(partner, remote_ranks, ranks)


@pytest.mark.parametrize(
    ("heads", "prefill_ranks", "decode_ranks"),
    [
        *[(4, 1, 1), (4, 2, 2), (4, 1, 4), (4, 4, 1), (8, 2, 4), (8, 4, 2)],
        *[(6, 2, 3), (6, 3, 2)],  # neither divides the other
        *[(2, 4, 1), (2, 1, 4), (2, 4, 4)],  # ranks hold copies of a head
        (1, 4, 1),  # as in MLA
    ],
)
def test_tensor_parallel_sizes(heads, prefill_ranks, decode_ranks):
    with Server(prefill_ranks, heads) as prefiller, Server(decode_ranks, heads) as decoder:
        transfer(prefiller, decoder)
        length = 5 * decoder.layers * decoder.held * BLOCK * CONTENT * 4
        counted = [each[:4] for each in decoder.transfers]
        assert counted == [["read", "tcp", length, length]] * decode_ranks


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ({"order": "BLHNC"}, {"ranks": 2}),
        ({"ranks": 2, "pages": 2}, {"pages": 2}),
        ({"ranks": 2, "order": "LBNHC"}, {"ranks": 2, "order": "BLNHC"}),
        # A region for each layer, and so a long description.
        ({"layers": 126, "gap": 5}, {"layers": 126, "ranks": 2}),
    ],
    ids=["interleaved layers", "split blocks", "tokens first", "many regions"],
)
def test_layouts(source, target):
    with Server(**source) as prefiller, Server(**target) as decoder:
        transfer(prefiller, decoder)


@pytest.mark.parametrize(("prefill_ranks", "decode_ranks"), [(1, 2), (2, 3), (4, 8)])
def test_ranks_that_hold_the_same_read_one_copy_between_them(prefill_ranks, decode_ranks):
    with Server(prefill_ranks, heads=1) as prefiller, Server(decode_ranks, heads=1) as decoder:
        transfer(prefiller, decoder)
        assert decoder.moved("read") == 5 * decoder.layers * BLOCK * CONTENT * 4


def test_blocks_that_the_decoder_has_are_not_read():
    with Server(2) as prefiller, Server(1) as decoder:
        transfer(prefiller, decoder, local_blocks=3)


def test_several_prefillers_and_decoders():
    with Server(1) as a, Server(2) as b, Server(4) as c, Server(2) as d:
        jobs = []
        for index, (prefiller, decoder) in enumerate(itertools.product((a, b), (c, d))):
            held, request = prefiller.prefill(range(index, index + 20))
            decoder.planner.add(request)
            decoder.schedule(request)
            jobs.append((prefiller, held, decoder, request))
        for prefiller, held, decoder, request in jobs:
            decoder.wait_received(request)
            prefiller.wait_sent(held)
            assert not decoder.failed
            assert decoder.is_right(request, 19)


@pytest.mark.parametrize(
    ("source", "target", "reason"),
    [
        ({"model": "other"}, {}, "its model is 'other', and this server's 'm'"),
        ({"layers": 2}, {}, "it has no layer 002"),
        ({"heads": 8}, {}, "layer 000 differs in size"),
        ({"pages": 2, "inside": None}, {"inside": None}, "same --block-size"),
        ({"order": "LBNHC"}, {}, "its format of layer 000 is"),
        ({"order": "LBNHC", "ranks": 2}, {"order": "LBNHC"}, "for --tensor-parallel-size 2"),
    ],
)
def test_caches_that_differ_move_nothing(source, target, reason, caplog):
    with Server(**source) as prefiller, Server(**target) as decoder:
        held, request = prefiller.prefill(PROMPT)
        decoder.load(request)
        assert decoder.failed == {request.request_id}
        assert decoder.has(request, []) and reason in caplog.text
        prefiller.wait_sent(held)


def test_pages_with_gaps_are_refused():
    with pytest.raises(netpath.UnsupportedError, match="set VLLM_KV_CACHE_LAYOUT"):
        Server(order="LHBNC")


def test_vllm_is_imported_only_for_the_connector():
    source = """
        import sys, netpath.vllm._planner, netpath.vllm._worker
        print("vllm" in sys.modules, "torch" in sys.modules)
    """
    assert run_script(source) == "False False\n"
