# SPDX-License-Identifier: MIT
"""The side-by-side benchmark's own parts, on workloads too small to time."""

import pathlib
import sys

import pytest

sys.path.append(str(pathlib.Path(__file__).resolve().parents[1] / "bench" / "compare"))

import ends  # noqa: E402
import tables  # noqa: E402
from results import LIMIT, NETPATH, Results  # noqa: E402
from workloads import Missing, Sample, Workload  # noqa: E402


@pytest.mark.parametrize("reads", [False, True], ids=["write", "read"])
@pytest.mark.parametrize("engine", ["loops.Bare", "loops.Library", "package.Package"])
def test_an_engine_delivers_shuffled_blocks(engine, reads, tmp_path):
    sample = ends.measure(engine, Workload("", 3, 700, 4096, reads), 0.02, tmp_path / "log")
    assert min(sample.seconds, sample.initiator_cpu, sample.target_cpu) > 0


def test_verification_notices_a_wrong_bit_and_a_wrong_order():
    work = Workload("", 2, 100, 4096)
    memory, ids = work.allocate(), work.ids(initiator=True)
    work.fill(memory, ids)
    assert work.holds_payload(memory, ids)
    assert not work.holds_payload(memory, work.ids(initiator=False))
    memory[1, 99, 511] ^= 1
    assert not work.holds_payload(memory, ids)


def test_an_engine_that_cannot_start_gives_its_reason(tmp_path):
    with pytest.raises(Missing, match="No module named 'engines.absent'"):
        ends.measure("absent.Absent", Workload("", 1, 1, 4096), 0.02, tmp_path / "log")


def test_the_report_names_the_fastest_rival_a_missed_target_and_a_missing_peer():
    seconds = {LIMIT: 1.0, NETPATH: 2.0, "NIXL": 5.0, "Mooncake": 7.0}
    samples = {name: [Sample(each, 0.1, 0.2)] * 3 for name, each in seconds.items()}
    report = tables.render(Results({"large": samples}, {"large": {"iperf3": "no package"}}))
    lines = [" ".join(line.split()) for line in report.splitlines()]
    assert "4 MiB blocks netpath / bare socket 0.500 ≥ 0.95 no" in lines
    assert "4 MiB blocks netpath / NIXL 2.500 ≥ 1 yes" in lines
    assert {"iperf3 missing", "iperf3: no package"} <= set(lines)
