# SPDX-License-Identifier: MIT
"""Who sees what, and from where."""

import errno
import os
import traceback
from collections.abc import Callable
from contextlib import closing

from common.netlink import Refused
from device import Channel, Device, as_user, dump, family, get
from harness import Bed, case, equal, refused
from netlink import Family, u32
from nic import checked, libc

KINDS = ("buffer", "channel", "connection", "counters")
PR_SET_DUMPABLE = 4


def populate(bed: Bed) -> tuple[int, dict[str, dict[str, int]]]:
    """A new user with one object of each kind, and the request that gets each."""
    device = Device(bed)
    device.create()
    channel = Channel(device)
    with bed.b.entered():
        endpoint, _ = channel.listen()
    return device.uid, {
        "buffer": {"id": dump("buffer", device.uid)[0]["id"]},
        "channel": {"id": channel.id},
        "connection": {"channel": channel.id, "endpoint": endpoint},
        "counters": {"uid": device.uid},
    }


def is_absent(kind: str, **request: int) -> None:
    try:
        reply = get(kind, **request)
    except Refused as error:
        equal(error.code, errno.ENOENT)
    else:
        raise AssertionError(f"got {reply}")


def in_child(check: Callable[[], None]) -> None:
    if not (pid := os.fork()):
        try:
            check()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    equal(os.waitpid(pid, 0)[1], 0)


@case("a user sees only their own objects, and an administrator everyone's")
def users(bed: Bed) -> None:
    (first, firsts), (second, seconds) = populate(bed), populate(bed)
    for kind in KINDS:
        assert {first, second} <= {reply["uid"] for reply in dump(kind)}
        for uid, own, others in (first, firsts, seconds), (second, seconds, firsts):
            with as_user(uid, uid):
                equal(dump(kind), [get(kind, **own[kind])])
                is_absent(kind, **others[kind])


@case("root without the capability is a user like any other")
def powerless_root(bed: Bed) -> None:
    uid, _ = populate(bed)
    with as_user(0, uid):
        for kind in KINDS:
            assert all(reply["uid"] == 0 for reply in dump(kind))


@case("root of a user namespace sees its own objects, under its own name")
def user_namespace(bed: Bed) -> None:
    (uid, _), _ = populate(bed), populate(bed)

    def check() -> None:
        os.setresuid(uid, uid, uid)
        checked(libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0))
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET | os.CLONE_NEWPID)
        with open("/proc/self/uid_map", "w") as file:
            file.write(f"0 {uid} 1")
        in_child(inside)

    def inside() -> None:
        family.cache_clear()
        for kind in KINDS:
            equal([(reply["uid"], reply.get("pid")) for reply in dump(kind)], [(0, None)])
        equal(get("counters", uid=0)["channels"], 1)
        is_absent("counters", uid=1)

    in_child(check)


@case("another network namespace gives the same answers")
def net_namespace(bed: Bed) -> None:
    uid, _ = populate(bed)
    expected = [dump(kind, uid) for kind in KINDS]
    equal(list(map(len, expected)), [1, 1, 1, 1])
    bed.callback(family.cache_clear)
    family.cache_clear()
    with bed.a.entered():
        equal([dump(kind, uid) for kind in KINDS], expected)


@case("a request for no object, or a malformed one, is refused")
def bad_requests(bed: Bed) -> None:
    _, requests = populate(bed)
    connection = requests["connection"]
    is_absent("connection", **connection | {"endpoint": connection["endpoint"] + 1})
    is_absent("connection", **connection | {"endpoint": 2**32 - 1})
    is_absent("buffer", id=2**32 - 1)
    is_absent("channel", id=2**32 - 1)

    raw = bed.enter_context(closing(Family("dmaplane")))
    for command in range(1, len(KINDS) + 1):
        with refused(errno.EINVAL):
            raw.call(command)
        with refused(errno.EINVAL):
            raw.call(command, u32(1, 1), u32(99, 1))
    with refused(errno.ERANGE):
        raw.call(1, u32(1, 0))
