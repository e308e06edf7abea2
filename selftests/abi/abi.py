#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Record a library's ABI and its headers' constants and layouts, or check them against that."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

LIBRARY_RECORD = "libnetpath.abi"
HEADER_RECORD = "headers.txt"

# Netlink's *_MAX count the attributes and commands, so they grow with them.
COUNT = re.compile(r"DMAPLANE_(A_\w+|CMD)_MAX")
SPARE = re.compile(r"reserved\d*|\w+_pad")
PROBE = r"""
#include <stddef.h>
#include <stdio.h>
#define STRING(name) printf(#name " = \"%s\"\n", name)
#define NUMBER(name) printf((name) < 0 ? #name " = %lld\n" : #name " = %llu\n", (long long)(name))
#define SIZE(tag) printf("struct " #tag " = %zu\n", sizeof(struct tag))
#define MEMBER(tag, name, type) printf(#tag "." #name " = %s at %zu, %zu bytes\n", type, \
    offsetof(struct tag, name), sizeof(((struct tag *)0)->name))
"""


def run(*command: str | Path, source: str = "") -> str:
    return subprocess.run(
        command, input=source, stdout=subprocess.PIPE, text=True, check=True, timeout=300
    ).stdout


def probe_constants(text: str) -> list[str]:
    macros = re.findall(r"^#define ((?:NETPATH|DMAPLANE)_\w+) +(\S)", text, re.M)
    calls = [f"STRING({name});" if first == '"' else f"NUMBER({name});" for name, first in macros]
    for body in re.findall(r"\benum\b[\w\s]*\{(.*?)\}", text, re.S):
        names = re.findall(r"^\s*((?:NETPATH|DMAPLANE)_\w+)", body, re.M)
        calls += [f"NUMBER({name});" for name in names if not COUNT.fullmatch(name)]
    return calls


def probe_structs(text: str) -> list[str]:
    calls = []
    for tag, body in re.findall(r"struct ((?:netpath|dmaplane)_\w+) \{(.*?)^\}", text, re.S | re.M):
        calls.append(f"SIZE({tag});")
        for declaration in body.split(";")[:-1]:
            member = re.fullmatch(r"([\w *]+[ *])(\w+)(\[.*\])?", " ".join(declaration.split()))
            if not member:
                sys.exit(f"abi: cannot parse '{declaration.strip()}' in struct {tag}")
            kind = member[1].strip() + ("[]" if member[3] else "")
            if not SPARE.fullmatch(member[2]):
                calls.append(f'MEMBER({tag}, {member[2]}, "{kind}");')
    return calls


def describe_headers(folders: list[Path], scratch: Path) -> str:
    """One 'name = value' line for each constant, struct and member, as the compiler sees them."""
    cc = ["cc", *(f"-I{folder}" for folder in folders), "-xc", "-"]
    headers = sorted(header.name for folder in folders for header in folder.glob("*.h"))
    includes = "".join(f"#include <{header}>\n" for header in headers)
    text = run(*cc, "-E", "-dD", "-P", source=includes)
    calls = "\n".join(sorted(probe_constants(text)) + probe_structs(text))
    run(*cc, "-o", scratch / "probe", source=f"{includes}{PROBE}int main(void) {{ {calls} }}")
    return run(scratch / "probe")


def parse_facts(text: str) -> dict[str, str]:
    return dict(line.split(" = ", 1) for line in text.splitlines())


def growing_structs(facts: dict[str, str]) -> dict[str, int]:
    """The structs that start with their size, and how large they are."""
    return {
        name.removesuffix(".size"): int(facts[f"struct {name.removesuffix('.size')}"])
        for name, value in facts.items()
        if name.endswith(".size") and value.startswith("size_t at 0,")
    }


def compare_headers(old: dict[str, str], new: dict[str, str]) -> list[str]:
    growing = {f"struct {tag}" for tag in growing_structs(old)}
    findings = []
    for name, value in old.items():
        if name not in new:
            findings.append(f"{name} is gone")
        elif new[name] != value and not (name in growing and int(new[name]) > int(value)):
            findings.append(f"{name} was {value}, and is {new[name]}")
    return findings


