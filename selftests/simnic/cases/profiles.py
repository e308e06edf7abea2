# SPDX-License-Identifier: MIT
"""Each profile refuses what its driver refuses, and works once it is obeyed."""

import ctypes
import errno
import os
import struct

from harness import Bed, case, equal, refused
from nic import LOC_ANY, LOC_SPECIAL, SPLIT_AUTO, SPLIT_OFF, SPLIT_ON, Nic, Rule, checked, libc
from traffic import KIB, PAGE, QUEUE, Stream, bind, ports

HW_GRO, NTUPLE = "rx-gro-hw", "rx-ntuple-filter"
SYS_BPF, BPF_PROG_LOAD, BPF_LINK_CREATE, BPF_PROG_TYPE_XDP, BPF_XDP = 321, 5, 28, 6, 37
BPF_F_XDP_HAS_FRAGS, XDP_FLAGS_SKB_MODE = 0x20, 0x2


def attach_xdp(bed: Bed, nic: Nic) -> None:
    """Attach a generic XDP program that passes everything, until the case ends."""
    code = ctypes.create_string_buffer(struct.pack("BBhiBBhi", 0xB7, 0, 0, 2, 0x95, 0, 0, 0))
    licence = ctypes.create_string_buffer(b"MIT")
    pointers = ctypes.addressof(code), ctypes.addressof(licence)
    load = struct.pack("IIQQ20xI", BPF_PROG_TYPE_XDP, 2, *pointers, BPF_F_XDP_HAS_FRAGS)
    program = checked(libc.syscall(SYS_BPF, BPF_PROG_LOAD, load, len(load)))
    bed.callback(os.close, program)

    link = struct.pack("IIII", program, nic.ifindex, BPF_XDP, XDP_FLAGS_SKB_MODE)
    with nic.entered():
        bed.callback(os.close, checked(libc.syscall(SYS_BPF, BPF_LINK_CREATE, link, len(link))))


def prepare(nic: Nic, profile: str) -> None:
    """Take a profile, and do all that it asks for before a binding."""
    nic.set(profile=profile)
    nic.set_feature(HW_GRO, True)
    nic.set_feature(NTUPLE, True)
    nic.set_rings(rx=64, split=SPLIT_ON, **({"thresh": 0} if profile == "bnxt" else {}))
    nic.set_rss(range(QUEUE))


@case("bnxt carries devmem", profile="bnxt", page=32 * KIB, location=LOC_ANY)
@case("gve carries devmem", profile="gve", page=PAGE, location=7)
@case("mlx5 carries devmem", profile="mlx5", page=64 * KIB, location=7)
def carries_devmem(bed: Bed, profile: str, page: int, location: int) -> None:
    prepare(bed.b, profile)
    equal((bed.b.get("profile"), bed.b.driver()), (profile, "simnic"))
    pool = bind(bed, page, 256 * page)
    port = next(ports)
    bed.b.add_rule(Rule(port=port, queue=QUEUE), location)
    stream = Stream(bed, pool, steer=False, port=port)
    stream.transfer(100_000)
    equal(stream.in_pool, 100_000)


@case("bnxt with a full table", profile="bnxt", code=errno.ENOMEM, explicit=False)
@case("gve with a full table", profile="gve", code=errno.EINVAL, explicit=True)
@case("mlx5 with a full table", profile="mlx5", code=errno.ENOSPC, explicit=True)
@case("generic with a full table", profile="generic", code=errno.ENOSPC, explicit=False)
def full_table(bed: Bed, profile: str, code: int, explicit: bool) -> None:
    def add(number: int) -> int:
        return bed.b.add_rule(Rule(port=100 + number), number if explicit else LOC_ANY)

    prepare(bed.b, profile)
    bed.b.set(rule_limit=3)
    equal([add(number) for number in range(3)], [0, 1, 2])
    with refused(code):
        add(3)
    bed.b.delete_rule(1)
    equal(add(1), 1)


@case("bnxt does not bind while down", profile="bnxt", code=errno.ENETDOWN)
@case("gve does not bind while down", profile="gve", code=errno.EAGAIN)
@case("mlx5 does not bind while down", profile="mlx5", code=errno.ENODEV)
def bind_while_down(bed: Bed, profile: str, code: int) -> None:
    prepare(bed.b, profile)
    pool = bind(bed, size=64 * PAGE)
    bed.b.set_up(False)
    pool.close()
    with refused(code):
        bind(bed, size=64 * PAGE)


@case("mlx5 needs hardware GRO for header split, and has no threshold")
def mlx5_rings(bed: Bed) -> None:
    nic = bed.b
    nic.set(profile="mlx5")
    equal(nic.rings(), {"rx": 1024, "rx_max": 4096, "tx": 256, "thresh": 0, "thresh_max": 0})
    with refused(errno.EINVAL, "HW GRO"):
        nic.set_rings(split=SPLIT_ON)
    with refused(errno.EINVAL):
        nic.set_rings(thresh=1)

    nic.set_feature(HW_GRO, True)
    nic.set_rings(split=SPLIT_ON, rx=100)
    equal(nic.rings()["rx"], 128)
    nic.set_feature(HW_GRO, False)
    assert HW_GRO in nic.features()
    nic.set_rings(split=SPLIT_OFF)
    assert HW_GRO not in nic.features()


