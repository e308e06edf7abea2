# SPDX-License-Identifier: MIT
"""The plug-in's binary interface, its directory, and the manual's program."""

import os
import pathlib
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import LIMIT, run_script

import netpath.nixl

TOP = pathlib.Path(__file__).resolve().parents[2]
PLUGIN = pathlib.Path(netpath.nixl.__file__).with_name("libplugin_NETPATH.so")
UNSTRIPPED = os.environ.get("UNSTRIPPED_PLUGIN") or PLUGIN


def output(*command):
    return subprocess.check_output(command, text=True, timeout=LIMIT)


def python(*arguments, **environment):
    """Variables that are None are unset."""
    environment = {k: str(v) for k, v in {**os.environ, **environment}.items() if v is not None}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=LIMIT)


def command(**environment):
    return python("-m", "netpath.nixl", **{"NIXL_PLUGIN_DIR": None, **environment})


def virtual_table(library, kind):
    """Each slot's function with its parameters, and without its class."""
    symbols = re.findall(r"^(\w+) (\w+) \w (.*)", output("nm", "-SC", library), re.MULTILINE)
    names = {int(address, 16): name for address, _, name in symbols}
    ((start, size),) = [
        (int(address, 16), int(size, 16))
        for address, size, name in symbols
        if name == f"vtable for {kind}"
    ]
    slots = {}
    relocations = output("readelf", "-rWC", library)
    for place, target, name in re.findall(r"^(\w{16}) +\w+ R_\w+ +(\w+) ?(.*)", relocations, re.M):
        # The first two words are no functions.
        if start + 16 <= int(place, 16) < start + size:
            name = name.removesuffix(" + 0") or names[int(target, 16)]
            slots[int(place, 16)] = re.sub(r"^[\w:]+::(?:(~)\w+)?", r"\1", name)
    return [slots[place] for place in range(start + 16, start + size, 8)]


def test_the_virtual_table_is_that_of_nixl_s_own_plug_in(plugin_dir):
    ours = virtual_table(UNSTRIPPED, "netpath::Backend")
    assert ours == virtual_table(f"{plugin_dir}/libplugin_POSIX.so", "nixlPosixEngine")
    assert len(set(ours)) == 26  # the two destructors have one name


def test_the_plug_in_exports_only_its_entry_points():
    exported = output("nm", "--dynamic", "--defined-only", "--just-symbols", PLUGIN)
    assert exported.split() == ["nixl_plugin_fini", "nixl_plugin_init"]


def test_a_nixl_with_another_layout_is_refused(plugin_dir):
    path = f"{os.environ['UNSUPPORTED_NIXL']}:{os.environ['PYTHONPATH']}"
    # The directory of another environment does not mislead the command.
    folder = command(PYTHONPATH=path, NIXL_PLUGIN_DIR=plugin_dir).stdout.strip()
    theirs = virtual_table(f"{folder}/libplugin_POSIX.so", "nixlPosixEngine")
    assert theirs != virtual_table(UNSTRIPPED, "netpath::Backend")
    result = python(
        "-c", "import agents; agents.Agent('a')", PYTHONPATH=path, NIXL_PLUGIN_DIR=folder
    )
    assert result.returncode == 1
    assert re.search("netpath: NIXL '0.10.1' is unknown .*; install NIXL 1.0.0 ", result.stderr)


def test_a_loader_that_tells_no_release_is_refused():
    source = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).nixl_plugin_init() != 0)"
    result = python("-c", source, PLUGIN)
    assert result.returncode == 0 and "does not tell its release" in result.stderr


