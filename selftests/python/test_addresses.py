# SPDX-License-Identifier: MIT
"""Advertising and waiting from Python. selftests/net has the networks that need them."""

import concurrent.futures
import socket
import time

import pytest
from serving import BLOCK, Server
from support import LIMIT

import netpath
from netpath.vllm._settings import Settings

HOST = "127.0.0.3"  # where no outgoing connection can take a port in between


def unused_address():
    with socket.create_server((HOST, 0)) as probe:
        return f"{HOST}:{probe.getsockname()[1]}"


def test_the_advertised_address_is_handed_out():
    with netpath.Context(advertise="127.0.0.4") as server, netpath.Context(timeout=LIMIT) as client:
        with pytest.raises(ValueError, match="does not listen"):
            server.addresses()
        port = server.listen(f"{HOST}:0")
        assert server.addresses() == [f"127.0.0.4:{port}"]
        with pytest.raises(ConnectionError, match="refused"):
            client.connect(server.export())
    with pytest.raises(ValueError, match=r"cannot advertise '0\.0\.0\.0'"):
        netpath.Context(advertise="0.0.0.0")


def test_a_store_says_where_it_serves(tmp_path):
    with netpath.Context() as context, netpath.Store(context, tmp_path) as store:
        port = store.serve(f"{HOST}:0")
        assert context.addresses() == [f"{HOST}:{port}"]


def use_peer(context, address):
    return context.connect(address).info().address == address


def use_store(context, address):
    return netpath.Store.connect(context, address).stats().blocks == 0


def use_standby(context, address):
    primary = netpath.Checkpointer.connect(context, address)
    primary.add("state", context.allocate(100))
    return primary.commit(1).epoch == 1


@pytest.mark.parametrize("use", [use_peer, use_store, use_standby])
def test_a_client_waits_for_its_server(use, tmp_path):
    address = unused_address()
    with netpath.Context(connect_wait=0) as hasty, pytest.raises(ConnectionError, match="refused"):
        use(hasty, address)
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        netpath.Context(timeout=LIMIT) as server,
        netpath.Context(timeout=LIMIT, connect_wait=LIMIT) as client,
    ):
        used = pool.submit(use, client, address)
        assert not concurrent.futures.wait([used], 0.2).done
        if use is use_peer:
            server.listen(address)
        elif use is use_store:
            service = netpath.Store(server, tmp_path)
            service.serve(address)
        else:
            service = netpath.Checkpointer(server, silence=LIMIT)
            service.add("state", server.allocate(100))
            service.serve(address)
        assert used.result(LIMIT)


@pytest.mark.parametrize("use", [use_peer, use_store, use_standby])
def test_a_wait_outlasts_the_timeout(use):
    with netpath.Context(timeout=0.05, connect_wait=0.5) as client:
        started = time.monotonic()
        with pytest.raises(netpath.Error):
            use(client, unused_address())
        assert time.monotonic() - started >= 0.5


def test_each_rank_advertises_its_own_port():
    settings = Settings.parse({"port": 7000, "advertise_host": "2001:db8::9", "advertise_port": 80})
    with settings.create_context("host", 2) as context:
        context.listen(f"{HOST}:0")
        assert context.addresses() == ["[2001:db8::9]:82"]


@pytest.mark.parametrize(
    "config", [{"advertise_host": "a", "advertise_port": 80}, {"advertise_host": "a:80"}]
)
def test_an_advertised_port_needs_a_fixed_one(config):
    with pytest.raises(ValueError, match="advertise_port"):
        Settings.parse(config)


def test_a_ticket_has_the_advertised_host():
    with Server(2, advertise_host="localhost") as prefiller, Server() as decoder:
        _, request = prefiller.prefill(range(3 * BLOCK))
        assert request.kv_transfer_params["remote_host"] == "localhost"
        decoder.load(request)
        assert decoder.has(request, range(3))
