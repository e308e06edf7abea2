# SPDX-License-Identifier: MIT
"""Whatever ends a hold or a request, a decoder takes no other request's cache for its own."""

import asyncio
import inspect
import json
import threading

import pytest
from serving import BLOCK, BLOCKS, Clock, Server, make_adapter, make_image, make_request
from support import LIMIT

import netpath
from netpath.kv import ProtocolError
from netpath.vllm import _protocol
from netpath.vllm._holds import Holds, Refusal, name_hold
from netpath.vllm._plan import Offer, Report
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
    assert decoder.failed == {request.request_id}
    assert (decoder.failures, decoder.transfers) == (["read"], [])


def expire(prefiller, held, clock):
    def has_expired():
        clock.now += LEASE
        return prefiller.is_free(held)

    prefiller.run_until(has_expired)


def reuse_blocks(prefiller, held):
    prefiller.engine.free.reverse()
    prefiller.start(make_request(range(100, 100 + len(PROMPT))))
    assert not prefiller.is_free(held)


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
    holds.add(name, Offer("request", [{0: 7, 1: 3}]))
    clock.now = 9
    assert (holds.expire(), holds.claim(name, "a")) == ({}, [{0: 7, 1: 3}])
    clock.now = 18
    holds.renew(name)
    clock.now = 27
    assert holds.expire() == {}
    clock.now = 28
    assert (holds.expire(), holds.expire(), holds.is_coming(name)) == ({name: "request"}, {}, False)
    with pytest.raises(Refusal, match="kv_lease_duration"):
        holds.release(name, "a", 0, 1)


def test_renewals_end_after_20_leases(clock):
    holds, name = Holds(10), name_hold(1)
    holds.add(name, Offer("request", [{0: 7}]))
    while clock.now < 1000 and not holds.expire():
        holds.renew(name)
        clock.now += 5
    assert clock.now == 200


