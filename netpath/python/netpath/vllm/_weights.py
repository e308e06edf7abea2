# SPDX-License-Identifier: MIT
"""Checksums of a rank's weights that add up to the same however the model is split.

A tensor's checksum is the sum, modulo 2**64, of each element's bits times an odd pseudo-random
factor for each of its coordinates in the unsplit tensor. That is exact on any device and in any
order, and any change of one element changes it. It tells models apart; it is no signature.

Every element of every tensor counts. So a layer whose split is misjudged here only gets
checksums that depend on the number of ranks.
"""

from __future__ import annotations

import functools
import secrets
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from . import _shards
from ._plan import Checksums

Coordinates = NDArray[np.int64]

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.int64}
# Elements at a time. Their products take 8 bytes each, which should stay in a CPU's cache.
_CHUNK_PER_THREAD = 1 << 15
_CHUNK_ON_GPU = 1 << 24


def checksum(tensor: Any, coordinates: Sequence[Coordinates]) -> int:
    """``coordinates`` has, for each axis, where its indices lie in the unsplit tensor."""
    factors = [
        torch.from_numpy(_factors(axis, each)).to(tensor.device)
        for axis, each in enumerate(coordinates)
    ]
    on_cpu = tensor.device.type == "cpu"
    chunk = _CHUNK_PER_THREAD * torch.get_num_threads() if on_cpu else _CHUNK_ON_GPU
    return int(_contract(_bits(tensor), factors, chunk)) % (1 << 64)


def _bits(tensor: Any) -> Any:
    return torch.atleast_1d(tensor.detach()).view(_BITS[tensor.element_size()])


def _factors(axis: int, coordinates: Coordinates) -> Coordinates:
    """SplitMix64."""
    mixed = (coordinates + (axis << 56) + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed | np.uint64(1)).view(np.int64)


def _contract(bits: Any, factors: Sequence[Any], chunk: int) -> Any:
    rows = chunk // bits[0].numel()
    if not rows:
        sums = torch.stack([_contract(row, factors[1:], chunk) for row in bits])
        return (sums * factors[0]).sum()
    parts = []
    for part in bits.split(rows):
        for factor in reversed(factors[1:]):
            part = (part * factor).sum(-1)
        parts.append(part)
    return (torch.cat(parts) * factors[0]).sum()


class _Split(NamedTuple):
    """Along ``axis`` lie parts, such as Q, K and V, of which a rank has one shard each."""

    axis: int
    sizes: Sequence[int]  # only their ratio counts, since values may be packed or share a scale
    shards: Sequence[int]


