# SPDX-License-Identifier: MIT
"""The scheduler's side of the connector: where a request's KV comes from, and where it goes.

``request`` is one of vLLM's. Nothing that a client sends may raise here, since that would end
the engine; such a request is computed locally.
"""

from __future__ import annotations

import hashlib
import itertools
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .. import store
from .._closing import Closing
from .._errors import ArgumentError
from . import _prompt
from ._holds import name_hold
from ._identity import Identity
from ._plan import Claim, Load, ModelEvent, Offer, Plan, Read, Report, Save, WorkerInfo
from ._prefix_lookup import PendingLookup, PrefixLookup
from ._progress import ProgressTracker
from ._settings import Settings
from ._tasks import logger
from ._ticket import Ticket, signing_key


class Engine(Protocol):
    name: str
    block_tokens: int
    lora_options: str  # those that change what an adapter computes
    hashes_media: bool

    def find_adapter(self, path: str) -> str:
        """The folder for a LoRARequest's path."""

    def forget(self, requests: Sequence[Any]) -> None:
        """Empty the prefix cache, and hide what these requests go on to put there."""


@dataclass
class _State:
    request: Any
    conditions: str
    # The digests of what its KV is computed with. If that changes, the KV suits no model.
    weights: str = ""
    adapter: str = ""
    mixed: bool = False
    folder: str = ""  # the adapter's
    ticket: Ticket | None = None  # until it is read or dropped
    claim: str = ""
    lookup: PendingLookup | None = None
    # A store is tried once between preemptions, or a block that never loads would be forever.
    loaded_at: int = -1
    local_tokens: int = 0
    source: str = ""
    # vLLM counts tokens as computed from when their load starts.
    loading: bool = False  # until it runs
    received: bool = False


def _params(request: Any) -> Mapping[str, Any]:
    params = request.kv_transfer_params
    return params if isinstance(params, dict) else {}


