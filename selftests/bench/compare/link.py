# SPDX-License-Identifier: MIT
"""What lies between the two ends: loopback, or the delayed link of relay.c."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_DEVICE, _NEAR, _FAR = "delay0", "192.0.2.1", "192.0.2.2"
# The kernel's defaults would limit every contender to 4 MiB for each round trip.
_SYSCTLS = [
    "net.ipv4.tcp_wmem=4096 16384 67108864",
    "net.ipv4.tcp_rmem=4096 131072 134217728",
    "net.ipv4.tcp_slow_start_after_idle=0",
]


@dataclass(frozen=True)
class Link:
    """The device has one name at both ends. The target is in ``namespace``, if there is one."""

    device: str = "lo"
    initiator_host: str = "127.0.0.1"
    target_host: str = "127.0.0.1"
    namespace: str | None = None

    def enter_target(self) -> None:
        """For this thread, and those that it starts."""
        if self.namespace:
            with open(self.namespace) as file:
                if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
                    raise OSError(ctypes.get_errno(), f"cannot enter {self.namespace}")


def _configure(prefix: list[str], host: str) -> None:
    for command in (
        ["sysctl", "-q", *_SYSCTLS],
        ["ip", "link", "set", "lo", "up"],
        ["ip", "address", "add", f"{host}/24", "dev", _DEVICE],
        ["ip", "link", "set", _DEVICE, "mtu", "9000", "txqueuelen", "10000", "up"],
    ):
        subprocess.run([*prefix, *command], check=True)


@contextmanager
def delayed(milliseconds: float, gbits: float) -> Iterator[Link]:
    """The caller must have a network and a mount namespace of its own."""
    command = [os.environ["RELAY"], _DEVICE, f"{milliseconds * 1000:.0f}", f"{gbits * 1000:.0f}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
        assert relay.stdout
        if not relay.stdout.readline():
            raise SystemExit("the relay did not start")
        namespace = f"/proc/{relay.pid}/ns/net"
        _configure([], _NEAR)
        _configure(["nsenter", f"--net={namespace}"], _FAR)
        # UCX finds its devices there.
        subprocess.run(["mount", "-t", "sysfs", "sysfs", "/sys"], check=True)
        # An end that spins must not keep the relay from a CPU.
        os.nice(10)
        yield Link(_DEVICE, _NEAR, _FAR, namespace)
