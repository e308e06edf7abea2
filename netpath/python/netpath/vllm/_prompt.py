# SPDX-License-Identifier: MIT
"""What determines a request's KV, besides the model. ``request`` is one of vLLM's."""

import hashlib
import json
from typing import Any

import numpy as np


def has_tokens(request: Any) -> bool:
    """Embeddings that a client supplies have no names, so their KV is never shared."""
    return request.prompt_embeds is None and bool(request.prompt_token_ids)


def may_load(request: Any) -> bool:
    """Not if it wants the prompt's logprobs, for example. Later versions have renamed the flag."""
    flags = ("skip_reading_prefix_cache", "skip_reading_external_kv")
    return has_tokens(request) and not any(getattr(request, flag, False) for flag in flags)


def conditions(request: Any) -> str:
    """All but the tokens. An image's tokens are placeholders, the same for any image."""
    lora = request.lora_request
    media = [
        [each.identifier, each.mm_position.offset, each.mm_position.length]
        for each in request.mm_features or ()
    ]
    return json.dumps([request.cache_salt, lora and [lora.lora_name, lora.lora_path], media])


def digest(request: Any, tokens: int) -> str:
    """Name the start of the prompt."""
    ids = np.array((request.prompt_token_ids or [])[:tokens], "<i8")
    return hashlib.sha256(conditions(request).encode() + b"\0" + ids.tobytes()).hexdigest()
