# SPDX-License-Identifier: MIT
"""Dumps of many parts, while objects come and go."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import closing

from device import NOP, Channel, Device, as_user, dump, get, ops
from harness import Bed, case, equal
from netlink import Family, number

BUFFER_GET, CHANNEL_GET, CONNECTION_GET = 1, 2, 3
KEYS = {BUFFER_GET: (1,), CHANNEL_GET: (1,), CONNECTION_GET: (1, 2)}


def interrupted(bed: Bed, uid: int, command: int, change: Callable[[], None]) -> list[tuple]:
    """The keys in a dump that a user starts, and that root finishes after the change.

    By then the kernel has made two parts, of about 40 objects at most.
    """
    raw = bed.enter_context(closing(Family("dmaplane", part_size=4096)))
    replies = raw.replies(command, dump=True)
    with as_user(uid, uid):
        first = next(replies)
    change()
    return [tuple(number(reply[key]) for key in KEYS[command]) for reply in (first, *replies)]


@case("a dump of buffers has each one that lasts exactly once, and stays its user's")
def buffers(bed: Bed) -> None:
    device, other = Device(bed), Device(bed)
    handles = [(device.create(), other.create())[0] for _ in range(200)]
    keys = [(buffer["id"],) for buffer in dump("buffer", device.uid)]
    equal(len(keys), 200)

    def change() -> None:
        for handle in handles[:150]:
            device.destroy(handle)
        device.create()

    seen = interrupted(bed, device.uid, BUFFER_GET, change)
    made = (dump("buffer", device.uid)[-1]["id"],)
    early = len(seen) - 51
    assert 0 < early < 150, early
    equal(seen, keys[:early] + keys[150:] + [made])


@case("a dump of channels has each one that lasts exactly once")
def channels(bed: Bed) -> None:
    device = Device(bed)
    made = [Channel(device, 1, 1) for _ in range(130)]
    keys = [(channel.id,) for channel in made]

    def change() -> None:
        for channel in made[:100]:
            channel.close()

    seen = interrupted(bed, device.uid, CHANNEL_GET, change)
    early = len(seen) - 30
    assert 0 < early < 100, early
    equal(seen, keys[:early] + keys[100:])


@case("a dump of connections resumes within a channel, and after one that has closed")
def connections(bed: Bed) -> None:
    device = Device(bed)
    first, second = Channel(device), Channel(device)
    with bed.b.entered():
        keys = [(channel.id, channel.listen()[0]) for channel in [first] * 80 + [second] * 40]
    equal(interrupted(bed, device.uid, CONNECTION_GET, lambda: None), keys)

    seen = interrupted(bed, device.uid, CONNECTION_GET, first.close)
    early = len(seen) - 40
    assert 0 < early < 80, early
    equal(seen, keys[:early] + keys[80:])


@case("counters never go back while another process opens, uses and closes channels")
def churn(bed: Bed) -> None:
    device = Device(bed)
    if not (pid := os.fork()):
        try:
            while True:
                handle = device.create()
                with closing(Channel(device)) as channel:
                    channel.run(NOP)
                device.destroy(handle)
        finally:
            os._exit(1)
    bed.callback(os.waitpid, pid, 0)
    bed.callback(os.kill, pid, signal.SIGKILL)

    commands = rounds = 0
    deadline = time.monotonic() + 30
    while commands < 100 or rounds < 50:
        assert time.monotonic() < deadline, f"only {commands} commands in {rounds} rounds"
        nop = ops(get("counters", uid=device.uid)).get("nop", {"commands": 0, "latency": []})
        assert commands <= nop["commands"] == sum(nop["latency"]), (commands, nop)
        commands, rounds = nop["commands"], rounds + 1
        for kind in "buffer", "channel", "connection":
            ids = [reply["id"] for reply in dump(kind, device.uid)]
            equal(ids, sorted(set(ids)))
