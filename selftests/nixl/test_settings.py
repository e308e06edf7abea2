# SPDX-License-Identifier: MIT
"""Settings, from NIXL's parameters and the environment."""

import subprocess
import time

import pytest
from agents import pattern
from support import LIMIT

MiB = 1 << 20


def run(command):
    return subprocess.check_output(command.split(), text=True, timeout=LIMIT)


@pytest.fixture
def listeners():
    """Gives those that have appeared since the case began."""

    def now():
        return {line.split()[3] for line in run("ss -Hltn").splitlines()}

    before = now()
    return lambda: now() - before


def hosts(addresses):
    return {each.rpartition(":")[0] for each in addresses}


def assert_connected(a, b):
    ours, theirs = a.allocate(MiB, 1), b.allocate(MiB)
    a.learn(b)
    a.move("WRITE", ours, theirs, "b")
    assert b.contents(theirs) == pattern(MiB, 1)


@pytest.fixture
def other_host():
    """The prefix of a command for a namespace at 192.0.2.2, which the interface "near" reaches."""
    command = ["unshare", "-n", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        prefix = f"nsenter -n -t {holder.pid}"
        run(f"ip link add near type veth peer far netns {holder.pid}")
        for where, name, number in (("", "near", 1), (prefix, "far", 2)):
            run(f"{where} ip address add 192.0.2.{number}/24 dev {name}")
            run(f"{where} ip link set {name} up")
        run(f"{prefix} ip link set lo up")
        yield prefix.split()
        run("ip link delete near")


def test_without_a_secret_an_agent_listens_only_on_loopback(agent, listeners):
    agent("a")
    assert hosts(listeners()) == {"127.0.0.1"}


def test_that_is_named_as_the_cause_when_another_host_connects(a, spawn, other_host, refused):
    a.learn(spawn("b", prefix=other_host))
    with refused("REMOTE_DISCONNECT", "give all agents the same NETPATH_SECRET"):
        a.make_connection("b")


@pytest.mark.parametrize(
    "setting",
    ["NETPATH_SECRET", "NETPATH_SECRET_FILE", "NETPATH_NIXL_SECRET", "NETPATH_NIXL_NO_AUTH"],
)
def test_one_variable_connects_two_hosts(agent, spawn, other_host, monkeypatch, tmp_path, setting):
    (file := tmp_path / "secret").write_text("a long random string\r\n")
    monkeypatch.setenv(setting, str(file) if setting.endswith("FILE") else "1")
    assert_connected(agent("a"), spawn("b", prefix=other_host))


def test_interfaces_path_and_lanes_are_used(agent, spawn, other_host):
    a = agent("a", secret="s", interfaces=" near ", path="TCP", lanes="3")
    assert_connected(a, spawn("b", prefix=other_host, secret="s", lanes="1"))
    assert [(each["interface"], each["path"]) for each in a.flows()] == [("near", "tcp")] * 3


def test_an_advertised_host_is_what_peers_connect_to(a, agent, refused):
    a.learn(agent("b", advertise="127.0.0.9"))
    with refused("REMOTE_DISCONNECT", "127.0.0.9"):
        a.make_connection("b")


def test_an_open_address_needs_a_secret(agent, refused, listeners):
    with refused("BACKEND", "NETPATH_SECRET, or opt out with NETPATH_NIXL_NO_AUTH=1"):
        agent("a", address="0.0.0.0")
    assert not listeners()


def test_no_auth_does_not_quietly_override_a_secret(agent, refused, monkeypatch):
    monkeypatch.setenv("NETPATH_SECRET", "s")
    monkeypatch.setenv("NETPATH_NIXL_NO_AUTH", "1")
    with refused("BACKEND", "exclude each other"):
        agent("a")


def test_a_wrong_secret_moves_nothing(agent, refused):
    a, b = agent("a", secret="one"), agent("b", secret="two")
    ours, theirs = a.allocate(8, 1), b.allocate(8)
    a.learn(b)
    # No try may meet the connection of the one before, and report that instead.
    for _ in range(200):
        with refused("NOT_ALLOWED", "different secrets"):
            handle = a.start("WRITE", ours, theirs, "b")
            while a.check_xfer_state(handle) == "PROC":
                pass
    assert b.contents(theirs) == bytes(8)


def test_a_parameter_overrides_the_environment_and_the_secret_is_not_shown(
    agent, monkeypatch, listeners
):
    monkeypatch.setenv("NETPATH_NIXL_ADDRESS", "127.0.0.2")
    monkeypatch.setenv("NETPATH_NIXL_TIMEOUT", "1 min\r")
    monkeypatch.setenv("NETPATH_SECRET", "theirs")
    a, b = agent("a", address="127.0.0.3", secret="ours"), agent("b", secret="ours\n")
    assert hosts(listeners()) == {"127.0.0.2", "127.0.0.3"}
    assert a.get_backend_params("NETPATH") == {"address": "127.0.0.3", "timeout": "1 min"}
    assert_connected(a, b)


def test_the_plug_in_s_own_parameters_are_the_defaults(a, agent):
    params = a.get_plugin_params("NETPATH")
    assert {"address", "interfaces", "path", "secret"} <= params.keys()
    assert a.get_plugin_mem_types("NETPATH") == ["DRAM_SEG", "VRAM_SEG"]
    assert_connected(a, agent("b", **params))


@pytest.mark.parametrize("address", ["::1", "[::1]", " [::1]:0\n", "localhost"])
def test_addresses_as_typed(a, agent, address):
    assert_connected(a, agent("b", address=address))


def test_ranks_that_share_a_port_take_the_next_ones(agent, spawn, monkeypatch, listeners):
    monkeypatch.setenv("NETPATH_NIXL_ADDRESS", "127.0.0.1:7500")
    b, started = spawn("b"), time.monotonic()
    *_, a = [agent(f"a{rank}") for rank in range(15)]
    assert time.monotonic() - started < 30, "it waits for the ports that are taken"
    assert listeners() == {f"127.0.0.1:{port}" for port in range(7500, 7516)}
    assert_connected(a, b)


@pytest.mark.parametrize(
    "params, reason",
    [
        ({"adress": "x"}, "no parameter 'adress'; netpath's are address, "),
        ({"address": "a b"}, "address (NETPATH_NIXL_ADDRESS) must be HOST"),
        ({"address": "127.0.0.1:65536"}, "not '127.0.0.1:65536'"),
        ({"address": "7000"}, "must be HOST, HOST:PORT"),
        ({"advertise": "192.0.2.9:80"}, "a host alone"),
        ({"interfaces": "eth77"}, "eth77"),
        ({"path": "ucx"}, "auto, devmem, tcp or rdma, not 'ucx'"),
        ({"secret": " \n"}, "white space"),
        ({"secret": "a\0b"}, "zero byte"),
        ({"secret": "s", "no_auth": "yes"}, "exclude each other"),
        ({"no_auth": "maybe"}, "true or false"),
        ({"timeout": "0"}, "a time above 0"),
        ({"timeout": "1e99"}, "up to a day"),
        ({"lanes": "-1"}, "a whole number"),
        ({"lanes": str(2**32 + 1)}, "a whole number"),
        ({"lanes": "17"}, "the limit is 16"),
        ({"pool_size": "big"}, "a size"),
    ],
    ids=str,
)
def test_a_bad_setting_is_named(agent, refused, params, reason):
    with refused("BACKEND", reason):
        agent("a", **params)


def test_the_log_follows_nixl_s_level(agent, capfd, monkeypatch):
    assert_connected(agent("a"), agent("b"))
    assert "netpath" not in capfd.readouterr().err
    monkeypatch.setenv("NIXL_LOG_LEVEL", "info")
    assert_connected(agent("a"), agent("b"))
    log = capfd.readouterr().err
    assert "agent 'b': host memory is served at 127.0.0.1:" in log and " uses tcp: " in log
