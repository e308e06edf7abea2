# SPDX-License-Identifier: MIT
"""Sphinx's settings. The manual builds without a network, the library or PyTorch."""

import dataclasses
import re
import sys
from pathlib import Path

from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

_top = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(_top / "Documentation/sphinx"), str(_top / "netpath/python")]

project = "netpath"
release = re.findall(r"^VERSION := (\S+)", (_top / "netpath/build.mk").read_text(), re.M)[0]

extensions = [
    "sphinx.ext.autodoc",
    "c_header",
    "command_usage",
    "listed_settings",
    "page_links",
    "quoted_messages",
]
exclude_patterns = ["man"]
highlight_language = "none"
# They would turn the two hyphens of an option into a dash.
smartquotes = False

autodoc_mock_imports = ["netpath._native", "torch"]
autodoc_type_aliases = {"ArrayLike": "ArrayLike", "NDArray": "NDArray"}
autodoc_member_order = "groupwise"
autodoc_default_options = {"members": True, "undoc-members": True}
python_use_unqualified_type_names = True
maximum_signature_line_length = 100
toc_object_entries = False

html_title = f"netpath {release}"
html_show_copyright = False
html_theme_options = {"page_width": "1120px", "sidebar_width": "250px", "body_max_width": "none"}


def _keep_bytes_builtin(app: Sphinx, doctree: nodes.document) -> None:
    """Sphinx would take the type for one of the attributes that are named bytes."""
    for link in doctree.findall(pending_xref):
        if link["reftarget"] == "bytes":
            link.attributes.pop("refspecific", None)


def _tidy_signature(
    app: Sphinx, what: str, name: str, value: object, options: object, text: str, result: str
) -> tuple[str, str] | None:
    """Hide the constructors that only the package calls, and Sphinx's wrapper of an alias."""
    if not text:
        return None
    handles = ("Incoming", "Key", "Outgoing", "Peer", "Region", "Transfer")
    if what == "class" and (dataclasses.is_dataclass(value) or name.split(".")[-1] in handles):
        return "", ""
    return re.sub(r"TypeAliasForwardRef\('(\w+)'\)", r"\1", text), result


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", _tidy_signature)
    app.connect("doctree-read", _keep_bytes_builtin)
