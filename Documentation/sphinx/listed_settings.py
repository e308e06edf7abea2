# SPDX-License-Identifier: MIT
"""Warn if the settings in tuning.rst are not those that the source has.

In a table of the class "settings", each line of a first cell has some names, and then in
parentheses the interfaces that know them. Command-line options have no such list.
"""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

logger = logging.getLogger(__name__)

PAGE = "tuning"
C_FLAG = r"#define (NETPATH_(?:CTX|STORE|CHECKPOINT|PUBLISHER|TRANSFER)_\w+) +\(1U <<"
# These pass data or describe the struct, and set nothing.
C_DATA = r"size|flags|reserved|nr_\w+|\w+_data|notification\w*|tag|written"
PYTHON_DATA = r"location|notification|read|write|version|group|part"
PYTHON_CALLS = {
    "Checkpointer": ["__init__"],
    "Context": ["__init__"],
    "Peer": ["write"],
    "Publisher": ["__init__", "publish"],
    "Region": ["create_key"],
    "Store": ["__init__", "put", "contains"],
    "Trainer": ["__init__"],
}


def read(top: Path, *patterns: str) -> str:
    return "\n".join(file.read_text() for pattern in patterns for file in top.glob(pattern))


def c_options(headers: str) -> Iterator[str]:
    yield from re.findall(C_FLAG, headers)
    for body in re.findall(r"^struct netpath_\w+_opts \{(.*?)^\};", headers, re.M | re.S):
        yield from (name for name in re.findall(r"(\w+);", body) if not re.fullmatch(C_DATA, name))


def optional_arguments(package: Path) -> Iterator[str]:
    modules = [ast.parse(file.read_text()) for file in package.rglob("*.py")]
    classes = [node for each in modules for node in each.body if isinstance(node, ast.ClassDef)]
    for owner in classes:
        for call in owner.body:
            if isinstance(call, ast.FunctionDef) and call.name in PYTHON_CALLS.get(owner.name, []):
                required = len(call.args.args) - len(call.args.defaults)
                names = [each.arg for each in call.args.args[required:] + call.args.kwonlyargs]
                yield from (name for name in names if not re.fullmatch(PYTHON_DATA, name))


def in_source(top: Path) -> set[tuple[str, str]]:
    package = top / "netpath/python/netpath"
    code = read(top, "netpath/**/*.c", "netpath/**/*.cpp") + read(package, "**/*.py")
    units = read(top, "netpath/packaging/**/*.service")
    connector = read(package, "vllm/_settings.py")
    plugin = read(top, "netpath/nixl/settings.cpp")
    found = {
        "C": list(c_options(read(top, "netpath/include/*.h"))),
        "Python": list(optional_arguments(package)),
        "vLLM": re.findall(r"^    (\w+): .* = ", connector, re.M)
        + re.findall(r'\.pop\("(\w+)"', connector),
        "NIXL": re.findall(r'"(\w+)"', "".join(re.findall(r"NAMES\[\] = \{[^}]*", plugin))),
        "environment": re.findall(r'(?:getenv\(|environ\.get\(|environ\[)"(NETPATH_\w+)', code)
        + re.findall(r"\$\{?(NETPATH_\w+)", units),
        # A parameter that only reports something is no setting.
        "module": re.findall(
            r"MODULE_PARM_DESC\((\w+),(?![^;]*read only)", read(top, "kmod/**/*.c")
        ),
    }
    return {(interface, name) for interface, names in found.items() for name in names}


def in_tables(doctree: nodes.document) -> Iterator[tuple[str, str]]:
    tables = [table for table in doctree.findall(nodes.table) if "settings" in table["classes"]]
    for line in (line for table in tables for line in table.findall(nodes.line)):
        for interface in re.findall(r"\w+", line.astext().partition("(")[2]):
            yield from ((interface, name.astext()) for name in line.findall(nodes.literal))


def check(app: Sphinx, doctree: nodes.document) -> None:
    if app.env.docname != PAGE:
        return
    source, listed = in_source(app.srcdir.parent), set(in_tables(doctree))
    for interface, name in sorted(source - listed):
        logger.warning("no table has the setting %s (%s)", name, interface, location=PAGE)
    for interface, name in sorted(listed - source):
        logger.warning("the source has no setting %s (%s)", name, interface, location=PAGE)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", check)
