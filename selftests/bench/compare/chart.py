# SPDX-License-Identifier: MIT
"""A panel of bars for each workload."""

from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure
from results import CHECKPOINT, LIMIT, NETPATH, ONE_LANE, PEERS, PLUGIN, PYTHON, STORE, Results
from workloads import WORKLOADS

_COLOURS = {NETPATH: "#1b6ca8", LIMIT: "#555555"}
_COLOURS |= dict.fromkeys((PYTHON, PLUGIN, ONE_LANE, PEERS, STORE, CHECKPOINT), "#6fb1e0")


def draw(results: Results, path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(7, 2.2 * len(results.samples)), layout="constrained")
    for index, (name, contenders) in enumerate(results.samples.items(), 1):
        work, axes = WORKLOADS[name], figure.add_subplot(len(results.samples), 1, index)
        for row, contender in enumerate(contenders):
            figures = results.figures(name, contender)
            mid, low, high = median(figures), min(figures), max(figures)
            axes.barh(row, mid, color=_COLOURS.get(contender, "#bbbbbb"))
            axes.plot([low, high], [row, row], color="black", linewidth=0.8)
            axes.annotate(f"  {mid:,.0f}", (high, row), va="center")
        axes.set_yticks(range(len(contenders)), list(contenders))
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.spines[["top", "right"]].set_visible(False)
        unit = "µs, less is better" if work.is_latency else "MB/s"
        axes.set_title(f"{work.title} ({unit})", loc="left")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
