# SPDX-License-Identifier: MIT
"""Warn if troubleshooting.rst quotes a message that the source no longer has.

A quotation is a literal in the term of a definition list, and may be any part of a message.
"""

import re
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

logger = logging.getLogger(__name__)

PAGE = "troubleshooting"
PLACEHOLDER = re.compile(r"\b(?:ADDR|FILE|IFACE|N|NAME)\b|\.\.\.")
# Of printf(), or of an f-string.
CONVERSION = r"(?:%[#.*\d]*[lz]*[a-z]|\{[^{}]+\})"


def source_text(folder: Path) -> str:
    """All the code, with each string that goes on in the next line joined up."""
    files = [file for kind in ("*.c", "*.cpp", "*.py") for file in folder.rglob(kind)]
    return re.sub(r'"\s*\n\s*f?"', "", "\n".join(file.read_text() for file in files))


def check(app: Sphinx, doctree: nodes.document) -> None:
    if app.env.docname != PAGE:
        return
    source = source_text(app.srcdir.parent / "netpath")
    for term in doctree.findall(nodes.term):
        for literal in term.findall(nodes.literal):
            quoted = literal.astext()
            if not re.search(CONVERSION.join(map(re.escape, PLACEHOLDER.split(quoted))), source):
                logger.warning("no message in netpath/ has '%s'", quoted, location=term)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", check)
