# SPDX-License-Identifier: MIT
"""Whatever ends a hold or a request, a decoder takes no other request's cache for its own."""

import asyncio
import json
import threading
import types

import pytest
from serving import BLOCK, Clock, Server, make_request
from support import LIMIT

import netpath
from netpath.vllm._holds import Holds, Refusal, name_hold
from netpath.vllm._plan import Offer
from netpath.vllm._settings import Settings

PROMPT = range(3 * BLOCK)
# In real time, this sets only how often holds are renewed and checked.
LEASE = 0.1


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def prefiller():
    with Server(2) as made:
        yield made


@pytest.fixture
def decoder():
    with Server(1) as made:
        yield made


def assert_failed(decoder, request):
    assert decoder.failed == set(decoder.blocks[request.request_id])
    assert (decoder.failures, decoder.transfers) == (["read"], [])


def expire(prefiller, held, clock):
    def has_expired():
        clock.now += LEASE
        return prefiller.sent[held.request_id] == len(prefiller.workers)

    prefiller.run_until(has_expired)


def reuse_blocks(prefiller, held):
    other = make_request(range(100, 100 + len(PROMPT)), request_id=held.request_id)
    prefiller.compute(other)
    return other


class Gate:
    """Stops a decoder between its claim and its read, as a stall of its process would."""

    def __init__(self, monkeypatch):
        self.reached, self.open = threading.Event(), threading.Event()
        read = netpath.Peer.read

        def late_read(peer, *arguments, **options):
            self.reached.set()
            assert self.open.wait(LIMIT)
            return read(peer, *arguments, **options)

        monkeypatch.setattr(netpath.Peer, "read", late_read)


def test_a_hold_lasts_for_a_lease_after_the_last_news(clock):
    holds, name = Holds(10), name_hold(1)
    assert holds.is_coming(name)
    holds.add("request", Offer(name, "digest", [7, 3]))
    clock.now = 9
    assert (holds.expire(), holds.claim(name, "digest", "a")) == ([], [7, 3])
    clock.now = 18
    holds.renew(name)
    clock.now = 27
    assert holds.expire() == []
    clock.now = 28
    assert (holds.expire(), holds.expire(), holds.is_coming(name)) == (["request"], [], False)
    with pytest.raises(Refusal, match="kv_lease_duration"):
        holds.release(name, "a", 0, 1)


def test_renewals_end_after_20_leases(clock):
    holds, name = Holds(10), name_hold(1)
    holds.add("request", Offer(name, "digest", [7]))
    while clock.now < 1000 and not holds.expire():
        holds.renew(name)
        clock.now += 5
    assert clock.now == 200


def test_a_hold_waits_for_every_rank_and_every_claimant():
    holds, name = Holds(10), name_hold(1)
    holds.add("request", Offer(name, "digest", [7]))
    for claimant in ("a/0", "b/0"):
        holds.claim(name, "digest", claimant)
    assert holds.release(name, "a/0", 0, 2) is None
    assert holds.release(name, "a/1", 1, 2) is None
    assert holds.release(name, "b/0", 0, 2) == "request"


def test_an_expired_hold_is_not_read(decoder, clock, caplog):
    with Server(2, kv_lease_duration=LEASE) as prefiller:
        held, request = prefiller.prefill(PROMPT)
        expire(prefiller, held, clock)
        assert prefiller.failures == ["hold", "hold"]
        reuse_blocks(prefiller, held)
        decoder.load(request)
    assert_failed(decoder, request)
    assert decoder.has(request, []) and "raise the prefiller's kv_lease_duration" in caplog.text


def test_a_read_that_expiry_overtakes_fails(decoder, clock, monkeypatch):
    gate = Gate(monkeypatch)
    with Server(kv_lease_duration=LEASE) as prefiller:
        held, request = prefiller.prefill(PROMPT)
        decoder.planner.add(request)
        decoder.schedule(request)
        assert gate.reached.wait(LIMIT)
        expire(prefiller, held, clock)
        other = reuse_blocks(prefiller, held)
        gate.open.set()
        decoder.wait_received(request)
    # The other request's bytes did land, and every block of them is reported.
    other.request_id = request.request_id
    assert decoder.has(other, range(3))
    assert_failed(decoder, request)


