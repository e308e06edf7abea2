# SPDX-License-Identifier: MIT
"""The results as reStructuredText."""

from collections.abc import Sequence
from statistics import median

from results import TARGETS, Results
from workloads import WORKLOADS


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["=" * width for width in widths]
    lines = [rule, rows[0], rule, *rows[1:], rule]
    return "\n".join(" ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _workload(results: Results, name: str) -> str:
    work = WORKLOADS[name]
    unit, digits = ("µs", 1) if work.is_latency else ("MB/s", 0)
    rows = [[work.title, f"Median {unit}", "Range", "Turns", "Initiator CPU", "Target CPU"]]
    for contender, samples in results.samples[name].items():
        figures = results.figures(name, contender)
        mid, low, high = (f"{pick(figures):,.{digits}f}" for pick in (median, min, max))
        initiator = median(sample.initiator_cpu for sample in samples)
        target = median(sample.target_cpu for sample in samples)
        cpu = [f"{initiator:.2f}", f"{target:.2f}"]
        rows.append([contender, mid, f"{low} to {high}", str(len(samples)), *cpu])
    missing = results.missing[name]
    rows += [[contender, "missing", "", "", "", ""] for contender in missing]
    return "\n\n".join([_table(rows), *(f"{who}: {why}" for who, why in missing.items())])


def _targets(results: Results) -> str:
    rows = [["Workload", "Ratio", "Measured", "Target", "Met"]]
    for target in sorted(TARGETS, key=lambda each: list(WORKLOADS).index(each.workload)):
        if not (found := results.speedup(target)):
            continue
        (rival, ratio), work = found, WORKLOADS[target.workload]
        goal = met = ""
        if target.goal:
            goal = f"≤ {1 / target.goal:g}" if work.is_latency else f"≥ {target.goal:g}"
            met = "yes" if ratio >= target.goal else "no"
        if len(target.rivals) > 1:
            rival = f"fastest engine ({rival})"
        shown = 1 / ratio if work.is_latency else ratio
        rows.append([work.title, f"{target.subject} / {rival}", f"{shown:.3f}", goal, met])
    return _table(rows)


def render(results: Results) -> str:
    return "\n\n".join([_targets(results), *(_workload(results, name) for name in results.samples)])
