# SPDX-License-Identifier: MIT
"""The peers that are commands. They send one buffer again and again, and do not check it."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from ends import LIMIT_SECONDS, Turn
from link import Link
from workloads import GiB, MiB, Missing, Sample, Workload


def running(
    tool: Callable[[Workload, float, Path], Sample], workload: Workload, link: Link, log: Path
) -> AbstractContextManager[Turn]:
    """Only on loopback. Each turn starts the command anew."""
    return nullcontext(lambda seconds: tool(workload, seconds, log))


def _free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def _cpu_when_ended(process: "subprocess.Popen[str]") -> float:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_utime + usage.ru_stime


def _run(server: list[str], client: list[str], log: Path) -> tuple[str, float, float]:
    """Returns what the client printed, and the CPU time of the client and of the server."""
    port = _free_port()
    limit, listening = ["timeout", str(LIMIT_SECONDS)], ["ss", "-Hltn", f"sport = :{port}"]
    with (
        log.open("a") as noise,
        subprocess.Popen(
            [*limit, *server, "-p", port], stdout=noise, stderr=noise, text=True
        ) as far,
    ):
        while far.poll() is None and not subprocess.check_output(listening):
            time.sleep(0.02)
        near = subprocess.Popen(
            [*limit, *client, "-p", port], stdout=subprocess.PIPE, stderr=noise, text=True
        )
        assert near.stdout
        output, client_cpu = near.stdout.read(), _cpu_when_ended(near)
        if near.returncode:
            far.terminate()
            raise Missing(f"it exited with {near.returncode}; see {log}")
        return output, client_cpu, _cpu_when_ended(far)


def iperf3(workload: Workload, seconds: float, log: Path) -> Sample:
    client = ["iperf3", "-c", "127.0.0.1", "-J", "-t", str(max(1, round(seconds)))]
    client += ["-l", str(min(workload.block, MiB)), *["-R"] * workload.reads]
    output, *cpu = _run(["iperf3", "-s1", "-B", "127.0.0.1"], client, log)
    total = json.loads(output)["end"]["sum_received"]
    per_gib = [each * GiB / total["bytes"] for each in cpu]
    return Sample(workload.length * total["seconds"] / total["bytes"], *per_gib)


def ucx_perftest(workload: Workload, seconds: float, log: Path) -> Sample:
    tool = ["env", "UCX_TLS=tcp", "UCX_NET_DEVICES=lo", "ucx_perftest"]
    blocks = workload.regions * workload.blocks
    if workload.is_latency:
        # It reports half of a round trip.
        test, count, factor = ["ucp_put_lat"], 20_000, 2
    else:
        test = ["ucp_get", "-O", "32"] if workload.reads else ["ucp_put_bw"]
        count, factor = blocks * (4 if workload.block >= MiB else 1), blocks
    client = ["127.0.0.1", "-t", *test, "-s", str(workload.block), "-n", str(count)]
    output, *cpu = _run(tool, [*tool, *client, "-w", str(count // 10), "-f", "-v"], log)
    # Iterations, then microseconds for each: the median, the latest mean and the overall one.
    microseconds = float(output.splitlines()[-1].split(",")[1 if workload.is_latency else 3])
    per_gib = [each * GiB / ((count + count // 10) * workload.block) for each in cpu]
    return Sample(microseconds * factor / 1e6, *per_gib)
