# SPDX-License-Identifier: MIT
"""The samples of an invocation, and how they compare with the targets."""

import statistics
from dataclasses import dataclass, field

from workloads import WORKLOADS, Sample

LIMIT, NETPATH, PYTHON = "bare socket", "netpath", "netpath, Python"
ONE_LANE, PEERS = "netpath, 1 lane", "netpath, 8 peers"
STORE, CHECKPOINT = "store", "checkpoint"
PLUGIN = "NIXL on netpath"
ENGINES = ("NIXL", "Mooncake", "gloo")


@dataclass(frozen=True)
class Target:
    """``subject`` is at least ``goal`` times as fast as the fastest of ``rivals``."""

    workload: str
    rivals: tuple[str, ...]
    goal: float | None
    subject: str = NETPATH


_BULK = ("large", "scattered", "kv-write", "kv-read")
_OVER_NIXL = {"kv-write": 2.2, "kv-read": 6.4, "scattered": 5.6}
_PLUGIN_OVER_NIXL = {"kv-write": 2, "kv-read": 5, "scattered": 5}
_FAR = [
    ("far-write", NETPATH),
    ("far-write", STORE),
    ("far-write", CHECKPOINT),
    ("far-read", NETPATH),
    ("far-read", STORE),
]
TARGETS = [
    *(Target(name, (LIMIT,), 0.97) for name in _BULK),
    *(Target(name, ENGINES, 1) for name in (*_BULK, "latency")),
    *(Target(name, ("NIXL",), goal) for name, goal in _OVER_NIXL.items()),
    *(Target(name, (NETPATH,), 0.97, PYTHON) for name in _OVER_NIXL),
    *(Target(name, (PYTHON,), 0.95, PLUGIN) for name in _BULK),
    *(Target(name, ("NIXL",), goal, PLUGIN) for name, goal in _PLUGIN_OVER_NIXL.items()),
    *(Target(name, (LIMIT,), 0.97, ONE_LANE) for name in _BULK),
    *(Target(name, (NETPATH,), None, PEERS) for name in _BULK),
    Target("latency", (LIMIT,), 1 / 1.5),
    Target("latency", ("NIXL",), 1, PYTHON),
    *(Target(name, (LIMIT,), 0.9, subject) for name, subject in _FAR),
    *(Target(name, ("NIXL",), 1, subject) for name, subject in _FAR),
    # The bare socket takes one round trip.
    Target("far-page", (LIMIT,), None),
    Target("far-page", (LIMIT,), 1 / 2, CHECKPOINT),
]


@dataclass
class Results:
    """Both are by workload and then contender. Samples at one index are of the same round."""

    samples: dict[str, dict[str, list[Sample]]] = field(default_factory=dict)
    missing: dict[str, dict[str, str]] = field(default_factory=dict)

    def figures(self, workload: str, contender: str) -> list[float]:
        """Microseconds for the latency workload, and MB/s for the others."""
        work = WORKLOADS[workload]
        times = [sample.seconds for sample in self.samples[workload][contender]]
        return [each * 1e6 if work.is_latency else work.length / each / 1e6 for each in times]

    def speedup(self, target: Target) -> tuple[str, float] | None:
        """The fastest rival, and the median ratio within a round, since the machine drifts."""
        samples = self.samples.get(target.workload, {})
        ratios = {
            rival: statistics.median(
                theirs.seconds / ours.seconds
                for theirs, ours in zip(samples[rival], samples[target.subject], strict=False)
            )
            for rival in target.rivals
            if rival in samples and target.subject in samples
        }
        return min(ratios.items(), key=lambda item: item[1], default=None)
