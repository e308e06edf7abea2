# SPDX-License-Identifier: MIT
"""All that a binding depends on goes away, in every order, for the debug kernel.

The cases check what can be counted. The VM fails the run on any report from
KASAN, lockdep or the DMA API checks, and on what kmemleak finds at the end.
"""

import errno
import os
import signal
import socket
import traceback
from contextlib import ExitStack, closing, suppress
from glob import glob
from itertools import permutations
from typing import NoReturn

from harness import Bed, case, dma_bufs, equal, refused, retired, run, wait_for, write
from nic import SPLIT_ON, Nic
from ports import loaded, renew, unload
from traffic import KIB, MIB, Binding, Buffer, Stream, payload, receive_pool

PROVIDERS = "/sys/bus/pci/drivers/dmaplane"


def unloads(module: str) -> bool:
    with suppress(BlockingIOError):
        unload(module)
    return not loaded(module)


def provider() -> str:
    return os.path.basename(glob(f"{PROVIDERS}/*:*")[0])


def provides(device: str) -> bool:
    """Binding fails for as long as a NIC can reach the BAR."""
    with suppress(OSError):
        write(f"{PROVIDERS}/bind", device)
    return os.path.exists(f"{PROVIDERS}/{device}")


def released() -> bool:
    """A CPU frees the skbs that others hand back only when it next receives a packet."""
    cpus = os.sched_getaffinity(0)
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        for cpu in cpus:
            os.sched_setaffinity(0, {cpu})
            sock.sendto(b"", sock.getsockname())
    os.sched_setaffinity(0, cpus)
    return dma_bufs() == 0 and retired() == 0


def keep_busy(memory: str, ready: int) -> NoReturn:
    """Hold both kinds of binding and some tokens, and move data until killed."""
    try:
        bed = Bed()
        pool = receive_pool(bed, size=MIB, memory=memory)
        source = Binding(bed, bed.a, Buffer(bed, memory, MIB), None)
        busy = Stream(bed, pool)
        held = Stream(bed, pool)
        held.transfer(16 * KIB, source, hold=True)
        equal(held.in_pool, 16 * KIB)
        held.send_from(source, payload(64 * KIB))
        os.write(ready, b"!")
        # Not through the mappings, which raise SIGBUS once the provider has gone.
        with suppress(OSError):
            while True:
                busy.send_range(source, 0, 128 * KIB)
                busy.discard(128 * KIB)
        signal.pause()
    except BaseException:
        traceback.print_exc()
    os._exit(1)


class Scene:
    """A process with live bindings. Each method takes something away."""

    def __init__(self, bed: Bed, memory: str) -> None:
        self.provider = provider()
        bed.callback(wait_for, lambda: provides(self.provider))
        reader, writer = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            keep_busy(memory, writer)
        bed.callback(self.kill)
        os.close(writer)
        with open(reader, "rb", 0) as ready:
            equal(ready.read(1), b"!")

    def kill(self) -> None:
        if self.pid:
            pid, self.pid = self.pid, 0
            os.kill(pid, signal.SIGKILL)
            equal(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), -signal.SIGKILL)

    def link_down(self) -> None:
        # After an unload it is the link of new ports, on the cards of the old bindings.
        if not loaded("simnic"):
            renew()
        for end in ("b", 2), ("a", 1):
            with closing(Nic(*end)) as nic:
                nic.set_up(False)

    def driver_unload(self) -> None:
        unload("simnic")
        if self.pid:
            equal(retired(), 2)

    def provider_unbind(self) -> None:
        write(f"{PROVIDERS}/unbind", self.provider)


NIC_STEPS = (Scene.kill, Scene.link_down, Scene.driver_unload)
PROVIDER_STEPS = (Scene.kill, Scene.driver_unload, Scene.provider_unbind)


def in_order(bed: Bed, memory: str, steps: tuple) -> None:
    bed.rebuild = True
    wait_for(released)
    scene = Scene(bed, memory)
    for step in steps:
        step(scene)
        if scene.pid:
            equal(dma_bufs(), 2)
            for module in "dmaplane", "simnic_card":
                with refused(errno.EWOULDBLOCK):
                    unload(module)
    wait_for(released)


for memory, chosen in ("host", NIC_STEPS), ("bar", NIC_STEPS), ("bar", PROVIDER_STEPS):
    for order in permutations(chosen):
        names = ", ".join(step.__name__.replace("_", " ") for step in order)
        case(f"{memory}: {names}", memory=memory, steps=order)(in_order)


def restore_dmaplane(modules: list[str], device: str) -> None:
    run(f"modprobe -a dmaplane {' '.join(modules)}")
    assert provides(device)


@case("a transmit binding alone holds dmaplane and the cards, until it ends", page=None)
@case("a receive binding alone holds dmaplane and the cards, until it ends", page=4 * KIB)
def last_holder(bed: Bed, page: int | None) -> None:
    bed.rebuild = True
    dependents = os.listdir("/sys/module/dmaplane/holders")
    bed.callback(restore_dmaplane, dependents, provider())
    for module in dependents:
        wait_for(lambda module=module: unloads(module))

    bed.b.set_rings(rx=64, split=SPLIT_ON)
    with ExitStack() as descriptors:
        binding = Binding(bed, bed.b, Buffer(descriptors, "bar", MIB), page)
    unload("simnic")
    equal(retired(), 1)
    for module in "dmaplane", "simnic_card":
        with refused(errno.EWOULDBLOCK):
            unload(module)

    binding.close()
    wait_for(lambda: retired() == 0)
    for module in "dmaplane", "simnic_card":
        wait_for(lambda module=module: unloads(module))
    equal(glob("/sys/bus/platform/devices/simnic.*"), [])
