# SPDX-License-Identifier: MIT
"""Notifications and names, of any length."""

import pytest
from agents import eventually, pattern

MiB = 1 << 20
# With the name "a", 4,091 bytes are the most that go with the data.
LENGTHS = [1, 4091, 4092, 9 * MiB]


@pytest.mark.parametrize("operation", ["READ", "WRITE"])
@pytest.mark.parametrize("length", LENGTHS)
def test_a_notification_follows_the_data_with_no_call_from_its_sender(a, b, operation, length):
    seeds = (None, 1) if operation == "READ" else (1, None)
    ours, theirs = a.allocate(32 * MiB, seeds[0]), b.allocate(32 * MiB, seeds[1])
    a.learn(b)
    handle = a.start(operation, ours, theirs, "b", pattern(length, 2))
    came = b.notifications(1)
    assert a.contents(ours) == b.contents(theirs)
    assert came == {"a": [pattern(length, 2)]}
    a.wait(handle)


@pytest.mark.parametrize("target", ["a", "b"])
def test_notifications_of_all_lengths_keep_their_order(a, b, target):
    a.learn(b)
    sent = [pattern(length, seed) for seed, length in enumerate([0, *LENGTHS] * 2 + [9] * 5000)]
    for each in sent:
        a.send_notif(target, each)
    assert {"a": a, "b": b}[target].notifications(len(sent)) == {"a": sent}


@pytest.mark.parametrize("name", ["x" * 64, "größe\n\0'%s", "n" * MiB], ids=["64", "odd", "1 MiB"])
def test_names_arrive_whole_at_an_agent_that_has_never_heard_them(agent, name):
    a, b = agent(name + "a"), agent(name + "b")
    ours, theirs = a.allocate(8, 1), b.allocate(8)
    a.learn(b)
    a.move("WRITE", ours, theirs, name + "b", b"written")
    a.send_notif(name + "b", b"alone")
    assert b.notifications(2) == {name + "a": [b"written", b"alone"]}


def test_a_name_cannot_break_a_line_of_the_log(agent, refused):
    with refused("BACKEND", "agent 'a?netpath: b?[2J': there is no parameter"):
        agent("a\nnetpath: b\x1b[2J", colour="red")


@pytest.mark.parametrize("how", ["removes its receiver", "is destroyed", "exits"])
def test_notifications_outlive_a_sender_that_at_once(spawn, b, how):
    a, sent = spawn("a"), [pattern(8 * MiB, 1), b"last"]
    a.add_remote_agent(b.get_agent_metadata())
    for each in sent:
        a.send_notif("b", each)
    if how == "exits":
        assert a.leave() == 0
    elif how == "is destroyed":
        a.close()
    else:
        a.remove_remote_agent("b")
    assert b.notifications(2) == {"a": sent}


@pytest.mark.parametrize("length", [1, 5000])
def test_a_target_that_leaves_on_its_notification_fails_no_transfer(agent, a, length):
    ours = a.allocate(MiB, 1)
    for turn in range(30):
        b = agent(f"b{turn}")
        theirs = b.allocate(MiB)
        a.learn(b)
        handle = a.start("WRITE", ours, theirs, b.name, bytes(length))
        while not b.get_new_notifs():
            assert a.check_xfer_state(handle) != "ERR"
        b.close()
        a.wait(handle)


def test_more_than_a_message_can_hold_is_refused_before_any_byte_moves(a, b, refused):
    ours, theirs = a.allocate(8, 1), b.allocate(8)
    a.learn(b)
    with refused("INVALID_PARAM", "exceed 1 GiB"):
        a.transfer(a.prepare("WRITE", ours, theirs, "b"), bytes(1 << 30))
    assert b.contents(theirs) == bytes(8)


def test_an_agent_that_takes_no_notifications_holds_a_bounded_amount(a, b, capfd):
    a.learn(b)
    for _ in range(8):
        b.send_notif("b", bytes(128 * MiB))
    a.send_notif("b", b"too many")
    eventually(lambda: "one from agent 'a' is refused" in capfd.readouterr().err)
    assert b.notifications(8).keys() == {"b"}
