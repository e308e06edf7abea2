# SPDX-License-Identifier: MIT
"""The scheduler's side of the connector: where a request's KV comes from, and where it goes.

``request`` is one of vLLM's. Nothing that a client sends may raise here, since that would end
the engine; such a request is computed locally.
"""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._closing import Closing
from .._errors import ArgumentError
from . import _prompt
from ._finder import Finder, Lookup
from ._holds import name_hold
from ._ledger import Ledger
from ._plan import Claim, Greeting, Load, Offer, Plan, Read, Save
from ._settings import Settings
from ._stores import block_keys
from ._tasks import logger
from ._ticket import Ticket


@dataclass
class _State:
    ticket: Ticket | None = None  # until it is read or dropped
    claim: str = ""
    lookup: Lookup | None = None
    # A store is tried once between preemptions, or a block that never loads would be forever.
    loaded_at: int = -1
    local_tokens: int = 0
    source: str = ""
    # vLLM counts tokens as computed from when their load starts.
    loading: bool = False


def _params(request: Any) -> Mapping[str, Any]:
    params = request.kv_transfer_params
    return params if isinstance(params, dict) else {}


class Planner(Closing):
    def __init__(self, settings: Settings, engine_id: str, block_tokens: int) -> None:
        self.ledger = Ledger()
        self._settings = settings
        self._engine_id = engine_id
        self._block_tokens = block_tokens
        self._workers: Sequence[Greeting] = ()
        self._states: dict[str, _State] = {}
        self._serials = itertools.count(1)
        self._plan = Plan()
        self._finder = None
        if settings.stores:
            self._finder = Finder(settings, lambda: self.ledger.count_failure("lookup"))

    def meet(self, workers: Sequence[Greeting]) -> None:
        self._workers = workers

    def add(self, request: Any) -> None:
        state = self._states[request.request_id] = _State()
        if not _params(request).get("do_remote_prefill"):
            return
        try:
            ticket = Ticket.from_params(_params(request))
        except ArgumentError as error:
            logger.warning("computing %s here: %s", request.request_id, error.strerror)
            self.ledger.count_failure("ticket")
            return
        state.ticket, state.claim = ticket, secrets.token_hex(8)
        digest = _prompt.digest(request, ticket.tokens)
        self._plan.claims[state.claim] = Claim(request.request_id, ticket, digest)

    def match(self, request: Any, local_tokens: int) -> int | None:
        """How many more tokens can be loaded, or None if the stores have yet to answer."""
        state = self._states[request.request_id]
        state.local_tokens = local_tokens
        if not _prompt.may_load(request):
            return 0
        # The last token is computed, for its logits.
        if state.ticket:
            tokens: int = min(state.ticket.tokens, request.num_prompt_tokens - 1)
            return max(tokens - local_tokens, 0)
        if not self._finder or state.loaded_at == request.num_preemptions:
            return 0
        first = local_tokens // self._block_tokens
        if not state.lookup or state.lookup.first > first:
            keys = self._keys(request, request.num_tokens - 1)[first:]
            state.lookup = self._finder.start(first, keys, self._workers[0].shard_count)
        if not state.lookup.poll():
            return None
        return max(state.lookup.first + state.lookup.blocks - first, 0) * self._block_tokens

    def allocated(self, request: Any, block_ids: list[int], tokens: int) -> None:
        """``block_ids`` are all of the request's, and ``tokens`` of the match are wanted.

        After a load, vLLM calls again, with no tokens, when the request starts to run.
        """
        name = request.request_id
        state = self._states[name]
        first = state.local_tokens // self._block_tokens
        wanted = block_ids[first : self._blocks(state.local_tokens + tokens)]
        if tokens and state.ticket:
            self._plan.reads[state.claim] = Read(first, wanted)
            state.source = "prefiller"
        elif tokens and state.lookup:
            keys = state.lookup.keys[first - state.lookup.first :][: len(wanted)]
            self._plan.loads[name] = Load(state.lookup.store, keys, wanted)
            state.loaded_at, state.source = request.num_preemptions, "store"
        elif state.ticket:
            self._plan.drops.add(state.claim)
        state.ticket = state.lookup = None
        state.loading = tokens > 0

    def source(self, request: Any) -> str:
        """Where its last load came from: "prefiller" or "store"."""
        return self._states[request.request_id].source

    def finish(
        self, request: Any, block_ids: list[int], completed: bool
    ) -> tuple[bool, dict[str, Any] | None]:
        """Returns whether the workers keep its blocks, and the params for a decoder.

        An aborted request is saved too, since that is how one ends at a stop string.
        """
        name = request.request_id
        state = self._states.pop(name, _State())
        if state.claim:
            self._plan.drops.add(state.claim)
        if state.loading or not block_ids or not _prompt.has_tokens(request):
            return False, None
        # Tokens of a step that is still running have no KV yet, nor has the last one.
        settled = request.num_computed_tokens - request.num_in_flight_tokens
        settled = min(settled, request.num_tokens - 1)
        params = None
        if completed and _params(request).get("do_remote_decode"):
            params = self._offer(request, block_ids, min(settled, request.num_prompt_tokens))
        if self._finder and (keys := self._keys(request, settled)):
            self._plan.saves[name] = Save(keys, block_ids[: len(keys)])
        return name in self._plan.offers or name in self._plan.saves, params

    def take_plan(self) -> Plan:
        plan, self._plan = self._plan, Plan()
        return plan

    def close(self) -> None:
        if self._finder:
            self._finder.close()

    def _blocks(self, tokens: int) -> int:
        return -(-tokens // self._block_tokens)

    def _keys(self, request: Any, tokens: int) -> list[bytes]:
        return block_keys(self._workers[0].fingerprint, request, max(tokens, 0), self._block_tokens)

    def _offer(self, request: Any, block_ids: list[int], tokens: int) -> dict[str, Any] | None:
        if not self._workers[0].address:
            logger.warning("a kv_consumer keeps no blocks for decoders; set kv_role to kv_both")
            return None
        if tokens <= 0:
            return None
        hold, block_ids = name_hold(next(self._serials)), block_ids[: self._blocks(tokens)]
        digest = _prompt.digest(request, tokens)
        self._plan.offers[request.request_id] = Offer(hold, digest, block_ids)
        ticket = Ticket(hold, tuple(worker.address for worker in self._workers), tokens)
        # The others are for routers that look for the NIXL connector's fields.
        return ticket.to_params() | {
            "remote_engine_id": self._engine_id,
            "remote_request_id": request.request_id,
            "remote_block_ids": [block_ids],
            "remote_host": self._settings.host,
            "remote_port": self._workers[0].port,
        }
