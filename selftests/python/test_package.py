# SPDX-License-Identifier: MIT
"""The wheel, and its agreement with the C headers."""

import ctypes
import importlib.metadata
import os
import pathlib
import re
import subprocess

import pytest
from support import LIMIT, run_script

import netpath
from netpath import _abi, _library

TOP = pathlib.Path(__file__).resolve().parents[2]
PACKAGE = pathlib.Path(netpath.__file__).parent
INCLUDE = TOP / "netpath" / "include"
HEADERS = "".join(header.read_text() for header in INCLUDE.glob("*.h"))


def test_structs_and_constants_match_the_header():
    facts = [f"NETPATH_{name} == {value}U" for name, value in vars(_abi).items() if name.isupper()
             and isinstance(value, int)]  # fmt: skip
    structs = [kind for kind in vars(_abi).values() if hasattr(kind, "_fields_")]
    assert len(facts) > 20 and len(structs) > 8
    for kind in structs:
        struct = "struct netpath" + re.sub("([A-Z])", r"_\1", kind.__name__).lower()
        facts.append(f"sizeof({struct}) == {ctypes.sizeof(kind)}")
        for name, _ in kind._fields_:
            field = getattr(kind, name)
            facts.append(f"offsetof({struct}, {name}) == {field.offset}")
            facts.append(f"sizeof((({struct} *)0)->{name}) == {field.size}")
    source = HEADERS + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    command = ["cc", "-fsyntax-only", "-I", INCLUDE, "-xc", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True, timeout=LIMIT)
    assert (result.returncode, result.stderr) == (0, "")


def test_prototypes_match_the_header():
    def width(declaration):
        if "*" in declaration or re.search(r"\b(u?int64_t|size_t)\b", declaration):
            return 8
        return 0 if declaration.strip() == "void" else 4

    bound = [each for each in vars(_library).values() if isinstance(each, ctypes._CFuncPtr)]
    assert len(bound) > 25
    for function in bound:
        pattern = rf"^(\w[\w ]*[ *]){function.__name__}\(([^)]*)\);"
        result, arguments = re.search(pattern, HEADERS, re.MULTILINE).groups()
        assert width(result) == (ctypes.sizeof(function.restype) if function.restype else 0)
        declared = [width(argument) for argument in arguments.split(",") if width(argument)]
        assert declared == list(map(ctypes.sizeof, function.argtypes)), function.__name__


def test_the_wheel_is_typed_and_suits_every_python():
    wheel = importlib.metadata.distribution("netpath")
    assert wheel.version == netpath.__version__
    assert "Tag: py3-none-manylinux" in wheel.read_text("WHEEL")
    assert (PACKAGE / "py.typed").exists()


def test_the_wheel_holds_the_libraries_that_it_needs():
    listing = subprocess.check_output(["ldd", PACKAGE / "libnetpath.so"], text=True, timeout=LIMIT)
    found = dict(re.findall(r"(\S+) => (\S+)", listing))
    outside = {name.split(".")[0] for name, path in found.items() if "netpath.libs" not in path}
    assert outside <= {"libc", "libm", "libdl", "libpthread", "librt", "libz"}
    assert any(name.startswith("libsodium") for name in found)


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
    assert result.returncode and "run 'make deps'" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("name", ["first", "kv"])
def test_the_manual_s_programs_run(name):
    page = (TOP / "Documentation" / "python.rst").read_text()
    blocks = re.findall(rf"\.\. code:: python\n   :name: {name}\S*\n\n((?:    .*\n|\n)+)", page)
    assert blocks
    assert run_script("".join(blocks)) == "True\n"