def make_opaque(corpus: ElementTree.Element, public: set[str]) -> None:
    """Empty every struct that the headers do not define, whatever abidw took to be private."""
    for struct in list(corpus.iter("class-decl")):
        if f"struct {struct.get('name')}" not in public:
            del struct[:]
            struct.attrib.pop("size-in-bits", None)
            struct.set("is-declaration-only", "yes")


def keep_exported(corpus: ElementTree.Element) -> None:
    """Leave one unit, with the exported symbols and the types that they reach."""
    units = corpus.findall("abi-instr")
    declarations = [declaration for unit in units for declaration in unit]
    types = {node.get("id"): node for node in declarations if node.get("id")}
    exported = {node.get("elf-symbol-id"): node for node in declarations}
    exported.pop(None, None)
    symbols = corpus.findall("elf-function-symbols/*") + corpus.findall("elf-variable-symbols/*")
    if len(exported) != len(symbols):
        sys.exit("abi: some symbols have no debug information; build the library with -g")

    kept = sorted(exported.values(), key=lambda node: node.attrib["name"])
    for declaration in kept:
        for node in declaration.iter():
            for reference in ("type-id", "naming-typedef-id"):
                if node.get(reference) in types:
                    kept.append(types.pop(node.get(reference)))
    for unit in units:
        corpus.remove(unit)
    attributes = {"address-size": "64", "path": "public", "language": "LANG_C11"}
    ElementTree.SubElement(corpus, "abi-instr", attributes).extend(kept)


def describe_library(library: Path, facts: dict[str, str]) -> ElementTree.Element:
    options = ["--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--no-architecture"]
    options += ["--no-elf-needed", "--no-parameter-names", "--type-id-style", "hash"]
    corpus = ElementTree.fromstring(run("abidw", "--drop-undefined-syms", *options, library))
    make_opaque(corpus, set(facts))
    keep_exported(corpus)
    return corpus


def cut_appended(corpus: ElementTree.Element, sizes: dict[str, int]) -> None:
    """Undo allowed growth. A suppression rule would also hide a struct's other changes."""
    for struct in corpus.iter("class-decl"):
        bits = 8 * sizes.get(struct.attrib["name"], 0)
        if 0 < bits < int(struct.get("size-in-bits", 0)):
            struct[:] = [m for m in struct if int(m.attrib["layout-offset-in-bits"]) < bits]
            struct.set("size-in-bits", str(bits))


def write_corpus(corpus: ElementTree.Element, path: Path) -> None:
    ElementTree.indent(corpus)
    # libabigail recognises its format by the single quotes.
    path.write_text(ElementTree.tostring(corpus, "unicode").replace('"', "'") + "\n")


def compare_library(old: Path, new: Path) -> list[str]:
    command = ["abidiff", "--no-default-suppression", "--no-added-syms", str(old), str(new)]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300, check=False)
    if result.returncode < 0 or result.returncode & 3:
        sys.exit(f"abi: abidiff failed with status {result.returncode}")
    return [result.stdout] if result.returncode else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["check", "record"])
    parser.add_argument("records", type=Path, help="the folder of the records")
    parser.add_argument("library", type=Path)
    parser.add_argument("headers", type=Path, nargs="+", help="folders of public headers")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        headers = describe_headers(args.headers, scratch)
        new = parse_facts(headers)
        corpus = describe_library(args.library, new)
        if args.action == "record":
            (args.records / HEADER_RECORD).write_text(headers)
            write_corpus(corpus, args.records / LIBRARY_RECORD)
            return
        old = parse_facts((args.records / HEADER_RECORD).read_text())
        cut_appended(corpus, growing_structs(old))
        write_corpus(corpus, scratch / LIBRARY_RECORD)
        findings = compare_headers(old, new)
        findings += compare_library(args.records / LIBRARY_RECORD, scratch / LIBRARY_RECORD)
    if findings:
        print(*findings, sep="\n")
        sys.exit("abi: the change is incompatible; see Documentation/testing.rst")


if __name__ == "__main__":
    main()
