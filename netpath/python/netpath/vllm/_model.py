# SPDX-License-Identifier: MIT
"""The model as vLLM has it: its configuration, and a rank's weights."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from vllm.distributed import get_dp_group
from vllm.lora.utils import get_adapter_absolute_path

from . import _plugin
from ._identity import adapter_digest
from ._plan import Checksums, ModelEvent, Report

_PROVENANCE = {"_name_or_path", "name_or_path", "_commit_hash", "transformers_version"}
_MODEL_OPTIONS = (
    *("dtype", "quantization", "quantization_config", "model_impl", "model_class_overrides"),
    *("disable_sliding_window", "code_revision"),
)
_MEDIA_OPTIONS = (
    *("mm_processor_kwargs", "media_io_kwargs", "video_pruning_rate", "video_pruning_method"),
    *("mm_encoder_attn_dtype", "mm_encoder_fp8_scale_path"),
)
_LORA_OPTIONS = (
    *("lora_dtype", "target_modules", "enable_tower_connector_lora"),
    *("enable_mixed_moe_lora_format", "enable_moe_shared_loras"),
)


def _text(value: object) -> str:
    def plain(other: object) -> object:
        return sorted(map(str, other)) if isinstance(other, set | frozenset) else str(other)

    return json.dumps(value, default=plain)


def _flatten(prefix: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        return {} if value is None else {prefix: _text(value)}
    return {
        name: text
        for key, inner in value.items()
        if key not in _PROVENANCE
        for name, text in _flatten(f"{prefix}.{key}", inner).items()
    }


def _options(config: object, names: Iterable[str]) -> dict[str, str]:
    return {
        key: text
        for name in names
        for key, text in _flatten(
            f"--{name.replace('_', '-')}", getattr(config, name, None)
        ).items()
    }


def configuration(config: Any) -> dict[str, str]:
    """All that decides the bytes of a block, besides weights, kernels and the request."""
    model, cache = config.model_config, config.cache_config
    facts = {
        **_flatten("config", model.hf_config.to_dict()),  # with --hf-overrides applied
        **_options(model, _MODEL_OPTIONS),
        **_options(cache, ["kv_cache_dtype_skip_layers"]),
        **_options(config.attention_config, ["use_non_causal"]),
        "--kv-cache-dtype": str(cache.cache_dtype),
    }
    if model.multimodal_config:
        facts |= _options(model.multimodal_config, _MEDIA_OPTIONS)
        facts |= _flatten("preprocessor", getattr(model, "hf_image_processor_config", None))
    # --max-model-len chooses between two sets of factors.
    for module in _plugin.find_worker()[0].get_model().modules():
        if hasattr(module, "use_long_rope"):
            facts["use of LongRoPE's long factors"] = str(module.use_long_rope)
    return facts


def lora_options(config: Any) -> str:
    """Those that change what an adapter computes."""
    return _text(_options(config.lora_config, _LORA_OPTIONS))


class ModelMonitor:
    """Reports on one rank's weights and adapters."""

    def __init__(self, config: Any) -> None:
        self._worker, self._weights = _plugin.find_worker()
        self._report = Report()
        self._adapters = getattr(self._worker.model_runner, "lora_manager", None)
        if self._adapters:
            self._load = self._adapters._load_adapter
            self._adapters._load_adapter = self._load_adapter
        self._own = self._measure()
        self.first_weights = [self._own]
        # Only the engines of a mixture of experts know of each other, and each has a part of it.
        # Later they do not measure at the same time, so they can compare notes only now.
        self._has_part = config.parallel_config.data_parallel_size > 1
        if self._has_part and config.parallel_config.enable_elastic_ep:
            self.first_weights = [_unique()]
        elif self._has_part:
            self.first_weights = [{}] * get_dp_group().world_size
            torch.distributed.all_gather_object(
                self.first_weights, self._own, get_dp_group().cpu_group
            )

    def check(self, event: ModelEvent) -> None:
        self._report.answers = event
        if event >= ModelEvent.RESET:
            before, self._own = self._own, self._measure()
            if not self._has_part:
                self._report.weights = [self._own]
            elif event == ModelEvent.CALL or self._own != before:
                self._report.weights = [_unique()]

    def take_report(self) -> Report | None:
        if not self._report.answers and not self._report.loaded:
            return None
        report, self._report = self._report, Report()
        report.resident = self._adapters.list_adapters() if self._adapters else set()
        return report

    def _measure(self) -> Checksums:
        checksums = self._weights.measure(self._worker.get_model())
        # A draft model's layers have their KV in the same blocks.
        if (draft := self._worker.get_draft_model()) is not None:
            checksums |= self._weights.measure(draft, "draft")
        return checksums

    def _load_adapter(self, request: Any) -> Any:
        folder = get_adapter_absolute_path(request.lora_path)
        before = adapter_digest(folder)
        adapter = self._load(request)
        steady = adapter_digest(folder) == before
        self._report.loaded[request.lora_int_id] = before if steady else secrets.token_hex(16)
        return adapter


def _unique() -> Checksums:
    return {("unknown", ()): secrets.randbits(64)}