@case("mlx5 needs explicit locations, and overwrites them")
def mlx5_rules(bed: Bed) -> None:
    nic = bed.b
    nic.set(profile="mlx5")
    assert NTUPLE not in nic.features()
    equal(nic.rule_table_size(), 0)
    for location in LOC_ANY, 1024:
        with refused(errno.ENOSPC):
            nic.add_rule(Rule(port=1), location)
    nic.add_rule(Rule(port=1), 1023)
    nic.add_rule(Rule(port=2), 1023)
    equal(nic.list_rules(), ([1023], 1024))
    assert nic.has_rule(Rule(port=2), 1023)


@case("gve has no page size or threshold, and 'auto' leaves header split on")
def gve_rings(bed: Bed) -> None:
    nic = bed.b
    nic.set(profile="gve")
    equal(nic.rings(), {"rx": 1024, "rx_max": 4096, "tx": 256, "split": SPLIT_OFF})
    with refused(errno.EOPNOTSUPP, "hds-thresh"):
        nic.set_rings(split=SPLIT_ON, thresh=0)
    with refused(errno.EINVAL):
        nic.set_rings(rx=100)

    nic.set_rings(split=SPLIT_ON)
    with refused(errno.EOPNOTSUPP, "rx_page_size"):
        bind(bed, 2 * PAGE)
    nic.set_rings(split=SPLIT_AUTO)
    equal(nic.rings()["split"], SPLIT_ON)
    nic.set_rings(split=SPLIT_OFF)
    equal(nic.rings()["split"], SPLIT_OFF)


@case("gve needs ntuple switched on, and a free location")
def gve_rules(bed: Bed) -> None:
    nic = bed.b
    nic.set(profile="gve")
    with refused(errno.EOPNOTSUPP):
        nic.add_rule(Rule(port=1), 0)
    nic.set_feature(NTUPLE, True)
    equal(nic.rule_table_size(), 1024)
    nic.add_rule(Rule(port=1), 0)
    for location in 0, LOC_ANY:
        with refused(errno.EINVAL):
            nic.add_rule(Rule(port=2), location)
    with refused(errno.EINVAL):
        nic.delete_rule(1)
    nic.set_feature(NTUPLE, False)
    equal(nic.rules(), [])


@case("bnxt reports header split unasked, and starts with a threshold")
def bnxt_rings(bed: Bed) -> None:
    nic = bed.b
    nic.set(profile="bnxt")
    equal([nic.rings()[name] for name in ("rx", "split", "thresh")], [511, SPLIT_ON, 640])
    with refused(errno.EINVAL, "tcp-data-split is disabled"):
        bind(bed)
    with refused(errno.EINVAL):
        nic.set_rings(split=SPLIT_OFF)
    nic.set_rings(split=SPLIT_ON)
    with refused(errno.EINVAL, "hds-thresh is not zero"):
        bind(bed)
    nic.set_rings(thresh=0)
    with refused(errno.ERANGE):
        bind(bed, 64 * KIB)


@case("bnxt chooses locations itself, and refuses duplicates")
def bnxt_rules(bed: Bed) -> None:
    nic = bed.b
    nic.set(profile="bnxt")
    equal(nic.rule_table_size(), 5120 | LOC_SPECIAL)
    with refused(errno.EINVAL):
        nic.add_rule(Rule(port=1), 0)
    nic.add_rule(Rule(port=1))
    equal(nic.list_rules(), ([0], 1))
    with refused(errno.EEXIST):
        nic.add_rule(Rule(port=1, queue=2))
    with refused(errno.EOPNOTSUPP):
        nic.add_rule(Rule())
    nic.set_up(False)
    with refused(errno.EAGAIN):
        nic.add_rule(Rule(port=2))
    nic.set_up(True)
    nic.set_feature(NTUPLE, False)
    with refused(errno.EPERM):
        nic.add_rule(Rule(port=2))


@case("writing a profile resets rules, features and rings")
def resets(bed: Bed) -> None:
    nic = bed.b
    before = nic.rings(), nic.features(), nic.get("rule_limit")
    nic.add_rule(Rule(port=1))
    nic.set(rule_limit=9)
    nic.set_rings(rx=64, tx=64, split=SPLIT_ON, thresh=9)
    nic.set_feature("tx-tcp-segmentation", False)
    nic.set(profile="generic")
    equal((nic.rings(), nic.features(), nic.get("rule_limit")), before)
    equal(nic.rules(), [])


@case("generic XDP prevents binding on mlx5", profile="mlx5")
@case("generic XDP prevents binding", profile="generic")
def xdp(bed: Bed, profile: str) -> None:
    prepare(bed.b, profile)
    attach_xdp(bed, bed.b)
    with refused(errno.EEXIST, "XDP program attached"):
        bind(bed)
    Stream(bed, steer=False).transfer(100_000)
