# SPDX-License-Identifier: MIT
"""What the Planner needs of vLLM's scheduler. ``request`` is one of vLLM's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from ._plan import Table

BlockIds = Sequence[Sequence[int]]  # all of a request's, by group
NO_BLOCK = 0  # stands for those that vLLM has freed


class Group(NamedTuple):
    """Layers that share their blocks. A chunk of chunked attention is a window too."""

    kind: Literal["full", "window", "state"]
    block_tokens: int
    skipped: Callable[[int], int]  # how many of that many tokens the next one does not need

    def needed(self, start: int, end: int) -> range:
        """The blocks with which a request that has ``start`` tokens can go on from ``end``."""
        first = max(start, self.skipped(end)) // self.block_tokens
        return range(first, -(-end // self.block_tokens))


def select(block_ids: BlockIds, indices: Iterable[range]) -> Table:
    return [
        {index: ids[index] for index in wanted if index < len(ids) and ids[index] != NO_BLOCK}
        for ids, wanted in zip(block_ids, indices, strict=True)
    ]


class Engine(Protocol):
    """vLLM's scheduler."""

    name: str
    groups: Sequence[Group]
    block_count: int
    lora_options: str  # those that change what an adapter computes
    hashes_media: bool
    publishes_events: bool

    def find_adapter(self, path: str) -> str:
        """The folder for a LoRARequest's path."""

    def forget(self, requests: Sequence[Any]) -> None:
        """Empty the prefix cache, and hide these requests."""

    def hide(self, request: Any) -> None:
        """Let no other request find what this one goes on to put in the prefix cache."""

    def shorten(self, request: Any) -> None:
        """Compute all but the last token of a new request's prompt, and stop."""

    def block_ids(self, request: Any) -> BlockIds: ...

    def pin(self, blocks: Table) -> None:
        """Keep them from being used for other KV, until as many calls of unpin()."""

    def unpin(self, blocks: Table) -> None: ...

    def block_hashes(self, request: Any, group: int) -> Sequence[Any]:
        """By which KV events name its full blocks."""

    def stored_event(self, request: Any, group: int, indices: range) -> Any: ...

    def removed_event(self, group: int, hashes: list[Any]) -> Any: ...