def _linear_split(layer: Any, tensor: Any) -> _Split | None:
    """For vLLM's linear layers and embeddings."""
    rank, sizes = getattr(layer, "tp_rank", 0), layer.output_partition_sizes
    inputs = getattr(layer, "input_size", None)
    if getattr(layer, "input_size_per_partition", inputs) != inputs:
        axis = getattr(tensor, "input_dim", None)
        return None if axis is None else _Split(axis, [1], [rank])
    if (axis := getattr(tensor, "output_dim", None)) is None:
        return None
    if sum(sizes) == getattr(layer, "output_size", None):
        rank = 0
    copies = getattr(layer, "num_kv_head_replicas", 1)
    return _Split(axis, sizes, [rank] + [rank // copies] * (len(sizes) - 1))


def _experts_split(layer: Any, name: str, tensor: Any) -> _Split | None:
    config, transposed = layer.moe_config, getattr(tensor, "is_transposed", False)
    rank = config.moe_parallel_config.tp_rank
    if tensor.dim() == 3 and name.startswith("w13_"):
        parts = 2 if config.is_act_and_mul else 1
        return _Split(2 if transposed else 1, [1] * parts, [rank] * parts)
    axis = 1 if transposed else 2
    if tensor.dim() == 3 and name.startswith("w2_") and tensor.shape[axis] > 1:
        return _Split(axis, [1], [rank])
    return None


def _note_mixer_splits(mixer: Any) -> None:
    """A state-space layer loads these in its own way, of which their modules know nothing."""
    if not (inputs := _shards.conv_heads(mixer)):
        return
    rank, ranks = mixer.conv1d.tp_rank, mixer.conv1d.tp_size

    def split(parts: Sequence[tuple[int, int]]) -> _Split:
        held = [_shards.heads_of(rank, ranks, heads) for heads, _ in parts]
        sizes = [len(own) * width for own, (_, width) in zip(held, parts, strict=True)]
        return _Split(0, sizes, [own.start // len(own) for own in held])

    mixer.netpath_split = _Split(0, [1], [rank])
    mixer.conv1d.netpath_split = split(inputs)
    if mixer.mamba_type.name == "MAMBA2":
        mixer.norm.netpath_split = mixer.netpath_split
        mixer.in_proj.netpath_split = split([inputs[0], *inputs, (mixer.num_heads, 1)])


def _pieces(layer: Any, name: str, tensor: Any) -> Iterator[tuple[Any, list[Coordinates]]]:
    bits, split = _bits(tensor), None
    whole: list[Coordinates] = [np.arange(size) for size in bits.shape]
    if hasattr(layer, "netpath_split"):
        split = layer.netpath_split
    elif hasattr(layer, "output_partition_sizes"):
        split = _linear_split(layer, tensor)
    elif hasattr(layer, "kv_b_proj") and name.startswith("W_") and bits.dim() == 3:
        # MLA keeps a copy of that projection, head by head.
        split = _Split(0, [1], [getattr(layer.kv_b_proj, "tp_rank", 0)])
    elif hasattr(layer, "expert_map_manager"):
        split = _experts_split(layer, name, tensor)
        places = layer.expert_map_manager.expert_map
        if places is not None and len(experts := (places >= 0).nonzero().flatten()) == len(bits):
            whole[0] = experts.cpu().numpy()
    if split and 0 <= split.axis < bits.dim():
        axis, length = split.axis, bits.shape[split.axis]
        sizes = [size * length // sum(split.sizes) for size in split.sizes]
        if all(sizes) and sum(sizes) == length:
            for number, part in enumerate(bits.split(sizes, axis)):
                start = (number << 40) + split.shards[number] * sizes[number]
                yield part, [*whole[:axis], start + np.arange(sizes[number]), *whole[axis + 1 :]]
            return
    yield bits, whole


def _tensors(layer: Any) -> Iterator[tuple[str, Any]]:
    """Buffers outside the state dict are scratch, or follow from the configuration."""
    for name, tensor in {**layer._parameters, **layer._buffers}.items():
        if tensor is not None and name not in layer._non_persistent_buffers_set:
            yield from _unwrap(name, tensor)


def _unwrap(name: str, tensor: Any) -> Iterator[tuple[str, Any]]:
    """A subclass that wraps other tensors, as torchao's do, has no memory of its own."""
    if hasattr(tensor, "__tensor_flatten__"):
        for inner in tensor.__tensor_flatten__()[0]:
            yield from _unwrap(f"{name}.{inner}", getattr(tensor, inner))
    else:
        yield name, tensor


def _measure(layer: Any) -> Checksums:
    sums: Checksums = {}
    for name, tensor in _tensors(layer):
        if tensor.is_meta:  # in the middle of an update
            sums[name, ()] = secrets.randbits(64)
        elif tensor.numel():
            for piece, coordinates in _pieces(layer, name, tensor):
                corner = tuple(int(axis[0]) for axis in coordinates)
                sums[f"{name} {tensor.dtype}", corner] = checksum(piece, coordinates)
    return sums


class _Repacking(NamedTuple):
    before: Checksums
    after: Checksums


class Weights:
    """After loading, vLLM repacks many layers for their kernels, in ways that depend on the
    split; on the CPU it even takes the weights out of PyTorch. Such a layer goes by what it had
    before, for as long as it stays as the repacking left it.
    """

    def __init__(self) -> None:
        self._repackings: weakref.WeakKeyDictionary[Any, _Repacking] = weakref.WeakKeyDictionary()

    def watch(self, model: Any) -> None:
        """Before its weights are loaded."""
        for layer in model.modules():
            _note_mixer_splits(layer)
            method = getattr(layer, "quant_method", None)
            repack = getattr(method, "process_weights_after_loading", None)
            if method is not None and repack and not isinstance(repack, functools.partial):
                method.process_weights_after_loading = functools.partial(self._repack, repack)

    def measure(self, model: Any, prefix: str = "") -> Checksums:
        sums: Checksums = {}
        for path, layer in model.named_modules(prefix=prefix):
            # With --enable-lora, layers lie in wrappers.
            path = path.replace(".base_layer", "")
            for (name, corner), value in self._as_loaded(layer).items():
                sums[f"{path}.{name}", corner] = value
        return sums

    def _repack(self, repack: Callable[..., Any], layer: Any, *arguments: Any) -> Any:
        before = self._as_loaded(layer)  # some layers come twice
        result = repack(layer, *arguments)
        self._repackings[layer] = _Repacking(before, _measure(layer))
        return result

    def _as_loaded(self, layer: Any) -> Checksums:
        now, repacking = _measure(layer), self._repackings.get(layer)
        if repacking and repacking.after == now:
            return repacking.before
        # Its weights may be out of sight, and nothing says that they are the same.
        if hasattr(layer, "quant_method") and "weight" in layer._parameters:
            if layer.weight is None or not layer.weight.numel():
                now["unknown", ()] = secrets.randbits(64)
        return now
