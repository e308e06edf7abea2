# SPDX-License-Identifier: MIT
"""Agents that are added, lost and added again."""

import os
import time

import pytest
from agents import eventually, pattern
from support import run_script

MiB = 1 << 20


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("when", ["in flight", "idle", "never connected"])
def test_an_agent_that_was_killed_is_lost_and_its_successor_is_added(a, spawn, refused, when):
    b = spawn("b")
    ours, theirs = a.allocate(64 * MiB, 1), b.allocate(64 * MiB)
    a.learn(b)
    handle = a.prepare("WRITE", ours, theirs, "b")
    if when != "never connected":
        a.make_connection("b")
    if when == "in flight":
        b.freeze()
        a.transfer(handle)
    b.kill()
    with refused("REMOTE_DISCONNECT", "to agent 'b'"):
        if when != "in flight":
            a.transfer(handle)
        a.wait(handle)
    # Older releases have done that by themselves.
    if a.check_remote_metadata("b"):
        a.remove_remote_agent("b")

    b = spawn("b")
    theirs = b.allocate(64 * MiB)
    a.learn(b)
    # A handle from before is refused, and does not take the new agent with it.
    with pytest.raises(Exception, match="NOT_FOUND"):
        a.transfer(handle)
    a.move("WRITE", ours, theirs, "b", b"again")
    assert b.notifications(1) == {"a": [b"again"]}
    assert b.contents(theirs) == pattern(64 * MiB, 1)


def test_a_silent_agent_times_out_and_can_be_added_again(agent, spawn, refused):
    a, b = agent("a", timeout="500ms"), spawn("b")
    ours, theirs = a.allocate(MiB), b.allocate(MiB, 1)
    a.learn(b)
    a.make_connection("b")
    b.freeze()
    with refused("REMOTE_DISCONNECT", "no progress"):
        a.move("READ", ours, theirs, "b")
    b.thaw()
    a.learn(b)
    a.move("READ", ours, theirs, "b")
    assert a.contents(ours) == pattern(MiB, 1)


@pytest.mark.parametrize("how", ["release", "deregister", "notify, remove and release"])
def test_a_silent_agent_holds_a_cancellation_up_only_briefly(agent, spawn, how):
    a, b = agent("a", timeout="10 min"), spawn("b")
    ours, theirs = a.allocate(MiB), b.allocate(MiB, 1)
    a.learn(b)
    a.move("READ", ours.part(0, 1), theirs.part(0, 1), "b")
    b.freeze()
    handle, started = a.start("READ", ours, theirs, "b"), time.monotonic()
    time.sleep(0.1)
    if "remove" in how:
        a.send_notif("b", b"heartbeat")
        a.remove_remote_agent("b")
    a.deregister(ours) if how == "deregister" else handle.release()
    assert time.monotonic() - started < 20

    b.thaw()
    again = a.allocate(MiB)
    a.learn(b)
    a.move("READ", again, theirs, "b")
    assert a.contents(ours)[1:] == bytes(MiB - 1)


def test_removing_a_silent_agent_ends_its_transfers_at_once(a, spawn):
    b = spawn("b")
    ours, theirs = a.allocate(MiB), b.allocate(MiB, 1)
    a.learn(b)
    a.make_connection("b")
    b.freeze()
    handle, started = a.start("READ", ours, theirs, "b"), time.monotonic()
    a.remove_remote_agent("b")
    with pytest.raises(Exception, match="NOT_FOUND"):
        a.check_xfer_state(handle)
    handle.release()
    assert time.monotonic() - started < 10


def test_another_process_at_an_old_address_is_not_taken_for_the_agent(agent, a, refused):
    b = agent("b", address="127.0.0.1:7400")
    a.learn(b)
    b.close()
    agent("b", address="127.0.0.1:7400")
    with refused("REMOTE_DISCONNECT", "restarted"):
        a.make_connection("b")


