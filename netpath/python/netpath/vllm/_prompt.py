# SPDX-License-Identifier: MIT
"""What determines a request's KV, besides the model. ``request`` is one of vLLM's."""

import hashlib
import json
import re
import secrets
from typing import Any

import numpy as np

_HASH = re.compile(r"[0-9a-f]{64}$")
_PROCESS = secrets.token_hex(16)


def has_tokens(request: Any) -> bool:
    """Embeddings from a client, and media that stream in, have no names and are never shared."""
    if request.mm_features and getattr(request, "resumable", False):
        return False
    return request.prompt_embeds is None and bool(request.prompt_token_ids)


def may_load(request: Any) -> bool:
    """Not if it wants the prompt's logprobs, for example. Later versions have renamed the flag."""
    flags = ("skip_reading_prefix_cache", "skip_reading_external_kv")
    return has_tokens(request) and not any(getattr(request, flag, False) for flag in flags)


def ends_in_text(request: Any) -> bool:
    """Whether the prompt without its last token is a prompt too."""
    places = [each.mm_position for each in request.mm_features or ()]
    return bool(request.num_prompt_tokens > max([1] + [p.offset + p.length for p in places]))


def conditions(request: Any, media_are_hashed: bool) -> str:
    """All but the tokens. An image's tokens are placeholders, the same for any image."""
    media = [
        [_name(each, media_are_hashed), each.mm_position.offset, each.mm_position.length]
        for each in request.mm_features or ()
    ]
    return json.dumps([request.cache_salt, media])


def digest(request: Any, conditions: str, tokens: int) -> str:
    """Name the start of the prompt."""
    ids = np.array((request.prompt_token_ids or [])[:tokens], "<i8")
    return hashlib.sha256(conditions.encode() + b"\0" + ids.tobytes()).hexdigest()


def _name(feature: Any, hashed: bool) -> str:
    """vLLM's name for a medium can be a client's, or a number that every server counts from 1."""
    if hashed and _HASH.search(feature.identifier):
        return str(feature.identifier)
    # With a cache in shared memory, the scheduler has only an address.
    if feature.data is None or "address" in feature.data:
        return f"{_PROCESS} {feature.identifier}"
    return _hash(sorted(feature.data.get_data().items()))


def _hash(data: Any) -> str:
    import torch

    if isinstance(data, torch.Tensor):
        state = hashlib.sha256(f"{data.dtype} {list(data.shape)}".encode())
        flat = torch.empty(data.numel(), dtype=data.dtype, device="cpu").copy_(data.reshape(-1))
        state.update(flat.view(torch.uint8).numpy())
    else:
        parts = [_hash(each) for each in data] if isinstance(data, list | tuple) else data
        state = hashlib.sha256(repr(parts).encode())
    return state.hexdigest()
