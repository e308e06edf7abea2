# SPDX-License-Identifier: MIT
"""Print a directory for NIXL_PLUGIN_DIR that has NIXL's own plug-ins and NETPATH."""

import argparse
import contextlib
import os
import sys

from .._errors import Error
from . import plugin_dir


def main() -> None:
    argparse.ArgumentParser(prog="python -m netpath.nixl", description=__doc__).parse_args()
    try:
        # NIXL logs to stdout.
        with contextlib.redirect_stdout(sys.stderr):
            folder = plugin_dir()
    except Error as error:
        sys.exit(f"netpath: {error.strerror}")
    sys.stdout.buffer.write(os.fsencode(folder) + b"\n")


main()
