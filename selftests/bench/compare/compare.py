# SPDX-License-Identifier: MIT
"""Run netpath and its peers in turns over loopback; use make bench-tcp."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ends
import peers
import tables
import tools
from results import LIMIT, NETPATH, PYTHON, Results
from workloads import WORKLOADS, Missing, Sample, Workload

CONTENDERS: dict[str, Callable[[Workload, float, Path], Sample]] = {
    LIMIT: partial(ends.measure, "loops.Bare"),
    NETPATH: partial(ends.measure, "loops.Library"),
    PYTHON: partial(ends.measure, "package.Package"),
    "NIXL": partial(ends.measure, "nixl_ucx.Nixl"),
    "Mooncake": partial(ends.measure, "mooncake_tcp.Mooncake"),
    "ucx_perftest": tools.ucx_perftest,
    "iperf3": tools.iperf3,
}


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench-tcp ARGS=", description=__doc__)
    parser.add_argument("peers", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("output", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--runs", type=int, default=7, help="rounds (default 7)")
    parser.add_argument("--seconds", type=float, default=1, help="of each run (default 1)")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--only",
        nargs="+",
        choices=CONTENDERS,
        default=list(CONTENDERS),
        metavar="NAME",
        help=f"of {list(CONTENDERS)}",
    )
    options = parser.parse_args()
    if not (options.runs > 0 and 0 < options.seconds <= 60):
        parser.error("give at least one run, of more than 0 and at most 60 seconds")
    return options


def _run_workload(results: Results, name: str, options: argparse.Namespace) -> None:
    work = WORKLOADS[name]
    # iperf3 has no test of latency.
    entered = [each for each in options.only if each != "iperf3" or not work.is_latency]
    samples = results.samples[name] = {each: [] for each in entered}
    missing = results.missing[name] = {}
    for number in range(options.runs):
        print(f"{work.title}: round {number + 1} of {options.runs}", file=sys.stderr)
        for contender in list(samples)[:: -1 if number % 2 else 1]:
            try:
                if reason := peers.why_missing(options.peers, contender):
                    raise Missing(reason)
                measure = CONTENDERS[contender]
                samples[contender].append(
                    measure(work, options.seconds, options.output / "tcp.log")
                )
            except Missing as error:
                missing[contender] = str(error)
                del samples[contender]


def main() -> int:
    options, results = _parse(), Results()
    # Not at the top, which each end's process runs too.
    import chart

    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "tcp.log").write_text("")
    peers.use(options.peers)
    for name in options.workloads:
        _run_workload(results, name, options)
    print(report := tables.render(results))
    (options.output / "tcp.rst").write_text(report + "\n")
    (options.output / "tcp.json").write_text(json.dumps(dataclasses.asdict(results), indent=1))
    chart.draw(results, options.output / "tcp.svg")
    return any({LIMIT, NETPATH, PYTHON} & set(missing) for missing in results.missing.values())


if __name__ == "__main__":
    sys.exit(main())
