# SPDX-License-Identifier: MIT
"""The directive ``command-usage``: a command's description and options, from its table.

``make docs`` generates NAME.rst from each netpath/cli/usage/NAME.c, and names their folder in the
setting ``command_usage_dir``. It is a warning if a command is on no page.
"""

from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

logger = logging.getLogger(__name__)

shown: set[str] = set()


class Usage(SphinxDirective):
    """Its argument is the command's name, or ``netpath`` for what all have in common."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        name = self.arguments[0]
        path = Path(self.config.command_usage_dir, f"{name}.rst")
        if not path.exists():
            raise self.error(f"there is no {path}; 'make docs' makes one for each command")
        shown.add(name)
        return list(self.parse_text_to_nodes(path.read_text(), allow_section_headings=True))


def check_all_shown(app: Sphinx, env: BuildEnvironment) -> None:
    for table in sorted((app.srcdir.parent / "netpath/cli/usage").glob("*.c")):
        if table.stem not in shown:
            logger.warning("no page has '.. command-usage:: %s'", table.stem)


def setup(app: Sphinx) -> None:
    app.add_config_value("command_usage_dir", "build/usage", "env")
    app.add_directive("command-usage", Usage)
    app.connect("env-check-consistency", check_all_shown)
