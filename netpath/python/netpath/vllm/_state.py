# SPDX-License-Identifier: MIT
"""What the scheduler's side knows of vLLM and of a request. ``request`` is one of vLLM's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from ._plan import Table

if TYPE_CHECKING:
    from ._prefix_lookup import PendingLookup
    from ._stores import Chain
    from ._ticket import Ticket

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
        """Empty the prefix cache, and hide what these requests go on to put there."""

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


@dataclass(eq=False)
class State:
    request: Any
    conditions: str
    # The digests of what its KV is computed with. If that changes, the KV suits no model.
    weights: str = ""
    adapter: str = ""
    mixed: bool = False
    folder: str = ""  # the adapter's
    chain: Chain | None = None

    ticket: Ticket | None = None  # until it is read or dropped
    claim: str = ""
    lookup: PendingLookup | None = None
    # Counted since it last ran, or a block that never loads would be tried for ever.
    failed_loads: int = 0
    local_tokens: int = 0
    source: str = ""  # "prefiller" or "store"
    origin: object = None  # equal for requests that would fetch the same
    blocks: Table = field(default_factory=list)  # all that it has once they are loaded
    loading: bool = False  # until it runs
    received: bool = False

    # vLLM counts tokens as computed from when their load starts, also another connector's.
    has_run: bool = False
    offers: bool = False  # it is a prefill for a decoder

    @property
    def settled(self) -> int:
        """Tokens of a step that is still running have no KV yet, nor has the last one."""
        request = self.request
        computed = request.num_computed_tokens - request.num_in_flight_tokens
        return max(min(computed, request.num_tokens - 1), 0) if self.has_run else 0
