# SPDX-License-Identifier: MIT
"""The description of an offer: a line of JSON for the version, and one for the tensors."""

from __future__ import annotations

import errno
import json
import operator
from collections.abc import Sequence
from typing import NamedTuple

from .._errors import MismatchError
from .._plan import Catalog, Piece
from .._shards import Shard
from .._tensors import Local, mismatch


class Offer(NamedTuple):
    id: int
    version: int
    part: int
    parts: int
    tensors: bytes  # usually the same from one version to the next, and then not parsed again


def describe(version: int, part: int, parts: int, tensors: Sequence[Local]) -> bytes:
    lines = [version, part, parts], [[each.names, *each.shard] for each in tensors]
    return "\n".join(json.dumps(line, separators=(",", ":")) for line in lines).encode()


def parse_offer(offer: int, description: bytes) -> Offer:
    head, _, tensors = description.partition(b"\n")
    try:
        version, part, parts = map(operator.index, json.loads(head))
    except (TypeError, ValueError):
        raise _malformed() from None
    return Offer(offer, version, part, parts, tensors)


def catalog_of(offers: Sequence[Offer]) -> Catalog:
    catalog: dict[str, list[Piece]] = {}
    try:
        for origin, offer in enumerate(offers):
            for source, (names, dtype, size, shape, runs) in enumerate(json.loads(offer.tensors)):
                axes = tuple(tuple((int(a), int(b)) for a, b in axis) for axis in runs)
                shard = Shard(str(dtype), int(size), tuple(map(int, shape)), axes)
                if len(axes) != len(shape):
                    raise ValueError
                for name in names:
                    catalog.setdefault(str(name), []).append(Piece(shard, origin, source))
    except (TypeError, ValueError):
        raise _malformed() from None
    _check_copies(catalog, offers)
    return catalog


def _check_copies(catalog: Catalog, offers: Sequence[Offer]) -> None:
    """Replicas have all the same names. Stages that share one may mean different tensors by it."""
    names: list[list[str]] = [[] for _ in offers]
    for name, pieces in catalog.items():
        for piece in pieces:
            names[piece.origin].append(name)
    kinds = [hash(frozenset(each)) for each in names]
    problems = []
    for name, pieces in catalog.items():
        first: dict[Shard, int] = {}
        for piece in pieces:
            other = first.setdefault(piece.shard, piece.origin)
            if kinds[other] != kinds[piece.origin] and piece.shard.length:
                problems.append(f"parts {other} and {piece.origin} both have {name!r}")
    if problems:
        raise mismatch("the version is ambiguous", problems, "Leave it out of one, or rename it")


def _malformed() -> MismatchError:
    return MismatchError(
        errno.EPROTO, "an offer has no named tensors; send it by netpath.Publisher"
    )
