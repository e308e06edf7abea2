# SPDX-License-Identifier: MIT
"""Rows in aligned columns."""

from common.netlink import Message


def cell(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else str(value)


def print_table(columns: tuple[str, ...], rows: list[Message]) -> None:
    lines = [[column.upper() for column in columns]]
    lines += [[cell(row[column]) for column in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
