# SPDX-License-Identifier: MIT
"""A rank's KV tensors, which are strided views of a larger allocation."""

from __future__ import annotations

import dataclasses
import errno
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from .._context import Context
from .._errors import UnsupportedError
from .._region import Region
from . import _shards
from ._layout import Layer, Layout, Part
from ._plan import Table

# Copies pass through temporary tensors, for which vLLM has set no memory aside.
_COPY_BYTES = 16 << 20


class LayerSpec(NamedTuple):
    """What a layer's tensor does not tell. Its axes are pages, heads, tokens and content.

    ``inside`` is the order within a head: "tokens" if it is as the axes say, and "columns" if K
    comes first and is transposed. A state has no tokens, and has ``parts`` if its split is known.
    """

    tensor: Any
    group: int
    kernel: str
    block_tokens: int = 0
    heads: int = 0  # of all ranks
    inside: Literal["tokens", "columns"] | None = None
    parts: tuple[Part, ...] = ()


class Place(NamedTuple):
    stage: int
    stages: int
    rank: int
    ranks: int


@dataclasses.dataclass
class _Extent:
    storage: Any
    start: int
    stop: int


class Cache:
    """It takes over the context. The methods that change blocks run on the model's stream."""

    def __init__(
        self,
        context: Context,
        specs: Mapping[str, LayerSpec],
        identity: Mapping[str, str],
        place: Place,
        *,
        groups: int,
        block_count: int,
    ) -> None:
        import torch

        named = sorted(each for each in specs.items() if each[1].tensor.numel())
        for name, spec in named:
            _check_layer(name, spec.tensor, block_count)
        self.context = context
        self.regions: list[Region] = []
        self._extents, spots = _find_extents([spec.tensor for _, spec in named])
        layers = [
            _describe(name, spec, spot, place, block_count)
            for (name, spec), spot in zip(named, spots, strict=True)
        ]
        self.layout = Layout(dict(identity), *place, groups, tuple(layers))
        self._blocks = [
            (spec.group, spec.tensor.view(torch.uint8).unflatten(0, (block_count, -1)))
            for _, spec in named
        ]
        self.register()

    def register(self) -> None:
        import torch

        self.regions = self.regions or [
            self.context.register(
                torch.empty(0, dtype=torch.uint8, device=each.storage.device).set_(
                    each.storage, each.start, (each.stop - each.start,)
                )
            )
            for each in self._extents
        ]

    def unregister(self) -> None:
        """Before vLLM unmaps the memory. It maps other memory at the same addresses later."""
        while self.regions:
            self.regions.pop().close()

    def clear_ends(self, blocks: Table) -> None:
        """A read can fill its first and last block in part, and a kernel could meet old NaNs."""
        for group, memory in self._blocks:
            if own := blocks[group]:
                for index in {min(own), max(own)}:
                    memory[own[index]].zero_()

    def copy(self, source: Table, target: Table) -> None:
        for group, memory in self._blocks:
            pairs = [(source[group][index], block) for index, block in target[group].items()]
            for batch in _batches(pairs, memory, 1):
                memory[batch[:, 1]] = memory[batch[:, 0]]

    def gather(self, blocks: Table, all_gather: Callable[[Any], Any]) -> None:
        """Complete replicated blocks, of which each rank has fetched its own_part()."""
        rank, ranks = self.layout.rank, self.layout.ranks
        replicated = list(map(self.layout.is_replicated, range(self.layout.groups)))
        for group, memory in self._blocks:
            ids = list(blocks[group].values()) if replicated[group] else []
            for batch in _batches(ids, memory, ranks):
                # Every rank gives as many. Those that are one short repeat a block.
                count = -(-len(batch) // ranks)
                own = [min(rank + number * ranks, len(batch) - 1) for number in range(count)]
                by_rank = all_gather(memory[batch[own]]).unflatten(0, (ranks, count))
                memory[batch] = by_rank.transpose(0, 1).flatten(0, 1)[: len(batch)]


def _batches(items: list[Any], memory: Any, multiple: int) -> Iterator[Any]:
    import torch

    size = max(_COPY_BYTES // memory[0].numel() // multiple, 1) * multiple
    for start in range(0, len(items), size):
        yield torch.tensor(items[start : start + size], device=memory.device)


def _describe(
    name: str, spec: LayerSpec, spot: tuple[int, int], place: Place, block_count: int
) -> Layer:
    tensor, item = spec.tensor, spec.tensor.element_size()
    length, pages = tensor[0].numel() * item, len(tensor) // block_count
    tokens, held = spec.block_tokens // pages, tensor.shape[1]
    by_heads = tensor[0].is_contiguous()
    words = [spec.kernel, str(tensor.dtype), "by heads" if by_heads else "by tokens"]
    parts, rows = spec.parts, []
    if by_heads and held == len(_shards.heads_of(place.rank, place.ranks, spec.heads)):
        parts = (Part(0, length // held, spec.heads),)
    elif not parts:
        # Nothing is known of the split, so a rank's page counts as one head.
        parts = (Part(0, length, place.ranks),)
        words.append(f"for --tensor-parallel-size {place.ranks}")
    if tensor.shape[2] == tokens:
        content = tensor.shape[3] * item
        if spec.inside == "tokens":
            width = content if by_heads else content * held
            rows = [width] * (parts[0].head_length // tokens // width)
        elif spec.inside == "columns" and parts[0].head_length == tokens * content:
            rows = [item] * (tensor.shape[3] // 2) + [content // 2]
    stride = tensor.stride(0) * item
    return Layer(
        name, spec.group, *spot, stride, length, pages, tokens, " ".join(words), parts, tuple(rows)
    )


def _unsupported(why: str) -> UnsupportedError:
    return UnsupportedError(errno.EOPNOTSUPP, f"netpath cannot move this KV cache: {why}")


def _check_layer(name: str, tensor: Any, block_count: int) -> None:
    if tensor.dim() != 4 or len(tensor) % block_count:
        raise _unsupported(
            f"{name} has the shape {list(tensor.shape)}, not [pages, heads, tokens, content] for "
            f"{block_count} blocks; use a vLLM and a model that Documentation/serving.rst lists"
        )
    if not tensor[0].is_contiguous() and not tensor[0].transpose(0, 1).is_contiguous():
        raise _unsupported(f"the pages of {name} have gaps; set VLLM_KV_CACHE_LAYOUT=LBHNC")


def _find_extents(tensors: list[Any]) -> tuple[list[_Extent], list[tuple[int, int]]]:
    """Layers that touch or overlap share a region. What lies between others may be unmapped.

    Also returns each tensor's region, and its offset there.
    """
    extents: list[_Extent] = []
    spots = {}
    for index, tensor in sorted(enumerate(tensors), key=lambda each: each[1].data_ptr()):
        storage, item = tensor.untyped_storage(), tensor.element_size()
        start = tensor.storage_offset() * item
        length = ((len(tensor) - 1) * tensor.stride(0) + tensor[0].numel()) * item
        last = extents[-1] if extents else None
        if not last or last.storage.data_ptr() != storage.data_ptr() or last.stop < start:
            extents.append(last := _Extent(storage, start, start))
        last.stop = max(last.stop, start + length)
        spots[index] = len(extents) - 1, start - last.start
    return extents, [spots[index] for index in range(len(tensors))]