class Planner(Closing):
    def __init__(self, settings: Settings, engine: Engine) -> None:
        self.progress = ProgressTracker()
        self.identity = Identity()
        self._settings = settings
        self._engine = engine
        self._block_tokens = engine.block_tokens
        self._key = signing_key()
        self._workers: Sequence[WorkerInfo] = ()
        self._states: dict[str, _State] = {}
        # Since the last plan. A step's report comes after its requests have finished.
        self._finished: list[_State] = []
        # vLLM's prefix cache knows an adapter by name and path. These are the digests behind them.
        self._cached_adapters: dict[tuple[str, str], str] = {}
        self._serials = itertools.count(1)
        self._plan = Plan()
        self._prefix_lookup = None
        if settings.stores:
            self._prefix_lookup = PrefixLookup(
                settings, lambda: self.progress.count_failure("lookup")
            )

    def set_workers(self, workers: Sequence[WorkerInfo], reports: Sequence[Report]) -> None:
        self._workers = workers
        self.identity.apply_reports(reports)

    def apply_reports(self, reports: Sequence[Report]) -> None:
        """Keep KV of a model that has changed out of the stores, decoders and vLLM's own cache."""
        before = self.identity.weights
        loaded, weights = self.identity.apply_reports(reports), self.identity.weights

        def is_stale(state: _State) -> bool:
            lora = state.request.lora_request
            adapter = loaded.get(lora.lora_int_id, state.adapter) if lora else ""
            return (state.weights, state.adapter) != (weights, adapter)

        stale = [
            state
            for state in (*self._states.values(), *self._finished)
            if state.request.num_computed_tokens and not state.mixed and is_stale(state)
        ]
        for state in stale:
            state.mixed, name = True, state.request.request_id
            if offer := self._plan.offers.get(name):
                self._plan.offers[name] = Offer(offer.hold, [])
            if name in self._plan.saves:
                self._plan.saves[name] = Save([], [])
        if stale or weights != before:
            self._engine.forget([state.request for state in stale])

    def reset(self) -> None:
        """Use new keys in the stores."""
        self.identity.resets += 1
        self.identity.invalidate(ModelEvent.RESET)

    def add(self, request: Any) -> None:
        params, conditions = _params(request), ""
        if self._prefix_lookup or params:
            conditions = _prompt.conditions(request, self._engine.hashes_media)
        state = self._states[request.request_id] = _State(request, conditions)
        if not params.get("do_remote_prefill"):
            return
        try:
            ticket = Ticket.from_params(params, self._key)
        except ArgumentError as error:
            self._refuse(state, "ticket", error.strerror)
            return
        # For a request that it rejects, vLLM sends a dummy, which is to release the hold.
        if not getattr(request, "abort_immediately", False):
            if ticket.prompt != _prompt.digest(request, conditions, ticket.tokens):
                # With a list of prompts, the hold is for another of them.
                self._refuse(state, "ticket", "its ticket is for another prompt or cache_salt")
                return
            state.ticket = ticket
        state.claim = secrets.token_hex(8)
        self._plan.claims[state.claim] = Claim(request.request_id, ticket)

    def match(self, request: Any, local_tokens: int) -> int | None:
        """How many more tokens can be loaded, or None if vLLM must ask again."""
        state = self._states[request.request_id]
        state.local_tokens = local_tokens
        if not self._identify(state):
            return None
        if state.mixed or not _prompt.may_load(request):
            return 0
        if state.ticket and state.ticket.model != (model := self._model(state)):
            self._refuse(
                state,
                "model",
                f"the prefiller's weights and adapter are {state.ticket.model}, "
                f"and this server's {model}",
            )
        # The last token is computed, for its logits.
        if state.ticket:
            tokens: int = min(state.ticket.tokens, request.num_prompt_tokens - 1)
            return max(tokens - local_tokens, 0)
        if not self._prefix_lookup or state.loaded_at == request.num_preemptions:
            return 0
        first = local_tokens // self._block_tokens
        if not state.lookup or state.lookup.first > first:
            keys = self._keys(state, request.num_tokens - 1)[first:]
            state.lookup = self._prefix_lookup.start(first, keys, self._workers[0].shard_count)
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
        state.loading, state.received = tokens > 0, False

    def received(self, names: Iterable[str]) -> None:
        for name in self._states.keys() & names:
            self._states[name].received = True

    def is_receiving(self) -> bool:
        return any(state.loading and not state.received for state in self._states.values())

    def loaded(self) -> list[Any]:
        """The requests whose loads have ended, and that have yet to run."""
        return [state.request for state in self._states.values() if state.received]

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
        if not (state := self._states.pop(name, None)):
            return False, None
        self._finished.append(state)
        if state.claim:
            self._plan.drops.add(state.claim)
        if state.loading or state.mixed or not block_ids or not _prompt.has_tokens(request):
            return False, None
        # Tokens of a step that is still running have no KV yet, nor has the last one.
        settled = request.num_computed_tokens - request.num_in_flight_tokens
        settled = min(settled, request.num_tokens - 1)
        params = None
        if completed and _params(request).get("do_remote_decode"):
            params = self._offer(state, block_ids, min(settled, request.num_prompt_tokens))
        if self._prefix_lookup and (keys := self._keys(state, settled)):
            self._plan.saves[name] = Save(keys, block_ids[: len(keys)])
        return name in self._plan.offers or name in self._plan.saves, params

    def take_plan(self) -> Plan:
        plan, self._plan, self._finished = self._plan, Plan(), []
        # With no request to compute, the rest of an update can pass before anyone measures.
        if self._states:
            plan.event = self.identity.take_event()
        return plan

    def close(self) -> None:
        if self._prefix_lookup:
            self._prefix_lookup.close()

    def _identify(self, state: _State) -> bool:
        """Find the model for a request with no KV yet. False if vLLM's own hit may be stale."""

        def find_folder() -> str:
            state.folder = state.folder or self._engine.find_adapter(lora.lora_path)
            return state.folder

        if self.identity.stale:
            return False
        adapter = ""
        if lora := state.request.lora_request:
            adapter = self.identity.adapter(lora, find_folder)
            if (
                self._cached_adapters.setdefault((lora.lora_name, lora.lora_path), adapter)
                != adapter
            ):
                self._cached_adapters[lora.lora_name, lora.lora_path] = adapter
                self._engine.forget([])
                return False
        if (state.weights, state.adapter) != (self.identity.weights, adapter):
            state.weights, state.adapter, state.lookup = self.identity.weights, adapter, None
        return True

    def _model(self, state: _State) -> str:
        if not (lora := state.request.lora_request):
            return state.weights
        facts = f"{state.adapter} {lora.is_3d_lora_weight} {self._engine.lora_options}"
        return f"{state.weights}+{hashlib.sha256(facts.encode()).hexdigest()[:32]}"

    def _refuse(self, state: _State, kind: str, why: object) -> None:
        logger.warning("not reading %s from a prefiller: %s", state.request.request_id, why)
        self.progress.count_failure(kind)
        state.ticket = None
        if state.claim:
            self._plan.drops.add(state.claim)

    def _blocks(self, tokens: int) -> int:
        return -(-tokens // self._block_tokens)

    def _keys(self, state: _State, tokens: int) -> list[bytes]:
        """One for each full block among the request's first ``tokens``."""
        model = f"vllm {self._workers[0].fingerprint} {self._model(state)} {self.identity.resets}"
        token_ids = state.request.all_token_ids[: max(tokens, 0)]
        return store.chain_keys(f"{model} {state.conditions}", token_ids, self._block_tokens)

    def _offer(self, state: _State, block_ids: list[int], tokens: int) -> dict[str, Any] | None:
        if not self._workers[0].address:
            logger.warning("a kv_consumer keeps no blocks for decoders; set kv_role to kv_both")
            return None
        if tokens <= 0:
            return None
        request = state.request
        hold, block_ids = name_hold(next(self._serials)), block_ids[: self._blocks(tokens)]
        self._plan.offers[request.request_id] = Offer(hold, block_ids)
        workers = tuple(worker.address for worker in self._workers)
        prompt = _prompt.digest(request, state.conditions, tokens)
        # The others are for routers that look for the NIXL connector's fields.
        return Ticket(hold, workers, tokens, prompt, self._model(state)).to_params(self._key) | {
            "remote_engine_id": self._engine.name,
            "remote_request_id": request.request_id,
            "remote_block_ids": [block_ids],
            "remote_host": self._workers[0].host,
            "remote_port": self._workers[0].port,
        }