def test_a_hold_waits_for_every_rank_and_every_claimant():
    holds, name = Holds(10), name_hold(1)
    holds.add(name, Offer("request", [{0: 7}]))
    for claimant in ("a/0", "b/0"):
        holds.claim(name, claimant)
    assert not holds.release(name, "a/0", 0, 2)
    assert not holds.release(name, "a/1", 1, 2)
    assert holds.release(name, "b/0", 0, 2)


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
        reuse_blocks(prefiller, held)
        gate.open.set()
        decoder.wait_received(request)
    assert decoder.has(request, []), "the keys must end with the hold"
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
    params = prefiller.generate(make_request(PROMPT, {"do_remote_decode": True}))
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
        {"mm_features": [make_image("a" * 64)]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_ticket_serves_only_its_own_prompt(prefiller, decoder, change):
    _, request = prefiller.prefill(PROMPT)
    assert decoder.load(make_request(PROMPT, request.kv_transfer_params, **change)) == 0
    assert decoder.failures == ["ticket"]
    # As the first of a list of prompts does.
    decoder.load(request)
    assert decoder.has(request, range(3))


@pytest.mark.parametrize("differs", ["weights", "adapter"])
def test_a_ticket_serves_only_its_own_model(prefiller, decoder, differs, tmp_path, caplog):
    held, request = prefiller.prefill(PROMPT, lora_request=make_adapter(tmp_path, "old"))
    if differs == "weights":
        decoder.update(2)
    else:
        make_adapter(tmp_path, "new")
    assert decoder.load(request) == 0
    assert decoder.failures == ["model"] and "the prefiller's weights and adapter" in caplog.text
    prefiller.wait_sent(held)


def test_an_offer_is_withdrawn_if_its_step_loaded_another_adapter(prefiller, decoder, tmp_path):
    lora = make_adapter(tmp_path, "expected")
    held = make_request(PROMPT, {"do_remote_decode": True}, lora_request=lora)
    params = prefiller.generate(held)
    prefiller.planner.apply_reports([Report(loaded={1: "another"}, resident={1})] * 2)
    prefiller.step()
    request = make_request(PROMPT, params, lora_request=lora)
    decoder.load(request)
    assert_failed(decoder, request)
    prefiller.wait_sent(held)


def test_a_request_that_vllm_rejects_releases_the_hold(prefiller, decoder):
    held, request = prefiller.prefill(PROMPT)
    dummy = make_request([0], request.kv_transfer_params, abort_immediately=True)
    decoder.planner.add(dummy)
    decoder.planner.finish(dummy, [], completed=False)
    decoder.step()
    prefiller.wait_sent(held)


@pytest.mark.parametrize("layout", [{}, {"gap": 5}, {"order": "BLHNC", "pages": 2}], ids=str)
def test_keys_cover_only_the_hold_s_blocks_while_it_lasts(layout):
    async def call(op, **arguments):
        await _protocol.send(peer, 0, {"op": op, "hold": hold, "claimant": "a", **arguments})
        return (await _protocol.receive(peer))[1]

    def can_read(block):
        reads = [
            peer.read(netpath.Descriptors(target, keys[layer.region], 0, offset, layer.page_length))
            for layer in table.layers
            for offset in layer.pages([block])[0].tolist()
        ]
        outcomes = set()
        for read in reads:
            try:
                outcomes.add(bool(read.wait(LIMIT)))
            except netpath.AccessError:
                outcomes.add(False)
        (outcome,) = outcomes
        return outcome

    with Server(**layout) as prefiller, netpath.Context() as context:
        held, request = prefiller.prefill(PROMPT)
        prefiller.prefill(range(100, 124))
        hold, table = request.kv_transfer_params["netpath_hold"], prefiller.workers[0].cache.layout
        peer = context.connect(prefiller.workers[0].info.address, LIMIT)
        target = context.allocate(table.layers[0].page_length)
        keys = [netpath.RemoteKey(bytes.fromhex(k)) for k in asyncio.run(call("claim"))["keys"]]
        assert set(filter(can_read, range(BLOCKS))) == set(prefiller.engine.block_ids(held)[0])
        assert "error" not in asyncio.run(call("release", rank=0, readers=1))
        assert not any(map(can_read, prefiller.engine.block_ids(held)[0]))


@pytest.mark.parametrize(
    "version, data, reason",
    [
        (_protocol.VERSION - 1, b"{}", "another protocol"),
        (_protocol.VERSION, bytes(_protocol.MAX_MESSAGE + 1), "of over"),
        (_protocol.VERSION, b"{", "no JSON object"),
        (_protocol.VERSION, b"[]", "no JSON object"),
    ],
    ids=range(4),
)
def test_a_worker_checks_what_it_gets(pair, version, data, reason):
    pair.to_b.send(data, tag=version << 48)
    with pytest.raises(ProtocolError, match=reason):
        asyncio.run(_protocol.receive(pair.to_a))


def test_block_ids_in_the_params_are_not_believed(prefiller, decoder):
    _, other = prefiller.prefill(range(100, 124))
    _, request = prefiller.prefill(PROMPT)
    request.kv_transfer_params["remote_block_ids"] = other.kv_transfer_params["remote_block_ids"]
    decoder.load(request)
    assert decoder.has(request, range(3))


def test_an_abort_before_the_read_releases_the_hold(prefiller, decoder):
    held, request = prefiller.prefill(PROMPT)
    decoder.planner.add(request)
    assert decoder.planner.finish(request, [], completed=False) is None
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
        if transfer._regions:  # not a message
            submitted.release()
            yield from asyncio.to_thread(complete.wait, LIMIT).__await__()
        return (yield from wait(transfer))

    monkeypatch.setattr(netpath.Transfer, "__await__", slow_completion)
    monkeypatch.setattr(netpath.Transfer, "cancel", lambda each: cancelled.append(cancel(each)))
    held, request = prefiller.prefill(PROMPT)
    decoder.planner.add(request)
    decoder.schedule(request)
    assert all(submitted.acquire(timeout=LIMIT) for _ in prefiller.workers)
    assert decoder.planner.finish(request, [], completed=False) is None
    decoder.run_until(lambda: len(cancelled) == 2)
    decoder.run_for(0.2)
    early = dict(decoder.received)
    complete.set()
    assert not early
    decoder.wait_received(request)
    prefiller.wait_sent(held)
    assert not prefiller.failures and not decoder.failures


def test_an_aborted_prefill_holds_nothing(prefiller):
    request = make_request(PROMPT, {"do_remote_decode": True})
    prefiller.start(request)
    assert prefiller.finish(request, completed=False) is None
    assert not prefiller.planner.take_plan() and prefiller.is_free(request)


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
        assert decoder.is_right(fresh, len(PROMPT) - 1)


@pytest.fixture
def connections(monkeypatch):
    made, connect = [], netpath.Context.connect_async
    monkeypatch.setattr(
        netpath.Context, "connect_async", lambda *each: made.append(each) or connect(*each)
    )
    return made


def test_altered_params_are_computed_locally(prefiller, decoder, connections):
    _, request = prefiller.prefill(PROMPT)
    _, other = decoder.prefill(range(100, 120))
    params, foreign = request.kv_transfer_params, other.kv_transfer_params
    fields = ["remote_num_tokens", *(name for name in params if name.startswith("netpath_"))]
    junk = [None, 7, True, 2.5, float("nan"), 10**400, "", "é", "9" * 5000, [], ["00"], {"a": 1}]
    altered = [params | {field: value} for field in fields for value in junk]
    altered += [params | {name: foreign[name]} for name in fields if name != "netpath_model"]
    altered += [{name: params[name] for name in params.keys() - {field}} for field in fields]
    for each in altered:
        decoder.planner.add(bad := make_request(PROMPT, each))
        assert decoder.planner.match(bad, 0) == 0
    decoder.step()
    assert decoder.failures == ["ticket"] * len(altered)
    decoder.load(request)
    assert decoder.received[request.request_id] and len(connections) == len(prefiller.workers)


@pytest.mark.parametrize("no_auth", [False, True])
@pytest.mark.parametrize(
    ("secrets", "homes", "accepted"),
    [
        (("a", "a"), "xy", True),
        (("a", "b"), "xx", False),
        (("a", ""), "xx", False),
        (("", ""), "xx", True),
        (("", ""), "xy", False),
    ],
    ids=str,
)
def test_who_can_issue_tickets(
    secrets, homes, accepted, no_auth, tmp_path, monkeypatch, connections
):
    def start(index):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / homes[index]))
        return Server(secret=secrets[index], no_auth=no_auth)

    with start(0) as prefiller, start(1) as decoder:
        _, request = prefiller.prefill(PROMPT)
        assert bool(decoder.load(request)) == bool(connections) == accepted
        assert decoder.has(request, range(3) if accepted else [])
    assert all(key.stat().st_mode & 0o077 == 0 for key in tmp_path.glob("*/netpath/*"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_signs_alike_from_a_file(encoding, tmp_path, monkeypatch):
    (tmp_path / "secret").write_text("s \r\n", encoding)
    monkeypatch.setenv("NETPATH_SECRET_FILE", str(tmp_path / "secret"))
    with Server(secret="") as prefiller, Server(secret="s") as decoder:
        _, request = prefiller.prefill(PROMPT)
        assert decoder.load(request) and decoder.has(request, range(3))


def test_without_a_place_for_the_key_no_other_server_s_ticket_counts(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with Server(secret="") as prefiller, Server(secret="") as decoder:
        assert decoder.load(prefiller.prefill(PROMPT)[1]) == 0
    assert "no tickets pass between this server and others without NETPATH_SECRET" in caplog.text


def test_params_survive_a_router_that_has_only_floats(prefiller, decoder):
    _, request = prefiller.prefill(PROMPT)
    request.kv_transfer_params = json.loads(json.dumps(request.kv_transfer_params), parse_int=float)
    decoder.load(request)
    assert decoder.has(request, range(3))


def test_a_peer_of_another_protocol_is_dropped(prefiller, decoder):
    _, request = prefiller.prefill(PROMPT)
    with netpath.Context() as context:
        peer = context.connect(prefiller.workers[0].info.address, LIMIT)
        peer.send(b"hello")
        with pytest.raises(netpath.PeerLostError):
            peer.receive(LIMIT)
    decoder.load(request)
    assert decoder.has(request, range(3))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"store": []}, "no setting 'store'; netpath's are host, port, stores"),
        ({"stores": [1]}, "stores in kv_connector_extra_config must be a list of strings"),
        ({"timeout": 0}, "seconds above 0"),
        ({"port": "seven"}, "port in kv_connector_extra_config must be an integer"),
        ({"port": 65536}, "an integer"),
        ({"lanes": True}, "a number"),
        ({"pool_size": "1,5G"}, "a size such as '1.5GiB'"),
        ({"no_auth": "no"}, "true or false"),
    ],
)
def test_bad_settings_are_named(config, message):
    with pytest.raises(netpath.ArgumentError, match=message):
        Settings.parse(config)


