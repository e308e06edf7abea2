# SPDX-License-Identifier: MIT
"""Arguments, failures and exit status."""

import argparse
import os
import re
import signal
import socket
import sys
from collections.abc import Callable
from typing import NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Failure(Exception):
    """Its text names the cause and the fix."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see '{self.prog} --help'\n")

    def add_ksrc(self) -> None:
        self.add_argument(
            "--ksrc",
            metavar="DIR",
            default=os.environ.get("KSRC"),
            help="the kernel source, for its ynl library and specs; default $KSRC",
        )


def number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"takes a number, not '{text}'")
    return int(text)


def size(text: str) -> int:
    """As netpath spells sizes; these scripts run without its library."""
    match = re.fullmatch(r"\s*([0-9]{1,20}(?:\.[0-9]*)?)\s*(?:([KMGT])I?)?B?\s*", text.upper())
    value = int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if not 0 < value <= 1 << 40:
        raise argparse.ArgumentTypeError(f"takes a size up to 1024G, such as 64M, not '{text}'")
    return value


def ifindex_of(name: str) -> int:
    try:
        return socket.if_nametoindex(name)
    except OSError:
        raise Failure(f"there is no interface '{name}'; 'ip link' lists them") from None


def interrupt(signum: int, _frame: object) -> NoReturn:
    raise Failure(f"interrupted by {signal.Signals(signum).name}")


def run(main: Callable[[], None]) -> None:
    """Turn whatever stops main, signals included, into one message."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for signum in STOP_SIGNALS:
        # Respect nohup.
        if signum != signal.SIGHUP or signal.getsignal(signum) != signal.SIG_IGN:
            signal.signal(signum, interrupt)
    try:
        main()
        sys.stdout.flush()
    except (Failure, OSError) as error:
        sys.exit(f"{os.path.basename(sys.argv[0])}: {error}")
