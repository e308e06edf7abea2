# SPDX-License-Identifier: MIT
"""SIGINT and SIGTERM end every wait, and the exit after them."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest
from support import LIMIT, run_script

# The promise is a second. Without it these waits take LIMIT, so this allows for a busy machine.
PROMPT = 5

SERVER = f"""
import netpath, netpath.kv, sys
store = netpath.Store(netpath.Context(timeout={LIMIT}), sys.argv[1], capacity=64 << 20)
standby = netpath.Checkpointer(netpath.Context(timeout={LIMIT}), silence={LIMIT})
context = netpath.Context(timeout={LIMIT})
key = context.allocate(64 << 20).create_key(read=True, write=True)
ports = [each("127.0.0.1:0") for each in (store.serve, standby.serve, context.listen)]
print(*ports, key.export().hex(), flush=True)
cache = netpath.kv.PagedCache(context, [context.allocate((64, 1 << 20))], model="m")
incoming = netpath.kv.Receiver(context.accept(), cache).request(range(64))
sys.stdin.read()
"""

CLIENT = f"""
import asyncio, concurrent.futures, netpath, netpath.kv, os, signal, subprocess, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
server, *ports, blob = sys.argv[1:]
at_store, at_standby, at_peer = (f"127.0.0.1:{{port}}" for port in ports)
context = netpath.Context(timeout={LIMIT})
region, big = context.allocate(1 << 20), context.allocate((64, 1 << 20))
keys, spans = [netpath.store.name_key("k")], netpath.Spans(region)
store = netpath.Store.connect(context, at_store)
log = netpath.Checkpointer.connect(context, at_standby)
cache = netpath.kv.PagedCache(context, [big], model="m")
sender = netpath.kv.Sender(context.connect(at_peer), cache)
outgoing, peer = sender.accept(), context.connect(at_peer)
ranges = netpath.Descriptors(big, netpath.RemoteKey(bytes.fromhex(blob)))
store.put(keys, spans)
log.add("region", region)
log.commit(1)
os.kill(int(server), signal.SIGSTOP)
# Its other threads go on answering until one has run and taken the signal.
while subprocess.check_output(["ps", "-Lo", "state=", "-p", server]).strip(b"T\\n"):
    pass

def beside(call, *arguments):
    threading.Thread(target=call, args=arguments, daemon=True).start()

async def write():
    with context, big:
        await peer.write(ranges)

async def in_thread(closing):
    with closing:
        await asyncio.to_thread(store.stats)

async def cancelled_by_sigterm():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    try:
        await in_thread(store)
    except asyncio.CancelledError:
        return 3

async def blocking():
    store.stats()

print(flush=True)
"""

STALLS = {
    "get": "with context, store: store.get(keys, spans)",
    "new connection": "netpath.Store.connect(context, at_store).put(keys, spans)",
    "longest_prefix": "netpath.store.longest_prefix([store, store], keys)",
    "commit": "with log: log.commit(2)",
    "behind others": "[beside(log.commit, 2) for _ in range(2)]\nwith log: log.commit(3)",
    "region": "with big: peer.write(ranges).wait()",
    "kv": "with sender, outgoing: outgoing.send_layer(0, range(64)), outgoing.finish()",
    "asyncio": "asyncio.run(write())",
    "pool": "concurrent.futures.ThreadPoolExecutor().submit(store.stats)\n"
    "threading.Thread(target=peer.receive).start()\nsignal.pause()",
    "with pool": "with concurrent.futures.ThreadPoolExecutor() as pool, store:\n"
    "    pool.submit(store.stats).result()",
    "to_thread": "asyncio.run(in_thread(store))",
    "to_thread, SIGTERM exits": "signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))\n"
    "asyncio.run(in_thread(context))",
    "to_thread, SIGTERM cancels": "sys.exit(asyncio.run(cancelled_by_sigterm()))",
    "in a coroutine": "signal.signal(signal.SIGINT, lambda *a: signal.default_int_handler(*a))\n"
    "asyncio.run(blocking())",
    "secret from a pipe": "os.environ.pop('NETPATH_SECRET', None)\n"
    "os.environ['NETPATH_SECRET_FILE'] = f'/dev/fd/{os.pipe()[0]}'\nnetpath.Context()",
    "SIGTERM handler": "signal.signal(signal.SIGTERM, lambda *_: (context.close(), sys.exit(3)))\n"
    "beside(store.stats)\nstore.get(keys, spans)",
}


@pytest.mark.parametrize("stall", STALLS)
def test_a_signal_ends_a_process_whose_server_has_stopped(stall, tmp_path):
    def start(source, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([sys.executable, "-c", source, *arguments], text=True, **pipes)

    terminate = "SIGTERM" in stall
    with start(SERVER, tmp_path / "store") as server:
        details = server.stdout.readline().split()
        with start(CLIENT + STALLS[stall], str(server.pid), *details) as client:
            try:
                assert client.stdout.readline(), client.stderr.read()
                time.sleep(0.2)
                client.send_signal(signal.SIGTERM if terminate else signal.SIGINT)
                assert client.wait(PROMPT) == (3 if terminate else -signal.SIGINT)
            finally:
                client.kill()
                server.kill()


def test_an_interrupt_at_any_point_of_a_call_loses_nothing(tmp_path):
    source = """
        import netpath, os, random, signal, support

        def interrupt(*_):
            raise KeyboardInterrupt

        random.seed(1)
        signal.signal(signal.SIGALRM, interrupt)
        with netpath.Context() as context:
            region = context.allocate(2 << 20)
            memory, spans, keys = region.as_numpy(), netpath.Spans(region), [bytes(32)]
            store = netpath.Store(context, os.environ["AT"] + "/store", capacity=64 << 20)
            log = netpath.Checkpointer(context, os.environ["AT"] + "/log", keep=1)
            log.add("region", region)
            store.put(keys, spans)
            log.commit(0)
            for round in range(1, 61):
                memory[:] = round
                try:
                    signal.setitimer(signal.ITIMER_REAL, 1e-5 + random.random() * 0.004)
                    store.put(keys, spans) if round % 2 else log.commit(round)
                    while True:
                        store.prefix(keys)
                except KeyboardInterrupt:
                    pass
                if round % 2:
                    assert store.get(keys, spans).prefix == 1
                else:
                    assert log.restore().epoch == memory[0]
                assert memory.min() == memory.max() <= round
    """
    run_script(source, AT=os.fspath(tmp_path))


def test_a_handler_that_returns_can_use_the_checkpointer_and_disturbs_no_call():
    source = """
        import netpath, signal

        with netpath.Context() as context, netpath.Checkpointer(context, keep=1) as log:
            region = context.allocate(8 << 20)
            log.add("region", region)
            log.commit(0)
            seen = []
            signal.signal(signal.SIGALRM, lambda *_: seen.append(log.regions()))
            for epoch in range(1, 11):
                region.as_numpy()[:] = epoch
                signal.setitimer(signal.ITIMER_REAL, 0.001)
                assert log.commit(epoch).bytes == region.length
                while len(seen) < epoch:
                    pass
    """
    run_script(source)


def test_exit_handlers_still_have_their_context_after_ctrl_c():
    source = """
        import atexit, netpath
        log = netpath.Checkpointer(context := netpath.Context())
        log.add("region", context.allocate(8))
        atexit.register(lambda: print(log.commit(7).epoch))
        raise KeyboardInterrupt
    """
    command = [sys.executable, "-c", textwrap.dedent(source)]
    assert subprocess.run(command, capture_output=True, timeout=LIMIT).stdout == b"7\n"
