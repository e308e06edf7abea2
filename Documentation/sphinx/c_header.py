# SPDX-License-Identifier: MIT
"""The directive ``c-header``: a public header's reference, from its kernel-doc comments.

The kernel's own tool needs the kernel's source, and skips what these headers say in plain
comments: their conventions, their sections and their macros. It is a warning if a function,
a parameter or a member has no description.
"""

import re
import textwrap
from collections.abc import Iterator

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

logger = logging.getLogger(__name__)

COMMENT = r"/\*(?:(?!\*/).)*\*/"
ITEM = re.compile(
    rf"^(?P<section>{COMMENT})\n\n"
    rf"|^(?:(?P<comment>{COMMENT})\n)?"
    r"(?:#define (?P<macro>\w+)[ \t]+(?P<value>[^\n]+)"
    r"|(?P<kind>struct|enum) (?P<tag>\w+)(?: \{(?P<body>.*?)\n\})?;"
    r"|(?P<prototype>\w[^;{}#\"]*\));)",
    re.M | re.S,
)
MARKUP = re.compile(r"@(\w+)|&(?:struct|enum) (\w+)|\b(netpath_\w+)\(\)|(\$?\bNETPATH_\w+\*?)")


def uncomment(comment: str) -> str:
    return re.sub(r"^ \* ?", "", comment[2:-2].lstrip("*"), flags=re.M).strip()


def prose(text: str) -> str:
    """One paragraph as reStructuredText, with the names in it linked."""

    def mark(match: re.Match[str]) -> str:
        member, tag, function, constant = match.groups()
        if tag or function:
            return f":c:type:`{tag}`" if tag else f":c:func:`{function}`"
        if member or not constant.isidentifier():
            return f"``{member or constant}``"
        return f":c:macro:`{constant}`"

    return MARKUP.sub(mark, " ".join(text.split()))


def paragraphs(text: str) -> list[str]:
    return [prose(part) for part in text.split("\n\n") if part]


def entry(role: str, signature: str, blocks: list[str]) -> str:
    body = textwrap.indent("\n\n".join(blocks), "   ")
    return f".. c:{role}:: {' '.join(signature.split())}\n\n{body}"


class Comment:
    """The parts of a kernel-doc comment, or of a plain one, which is all description."""

    def __init__(self, comment: str) -> None:
        text = uncomment(comment)
        self.members: dict[str, str] = {}
        self.fields: list[str] = []
        if not comment.startswith("/**"):
            self.description = paragraphs(text)
            return
        head, _, rest = text.partition("\n\n")
        title, *members = re.split(r"^@(\w+):", head, flags=re.M)
        rest, *fields = re.split(r"^(Context|Return):", rest, flags=re.M)
        summary = title.partition(" - ")[2].strip().rstrip(".")
        self.description = paragraphs(f"{summary[:1].upper()}{summary[1:]}.\n\n{rest}")
        self.members = dict(zip(members[::2], map(prose, members[1::2]), strict=True))
        self.fields = [
            f":{name.lower()}: {prose(value)}"
            for name, value in zip(fields[::2], fields[1::2], strict=True)
        ]


class Header(SphinxDirective):
    """Its argument is the header's path from the top of the repository."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        path = self.env.srcdir.parent / self.arguments[0]
        _licence, introduction, code = path.read_text().split("*/\n", 2)
        blocks = [*paragraphs(uncomment(introduction + "*/")), *self.items(code)]
        return list(self.parse_text_to_nodes("\n\n".join(blocks), allow_section_headings=True))

    def items(self, code: str) -> Iterator[str]:
        for item in ITEM.finditer(code):
            comment = Comment(item["comment"] or "")
            if item["section"]:
                title = uncomment(item["section"])
                yield f"{title}\n{'-' * len(title)}"
            elif item["macro"]:
                value, _, remark = item["value"].removesuffix("*/").partition("/*")
                definition = f"``{value.strip()}`` {prose(remark)}"
                yield entry("macro", item["macro"], [definition, *comment.description])
            elif item["tag"]:
                members = self.members(item["kind"], item["tag"], item["body"] or "", comment)
                description = comment.description if item["body"] else ["An opaque handle."]
                text = entry(item["kind"], item["tag"], [*description, *members])
                # Unlike C, Sphinx has one namespace for tags and functions.
                if f"{item['tag']}(" in code:
                    text = f".. c:namespace-push:: tags\n\n{text}\n\n.. c:namespace-pop::"
                yield text
            elif item["prototype"].startswith("typedef "):
                yield entry("type", item["prototype"].removeprefix("typedef "), comment.description)
            else:
                yield self.function(item["prototype"], comment)

    def members(self, kind: str, tag: str, body: str, comment: Comment) -> list[str]:
        role, separator = ("member", ";") if kind == "struct" else ("enumerator", ",")
        declared = by_name(re.sub(COMMENT, "", body, flags=re.S).split(separator))
        # Enumerators often need no more than their names.
        if kind == "struct" or comment.members:
            self.compare(tag, declared, comment)
        return [
            entry(role, text, [comment.members.get(name, "")]) for name, text in declared.items()
        ]

    def function(self, prototype: str, comment: Comment) -> str:
        start, _, parameters = prototype[:-1].partition("(")
        if not comment.description:
            logger.warning("%s() has no comment", start, location=self.get_location())
        self.compare(f"{start}()", by_name(parameters.split(",")), comment)
        fields = [f":param {name}: {text}" for name, text in comment.members.items()]
        return entry(
            "function", prototype, [*comment.description, "\n".join(fields + comment.fields)]
        )

    def compare(self, owner: str, declared: dict[str, str], comment: Comment) -> None:
        for name in sorted(declared.keys() ^ comment.members.keys()):
            problem = "is not described" if name in declared else "does not exist"
            logger.warning("@%s of %s %s", name, owner, problem, location=self.get_location())


def by_name(declarations: list[str]) -> dict[str, str]:
    return {
        re.findall(r"\w+", re.split(r"[\[=]", text)[0])[-1]: text
        for text in declarations
        if text.strip() not in ("", "void")
    }


def setup(app: Sphinx) -> None:
    app.add_directive("c-header", Header)
