# SPDX-License-Identifier: MIT
"""Where the bytes of a rank's blocks lie.

A block of a group has one or more pages in each of the group's layers. A page has parts, such as
the two states of a state-space layer, and each part has the rank's heads one after another.
"""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..store import name_key
from . import _shards
from ._plan import Table

Offsets = NDArray[np.int64]


class Part(NamedTuple):
    offset: int  # in the page
    head_length: int
    heads: int  # of all ranks


class Layer(NamedTuple):
    """Sizes are bytes. Two layers fit each other only if they have the same ``format``.

    ``rows`` is empty unless a head can be cut between tokens. It is then a series of rows, each
    with that many bytes for every token.
    """

    name: str
    group: int
    region: int
    offset: int
    page_stride: int
    page_length: int
    pages_per_block: int
    page_tokens: int  # 0 for a state
    format: str
    parts: tuple[Part, ...]
    rows: tuple[int, ...]

    def pages(self, block_ids: Collection[int]) -> Offsets:
        """Where they start in the region: a row for each block."""
        first = np.fromiter(block_ids, np.int64)[:, np.newaxis] * self.pages_per_block
        return self.offset + (first + np.arange(self.pages_per_block)) * self.page_stride


@dataclasses.dataclass(frozen=True)
class Layout:
    """``identity`` has the configuration that two caches must agree in.

    ``rank`` counts within the pipeline stage, and ``layers`` are those of the stage.
    """

    identity: dict[str, str]
    stage: int
    stages: int
    rank: int
    ranks: int
    groups: int
    layers: tuple[Layer, ...]

    @classmethod
    def from_json(cls, value: Any) -> Layout:
        """Offsets need no check, since the owner's library refuses any beyond its regions."""
        layers = [Layer(*layer) for layer in value["layers"]]
        layers = [
            layer._replace(parts=tuple(Part(*part) for part in layer.parts), rows=tuple(layer.rows))
            for layer in layers
        ]
        layout = cls(**{**value, "layers": tuple(layers)})
        numbers = [layout.stage, layout.stages, layout.rank, layout.ranks, layout.groups]
        for layer in layers:
            numbers += [*layer[1:8], *layer.rows, *(n for part in layer.parts for n in part)]
        if not all(type(number) is int and 0 <= number < 1 << 48 for number in numbers):
            raise ValueError("a layout with an impossible number")
        return layout

    @property
    def worker(self) -> int:
        return self.stage * self.ranks + self.rank

    def layers_of(self, group: int) -> list[Layer]:
        return [layer for layer in self.layers if layer.group == group]

    def ranges_in(self, region: int, blocks: Table) -> Offsets:
        """The offset and length of each page that the blocks have in a region."""
        ranges = [np.empty((0, 2), np.int64)]
        for layer in self.layers:
            if layer.region == region:
                pages = layer.pages(blocks[layer.group].values()).ravel()
                ranges.append(np.stack([pages, np.full_like(pages, layer.page_length)], -1))
        return np.concatenate(ranges)

    def head_offset(self, part: Part, head: int) -> int:
        """In a page, for a head that is numbered over all ranks."""
        first = _shards.heads_of(self.rank, self.ranks, part.heads).start
        return part.offset + (head - first) * part.head_length

    # In a store, a block is cut into shards that have one head of each part. So any number of
    # ranks can put theirs together from them.

    def shard_count(self, group: int) -> int:
        return math.lcm(*(part.heads for layer in self.layers_of(group) for part in layer.parts))

    def shards(self, group: int) -> range:
        if not self.layers_of(group):
            return range(0)
        return _shards.heads_of(self.rank, self.ranks, self.shard_count(group))

    def is_copy(self, group: int) -> bool:
        """Whether a lower rank has the same shards."""
        below = _shards.heads_of(self.rank - 1, self.ranks, self.shard_count(group))
        return self.rank > 0 and below == self.shards(group)

    def is_replicated(self, group: int) -> bool:
        """Whether several ranks all have the same, as with MLA."""
        return self.ranks > 1 and bool(self.layers_of(group)) and self.shard_count(group) == 1

    def own_part(self, blocks: Table) -> Table:
        """Of replicated blocks, a rank fetches only every n-th. See Cache.gather()."""
        return [
            dict(list(each.items())[self.rank :: self.ranks]) if self.is_replicated(group) else each
            for group, each in enumerate(blocks)
        ]

    def salts(self, group: int) -> list[bytes]:
        """One for each of the rank's shards. They are equal only where the bytes would be."""
        layers = [
            [layer.name, layer.format, layer.pages_per_block, layer.page_tokens]
            + [[part.head_length, part.heads] for part in layer.parts]
            for layer in self.layers_of(group)
        ]
        facts = json.dumps([self.identity, layers], sort_keys=True)
        return [name_key(f"{facts} {shard}") for shard in self.shards(group)]
