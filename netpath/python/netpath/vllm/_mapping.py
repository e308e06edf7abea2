# SPDX-License-Identifier: MIT
"""Which bytes of a prefiller's rank belong where in a decoder's.

Layers are matched by name, so the two may differ in their stages and groups as well as in their
ranks and block sizes.
"""

from __future__ import annotations

import collections
import errno
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..kv import MismatchError
from . import _shards
from ._layout import Layer, Layout, Offsets
from ._plan import Read, Table


class Ranges(NamedTuple):
    """Tables with a row for each of the regions."""

    regions: list[int]
    remote_regions: list[int]
    local: Offsets
    remote: Offsets
    lengths: Offsets


class _Paging(NamedTuple):
    group: int
    pages_per_block: int
    page_tokens: int

    @classmethod
    def of(cls, layer: Layer) -> _Paging:
        return cls(layer.group, layer.pages_per_block, layer.page_tokens)

    def first_token(self, blocks: Table) -> int:
        return min(blocks[self.group], default=0) * self.pages_per_block * self.page_tokens

    def locate(self, blocks: Table, tokens: Offsets) -> tuple[Offsets, Offsets]:
        """The page that has each token, and its place there."""
        pages, places = np.divmod(tokens, self.page_tokens)
        indices, pages = np.divmod(pages, self.pages_per_block)
        ids = np.array([blocks[self.group][index] for index in indices.tolist()], np.int64)
        return ids * self.pages_per_block + pages, places


class _Run(NamedTuple):
    """Bytes that are contiguous at both ends. The offsets are those for page 0 and token 0."""

    region: int
    remote_region: int
    offset: int
    remote_offset: int
    page_stride: int
    remote_page_stride: int
    token_stride: int
    length: int


class Mapping:
    """``layers`` names those that both have."""

    def __init__(self, local: Layout, remote: Layout) -> None:
        _check_identity(local, remote)
        theirs = {layer.name: layer for layer in remote.layers}
        self.layers = {layer.name for layer in local.layers} & theirs.keys()
        runs: dict[tuple[_Paging, _Paging], list[_Run]] = collections.defaultdict(list)
        for layer in local.layers:
            if other := theirs.get(layer.name):
                _check_layer(layer, other)
                runs[_Paging.of(layer), _Paging.of(other)] += _runs(local, layer, remote, other)
        self._runs = {key: np.array(rows, np.int64) for key, rows in runs.items() if rows}

    def is_partial(self, read: Read, held: Table) -> bool:
        """With smaller blocks, the prefiller can have freed the start of a window's first one."""
        return any(
            read.blocks[ours.group] and ours.first_token(read.blocks) < theirs.first_token(held)
            for ours, theirs in self._runs
        )

    def ranges(self, read: Read, held: Table) -> Iterator[Ranges]:
        for (ours, theirs), runs in self._runs.items():
            if not read.blocks[ours.group]:
                continue
            try:
                pages, places, remote_pages, remote_places = _pieces(ours, read, theirs, held)
            except (KeyError, ValueError):
                raise mismatch("it has not kept all the blocks that this server needs") from None
            run = runs.T[:, :, np.newaxis]
            yield Ranges(
                runs[:, 0].tolist(),
                runs[:, 1].tolist(),
                run[2] + run[4] * pages + run[6] * places,
                run[3] + run[5] * remote_pages + run[6] * remote_places,
                run[7],
            )


def _pieces(ours: _Paging, read: Read, theirs: _Paging, held: Table) -> tuple[Offsets, ...]:
    """Cut the tokens wherever a page starts at either end. A state is one piece."""
    wanted = read.blocks
    if not ours.page_tokens:
        (block,), (remote_block,) = wanted[ours.group].values(), held[theirs.group].values()
        return tuple(np.array([[block], [0], [remote_block], [0]], np.int64))
    block_tokens = ours.pages_per_block * ours.page_tokens
    firsts = np.fromiter(wanted[ours.group], np.int64)[:, np.newaxis] * block_tokens
    step = math.gcd(ours.page_tokens, theirs.page_tokens)
    starts = firsts + np.arange(0, block_tokens, step)
    first = min(theirs.first_token(held), read.skipped[ours.group])
    starts = starts[(first < starts + step) & (starts < read.tokens)]
    return *ours.locate(wanted, starts), *theirs.locate(held, starts)


def _runs(local: Layout, layer: Layer, remote: Layout, other: Layer) -> Iterator[_Run]:
    def run(offset: int, remote_offset: int, token_stride: int, length: int) -> _Run:
        return _Run(
            *(layer.region, other.region),
            *(layer.offset + offset, other.offset + remote_offset),
            *(layer.page_stride, other.page_stride),
            *(token_stride, length),
        )

    for part, remote_part in zip(layer.parts, other.parts, strict=True):
        heads = _shards.heads_from(remote.rank, remote.ranks, local.rank, local.ranks, part.heads)
        offsets = [(local.head_offset(part, h), remote.head_offset(remote_part, h)) for h in heads]
        if layer.page_tokens == other.page_tokens:
            yield from (run(*first, 0, len(heads) * part.head_length) for first in offsets[:1])
            continue
        tokens = math.gcd(layer.page_tokens, other.page_tokens)
        rows = zip(itertools.accumulate(layer.rows, initial=0), layer.rows, strict=False)
        for (offset, remote_offset), (before, width) in itertools.product(offsets, rows):
            yield run(
                offset + before * layer.page_tokens,
                remote_offset + before * other.page_tokens,
                width,
                width * tokens,
            )


def _check_identity(local: Layout, remote: Layout) -> None:
    for name in sorted(local.identity.keys() | remote.identity.keys()):
        _check_same(name, local.identity.get(name), remote.identity.get(name))


def _check_layer(layer: Layer, other: Layer) -> None:
    def sizes(each: Layer) -> list[tuple[float, int]]:
        return [(part.head_length / (each.page_tokens or 1), part.heads) for part in each.parts]

    _check_same(f"format of {layer.name}", layer.format, other.format)
    if layer.page_tokens != other.page_tokens and not (layer.rows and layer.rows == other.rows):
        raise mismatch(f"the pages of {layer.name} cannot be cut; give both the same --block-size")
    if sizes(layer) != sizes(other):
        raise mismatch(f"{layer.name} differs in size; start both with the same model")


def _check_same(name: str, ours: str | None, theirs: str | None) -> None:
    if ours != theirs:
        raise mismatch(
            f"its {name} is {theirs!r:.200}, and this server's {ours!r:.200}; "
            "start both with the same"
        )


def mismatch(why: str) -> MismatchError:
    return MismatchError(errno.EINVAL, f"the prefiller's cache does not fit: {why}")
