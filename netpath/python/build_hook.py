# SPDX-License-Identifier: MIT
"""Has the Makefile build the extension, the command and the NIXL plug-in for the wheel."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def _compile(root: str) -> None:
    if not shutil.which("make"):
        sys.exit("netpath needs make: 'sudo apt install make', or 'sudo dnf install make'")
    # A make that started pip must not pass its own variables on.
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    command = ["make", "-s", jobs, "O=build", f"PYTHON_INCLUDE={sysconfig.get_path('include')}"]
    if subprocess.call([*command, "wheel-files"], cwd=root, env=environment):
        sys.exit("netpath cannot build its library; the lines above say why")


class LibraryHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            sys.exit("netpath runs only on Linux")
        if version == "editable":
            sys.exit("netpath cannot be installed editable, since it holds a library; drop -e")
        # "make wheel" has compiled them in another tree.
        prebuilt = os.environ.get("NETPATH_WHEEL_FILES")
        if not prebuilt:
            _compile(self.root)
        built = Path(self.root, prebuilt or "build")

        files = build_data["force_include"]
        files[str(built / "python/_native.abi3.so")] = "netpath/_native.abi3.so"
        # Without a C++ compiler there is none.
        if (plugin := built / "nixl/libplugin_NETPATH.so").exists():
            files[str(plugin)] = "netpath/nixl/libplugin_NETPATH.so"
        build_data["shared_scripts"][str(built / "netpath")] = "netpath"
        for licence in built.glob("licenses/*"):
            build_data["extra_metadata"][str(licence)] = f"licenses/bundled/{licence.name}"
        build_data["pure_python"] = False
        # As Py_LIMITED_API in native/native.h says.
        build_data["tag"] = "cp310-abi3-" + sysconfig.get_platform().replace("-", "_")
