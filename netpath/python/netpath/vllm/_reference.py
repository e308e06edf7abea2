# SPDX-License-Identifier: MIT
"""The shapes that a server's model has in a checkpoint.

vLLM keeps no such list, and its loaders cut a tensor that is too large without a word.
"""

from __future__ import annotations

import copy
import os
import re
from typing import Any

import huggingface_hub
import torch
import transformers

from .._dtypes import name_of
from ..directory import Directory, context_for
from ._tasks import logger

#: The dtype and the shape of each name.
Shapes = dict[str, tuple[str, list[int]]]

# The loaders convert these into each other.
_FLOATS = {"bfloat16", "float16", "float32", "float64"}
# What DDP, torch.compile(), FSDP and activation checkpointing put into names.
_WRAPPERS = re.compile(r"\b(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")


def shapes_of(config: Any) -> Shapes:
    """A server with dummy weights may have no files, and transformers lacks some models."""
    shapes: Shapes = {}
    for source in _in_files, _in_transformers:
        try:
            shapes |= source(config)
        except Exception as error:
            logger.debug("%s has no shapes for the model: %r", source.__name__, error)
    if not shapes:
        logger.warning("neither safetensors files nor transformers tell the shapes of an update")
    return shapes


def differences(theirs: Shapes, ours: Shapes) -> list[str]:
    wrapped = [
        f"{name!r} is {plain!r} here, without its wrapper"
        for name in theirs
        if name not in ours and (plain := _WRAPPERS.sub("", name)) in ours
    ]
    return wrapped + [
        f"{name!r} is {dtype}{list(shape)} there and {ours[name][0]}{ours[name][1]} here"
        for name, (dtype, shape) in theirs.items()
        if name in ours and (list(shape) != ours[name][1] or not _converts(dtype, ours[name][0]))
    ]


def _converts(a: str, b: str) -> bool:
    return a == b or {a, b} <= _FLOATS


def _in_files(config: Any) -> Shapes:
    model = config.model_config
    if model.hf_overrides and config.load_config.load_format == "dummy":
        return {}
    folder = model.model
    if not os.path.isdir(folder):
        cache = {"revision": model.revision, "cache_dir": config.load_config.download_dir}
        folder = os.path.dirname(
            huggingface_hub.try_to_load_from_cache(folder, "config.json", **cache)
        )
    with context_for(folder, "host") as context:
        catalog = Directory(context, folder)._catalog(None)
    return {name: (each.shard.dtype, list(each.shard.shape)) for name, [each] in catalog.items()}


def _in_transformers(config: Any) -> Shapes:
    settings = copy.deepcopy(config.model_config.hf_config)
    if getattr(settings, "quantization_config", None):
        return {}
    with torch.device("meta"):
        tensors = getattr(transformers, settings.architectures[0])(settings).state_dict()
    return {name: (name_of(each.dtype), list(each.shape)) for name, each in tensors.items()}
