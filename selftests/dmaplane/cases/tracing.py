# SPDX-License-Identifier: MIT
"""The tracepoints fire with the right fields, and hold no address."""

import errno
import os
import re
import tempfile
from glob import glob

import device as abi
from device import Channel, Device, Link, dump, get, ops
from harness import Bed, case, equal, run, wait_for, write

KERNEL_ADDRESS = re.compile(r"ffff[0-9a-f]{12}|1844\d{16}")


class Trace:
    """dmaplane's events, in a buffer of their own."""

    def __init__(self, bed: Bed) -> None:
        root = bed.enter_context(tempfile.TemporaryDirectory())
        run(f"mount -t tracefs tracefs {root}")
        bed.callback(run, f"umount {root}")
        self.path = f"{root}/instances/dmaplane"
        os.mkdir(self.path)
        bed.callback(os.rmdir, self.path)
        write(f"{self.path}/options/hash-ptr", "0")
        write(f"{self.path}/events/dmaplane/enable", "1")

    def events(self, name: str, **match: object) -> list[dict[str, str]]:
        with open(f"{self.path}/trace") as file:
            text = file.read()
        assert not KERNEL_ADDRESS.search(text), text
        lines = re.findall(rf": dmaplane_{name}: (.*)", text)
        events = [dict(field.split("=") for field in line.split()) for line in lines]
        return [event for event in events if strings(**match).items() <= event.items()]


def strings(**fields: object) -> dict[str, str]:
    return {name: str(value) for name, value in fields.items()}


@case("buffers and commands are traced under the ids that netlink gives")
def commands(bed: Bed) -> None:
    trace = Trace(bed)
    device = Device(bed)
    handle = device.create(8192, abi.BAR)
    (buffer,) = dump("buffer", device.uid)
    channel = Channel(device, cq=1)
    channel.submit(abi.FILL, handle, 5000, tag=77)
    channel.submit(abi.CHECKSUM, handle, 9000, tag=78)
    wait_for(lambda: trace.events("stall", channel=channel.id, endpoint=0, cause="ring"))
    equal([channel.reap()[0], channel.reap()[0]], [0, -errno.ERANGE])
    timed = ops(get("channel", id=channel.id))

    for op, tag, asked, done, result in (
        ("fill", 77, 5000, 5000, 0),
        ("checksum", 78, 9000, 0, -errno.ERANGE),
    ):
        command = strings(channel=channel.id, op=op, user_data=tag)
        equal(len(trace.events("submit", **command, length=asked, endpoint=0)), 1)
        completion = strings(**command, length=done, result=result, ns=timed[op]["total-ns"])
        equal(trace.events("complete", **command), [completion])

    life = strings(buffer=buffer["id"], memory="bar", size=8192, node=buffer.get("node", -1))
    equal(trace.events("buffer_create", buffer=buffer["id"]), [life])
    equal(trace.events("buffer_free", buffer=buffer["id"]), [])
    channel.close()
    device.destroy(handle)
    equal(trace.events("buffer_free", buffer=buffer["id"]), [life])


@case("a connection's states, work requests and stalls are traced")
def rdma(bed: Bed) -> None:
    trace = Trace(bed)
    link = Link(bed)
    link.send_early(1, 100)
    link.write_burst(24, 65536)
    client = {"channel": link.client.id, "endpoint": link.connected}
    counted = get("connection", **client)

    equal(len(trace.events("rdma_state", **client, state="established", error=0)), 1)
    equal(len(trace.events("rdma_post", **client, op="rdma-send", length=100)), 1)
    writes = trace.events("rdma_post", **client, op="rdma-write", length=65536)
    equal(len(writes), 24)
    equal(max(int(event["in_flight"]) for event in writes), 2)
    for cause in "credit", "window":
        assert counted[f"{cause}-stalls"], counted
        equal(len(trace.events("stall", **client, cause=cause)), counted[f"{cause}-stalls"])


@case("no event records or prints a pointer")
def formats(bed: Bed) -> None:
    paths = glob(f"{Trace(bed).path}/events/dmaplane/*/format")
    assert paths
    for path in paths:
        with open(path) as file:
            text = file.read()
        assert not re.search(r"field:[^;]*(\*|addr_t|unsigned long)|%p", text), text
