# SPDX-License-Identifier: MIT
"""Puts the library, as the Makefile builds it, into the wheel."""

import os
import shutil
import subprocess
import sys
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "build/libnetpath.so"


class LibraryHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            sys.exit("netpath runs only on Linux")
        if version == "editable":
            sys.exit("netpath cannot be installed editable, since it holds a library; drop -e")
        if not shutil.which("make"):
            sys.exit("netpath needs make to build its library; install it, then run 'make deps'")
        # A make that started pip must not pass its own variables on.
        environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
        command = ["make", "-s", f"-j{len(os.sched_getaffinity(0))}", "O=build", LIBRARY]
        if subprocess.call(command, cwd=self.root, env=environment):
            sys.exit("netpath cannot build its library; see above, and run 'make deps' on Debian")

        library = os.path.realpath(os.path.join(self.root, LIBRARY))
        build_data["force_include"][library] = "netpath/libnetpath.so"
        build_data["pure_python"] = False
        # With ctypes one wheel suits every Python.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
