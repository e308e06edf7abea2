# SPDX-License-Identifier: MIT
"""What a case gets, and how it checks."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import ports
from nic import Nic
from patience import WAIT_SECONDS

NET_SETUP = os.path.join(os.path.dirname(__file__), "../../vm/net-setup")


class Bed(ExitStack):
    """The sender, a, and the receiver, b. Both end with their default settings."""

    def __init__(self) -> None:
        super().__init__()
        self.rebuild = False
        self.callback(self._restore)
        self.a = Nic("a", 1)
        self.b = Nic("b", 2)

    def expect_log(self, pattern: str) -> None:
        """Tell the VM's runner that this case makes the kernel log such lines."""
        write("/dev/kmsg", f"<4>netpath-vm: expect {pattern}\n")
        self.callback(write, "/dev/kmsg", "<4>netpath-vm: expect\n")

    def _restore(self) -> None:
        for nic in self.a, self.b:
            if not self.rebuild and os.environ["NETPATH_NIC"] == "simnic":
                nic.reset()
            nic.close()
        if not os.path.exists("/run/netns/b"):
            run(NET_SETUP)
        elif self.rebuild:
            ports.renew()


Case = Callable[[Bed], None]
CASES: list[tuple[str, Case]] = []


def case(name: str, **arguments: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a case. Stack the decorator to run it with other arguments too."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        CASES.append((f"{function.__module__}: {name}", partial(function, **arguments)))
        return function

    return register


def run(command: str) -> None:
    subprocess.run(command.split(), check=True, stdout=subprocess.DEVNULL, timeout=WAIT_SECONDS)


def write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def dma_bufs() -> int:
    with open("/sys/kernel/debug/dma_buf/bufinfo") as file:
        return int(file.read().rsplit("Total ", 1)[1].split()[0])


def retired() -> int:
    """Removed ports whose memory waits for a binding to end."""
    with open("/sys/module/simnic_card/parameters/retired") as file:
        return int(file.read())


def equal(actual: object, expected: object) -> None:
    assert actual == expected, f"got {actual!r}, expected {expected!r}"


@contextmanager
def refused(code: int, message: str = "") -> Iterator[None]:
    """The block fails with this errno, and the kernel's reason contains message."""
    try:
        yield
    except OSError as error:
        assert error.errno == code, f"got '{error}', expected '{os.strerror(code)}'"
        assert message in str(error), f"got '{error}', expected '{message}' in it"
    else:
        raise AssertionError(f"succeeded, expected '{os.strerror(code)}'")


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"still false after {WAIT_SECONDS} s"
        time.sleep(0.01)
