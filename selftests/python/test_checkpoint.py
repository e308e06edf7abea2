# SPDX-License-Identifier: MIT
"""Checkpoints from Python."""

import concurrent.futures
import os

import numpy as np
import pytest
from support import LIMIT, noise

import netpath
from netpath.checkpoint import SavedRegion


@pytest.fixture
def context():
    with netpath.Context(timeout=LIMIT) as made:
        yield made


def test_ranks_restore_to_the_same_epoch(context, tmp_path):
    def open_rank(rank, state):
        log = netpath.Checkpointer(context, tmp_path / f"rank{rank}")
        log.add("state", context.register(state), "paged", page_size=state[0].nbytes)
        return log

    for rank, last in enumerate((7, 6)):
        state = np.zeros((10, 8), np.int32)
        with open_rank(rank, state) as log:
            for epoch in range(1, last + 1):
                state[epoch] = epoch
                log.mark("state", [epoch])
                assert log.commit(epoch).bytes == (320 if epoch == 1 else 32)

    states = [np.ones((10, 8), np.int32) for _ in range(2)]
    logs = [open_rank(rank, state) for rank, state in enumerate(states)]
    common = min(log.checkpoints()[-1].epoch for log in logs)
    for log, state in zip(logs, states, strict=True):
        assert log.restore(common).epoch == 6
        assert state[:, 0].tolist() == [0, 1, 2, 3, 4, 5, 6, 0, 0, 0]
        assert log.regions() == [SavedRegion("state", 320, "paged", 32)]
        assert not log.commit(7).full


def test_a_standby_waits_and_takes_over(context):
    state, copy = noise(100000), np.zeros(100000, np.uint8)
    standby = netpath.Checkpointer(context, silence=LIMIT)
    standby.add("state", context.register(copy))
    address = f"127.0.0.1:{standby.serve('127.0.0.1:0')}"
    with netpath.Context(timeout=LIMIT) as other:
        primary = netpath.Checkpointer.connect(other, address)
        primary.add("state", other.register(state))
        primary.commit(1)
        state[5000] ^= 1
        assert primary.commit(2).bytes == 4096
        with pytest.raises(netpath.WaitTimeoutError):
            standby.wait(0.01)
    assert "has closed" in str(standby.wait(LIMIT))
    assert standby.restore().epoch == 2 and np.array_equal(copy, state)


def test_closing_the_context_ends_a_wait(context):
    standby = netpath.Checkpointer(context)
    standby.serve("127.0.0.1:0")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(standby.wait)
        context.close()
        assert isinstance(waiting.exception(LIMIT), netpath.ClosedError)


def test_a_log_that_has_lost_everything_does_not_pass_for_new(context, tmp_path):
    with netpath.Checkpointer(context, tmp_path / "log") as log:
        log.add("state", context.allocate(100000))
        log.commit(1)
    os.truncate(tmp_path / "log", 50000)
    with pytest.raises(netpath.ChecksumError, match="remove it"):
        netpath.Checkpointer(context, tmp_path / "log").checkpoints()


def test_mistakes_are_named(context, tmp_path):
    (tmp_path / "notes").write_text("not a log")
    log, region = netpath.Checkpointer(context), context.register(bytes(100))
    log.add("weights", region, "immutable")
    for error, message, mistake in [
        (netpath.NotFoundError, "no checkpoint yet", log.verify),
        (netpath.AccessError, "read-only", log.restore),
        (netpath.BusyError, "close that first", region.close),
        (netpath.ArgumentError, "already", lambda: log.add("weights", region)),
        (netpath.ArgumentError, "no tracking", lambda: log.add("more", region, "dirty")),
        (netpath.ArgumentError, "as paged", lambda: log.mark("weights", [0])),
        (netpath.ArgumentError, "no standby", log.wait),
        (
            netpath.ArgumentError,
            "left alone",
            lambda: netpath.Checkpointer(context, tmp_path / "notes"),
        ),
    ]:
        with pytest.raises(error, match=message):
            mistake()
    log.close()
    region.close()
    assert (tmp_path / "notes").read_text() == "not a log"
