# SPDX-License-Identifier: MIT
"""The wheel, and its extension."""

import ast
import importlib.metadata
import os
import pathlib
import re
import subprocess

import pytest
from support import LIMIT, run_script

import netpath
from netpath import _native

TOP = pathlib.Path(__file__).resolve().parents[2]
PACKAGE = pathlib.Path(netpath.__file__).parent
EXTENSION = PACKAGE / "_native.abi3.so"


def test_the_stub_names_what_the_extension_has():
    def names(body):
        return {getattr(each, "name", None) or each.target.id for each in body
                if isinstance(each, ast.AnnAssign | ast.FunctionDef | ast.ClassDef)}  # fmt: skip

    def public(names):
        return {name for name in names if not name.startswith("_")}

    stub = ast.parse((PACKAGE / "_native.pyi").read_text()).body
    assert public(names(stub)) == public(dir(_native))
    for kind in (each for each in stub if isinstance(each, ast.ClassDef)):
        assert public(names(kind.body)) == public(dir(getattr(_native, kind.name)))


def test_documented_constants_are_the_library_s():
    assert netpath.MAX_NOTIFICATION == _native.MAX_NOTIFICATION
    assert netpath.MAX_MESSAGE == _native.MAX_MESSAGE
    assert netpath.store.KEY_BYTES == _native.STORE_KEY_BYTES


def test_the_extension_exports_only_its_entry_point():
    command = ["nm", "--dynamic", "--defined-only", "--just-symbols", EXTENSION]
    assert subprocess.check_output(command, text=True, timeout=LIMIT) == "PyInit__native\n"


def test_the_wheel_is_typed_and_suits_every_python():
    wheel = importlib.metadata.distribution("netpath")
    assert wheel.version == netpath.__version__
    assert "Tag: cp310-abi3-" in wheel.read_text("WHEEL")
    assert (PACKAGE / "py.typed").exists()


def test_torch_is_imported_only_when_asked_for():
    source = """
        import sys, support
        with support.Pair() as pair:
            pair.write(b"abc", bytearray(3)).wait()
        print("torch" in sys.modules)
    """
    assert run_script(source) == "False\n"


def test_a_build_without_the_libraries_says_what_to_do(tmp_path):
    environment = {**os.environ, "PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    command = [os.environ["WHEEL_PYTHON"], "-m", "hatchling", "build", "-twheel", f"-d{tmp_path}"]
    result = subprocess.run(
        command, cwd=TOP, env=environment, capture_output=True, text=True, timeout=LIMIT
    )
    assert result.returncode
    assert re.search(r"apt install .*libmnl-dev.*\n.*dnf install .*libmnl-devel", result.stderr)
    assert "error:" not in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("name", ["first", "messages", "kv", "weights", "directory"])
def test_the_manual_s_programs_run(name):
    page = "".join(path.read_text() for path in (TOP / "Documentation").glob("*.rst"))
    blocks = re.findall(rf"\.\. code:: python\n   :name: {name}\S*\n\n((?:    .*\n|\n)+)", page)
    assert blocks
    assert run_script("".join(blocks)) == "True\n"
