# SPDX-License-Identifier: MIT
"""Several servers as one store, in processes that are stopped and killed."""

import concurrent.futures
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support import LIMIT

import netpath
from netpath.store import name_key

BLOCK = 4096
TIMEOUT = 2

SERVER = """
import netpath, sys
store = netpath.Store(netpath.Context(), sys.argv[1] or None, capacity="1G")
print(store.serve(sys.argv[2]), flush=True)
sys.stdin.read()
"""


class Server:
    def __init__(self, location):
        self.location, self.address = location, "127.0.0.1:0"
        self.start()

    def start(self):
        command = [sys.executable, "-c", SERVER, self.location, self.address]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.address = f"127.0.0.1:{int(self.process.stdout.readline())}"

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def start(tmp_path):
    started = []

    def some(count, in_memory=False):
        for _ in range(count):
            started.append(Server("" if in_memory else tmp_path / str(len(started))))
        return started[-count:]

    yield some
    for server in started:
        if server.process.returncode is None:
            server.kill()


@pytest.fixture
def context():
    with netpath.Context(timeout=LIMIT) as made:
        yield made


def connect(context, servers):
    return netpath.Store.connect(context, [server.address for server in servers])


def names(count, first=0):
    return [name_key(str(number)) for number in range(first, first + count)]


def put(context, store, keys, **options):
    """Each block is its key, over and over."""
    data = np.frombuffer(b"".join(key * (BLOCK // len(key)) for key in keys), np.uint8)
    with context.register(data) as region:
        spans = netpath.Spans(region, np.arange(len(keys)) * BLOCK, BLOCK)
        return store.put(keys, spans, **options)


def get(context, store, keys):
    data = np.zeros((len(keys), BLOCK), np.uint8)
    with context.register(data) as region:
        found = store.get(keys, netpath.Spans(region, np.arange(len(keys)) * BLOCK, BLOCK)).found
    for index in np.flatnonzero(found):
        assert data[index].tobytes() == keys[index] * (BLOCK // len(keys[index]))
    return found


def await_servers(store, count):
    deadline = time.monotonic() + LIMIT
    while store.stats().servers != count:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_three_hold_a_third_each_and_a_fourth_takes_a_quarter(context, start):
    servers, keys = start(4), names(9000)
    three = connect(context, servers[:3])
    assert put(context, three, keys, model="m").all()
    for server in servers[:3]:
        assert 2700 < connect(context, [server]).stats().blocks < 3300
    assert three.models() == {"m": netpath.store.Usage(9000, 9000 * BLOCK)}
    assert [key for key, _ in three.blocks()] == sorted(keys)

    spelled = f" {servers[2].address},localhost:{servers[1].address.split(':')[1]} "
    assert get(context, netpath.Store.connect(context, spelled + servers[0].address), keys).all()

    four = connect(context, servers)
    moved = ~four.contains(keys)
    assert 0.225 < moved.mean() < 0.275
    assert four.prefix(keys) == moved.argmax()
    assert (put(context, four, keys, replace=False) == moved).all()
    assert connect(context, servers[3:]).stats().blocks == moved.sum()
    assert [key for key, _ in four.blocks()] == sorted(keys)
    assert four.delete(keys[:100]) == 100
    assert three.contains(keys).sum() == 8900


@pytest.mark.parametrize("replace", [False, True])
def test_killing_one_under_load_fails_no_request(context, start, replace):
    servers, old = start(3), names(600)
    store, stop, calls = connect(context, servers), threading.Event(), [0] * 3
    put(context, store, old)
    on_victim = connect(context, servers[:1]).contains(old)

    def load(thread):
        while not stop.is_set():
            keys = names(100, (thread + 1) * 10**6 + calls[thread] * 100)
            assert put(context, store, keys, replace=replace).all()
            get(context, store, keys)
            assert get(context, store, old)[~on_victim].all()
            calls[thread] += 1

    def await_calls(loads):
        wanted = max(calls) + 3
        while min(calls) < wanted and not any(each.done() for each in loads):
            time.sleep(0.01)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(load, thread) for thread in range(3)]
        try:
            await_calls(loads)
            servers[0].kill()
            await_calls(loads)
            assert (get(context, store, old) == ~on_victim).all()
            servers[0].start()
            await_servers(store, 3)
            await_calls(loads)
        finally:
            stop.set()
    for each in loads:
        each.result()
    assert get(context, store, old).all()


def test_a_store_in_memory_that_restarts_costs_only_its_share(context, start):
    servers, keys = start(3, in_memory=True), names(300)
    put(context, connect(context, servers), keys)
    on_victim = connect(context, servers[:1]).contains(keys)
    servers[0].kill()
    servers[0].start()
    assert (get(context, connect(context, servers), keys) == ~on_victim).all()


@pytest.mark.parametrize("count", [1, 3])
def test_a_hung_server_costs_one_timeout(start, count):
    servers, keys = start(count), names(300)
    with netpath.Context(timeout=TIMEOUT) as context:
        store = connect(context, servers)
        put(context, store, keys)
        on_victim = connect(context, servers[:1]).contains(keys)

        def look(delay=0):
            time.sleep(delay)
            if count > 1:
                assert (store.contains(keys) == ~on_victim).all()
                return
            with pytest.raises(netpath.PeerLostError):
                store.contains(keys)

        servers[0].process.send_signal(signal.SIGSTOP)
        os.waitpid(servers[0].process.pid, os.WUNTRACED)
        began = time.monotonic()
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            list(pool.map(look, [0, 0.9 * TIMEOUT]))
        for _ in range(50):
            look()
        assert time.monotonic() - began < 1.8 * TIMEOUT

        servers[0].process.send_signal(signal.SIGCONT)
        deadline = time.monotonic() + LIMIT
        while netpath.store.longest_prefix([store], keys)[1] < len(keys):
            assert time.monotonic() < deadline
            time.sleep(0.02)


PAUSED = """
import netpath, os, signal, sys, threading
context = netpath.Context()
store = netpath.Store.connect(context, sys.argv[1])
call = getattr(store, sys.argv[2]), ([bytes(32)], netpath.Spans(context.allocate(256 << 20)))
threading.Thread(target=call[0], args=call[1]).start()
while context.stats().tx_bytes + context.stats().rx_bytes < 1 << 20:
    os.sched_yield()
os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.mark.parametrize("call, count", [("put", 1), ("get", 5)])
def test_paused_clients_hold_up_no_other(context, start, call, count):
    (server,), keys = start(1), names(4)
    store, paused = connect(context, [server]), []
    store.put([bytes(32)], netpath.Spans(context.allocate(256 << 20)))
    try:
        for _ in range(count):
            paused.append(subprocess.Popen([sys.executable, "-c", PAUSED, server.address, call]))
            os.waitpid(paused[-1].pid, os.WUNTRACED)
        began = time.monotonic()
        put(context, store, keys)
        assert get(context, store, keys).all()
        assert store.delete(keys) == len(keys)
        # The server would give them up after 30 s.
        assert time.monotonic() - began < 10
    finally:
        for process in paused:
            process.kill()
            process.wait()


def test_addresses_are_checked(context):
    for address, message in [
        ([], "not an address"),
        ("127.0.0.1:1, 7100", "'7100' is not an address"),
        ([("127.0.0.1", 1)], "must be a str"),
        (["127.0.0.1:1"] * 257, "at most 256"),
    ]:
        with pytest.raises(netpath.ArgumentError, match=message):
            netpath.Store.connect(context, address)
