# SPDX-License-Identifier: MIT
"""In the VM: GPU memory by devmem and rdma. The CUDA double takes its exports from the BAR."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from agents import GpuAgent, pattern
from support import LIMIT

KiB, MiB = 1 << 10, 1 << 20


@pytest.fixture
def ends(spawn, monkeypatch):
    monkeypatch.setenv("NETPATH_SECRET", "a long random string")
    monkeypatch.setenv("PATH", os.path.abspath(os.environ["BUILD"]), prepend=":")

    def start(**params):
        def one(name):
            prefix = ["ip", "netns", "exec", name]
            return spawn(name, GpuAgent, prefix=prefix, timeout=str(LIMIT), **params)

        with ThreadPoolExecutor() as pool:
            return list(pool.map(one, "ab"))

    return start


def counters(end):
    flows = [each for each in end.flows() if each["library"]["bytes"]]
    names = ("bytes", "devmem_bytes", "bounced_bytes")
    sums = [sum(each["library"][name] for each in flows) for name in names]
    return {each["path"] for each in flows}, *sums


def there_and_back(a, b, gpus, length):
    """Each GPU of a writes shuffled blocks to all of b's, and reads them again."""
    sources = [a.allocate_on(gpu, length, gpu) for gpu in gpus]
    back, theirs = ([end.allocate_on(gpu, length) for gpu in gpus] for end in (a, b))
    a.add_remote_agent(b.get_agent_metadata())
    lists = [
        [block for each in side for block in each.blocks(32 * KiB)]
        for side in (sources, back, theirs)
    ]
    random.Random(0).shuffle(lists[2])
    a.move("WRITE", lists[0], lists[2], "b", b"written")
    a.move("READ", lists[1], lists[2], "b", b"read")
    assert b.notifications(2) == {"a": [b"written", b"read"]}
    assert list(map(a.contents, back)) == [pattern(length, gpu) for gpu in gpus]
    return 2 * len(gpus) * length


@pytest.mark.parametrize(
    "settings, gpus",
    [({"path": "devmem"}, [0, 1]), ({"interfaces": "sim0"}, [1])],
    ids=["named, with two GPUs", "auto"],
)
def test_gpu_memory_goes_by_devmem_with_no_bounce(ends, settings, gpus):
    a, b = ends(pool_size="16M", lanes="1", **settings)
    moved = there_and_back(a, b, gpus, 2 * MiB)
    assert counters(a) == counters(b) == ({"devmem"}, moved, moved, 0)

    # Stacks register some host memory too.
    ours, theirs = a.allocate(MiB, 5), b.allocate(MiB)
    a.add_remote_agent(b.get_agent_metadata())
    a.move("WRITE", ours, theirs, "b")
    assert b.contents(theirs) == pattern(MiB, 5)
    assert (a.leave(), b.leave()) == (0, 0)
    assert "Total 0 rules" in subprocess.getoutput("ip netns exec b ethtool -n sim0")


def test_the_rdma_path_carries_it_too(ends):
    subprocess.run(["selftests/vm/rdma-setup"], check=True, timeout=LIMIT)
    a, b = ends(path="rdma", lanes="1")
    moved = there_and_back(a, b, [0], MiB)
    assert counters(a)[:2] == counters(b)[:2] == ({"rdma"}, moved)
