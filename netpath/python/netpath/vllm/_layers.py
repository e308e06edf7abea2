# SPDX-License-Identifier: MIT
"""How vLLM's layers keep their KV or state, and how they split it among the ranks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

import vllm
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first

from . import _plugin, _shards
from ._cache import LayerSpec
from ._layout import Part

# Their pages are plain arrays of K and V, which a tensor's shape describes in full.
_PLAIN_BACKENDS = {"FLASH_ATTN", "FLASHINFER", "TRITON_ATTN"}
_PLAIN_BACKENDS |= {"FLASH_ATTN_MLA", "FLASHINFER_MLA", "FLASHMLA", "CUTLASS_MLA", "TRITON_MLA"}
_PLAIN_DTYPES = {"auto", "float16", "bfloat16", "fp8", "fp8_e4m3", "fp8_e5m2"}


def describe(config: Any, cache_config: Any, tensors: Mapping[str, Any]) -> dict[str, LayerSpec]:
    layers = config.compilation_config.static_forward_context
    heads = _kv_heads()
    specs = {}
    for number, group in enumerate(cache_config.kv_cache_groups):
        # Later releases have moved the block size from the spec to its group.
        block_tokens = getattr(group, "kv_cache_spec", group).block_size
        for name in tensors.keys() & group.layer_names:
            layer, tensor = layers[name], tensors[name]
            if getattr(layer, "kv_sharing_target_layer_name", None):
                continue
            if hasattr(layer, "get_state_shape"):
                specs[name] = _describe_state(config, layer, tensor, number)
                continue
            kernel, inside = _kernel(config, layer)
            total = 1 if config.model_config.use_mla else heads.get(layer, 0)
            total = total or config.model_config.get_total_num_kv_heads()
            specs[name] = LayerSpec(tensor, number, kernel, block_tokens, total, inside)
    return specs


def _release() -> str:
    """A patch does not change a kernel's own format."""
    return "vLLM " + ".".join(vllm.__version__.split(".")[:2])


def _kernel(config: Any, layer: Any) -> tuple[str, Literal["tokens", "columns"] | None]:
    name, dtype = layer.get_attn_backend().get_name(), config.cache_config.cache_dtype
    if name in _PLAIN_BACKENDS and dtype in _PLAIN_DTYPES:
        return name, "tokens"
    # The CPU's order depends on the instruction set.
    isa = getattr(layer, "isa", "")
    columns = (name, isa, dtype) == ("CPU_ATTN", "vec", "auto")
    return f"{name} {isa} of {_release()}", "columns" if columns else None


def _kv_heads() -> dict[Any, int]:
    """By layer, since they can differ. Only the projection beside a layer knows the total."""
    worker = _plugin.find_worker()[0]
    heads: dict[Any, int] = {}
    for model in filter(None, [worker.get_model(), worker.get_draft_model()]):
        for parent in model.modules():
            children = [getattr(each, "base_layer", each) for each in parent.children()]
            for child in children:
                if hasattr(child, "num_kv_head_replicas") and hasattr(child, "total_num_kv_heads"):
                    heads |= dict.fromkeys(children, child.total_num_kv_heads)
    return heads


def _describe_state(config: Any, layer: Any, tensor: Any, group: int) -> LayerSpec:
    order = "DS" if is_conv_state_dim_first() else "SD"
    dtypes = " ".join(map(str, layer.get_state_dtype()))
    kernel = f"{layer.mamba_type.name} {order} {dtypes} of {_release()}"
    ranks = config.parallel_config.tensor_parallel_size
    return LayerSpec(tensor, group, kernel, parts=_state_parts(layer, ranks))


def _state_parts(layer: Any, ranks: int) -> tuple[Part, ...]:
    """The convolution's last inputs come first, and then the recurrent state."""
    inputs, shapes = _shards.conv_heads(layer), list(layer.get_state_shape())
    if not inputs or len(shapes) != 2:
        return ()
    conv_item, state_item = (dtype.itemsize for dtype in layer.get_state_dtype())
    width, steps = shapes[0] if is_conv_state_dim_first() else reversed(shapes[0])
    if width != sum(max(heads // ranks, 1) * size for heads, size in inputs):
        return ()
    rows, depth = (1, steps) if is_conv_state_dim_first() else (steps, 1)
    sizes = [(size * depth * conv_item, heads) for heads, size in inputs] * rows
    sizes.append((math.prod(shapes[1][1:]) * state_item, shapes[1][0] * ranks))
    parts, offset = [], 0
    for length, heads in sizes:
        parts.append(Part(offset, length, heads))
        offset += length * max(heads // ranks, 1)
    return tuple(parts)
