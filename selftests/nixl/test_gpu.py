# SPDX-License-Identifier: MIT
"""GPU memory, on the CUDA double and its two GPUs. That proves nothing about hardware."""

import itertools
import random

import pytest
from agents import GpuAgent, Remote, pattern

KiB, MiB = 1 << 10, 1 << 20
PLACES = ["host", 0, 1]


@pytest.fixture(scope="module")
def gpus():
    with Remote("a", GpuAgent) as a, Remote("b", GpuAgent) as b:
        yield a, b
        assert (a.leave(), b.leave()) == (0, 0)


def allocate(end, place, *arguments):
    return end.allocate(*arguments) if place == "host" else end.allocate_on(place, *arguments)


@pytest.mark.parametrize("target", ["a", "b"])
@pytest.mark.parametrize("here, there", list(itertools.product(PLACES, PLACES)))
def test_each_pair_of_places_writes_and_reads(gpus, here, there, target):
    a, other, length = gpus[0], gpus[target == "b"], 5 * MiB + 3
    source, back = allocate(a, here, length, 1), allocate(a, here, length)
    theirs = allocate(other, there, length + 1).part(1, length)
    a.add_remote_agent(gpus[1].get_agent_metadata())
    a.move("WRITE", source, theirs, target, b"written")
    assert other.notifications(1) == {"a": [b"written"]}
    a.move("READ", back, theirs, target)
    assert other.contents(theirs) == a.contents(back) == pattern(length, 1)


@pytest.mark.parametrize("operation", ["READ", "WRITE"])
def test_one_transfer_spans_both_gpus_of_both_agents_and_notifies_once(gpus, operation):
    a, b = gpus
    ours = [a.allocate_on(gpu, MiB, 1 + gpu) for gpu in (0, 1)]
    theirs = [b.allocate_on(gpu, MiB, 3 + gpu) for gpu in (0, 1)]
    a.add_remote_agent(b.get_agent_metadata())
    lists = [[block for each in side for block in each.blocks(32 * KiB)] for side in (ours, theirs)]
    random.Random(0).shuffle(lists[1])
    end, source = (b, lists[1]) if operation == "READ" else (a, lists[0])
    expected = list(map(end.contents, source))
    a.move(operation, *lists, "b", b"all")
    a.send_notif("b", b"next")
    assert b.notifications(2) == {"a": [b"all", b"next"]}
    assert list(map(a.contents, lists[0])) == list(map(b.contents, lists[1])) == expected


def test_one_part_that_fails_fails_the_transfer_and_holds_back_its_notification(gpus):
    a, b = gpus
    ours, theirs = ([end.allocate_on(gpu, MiB) for gpu in (0, 1)] for end in gpus)
    a.add_remote_agent(b.get_agent_metadata())
    b.deregister(theirs[1])
    with pytest.raises(Exception, match="NOT_FOUND"):
        a.move("WRITE", ours, theirs, "b", b"never")
    a.send_notif("b", b"next")
    assert b.notifications(1) == {"a": [b"next"]}


def test_the_pointer_decides_the_gpu_and_not_the_descriptor(gpus):
    a, b = gpus
    ours, theirs = a.allocate_on(1, MiB, 1, label=0), b.allocate_on(0, MiB, label=7)
    a.add_remote_agent(b.get_agent_metadata())
    a.move("WRITE", ours, theirs, "b")
    assert b.contents(theirs) == pattern(MiB, 1)


def test_host_memory_is_not_taken_for_a_gpu_s(spawn, refused):
    a = spawn("a", GpuAgent)
    with refused("BACKEND", "register host memory as such"):
        a.register(a.allocate(MiB)._replace(kind="VRAM"))


def test_the_devmem_path_refuses_gpu_memory_that_it_cannot_export(spawn, refused):
    a = spawn("a", GpuAgent, path="devmem")
    a.allocate(MiB)
    with refused("BACKEND", "exports no dma-bufs"):
        a.allocate_on(0, MiB)
