# SPDX-License-Identifier: MIT
"""A broadcast against gloo's, and a delta against a full copy. Run by make bench-weights.

Each rank has a network namespace, whose link to one bridge is limited to the rate both ways.
"""

import argparse
import ctypes
import multiprocessing
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

import netpath

CLONE_NEWNET = 0x40000000
PAGE = 4096
TENSORS = 64


def run(command: str) -> None:
    subprocess.run(command.split(), check=True)


def limit(device: str, mbits: int) -> None:
    run(f"tc qdisc add dev {device} root tbf rate {mbits}mbit burst 256k latency 20ms")


def plug_in(rank: int, mbits: int) -> None:
    """Leave the bridge's namespace for a new one."""
    libc, hub = ctypes.CDLL(None), os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    assert not libc.unshare(CLONE_NEWNET)
    ours = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    run(f"ip link add eth0 mtu 9000 type veth peer name port{rank} mtu 9000 netns {os.getppid()}")
    run(f"ip address add 192.0.2.{rank + 1}/24 dev eth0")
    run("ip link set eth0 up")
    run("ip link set lo up")
    limit("eth0", mbits)
    assert not libc.setns(hub, 0)
    run(f"ip link set port{rank} master hub up")
    limit(f"port{rank}", mbits)
    assert not libc.setns(ours, 0)


def on_the_wire() -> int:
    """What this rank has sent, headers and descriptions included."""
    with open("/proc/thread-self/net/dev") as table:
        return next(int(line.split()[9]) for line in table if "eth0:" in line)


class Rank:
    def __init__(self, rank: int, options: argparse.Namespace) -> None:
        self.rank, self.options = rank, options
        self.flat = torch.zeros(options.mib << 20, dtype=torch.uint8)
        self.tensors = {f"layers.{at}": each for at, each in enumerate(self.flat.chunk(TENSORS))}
        self.context = netpath.Context(no_auth=True)
        self.addresses = [f"192.0.2.{at + 2}:7000" for at in range(options.receivers)]
        if rank:
            self.subscriber = netpath.Subscriber(self.context, self.addresses[rank - 1])

    def time(self, ranks: int, step: Callable[[], object], pages: float = 1) -> tuple[float, int]:
        """Until the last rank has it. Returns the seconds, and the bytes that this rank sent."""
        if not self.rank:
            words = self.flat.numpy().view(np.uint64).reshape(-1, PAGE // 8)
            chosen = np.random.default_rng().permutation(len(words))[: round(len(words) * pages)]
            words[chosen] += np.uint64(0x9E3779B97F4A7C15) * (chosen[:, None].astype(np.uint64) | 1)
        dist.barrier()
        before, started = on_the_wire(), time.monotonic()
        if self.rank < ranks:
            step()
        ended = time.monotonic(), on_the_wire()
        dist.barrier()
        results: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(results, (started, ended[0], self.flat.view(torch.int64).sum()))
        assert all(each[2] == results[0][2] for each in results[:ranks]), "the copies differ"
        return max(each[1] for each in results[:ranks]) - results[0][0], ended[1] - before

    def netpath_step(self, receivers: int, deltas: bool = False) -> Callable[[], object]:
        if self.rank:
            return lambda: self.subscriber.receive(self.tensors, timeout=600)
        publisher = netpath.Publisher(self.context, self.addresses[:receivers], deltas=deltas)
        return lambda: publisher.publish(self.tensors)

    def gloo_step(self, receivers: int) -> Callable[[], object]:
        group = dist.new_group(range(receivers + 1))
        return lambda: dist.broadcast(self.flat, 0, group)

    def measure(self) -> None:
        many = self.options.receivers
        cases = {
            "netpath to 1": (2, self.netpath_step(1), 1.0),
            f"netpath to {many}": (many + 1, self.netpath_step(many), 1.0),
            "gloo to 1": (2, self.gloo_step(1), 1.0),
            f"gloo to {many}": (many + 1, self.gloo_step(many), 1.0),
        }
        runs = range(self.options.runs + 1)  # the first warms up
        rounds = [{name: self.time(*case) for name, case in cases.items()} for _ in runs][1:]
        results = {name: [each[name] for each in rounds] for name in cases}
        delta = self.netpath_step(many, deltas=True)
        results[f"1% delta to {many}"] = [self.time(many + 1, delta, 0.01) for _ in runs][1:]
        if not self.rank:
            self.report(results)

    def report(self, results: dict[str, list[tuple[float, int]]]) -> None:
        print(f"{self.options.mib} MiB on links of {self.options.mbits} Mbit/s")
        print(f"{'':16}{'seconds':>8}{'spread':>14}{'to netpath to 1':>17}{'source sent':>13}")
        base = statistics.median(seconds for seconds, _ in results["netpath to 1"])
        for name, samples in results.items():
            times, sent = zip(*samples, strict=True)
            median, spread = statistics.median(times), f"{min(times):.3f}-{max(times):.3f}"
            share = statistics.median(sent) / len(self.flat)
            print(f"{name:16}{median:8.3f}{spread:>14}{median / base:17.2f}{share:13.2%}")


def run_rank(rank: int, options: argparse.Namespace) -> None:
    plug_in(rank, options.mbits)
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    ranks = options.receivers + 1
    dist.init_process_group("gloo", f"file://{options.folder}/ranks", rank=rank, world_size=ranks)
    ours = Rank(rank, options)
    ours.measure()
    dist.barrier()
    ours.context.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=os.path.abspath, help="an empty one")
    for name, default in ("mib", 256), ("mbits", 1000), ("receivers", 8), ("runs", 3):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    run("ip link add hub type bridge")
    run("ip link set hub up")
    start = multiprocessing.get_context("fork").Process
    ranks = [start(target=run_rank, args=(at, options)) for at in range(options.receivers + 1)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    raise SystemExit(any(rank.exitcode for rank in ranks))


if __name__ == "__main__":
    main()
