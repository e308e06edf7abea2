# SPDX-License-Identifier: MIT
"""Make `text <page.rst#section>`_, which works in a view of the source, work in the HTML too."""

from urllib.parse import urlsplit

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

logger = logging.getLogger(__name__)


def resolve(app: Sphinx, doctree: nodes.document, here: str) -> None:
    for link in doctree.findall(nodes.reference):
        url = urlsplit(link.get("refuri", ""))
        if link.get("internal") or url.scheme or not url.path:
            continue
        page = url.path.removesuffix(".rst")
        if page == url.path or page not in app.env.found_docs:
            logger.warning("the manual has no page %s", url.path, location=link)
        elif url.fragment and url.fragment not in app.env.get_doctree(page).ids:
            logger.warning("%s has no section #%s", url.path, url.fragment, location=link)
        else:
            if link.astext() == url.path:
                link[:] = [nodes.Text(app.env.titles[page].astext())]
            uri = app.builder.get_relative_uri(here, page)
            link["refuri"] = f"{uri}#{url.fragment}" if url.fragment else uri
            link["internal"] = True


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", resolve)
