# SPDX-License-Identifier: MIT
"""Registering vLLM's KV tensors, which are strided views of a larger allocation."""

from __future__ import annotations

import dataclasses
import errno
from collections.abc import Mapping
from typing import Any

from .._context import Context
from .._errors import UnsupportedError
from .._region import Region
from . import _shards
from ._layout import Layer, Layout


@dataclasses.dataclass(frozen=True)
class Cache:
    context: Context
    regions: list[Region]
    layout: Layout


@dataclasses.dataclass
class _Extent:
    storage: Any
    start: int
    stop: int


def register(
    context: Context,
    tensors: Mapping[str, Any],
    identity: Mapping[str, str],
    *,
    rank: int,
    ranks: int,
    heads: int,
    block_count: int,
) -> Cache:
    """Each tensor is a layer, with the axes pages, heads, tokens and content, or is empty."""
    import torch

    named = sorted(each for each in tensors.items() if each[1].numel())
    pages = len(named[0][1]) if named else 0
    if not pages or pages % block_count:
        raise _unsupported(f"it has {pages} pages for {block_count} blocks")
    for name, tensor in named:
        _check_layer(name, tensor, pages)
    extents, layers = _find_extents([tensor for _, tensor in named])
    regions = [
        context.register(
            torch.empty(0, dtype=torch.uint8, device=each.storage.device).set_(
                each.storage, each.start, (each.stop - each.start,)
            )
        )
        for each in extents
    ]
    held = len(_shards.heads_of(rank, ranks, heads))
    by_heads = all(each.shape[1] == held and each[0].is_contiguous() for _, each in named)
    formats = {f"{each.dtype} {list(each.shape[2:])} {_page_order(each)}" for _, each in named}
    layout = Layout(
        identity={**identity, "page format": ", ".join(sorted(formats))},
        rank=rank,
        ranks=ranks,
        heads=heads if by_heads else 0,
        block_count=block_count,
        pages_per_block=pages // block_count,
        layers=tuple(layers),
    )
    return Cache(context, regions, layout)


def _unsupported(why: str) -> UnsupportedError:
    return UnsupportedError(errno.EOPNOTSUPP, f"netpath cannot move this KV cache: {why}")


def _page_order(tensor: Any) -> str | None:
    if tensor[0].is_contiguous():
        return "by heads"
    return "by tokens" if tensor[0].transpose(0, 1).is_contiguous() else None


def _check_layer(name: str, tensor: Any, pages: int) -> None:
    if tensor.dim() != 4 or len(tensor) != pages:
        raise _unsupported(
            f"{name} has the shape {list(tensor.shape)}, not [{pages}, heads, tokens, content]; "
            "use a vLLM version and a model that Documentation/vllm.rst lists"
        )
    if not _page_order(tensor):
        raise _unsupported(f"the pages of {name} have gaps; set VLLM_KV_CACHE_LAYOUT=LBHNC")


def _find_extents(tensors: list[Any]) -> tuple[list[_Extent], list[Layer]]:
    """Layers that touch or interleave share a region. What lies between others may be unmapped."""
    extents: list[_Extent] = []
    layers: dict[int, Layer] = {}
    for index, tensor in sorted(enumerate(tensors), key=lambda each: each[1].data_ptr()):
        storage, item = tensor.untyped_storage(), tensor.element_size()
        start, stride = tensor.storage_offset() * item, tensor.stride(0) * item
        length = tensor[0].numel() * item
        last = extents[-1] if extents else None
        if not last or last.storage.data_ptr() != storage.data_ptr() or last.stop < start:
            extents.append(last := _Extent(storage, start, start))
        last.stop = max(last.stop, start + (len(tensor) - 1) * stride + length)
        layers[index] = Layer(len(extents) - 1, start - last.start, stride, length)
    return extents, [layers[index] for index in range(len(tensors))]