def test_a_request_that_queues_keeps_its_hold(decoder, clock, monkeypatch):
    renewals, renew = set(), Holds.renew

    def noted_renew(holds, name):
        now = clock.now
        renew(holds, name)
        renewals.add(now)

    monkeypatch.setattr(Holds, "renew", noted_renew)
    with Server(kv_lease_duration=LEASE) as prefiller:
        held, request = prefiller.prefill(PROMPT)
        decoder.planner.add(request)
        for _ in range(8):
            decoder.run_until(lambda: clock.now in renewals)
            clock.now += LEASE / 2
        decoder.schedule(request)
        decoder.wait_received(request)
        prefiller.wait_sent(held)
        assert decoder.has(request, range(3))
        assert (decoder.failed, prefiller.failures) == (set(), [])


def test_a_ticket_can_outrun_its_hold(prefiller, decoder):
    _, params = prefiller.generate(make_request(PROMPT, {"do_remote_decode": True}))
    request = make_request(PROMPT, params)
    decoder.planner.add(request)
    decoder.schedule(request)
    decoder.run_for(0.3)
    assert not decoder.received
    prefiller.step()
    decoder.wait_received(request)
    assert decoder.has(request, range(3)) and not decoder.failed


def test_a_ticket_works_once(prefiller, decoder):
    held, request = prefiller.prefill(PROMPT)
    with Server() as first:
        first.load(request)
    prefiller.wait_sent(held)
    decoder.load(request)
    assert_failed(decoder, request)
    assert decoder.has(request, [])