def test_settings_may_be_strings():
    clean = {"port": 5600, "lanes": 2, "timeout": 0.5, "pool_size": 3 << 29, "no_auth": True}
    clean |= {"interfaces": ["eth0", "eth1"], "stores": ["a:1", "b:2"], "host": "h"}
    typed = {"port": "5600", "lanes": 2.0, "timeout": "500ms", "pool_size": "1.5Gi"}
    typed |= {"no_auth": "true", "interfaces": "eth0, eth1", "stores": "a:1,b:2", "host": "h\n"}
    assert Settings.parse(typed) == Settings.parse(clean)
    assert Settings.parse(typed).listen_address(1, None) == "h:5601"
    assert Settings.parse({"no_auth": "False", "timeout": "3"}) == Settings(timeout=3)


def test_every_option_of_a_context_is_a_setting(monkeypatch):
    typed = dict.fromkeys(["lanes", "queues", "workers", "traffic_class"], ("4", 4))
    typed |= dict.fromkeys(
        ["no_auth", "send_only", "no_nic_restart", "no_io_uring"], ("true", True)
    )
    typed |= dict.fromkeys(["pool_size", "rx_page_size"], ("16K", 16384))
    typed |= {"timeout": ("2s", 2), "connect_wait": ("0", 0), "interfaces": ("a,b", ("a", "b"))}
    typed |= {"path": ("tcp", "tcp"), "name": ("n", "n"), "secret": ("s", "s")}
    typed |= {"advertise": ("[2001:db8::9]:80", "[2001:db8::9]:81")}
    assert typed.keys() == inspect.signature(netpath.Context).parameters.keys() - {"memory"}
    settings = Settings.parse({name: text for name, (text, _) in typed.items()} | {"port": 7000})
    monkeypatch.setattr("netpath.vllm._settings.Context", lambda memory, **options: options)
    assert settings.create_context("host", 1) == {name: value for name, (_, value) in typed.items()}


