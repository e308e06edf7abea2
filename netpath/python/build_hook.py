# SPDX-License-Identifier: MIT
"""Has the Makefile build the extension and the NIXL plug-in, and puts them in the wheel."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

EXTENSION = "build/python/_native.abi3.so"
PLUGIN = "build/nixl/libplugin_NETPATH.so"


def _output(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def _licences(library: str) -> dict[str, str]:
    """Debian's copyright files of what it links to, and their names in the wheel."""
    # A package may list under /usr/lib what the loader finds under /lib.
    paths = re.findall(r" => (?:/usr)?(/\S+)", _output("ldd", library))
    owners = _output("dpkg-query", "--search", *(f"*{path}" for path in paths))
    files = {}
    for package in set(re.findall(r"^([^:, ]+):", owners, re.MULTILINE)) - {"libc6"}:
        terms = f"/usr/share/doc/{package}/copyright"
        files[terms] = f"licenses/bundled/{package}"
        with open(terms, encoding="utf-8") as file:
            shared = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", file.read())
        files |= {path: f"licenses/bundled/{os.path.basename(path)}" for path in shared}
    return files


class LibraryHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            sys.exit("netpath runs only on Linux")
        if version == "editable":
            sys.exit("netpath cannot be installed editable, since it holds a library; drop -e")
        if not shutil.which("make"):
            sys.exit("netpath needs make to build its library; install it, then run 'make deps'")
        include = sysconfig.get_path("include")
        if not os.path.exists(os.path.join(include, "Python.h")):
            sys.exit(f"netpath needs Python.h in {include}; on Debian, run 'make deps'")
        # A make that started pip must not pass its own variables on.
        environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        command = ["make", "-s", jobs, "O=build", f"PYTHON_INCLUDE={include}"]
        if subprocess.call([*command, EXTENSION, "nixl-plugin"], cwd=self.root, env=environment):
            sys.exit("netpath cannot build its library; see above, and run 'make deps' on Debian")

        library = os.path.join(self.root, EXTENSION)
        build_data["force_include"][library] = "netpath/_native.abi3.so"
        # Without a C++ compiler there is none.
        if os.path.exists(plugin := os.path.join(self.root, PLUGIN)):
            build_data["force_include"][plugin] = "netpath/nixl/libplugin_NETPATH.so"
        if os.environ.get("NETPATH_WHEEL_BUNDLES"):
            build_data["extra_metadata"] |= _licences(library)
        build_data["pure_python"] = False
        # As Py_LIMITED_API in native/native.h says.
        build_data["tag"] = "cp310-abi3-" + sysconfig.get_platform().replace("-", "_")
