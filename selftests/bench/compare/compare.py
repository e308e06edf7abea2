# SPDX-License-Identifier: MIT
"""Run netpath and its peers in turns; use make bench-tcp or make bench-delay."""

import argparse
import dataclasses
import json
import os
import secrets
import sys
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import partial
from pathlib import Path

import ends
import peers
import tables
import tools
from link import Link, delayed
from results import (
    CHECKPOINT,
    ENGINES,
    LIMIT,
    NETPATH,
    ONE_LANE,
    PEERS,
    PLUGIN,
    PYTHON,
    STORE,
    Results,
)
from workloads import WORKLOADS, Missing, Sample, Workload

# The machine's speed drifts, so a turn is short: mostly one transfer.
TURN_SECONDS = 0.1

Contender = Callable[[Workload, Link, Path], AbstractContextManager[ends.Turn]]
OURS: dict[str, Contender] = {
    LIMIT: partial(ends.running, "loops.Bare"),
    NETPATH: partial(ends.running, "loops.Library"),
    PYTHON: partial(ends.running, "package.Package"),
    PLUGIN: partial(ends.running, "nixl_agent.OnNetpath"),
    ONE_LANE: partial(ends.running, "loops.OneLane"),
    PEERS: partial(ends.running, "loops.Peers"),
    STORE: partial(ends.running, "services.Store"),
    CHECKPOINT: partial(ends.running, "services.Checkpoint"),
}
CONTENDERS: dict[str, Contender] = {
    **OURS,
    "NIXL": partial(ends.running, "nixl_agent.OnUcx"),
    "Mooncake": partial(ends.running, "mooncake_tcp.Mooncake"),
    "gloo": partial(ends.running, "gloo.Gloo"),
    "ucx_perftest": partial(tools.running, tools.ucx_perftest),
    "iperf3": partial(tools.running, tools.iperf3),
}

_FIRST, _TOOLS = [LIMIT, NETPATH, PYTHON, PLUGIN], ["ucx_perftest", "iperf3"]
# For each target of make, its workloads with their contenders.
ENTRIES = {
    "tcp": {
        "large": [*_FIRST, *ENGINES, *_TOOLS],
        "scattered": [*_FIRST, *ENGINES, *_TOOLS],
        "kv-write": [*_FIRST, ONE_LANE, PEERS, *ENGINES, *_TOOLS],
        "kv-read": [*_FIRST, ONE_LANE, PEERS, *ENGINES, *_TOOLS],
        "latency": [*_FIRST, *ENGINES, "ucx_perftest"],
    },
    "delay": {
        "far-write": [LIMIT, NETPATH, STORE, CHECKPOINT, "NIXL", "gloo"],
        "far-read": [LIMIT, NETPATH, STORE, "NIXL", "gloo"],
        "far-page": [LIMIT, NETPATH, CHECKPOINT, "NIXL"],
    },
}


def _parse(bench: str, arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"make bench-{bench} ARGS=", description=__doc__)
    workloads = list(ENTRIES[bench])
    parser.add_argument(
        "--seconds", type=float, default=10, help="for each contender in a workload (default 10)"
    )
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=workloads)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=CONTENDERS,
        default=list(CONTENDERS),
        metavar="NAME",
        help=f"of {list(CONTENDERS)}",
    )
    if bench == "delay":
        parser.add_argument("--ms", type=float, default=20, help="round trip (default 20)")
        parser.add_argument("--gbits", type=float, default=5, help="rate (default 5)")
    options = parser.parse_args(arguments)
    if not 0 < options.seconds <= 600:
        parser.error("give more than 0 and at most 600 seconds")
    if bench == "delay" and not (0 <= options.ms <= 1000 and 0.1 <= options.gbits <= 1000):
        parser.error("give a round trip of 0 to 1,000 ms, and a rate of 0.1 to 1,000 Gbit/s")
    return options


def _play(
    contender: AbstractContextManager[ends.Turn], seconds: float
) -> Generator[Sample | None, None, None]:
    """Yields once it is set up, and then after each turn."""
    with contender as take_turn:
        yield None
        while seconds > 0:
            started = time.monotonic()
            sample = take_turn(TURN_SECONDS)
            seconds -= time.monotonic() - started
            yield sample


def run_workload(
    results: Results,
    name: str,
    entered: dict[str, AbstractContextManager[ends.Turn]],
    seconds: float,
) -> None:
    """All are set up first. Then they take turns, each until it has had its seconds."""
    samples = results.samples[name] = {each: [] for each in entered}
    missing = results.missing[name] = {}
    with ExitStack() as stack:
        players = {
            each: stack.enter_context(closing(_play(contender, seconds)))
            for each, contender in entered.items()
        }
        while players:
            for each, player in list(players.items()):
                try:
                    if sample := next(player):
                        samples[each].append(sample)
                except StopIteration:
                    del players[each]
                except Missing as error:
                    missing[each] = str(error)
                    del players[each], samples[each]
            players = dict(reversed(players.items()))


def main() -> int:
    bench, folder, output = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    options, results = _parse(bench, sys.argv[4:]), Results()
    # Not at the top, which each end's process runs too.
    import chart

    output.mkdir(parents=True, exist_ok=True)
    (log := output / f"{bench}.log").write_text("")
    peers.use(folder)
    os.environ["NETPATH_SECRET"] = secrets.token_hex()
    with delayed(options.ms, options.gbits) if bench == "delay" else nullcontext(Link()) as link:
        for name in options.workloads:
            work, wanted = WORKLOADS[name], ENTRIES[bench][name]
            wanted = [each for each in wanted if each in options.only]
            absent = {each: why for each in wanted if (why := peers.why_missing(folder, each))}
            present = [each for each in wanted if each not in absent]
            entered = {each: CONTENDERS[each](work, link, log) for each in present}
            print(work.title, file=sys.stderr)
            run_workload(results, name, entered, options.seconds)
            results.missing[name].update(absent)
    print(report := tables.render(results))
    (output / f"{bench}.rst").write_text(report + "\n")
    (output / f"{bench}.json").write_text(json.dumps(dataclasses.asdict(results), indent=1))
    chart.draw(results, output / f"{bench}.svg")
    return any(OURS.keys() & missing.keys() for missing in results.missing.values())


if __name__ == "__main__":
    sys.exit(main())