@pytest.mark.parametrize(
    ("config", "secret", "vllm_host", "address"),
    [
        ({}, "s", "192.0.2.1", "192.0.2.1:0"),
        ({"secret": "s"}, "", "2001:db8::1", "[2001:db8::1]:0"),
        ({"no_auth": True}, "", "192.0.2.1", "192.0.2.1:0"),
        ({"host": "192.0.2.2"}, "s", "192.0.2.1", "192.0.2.2:0"),
        ({}, "", "127.0.0.2", "127.0.0.2:0"),
        ({}, "", "192.0.2.1", "127.0.0.1:0"),
    ],
)
def test_a_server_listens_at_vllm_s_address_if_it_may(
    config, secret, vllm_host, address, monkeypatch, caplog
):
    monkeypatch.setenv("NETPATH_SECRET", secret)
    assert Settings.parse(config).listen_address(0, lambda: vllm_host) == address
    assert ("without NETPATH_SECRET" in caplog.text) == (address == "127.0.0.1:0")


def test_a_sleeping_server_has_no_region_and_measures_nothing(prefiller, decoder):
    regions = [region for each in prefiller.workers for region in each.cache.regions]
    for worker in prefiller.workers * 2:
        worker.cache.unregister()
    assert all("closed" in repr(region) for region in regions)
    prefiller.planner.identity.asleep = True
    prefiller.update(1)
    prefiller.planner.add(make_request(PROMPT))
    assert not prefiller.planner.take_plan().event
    prefiller.planner.identity.asleep = False
    for worker in prefiller.workers * 2:
        worker.cache.register()
    _, request = prefiller.prefill(PROMPT)
    assert decoder.load(request) and decoder.has(request, range(3))