OWN_PLUGINS = """
import numpy, tempfile
from nixl._api import nixl_agent, nixl_agent_config

agent = nixl_agent("a", nixl_agent_config(backends=["POSIX"]))
# This allows UCX's "self" transport. In NIXL 1.0.0, its TCP does not start on loopback alone.
agent.create_backend("UCX", {"ucx_error_handling_mode": "none"})
data, file = numpy.repeat(numpy.uint8([7, 0]), 4096), tempfile.TemporaryFile()
memory = [(data.ctypes.data + at, 4096, 0) for at in (0, 4096)]
agent.register_memory([(*each, "") for each in memory], "DRAM")
agent.register_memory([(0, 4096, file.fileno(), "")], "FILE")
for name, target in ("UCX", (memory[1:], "DRAM")), ("POSIX", ([(0, 4096, file.fileno())], "FILE")):
    lists = agent.get_xfer_descs(memory[:1], "DRAM"), agent.get_xfer_descs(*target)
    handle = agent.initialize_xfer("WRITE", *lists, "a", backends=[name])
    agent.transfer(handle)
    while agent.check_xfer_state(handle) == "PROC":
        pass
    handle.release()
assert set(data) == {7} and file.read() == bytes([7]) * 4096
"""
LOADABLE = """
from nixl._api import nixl_agent, nixl_agent_config

agent = nixl_agent("a", nixl_agent_config(backends=[]))
print("loaded:", *filter(agent.get_plugin_mem_types, agent.plugin_list), flush=True)
"""


def test_nixl_s_own_plug_ins_keep_working(tmp_path):
    def run(source, folder):
        # With some of them loaded, NIXL crashes at exit, also without netpath.
        source += "import os; os._exit(0)"
        result = python("-c", source, NIXL_PLUGIN_DIR=folder, UCX_TLS="self")
        assert result.returncode == 0, result.stderr
        return result.stdout

    def loaded(folder):
        return set(re.search("^loaded: (.*)", run(LOADABLE, folder), re.MULTILINE)[1].split())

    folder = command(XDG_CACHE_HOME=tmp_path / "with space").stdout.removesuffix("\n")
    assert loaded(folder) == loaded(None) | {"NETPATH"}
    run(OWN_PLUGINS, folder)


def test_ranks_that_ask_at_once_get_one_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ThreadPoolExecutor(8) as pool:
        (folder,) = set(pool.map(lambda _: netpath.nixl.plugin_dir(), range(8)))
    assert os.path.samefile(f"{folder}/{PLUGIN.name}", PLUGIN)
    assert len(os.listdir(tmp_path / "netpath" / "nixl")) == 1


def test_a_directory_that_was_chosen_before_keeps_its_plug_ins(tmp_path, monkeypatch):
    (theirs := tmp_path / "opt" / "lib" / "plugins").mkdir(parents=True)
    (theirs / "libplugin_THEIRS.so").touch()
    monkeypatch.setenv("NIXL_PLUGIN_DIR", f"{theirs}/")
    folder = netpath.nixl.plugin_dir()
    assert sorted(os.listdir(folder)) == [PLUGIN.name, "libplugin_THEIRS.so"]

    # Also when asked again, and after a cleaner of caches has been there.
    monkeypatch.setenv("NIXL_PLUGIN_DIR", folder)
    os.remove(f"{folder}/{PLUGIN.name}")
    assert netpath.nixl.plugin_dir() == folder
    assert sorted(os.listdir(folder)) == [PLUGIN.name, "libplugin_THEIRS.so"]


@pytest.mark.parametrize(
    "environment, advice",
    [
        ({"PYTHONPATH": PLUGIN.parents[2]}, "run 'pip install nixl'"),
        ({"XDG_CACHE_HOME": "/dev/null"}, "set XDG_CACHE_HOME"),
        ({"NIXL_PLUGIN_DIR": "/no/such"}, "no directory; unset it"),
    ],
    ids=["no NIXL", "no cache", "no directory"],
)
def test_the_command_says_what_to_do(environment, advice):
    result = command(**environment)
    assert (result.returncode, result.stdout) == (1, "")
    assert advice in result.stderr and "Traceback" not in result.stderr


def test_the_manual_s_program_runs():
    page = (TOP / "Documentation" / "serving.rst").read_text()
    (program,) = re.findall(r"\.\. code:: python\n\n((?:    .*\n|\n)+)", page)
    assert run_script(program).endswith("True\n")
