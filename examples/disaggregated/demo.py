#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Run prefill.py and decode.py over loopback. Other options than these go to decode.py alone."""

import argparse
import pathlib
import subprocess
import sys

SHARED_OPTIONS = ("model", "device", "dtype", "cache-tokens", "path", "mem")


def command(program: str, *arguments: str) -> list[str]:
    return [sys.executable, str(pathlib.Path(__file__).with_name(program)), *arguments]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in SHARED_OPTIONS:
        parser.add_argument(f"--{name}", dest=name)
    options, others = parser.parse_known_args()
    shared = [f"--{name}={value}" for name, value in vars(options).items() if value]

    serve = command("prefill.py", "--listen=127.0.0.1:0", "--once", *shared)
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as prefill:
        try:
            assert prefill.stdout
            announcement = prefill.stdout.readline()
            if not announcement:
                return prefill.wait()
            address = announcement.split()[-1]
            return subprocess.call(command("decode.py", f"--connect={address}", *shared, *others))
        finally:
            prefill.terminate()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
