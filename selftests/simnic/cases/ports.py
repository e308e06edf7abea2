# SPDX-License-Identifier: MIT
"""What selftests/vm/net-setup does, in a fraction of the time, since it starts no program."""

import ctypes
import os
import socket
import struct

from netlink import HEADER, NLM_F_ACK, NLM_F_REQUEST, attribute, u32
from nic import checked, entered, libc

SYS_DELETE_MODULE, SYS_FINIT_MODULE = 176, 313
RTM_SETLINK, RTM_NEWADDR = 19, 20
IFLA_IFNAME, IFLA_NET_NS_FD, IFA_LOCAL, IFA_F_NODAD, IFF_UP = 3, 28, 2, 2, 1


def loaded(module: str) -> bool:
    return os.path.exists(f"/sys/module/{module}")


def load(module: str) -> None:
    with open(f"/run/{module}.ko", "rb") as file:
        checked(libc.syscall(SYS_FINIT_MODULE, file.fileno(), b"", 0))


def unload(module: str) -> None:
    checked(libc.syscall(SYS_DELETE_MODULE, module.encode(), ctypes.c_long(os.O_NONBLOCK)))


def request(kind: int, body: bytes) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as route:
        flags = NLM_F_REQUEST | NLM_F_ACK
        route.send(HEADER.pack(HEADER.size + len(body), kind, flags, 0, 0) + body)
        if code := -struct.unpack_from("i", route.recv(4096), HEADER.size)[0]:
            raise OSError(code, os.strerror(code))


def set_link(name: str, flags: int, attributes: bytes = b"") -> None:
    request(
        RTM_SETLINK, struct.pack("4xiII", socket.if_nametoindex(name), flags, flags) + attributes
    )


def add_address(family: int, address: str, prefix: int, flags: int) -> None:
    header = struct.pack("BBBxI", family, prefix, flags, socket.if_nametoindex("sim0"))
    request(RTM_NEWADDR, header + attribute(IFA_LOCAL, socket.inet_pton(family, address)))


def renew() -> None:
    """Load the driver afresh, and give each namespace, which must exist, its port."""
    if loaded("simnic"):
        unload("simnic")
    if not loaded("simnic_card"):
        load("simnic_card")
    load("simnic")
    for port, namespace in enumerate("ab"):
        with open(f"/run/netns/{namespace}") as target:
            move = u32(IFLA_NET_NS_FD, target.fileno()) + attribute(IFLA_IFNAME, b"sim0\0")
            set_link(f"sim{port}", 0, move)
        with entered(namespace):
            add_address(socket.AF_INET, f"192.0.2.{port + 1}", 24, 0)
            add_address(socket.AF_INET6, f"2001:db8::{port + 1}", 64, IFA_F_NODAD)
            set_link("sim0", IFF_UP)
