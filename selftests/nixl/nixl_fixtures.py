# SPDX-License-Identifier: MIT
"""The fixtures of the NIXL suites."""

import contextlib
import os

import pytest
from agents import Agent, Remote

import netpath.nixl

pytest_plugins = ["conftest"]


@pytest.fixture(scope="session", autouse=True)
def plugin_dir(tmp_path_factory):
    for name in [name for name in os.environ if name.startswith(("NIXL_", "NETPATH_NIXL_"))]:
        del os.environ[name]
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["NIXL_PLUGIN_DIR"] = netpath.nixl.plugin_dir()
    return os.environ["NIXL_PLUGIN_DIR"]


@pytest.fixture
def agent():
    """Makes agents in this process."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **params: stack.enter_context(
            contextlib.closing(Agent(*args, **params))
        )


@pytest.fixture
def spawn():
    """Makes agents in other processes."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **params: stack.enter_context(Remote(*args, **params))


@pytest.fixture
def a(agent):
    return agent("a")


@pytest.fixture
def b(agent):
    return agent("b")


@pytest.fixture
def refused(capfd):
    """Expects one of NIXL's codes, and our reason in the log."""

    @contextlib.contextmanager
    def expect(code, reason):
        with pytest.raises(Exception, match=rf"NIXL_ERR_{code}\b"):
            yield
        ours = [line for line in capfd.readouterr().err.splitlines() if line.startswith("netpath")]
        assert any(reason in line for line in ours), ours

    return expect
