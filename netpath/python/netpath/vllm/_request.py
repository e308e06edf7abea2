# SPDX-License-Identifier: MIT
"""What the scheduler's side remembers of one of vLLM's requests."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ._plan import Table
from ._prefix_lookup import PendingLookup
from ._stores import Chain
from ._ticket import Ticket


@dataclass(eq=False)
class RequestState:
    request: Any
    conditions: str
    # The digests of what its KV is computed with.
    weights: str = ""
    adapter: str = ""
    private: bool = False  # its KV suits no other request, as when those have changed meanwhile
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