@pytest.mark.parametrize(
    "change",
    [
        {"prompt_token_ids": [*PROMPT[:-1], 99]},
        {"cache_salt": "tenant"},
        {"lora_request": types.SimpleNamespace(lora_name="a", lora_path="b")},
        {
            "mm_features": [
                types.SimpleNamespace(
                    identifier="cat", mm_position=types.SimpleNamespace(offset=0, length=4)
                )
            ]
        },
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_ticket_serves_only_its_own_prompt(prefiller, decoder, change):
    _, request = prefiller.prefill(PROMPT)
    vars(request).update(change)
    decoder.load(request)
    assert_failed(decoder, request)
    assert decoder.has(request, [])


def test_block_ids_in_the_params_are_not_believed(prefiller, decoder):
    _, other = prefiller.prefill(range(100, 124))
    _, request = prefiller.prefill(PROMPT)
    request.kv_transfer_params["remote_block_ids"] = other.kv_transfer_params["remote_block_ids"]
    decoder.load(request)
    assert decoder.has(request, range(3))


def test_an_abort_before_the_read_releases_the_hold(prefiller, decoder):
    held, request = prefiller.prefill(PROMPT)
    decoder.planner.add(request)
    assert decoder.planner.finish(request, [], completed=False) == (False, None)
    decoder.step()
    prefiller.wait_sent(held)
    decoder.step()
    # vLLM has forgotten the request, and would fail on any news of it.
    assert not decoder.received and not prefiller.failures


def test_an_aborted_read_keeps_its_blocks_until_it_has_ended(prefiller, decoder, monkeypatch):
    cancelled, complete = [], threading.Event()
    wait, cancel = netpath.Transfer.__await__, netpath.Transfer.cancel
    submitted = threading.Semaphore(0)

    def slow_completion(transfer):
        submitted.release()
        yield from asyncio.to_thread(complete.wait, LIMIT).__await__()
        return (yield from wait(transfer))

    monkeypatch.setattr(netpath.Transfer, "__await__", slow_completion)
    monkeypatch.setattr(netpath.Transfer, "cancel", lambda each: cancelled.append(cancel(each)))
    held, request = prefiller.prefill(PROMPT)
    decoder.planner.add(request)
    decoder.schedule(request)
    assert all(submitted.acquire(timeout=LIMIT) for _ in prefiller.workers)
    assert decoder.planner.finish(request, [], completed=False) == (False, None)
    decoder.run_until(lambda: len(cancelled) == 2)
    decoder.run_for(0.2)
    early = dict(decoder.received)
    complete.set()
    assert not early
    decoder.wait_received(request)
    prefiller.wait_sent(held)
    assert not prefiller.failures and not decoder.failures


def test_an_aborted_prefill_holds_nothing(prefiller):
    request = make_request(PROMPT, {"do_remote_decode": True}, num_computed_tokens=BLOCK)
    prefiller.planner.add(request)
    assert prefiller.planner.finish(request, [1], completed=False) == (False, None)
    assert not prefiller.planner.take_plan()


def test_a_prompt_that_the_decoder_has_releases_the_hold(prefiller, decoder):
    held, request = prefiller.prefill(range(2 * BLOCK + 1))
    assert decoder.load(request, local_tokens=2 * BLOCK) == 0
    prefiller.wait_sent(held)
    decoder.step()
    assert not decoder.received and not prefiller.failures


def test_one_dead_rank_fails_the_read_and_a_restart_serves_again(decoder):
    host = "127.0.0.2"  # where no outgoing connection can take the port in between
    with Server(2, host=host) as prefiller:
        held, request = prefiller.prefill(PROMPT)
        port = request.kv_transfer_params["remote_port"]
        prefiller.workers[1].close()
        decoder.load(request)
        assert_failed(decoder, request)
        # vLLM asks again before it computes the request itself.
        assert decoder.planner.match(request, 0) == 0
    with Server(host=host, port=port) as restarted, Server() as second:
        _, fresh = restarted.prefill(PROMPT)
        second.load(request)
        assert_failed(second, request)
        decoder.failed.clear()
        decoder.load(fresh)
        assert not decoder.failed
        assert all(ours.equal(right) for ours, right in decoder.contents(fresh, range(3)))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("netpath_hold", value) for value in (None, 7, "1-abc", "9" * 5000 + "-" + "a" * 32)],
        *[("netpath_workers", value) for value in (None, [], [3], ["xy"], ["00"] * 257, "00")],
        *[("remote_num_tokens", v) for v in (None, 0, -1, 2.5, True, "9", 1 << 40, float("nan"))],
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_params_are_computed_locally(decoder, field, value, caplog):
    _, request = decoder.prefill(PROMPT)
    request.kv_transfer_params[field] = value
    assert decoder.load(request) == 0
    assert decoder.failures == ["ticket"] and f"{field} in kv_transfer_params" in caplog.text


def test_an_address_that_is_none_fails_the_read(prefiller, decoder):
    _, request = prefiller.prefill(PROMPT)
    request.kv_transfer_params["netpath_workers"][0] = "00"
    decoder.load(request)
    assert_failed(decoder, request)


def test_params_survive_a_router_that_has_only_floats(prefiller, decoder):
    _, request = prefiller.prefill(PROMPT)
    request.kv_transfer_params = json.loads(json.dumps(request.kv_transfer_params), parse_int=float)
    decoder.load(request)
    assert decoder.has(request, range(3))


def test_a_peer_of_another_protocol_is_dropped(prefiller, decoder):
    _, request = prefiller.prefill(PROMPT)
    with netpath.Context() as context:
        peer = context.connect(prefiller.workers[0].greeting.address, LIMIT)
        peer.notify(b"hello")
        with pytest.raises(netpath.PeerLostError):
            peer.receive(LIMIT)
    decoder.load(request)
    assert decoder.has(request, range(3))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"store": []}, "no setting 'store'; netpath's are host, port, stores"),
        ({"stores": "a:1"}, "stores in kv_connector_extra_config must be a list of strings"),
        ({"timeout": 0}, "seconds above 0"),
        ({"port": "7"}, "an integer"),
        ({"no_auth": "no"}, "true or false"),
    ],
)
def test_bad_settings_are_named(config, message):
    with pytest.raises(netpath.ArgumentError, match=message):
        Settings.parse(config)
