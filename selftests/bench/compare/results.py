# SPDX-License-Identifier: MIT
"""The samples of an invocation, and how they compare with the targets."""

import statistics
from dataclasses import dataclass, field

from workloads import WORKLOADS, Sample

LIMIT, NETPATH, PYTHON = "bare socket", "netpath", "netpath, Python"
ENGINES = ("NIXL", "Mooncake")


@dataclass(frozen=True)
class Target:
    """``subject`` is at least ``goal`` times as fast as the fastest of ``rivals``."""

    workload: str
    rivals: tuple[str, ...]
    goal: float
    subject: str = NETPATH


TARGETS = [
    Target("large", (LIMIT,), 0.95),
    Target("large", ENGINES, 1),
    Target("large", ("ucx_perftest",), 1),
    Target("scattered", (LIMIT,), 0.8),
    Target("scattered", ENGINES, 3),
    Target("kv-write", (LIMIT,), 0.9),
    Target("kv-write", ENGINES, 1.5),
    Target("kv-write", (NETPATH,), 0.95, PYTHON),
    Target("kv-read", (LIMIT,), 0.9),
    Target("kv-read", ENGINES, 1.5),
    Target("kv-read", (NETPATH,), 0.95, PYTHON),
    Target("latency", (LIMIT,), 1 / 1.5),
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
                for theirs, ours in zip(samples[rival], samples[target.subject], strict=True)
            )
            for rival in target.rivals
            if rival in samples and target.subject in samples
        }
        return min(ratios.items(), key=lambda item: item[1], default=None)
