# SPDX-License-Identifier: MIT
"""The side-by-side benchmark's own parts, on workloads too small to time."""

import pathlib
import sys
from contextlib import contextmanager

import pytest

sys.path.append(str(pathlib.Path(__file__).resolve().parents[1] / "bench" / "compare"))

import compare  # noqa: E402
import ends  # noqa: E402
import tables  # noqa: E402
from link import Link  # noqa: E402
from results import LIMIT, NETPATH, Results  # noqa: E402
from workloads import Missing, Sample, Workload  # noqa: E402

READERS = ["loops.Bare", "loops.Library", "package.Package", "services.Store"]


@pytest.mark.parametrize(
    ("engine", "reads"),
    [(each, True) for each in READERS]
    + [(each, False) for each in (*READERS, "loops.Peers", "services.Checkpoint")],
)
def test_an_engine_delivers_shuffled_blocks(engine, reads, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    work = Workload("", 3, 700, 4096, reads)
    with ends.running(engine, work, Link(), tmp_path / "log") as take_turn:
        sample = take_turn(0.02)
    assert min(sample.seconds, sample.initiator_cpu, sample.target_cpu) > 0


def test_the_warm_up_alone_does_not_pass_verification(tmp_path):
    with pytest.raises(Missing, match="wrong bytes"):
        with ends.running("loops.Bare", Workload("", 1, 1, 4096), Link(), tmp_path / "log"):
            pass


def test_a_contender_that_fails_at_the_end_loses_its_samples():
    @contextmanager
    def contender(fails):
        yield lambda seconds: Sample(1, 1, 1)
        if fails:
            raise Missing("it delivered wrong bytes")

    results = Results()
    compare.run_workload(results, "large", {"bad": contender(True), "good": contender(False)}, 1e-9)
    assert results.samples == {"large": {"good": [Sample(1, 1, 1)]}}
    assert results.missing == {"large": {"bad": "it delivered wrong bytes"}}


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
        with ends.running("absent.Absent", Workload("", 1, 1, 4096), Link(), tmp_path / "log"):
            pass


def test_the_report_names_the_fastest_rival_a_missed_target_and_a_missing_peer():
    seconds = {LIMIT: 1.0, NETPATH: 2.0, "NIXL": 5.0, "Mooncake": 7.0}
    samples = {name: [Sample(each, 0.1, 0.2)] * 3 for name, each in seconds.items()}
    report = tables.render(Results({"large": samples}, {"large": {"iperf3": "no package"}}))
    lines = [" ".join(line.split()) for line in report.splitlines()]
    assert "4 MiB blocks netpath / bare socket 0.500 ≥ 0.97 no" in lines
    assert "4 MiB blocks netpath / fastest engine (NIXL) 2.500 ≥ 1 yes" in lines
    assert {"iperf3 missing", "iperf3: no package"} <= set(lines)
