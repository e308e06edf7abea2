# SPDX-License-Identifier: MIT
"""The Planner's view of vLLM's scheduler. _engine.Engine describes it."""

from __future__ import annotations

import collections
import errno
import secrets
from collections.abc import Sequence
from typing import Any, Literal

from vllm.distributed.kv_events import MEDIUM_STORAGE, BlockRemoved, BlockStored
from vllm.lora.utils import get_adapter_absolute_path
from vllm.v1.core import kv_cache_utils

from .._errors import UnsupportedError
from . import _model
from ._engine import BlockIds, Group
from ._plan import Table

# By exact name: their subclasses keep blocks in other ways.
_KINDS: dict[str, Literal["full", "window", "state"]] = {
    "FullAttentionManager": "full",
    "SlidingWindowManager": "window",
    "ChunkedLocalAttentionManager": "window",
    "MambaManager": "state",
}


def unsupported(what: str, fix: str) -> UnsupportedError:
    return UnsupportedError(errno.EOPNOTSUPP, f"NetpathConnector does not support {what}; {fix}")


class Scheduler:
    def __init__(self, config: Any, manager: Any) -> None:
        self._manager = manager
        self._pool = manager.block_pool
        self.name = config.kv_transfer_config.engine_id
        self.groups: Sequence[Group] = _groups(manager)
        self.block_count = self._pool.num_gpu_blocks
        self.lora_options = _model.lora_options(config)
        media = config.model_config.multimodal_config
        self.hashes_media = bool(
            config.cache_config.enable_prefix_caching or (media and media.mm_processor_cache_gb)
        )
        self.publishes_events = bool(self._pool.enable_kv_cache_events)
        self._pins: collections.Counter[int] = collections.Counter()
        self._reset_pool, self._pool.reset_prefix_cache = self._pool.reset_prefix_cache, self._reset

    def find_adapter(self, path: str) -> str:
        return str(get_adapter_absolute_path(path))

    def forget(self, requests: Sequence[Any]) -> None:
        self._pool.evict_blocks(set(range(self.block_count)))
        for request in requests:
            self.hide(request)

    def hide(self, request: Any) -> None:
        request.cache_salt = secrets.token_hex(16)
        _hash_again(request)

    def shorten(self, request: Any) -> None:
        request.prompt_token_ids = request.prompt_token_ids[:-1]
        request._all_token_ids.pop()
        request.num_prompt_tokens -= 1
        request.max_tokens = 1
        _hash_again(request)

    def block_ids(self, request: Any) -> BlockIds:
        block_ids: BlockIds = self._manager.get_block_ids(request.request_id)
        return block_ids

    def pin(self, blocks: Table) -> None:
        self._pins.update(block for group in blocks for block in group.values())
        self._pool.touch(self._blocks(blocks))

    def unpin(self, blocks: Table) -> None:
        """The last first, so that vLLM's own cache loses a prefix's end first."""
        self._pins.subtract(block for group in blocks for block in group.values())
        self._pool.free_blocks(reversed(self._blocks(blocks)))

    def block_hashes(self, request: Any, group: int) -> Sequence[Any]:
        """A block has the hash of its last part, if hashes are finer than blocks."""
        step = self.groups[group].block_tokens // self._pool.hash_block_size
        hashes: Sequence[Any] = request.block_hashes[step - 1 :: step]
        return hashes

    def stored_event(self, request: Any, group: int, indices: range) -> Any:
        size, lora = self.groups[group].block_tokens, request.lora_request
        hashes = [None, *self.block_hashes(request, group)][indices.start : indices.stop + 1]
        parent, *own = [each and kv_cache_utils.maybe_convert_block_hash(each) for each in hashes]
        extra_keys, medium = [], 0
        for index in indices:
            keys, medium = kv_cache_utils.generate_block_hash_extra_keys(
                request, index * size, (index + 1) * size, medium
            )
            extra_keys.append(keys)
        kind, window = self._manager.kv_cache_event_metadata[group]
        # With no locality: Dynamo ignores blocks that are called remote.
        return BlockStored(
            block_hashes=own,
            parent_block_hash=parent,
            token_ids=request.all_token_ids[indices.start * size : indices.stop * size],
            block_size=size,
            lora_id=lora and lora.adapter_id,
            medium=MEDIUM_STORAGE,
            lora_name=lora and lora.name,
            extra_keys=kv_cache_utils.to_event_extra_keys(extra_keys),
            group_idx=group,
            kv_cache_spec_kind=kind,
            kv_cache_spec_sliding_window=window,
        )

    def removed_event(self, group: int, hashes: list[Any]) -> Any:
        converted = list(map(kv_cache_utils.maybe_convert_block_hash, hashes))
        return BlockRemoved(block_hashes=converted, medium=MEDIUM_STORAGE, group_idx=group)

    def _reset(self) -> bool:
        """vLLM resets its cache only if all blocks are free, but pins need not prevent that."""
        blocks = (block for block in self._pool.blocks if not block.is_null)
        if +self._pins and all(block.ref_cnt == self._pins[block.block_id] for block in blocks):
            self.forget([])
            return True
        return bool(self._reset_pool())

    def _blocks(self, blocks: Table) -> list[Any]:
        return [self._pool.blocks[block] for group in blocks for block in group.values()]


def _groups(manager: Any) -> list[Group]:
    groups = []
    for number, each in enumerate(manager.coordinator.single_type_managers):
        name = type(each).__name__
        if name not in _KINDS or number not in manager.kv_cache_config.prefix_cacheable_group_ids:
            raise unsupported(
                f"this model's {name}", "use a model that Documentation/serving.rst lists"
            )
        groups.append(Group(_KINDS[name], each.block_size, each.get_num_skipped_tokens))
    return groups


def _hash_again(request: Any) -> None:
    request.block_hashes.clear()
    request.update_block_hashes()