@pytest.fixture
def lost(agent, spawn, capfd):
    """Agents of which b is frozen, and a has lost a notification to it."""
    a, b = agent("a", timeout="500ms"), spawn("b")
    a.learn(b)
    b.freeze()
    a.send_notif("b", b"unheard")
    eventually(lambda: "may have been lost to agent 'b'" in capfd.readouterr().err)
    return a, b


def test_notifications_to_a_lost_agent_fail_until_it_answers_again(lost):
    a, b = lost

    def sent():
        try:
            a.send_notif("b", b"heard")
        except Exception as error:
            assert "REMOTE_DISCONNECT" in str(error)
            return False
        return True

    assert not sent()
    b.thaw()
    eventually(sent)
    assert b.notifications(1) == {"a": [b"heard"]}


def test_the_first_notification_to_an_agent_that_is_back_arrives(lost):
    a, b = lost
    b.thaw()
    b.get_new_notifs()
    a.send_notif("b", b"heard")
    assert b.notifications(1) == {"a": [b"heard"]}


def test_agents_come_and_go_past_the_limit_of_peers_and_leave_nothing(a, b):
    """Meanwhile b makes no call, as a target that takes no notifications."""
    ours, theirs = a.allocate(8, 1), b.allocate(8)
    metadata, before = b.get_agent_metadata(), descriptors()
    for _ in range(1100):
        a.add_remote_agent(metadata)
        a.make_connection("b")
        a.remove_remote_agent("b")
    eventually(lambda: descriptors() <= before, 20)
    a.add_remote_agent(metadata)
    a.move("WRITE", ours, theirs, "b")
    assert b.contents(theirs) == pattern(8, 1)


def test_a_destroyed_agent_leaves_no_thread_or_descriptor(agent):
    def use():
        a, b = agent("a"), agent("b")
        ours, theirs = a.allocate(MiB, 1), b.allocate(MiB)
        a.learn(b)
        a.move("WRITE", ours, theirs, "b", b"unread")
        a.close(), b.close()
        return descriptors(), len(os.listdir("/proc/self/task"))

    first = use()
    eventually(lambda: all(now <= was for now, was in zip(use(), first, strict=True)), 5)


def test_memory_that_is_registered_later_is_added_by_partial_metadata(a, b):
    ours = a.allocate(MiB, 1)
    b.allocate(8)
    a.learn(b)
    later = b.allocate(MiB)
    a.add_remote_agent(b.get_partial_agent_metadata(b.get_reg_descs([(*later.desc, "")], "DRAM")))
    a.move("WRITE", ours, later, "b")
    assert b.contents(later) == pattern(MiB, 1)


def test_metadata_of_another_format_is_refused(a, b, refused):
    metadata = bytearray(b.get_agent_metadata())
    # After the back end's name come a bar, the tag "c" and a length.
    metadata[metadata.index(b"NETPATH|c") + 17] += 1
    with refused("MISMATCH", "another release of netpath"):
        a.add_remote_agent(bytes(metadata))


def test_a_forked_child_is_refused_and_its_exit_does_no_harm():
    source = """
        import os, signal, sys
        from agents import Agent
        a, b = Agent("a"), Agent("b")
        ours, theirs = a.allocate(99, 1), b.allocate(99)
        a.learn(b)
        handle = a.prepare("WRITE", ours, theirs, "b")
        a.make_connection("b")
        if not os.fork():
            signal.alarm(60)
            try:
                a.transfer(handle)
            except Exception as error:
                print("child:", error)
            del handle
            a.close(), b.close()
            sys.stdout.flush()
            os._exit(0)
        assert os.wait()[1] == 0
        a.transfer(handle)
        a.wait(handle)
        print("parent:", a.contents(ours) == b.contents(theirs))
    """
    printed = run_script(source, logs="agent")
    assert "child: NIXL_ERR_NOT_ALLOWED" in printed and "parent: True" in printed
