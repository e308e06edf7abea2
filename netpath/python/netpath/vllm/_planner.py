# SPDX-License-Identifier: MIT
"""The scheduler's side of the connector: where a request's KV comes from, and where it goes.

``request`` is one of vLLM's. Nothing that a client sends may raise here, since that would end
the engine; such a request is computed locally.

Of the requests that would fetch the same, such as the samples of one prompt, the first is the
leader and the others wait. In the step in which it starts to run, they find most of its blocks in
vLLM's prefix cache, and copy the rest.
"""

from __future__ import annotations

import hashlib
import itertools
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._closing import Closing
from .._errors import ArgumentError
from . import _prompt
from ._engine import BlockIds, Engine, select
from ._events import Events
from ._identity import Identity
from ._outgoing import Outgoing
from ._plan import Claim, Copy, ModelEvent, Plan, Progress, Read, Report, Table, WorkerInfo
from ._prefix_lookup import PrefixLookup
from ._progress import ProgressTracker
from ._request import RequestState
from ._settings import Settings
from ._stores import Chain
from ._tasks import logger
from ._ticket import Ticket, signing_key

# The second finds the shorter prefix that is left when a block has gone since the first lookup.
_MAX_LOADS = 2


def _params(request: Any) -> Mapping[str, Any]:
    params = request.kv_transfer_params
    return params if isinstance(params, dict) else {}


class Planner(Closing):
    """``workers`` are by stage and rank, and ``reports`` are their first."""

    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        workers: Sequence[WorkerInfo],
        reports: Sequence[Report],
    ) -> None:
        self.progress = ProgressTracker()
        self.identity = Identity()
        self.identity.apply_reports(reports)
        self._engine = engine
        self._groups = engine.groups
        self._has_state = any(group.kind == "state" for group in self._groups)
        self._has_window = any(group.kind == "window" for group in self._groups)
        self._key = signing_key(settings.secret or None)
        self._workers = workers
        self._states: dict[str, RequestState] = {}
        # Since the last plan. A step's report comes after its requests have finished.
        self._finished: list[RequestState] = []
        self._leaders: dict[object, RequestState] = {}  # by their origin
        # What has yet to be gathered, and by how many ranks it has been fetched.
        self._gathers: dict[str, tuple[Table, int]] = {}
        self._gatherers = sum(worker.gathers for worker in workers)
        # vLLM's prefix cache knows an adapter by name and path. These are the digests behind them.
        self._cached_adapters: dict[tuple[str, str], str] = {}
        self._plan = Plan()
        self._stores = self._events = None
        if settings.stores:
            self._stores = PrefixLookup(settings, self._groups, workers, self.progress)
            self._events = Events(engine, self._stores) if engine.publishes_events else None
        chain = self._chain if self._stores else None
        self.outgoing = Outgoing(engine, len(workers), self.progress, chain, self._events)

    # What the workers tell

    def apply_reports(self, reports: Sequence[Report]) -> None:
        """Keep KV of a model that has changed out of the stores, decoders and vLLM's own cache."""
        before = self.identity.weights
        loaded, weights = self.identity.apply_reports(reports), self.identity.weights

        def is_stale(state: RequestState) -> bool:
            lora = state.request.lora_request
            adapter = loaded.get(lora.lora_int_id, state.adapter) if lora else ""
            return (state.weights, state.adapter) != (weights, adapter)

        stale = [
            state
            for state in (*self._states.values(), *self._finished)
            if state.request.num_computed_tokens and not state.private and is_stale(state)
        ]
        for state in stale:
            state.private = True
        if stale or weights != before:
            self._forget(stale)

    def apply_progress(self, progress: Progress) -> None:
        """One worker's."""
        self.outgoing.ended(progress.jobs)
        for name in self._states.keys() & progress.partial:
            state = self._states[name]
            state.private = True
            self._engine.hide(state.request)
            self._resign(state)
        for name in progress.fetched:
            blocks, ranks = self._gathers.pop(name)
            if ranks + 1 < self._gatherers:
                self._gathers[name] = blocks, ranks + 1
            else:
                self._plan.gathers[name] = blocks

    def received(self, names: Iterable[str], failed: Iterable[str]) -> None:
        """By all workers."""
        for name in self._states.keys() & names:
            self._states[name].received = True
        for name in self._states.keys() & failed:
            state = self._states[name]
            state.failed_loads += state.source == "store"
            self._resign(state)

    # A request's way through vLLM's scheduler

    def add(self, request: Any) -> None:
        params, conditions = _params(request), ""
        if self._stores or params:
            conditions = _prompt.conditions(request, self._engine.hashes_media)
        state = self._states[request.request_id] = RequestState(request, conditions)
        if params.get("do_remote_prefill"):
            self._claim(state, params)
        if params.get("do_remote_decode") and _prompt.has_tokens(request):
            if not self._workers[0].address:
                logger.warning("a kv_consumer keeps no blocks for decoders; set kv_role to kv_both")
            elif not self._has_state:
                state.offers = True
            elif _prompt.may_load(request) and _prompt.ends_in_text(request):
                # The decoder computes the last token, for which it needs the state before it.
                self._engine.shorten(request)
                state.offers = True

    def match(self, request: Any, local_tokens: int) -> int | None:
        """How many more tokens can be loaded, or None if vLLM must ask again."""
        state = self._states[request.request_id]
        self._resign(state)  # it has lost whatever it loaded
        state.loading = state.received = state.has_run = False
        state.local_tokens = local_tokens
        if not self._identify(state):
            return None
        if state.private or not _prompt.may_load(request):
            return 0
        self._check_ticket(state)
        if state.ticket:
            # The last token is computed, for its logits.
            end: int = min(state.ticket.tokens, request.num_prompt_tokens - 1)
            state.source, state.origin = "prefiller", (state.ticket.hold, end)
        elif self._stores and state.failed_loads < _MAX_LOADS:
            chain = self._chain(state)
            if not state.lookup or state.lookup.start > local_tokens:
                state.lookup = self._stores.start(chain, local_tokens, request.num_tokens - 1)
            if not state.lookup.poll():
                return None
            end = state.lookup.end(local_tokens)
            if self._has_state and state.lookup.attended > end:
                # Another prompt shared this much, so have vLLM keep the state for a third.
                request.shared_prefix_boundary = state.lookup.attended
            state.source, state.origin = "store", end > local_tokens and chain.key(end)
        else:
            return 0
        if end <= local_tokens:
            return 0
        leader = self._leaders.get(state.origin)
        return None if leader and leader.loading else end - local_tokens

    def allocated(self, request: Any, block_ids: BlockIds, tokens: int) -> None:
        """``tokens`` of the match are wanted.

        After a load, vLLM calls again, with no tokens, when the request starts to run.
        """
        name = request.request_id
        state = self._states[name]
        leader = self._leaders.get(state.origin)
        if tokens:
            start, end = state.local_tokens, state.local_tokens + tokens
            wanted = select(block_ids, (group.needed(start, end) for group in self._groups))
            if leader:
                self._plan.copies[name] = Copy(leader.blocks, wanted)
            else:
                self._leaders[state.origin] = state
                state.blocks = select(block_ids, (group.needed(0, end) for group in self._groups))
                self._fetch(state, wanted, end)
        else:
            state.failed_loads = 0
        if state.ticket and (leader or not tokens):
            self._plan.drops.add(state.claim)
        state.ticket = state.lookup = None
        state.loading, state.received = tokens > 0, False

    def scheduled(
        self,
        preempted: Iterable[str],
        tokens: Mapping[str, int],
        checkpoints: Mapping[str, Iterable[tuple[int, int, int]]],
    ) -> None:
        """What the next step does. A checkpoint is a group, a block and the tokens in its state."""
        for name in self._states.keys() & preempted:
            self.outgoing.discard(state := self._states[name])
            if state.private:  # it would find its own blocks, and might go on from earlier
                self._engine.hide(state.request)
        for state in self._sharing(tokens):
            state.has_run, request = True, state.request
            if self._has_window:
                end = request.num_computed_tokens + tokens[request.request_id]
                self.outgoing.scheduled(state, end)
        for state in self._sharing(checkpoints):
            for checkpoint in checkpoints[state.request.request_id]:
                self.outgoing.checkpoint(state, *checkpoint)

    def finish(self, request: Any, block_ids: BlockIds, completed: bool) -> dict[str, Any] | None:
        """Returns the params for a decoder. ``block_ids`` is empty if what they hold is in doubt.

        An aborted request is saved too, since that is how one ends at a stop string.
        """
        if not (state := self._states.pop(request.request_id, None)):
            return None
        self._finished.append(state)
        self._resign(state)
        if state.claim:
            self._plan.drops.add(state.claim)
        if not state.settled or state.private or not block_ids:
            self.outgoing.discard(state)
            return None
        tokens = min(state.settled, request.num_prompt_tokens) if completed and state.offers else 0
        if self._has_state and request.num_computed_tokens != tokens:
            tokens = 0
        hold, blocks = self.outgoing.finish(state, block_ids, tokens)
        return self._params(state, hold, blocks, tokens) if hold else None

    def take_plan(self) -> Plan:
        self.outgoing.plan(self._plan)
        plan, self._plan, self._finished = self._plan, Plan(), []
        # Once it has run, a leader's state is no longer the one that it loaded.
        self._leaders = {origin: each for origin, each in self._leaders.items() if each.loading}
        # With no request to compute, the rest of an update can pass before anyone measures.
        if self._states:
            plan.event = self.identity.take_event()
        return plan

    # What else vLLM asks

    def take_events(self) -> list[Any]:
        return self._events.take() if self._events else []

    def source(self, request: Any) -> str:
        """Where its last load came from: "prefiller" or "store"."""
        return self._states[request.request_id].source

    def is_busy(self) -> bool:
        """Whether the workers are using blocks, or have yet to."""
        states = self._states.values()
        return self.outgoing.is_busy() or any(s.loading and not s.received for s in states)

    def unload(self) -> list[Any]:
        """Let go of the blocks of requests that are under way, before a reset.

        Returns those whose loads have ended, and that have yet to run.
        """
        for state in self._states.values():
            self.outgoing.discard(state)
        return [state.request for state in self._states.values() if state.received]

    def reset(self) -> None:
        """Use new keys in the stores, unless the reset is only for sleep."""
        if not self.identity.going_to_sleep:
            self.identity.resets += 1
        self.identity.invalidate(ModelEvent.RESET)

    def close(self) -> None:
        if self._stores:
            self._stores.close()

    def _sharing(self, names: Iterable[str]) -> list[RequestState]:
        states = (self._states[name] for name in names if name in self._states)
        return [state for state in states if _prompt.has_tokens(state.request)]

    def _resign(self, state: RequestState) -> None:
        if self._leaders.get(state.origin) is state:
            del self._leaders[state.origin]

    def _fetch(self, state: RequestState, blocks: Table, end: int) -> None:
        name = state.request.request_id
        if state.ticket:
            skipped = [group.skipped(end) for group in self._groups]
            self._plan.reads[state.claim] = Read(blocks, end, skipped)
        else:
            self._plan.loads[name] = self._chain(state).stored(blocks)
        if self._gatherers:
            self._gathers[name] = blocks, 0

    # Tickets

    def _claim(self, state: RequestState, params: Mapping[str, Any]) -> None:
        request = state.request
        try:
            ticket = Ticket.from_params(params, self._key)
        except ArgumentError as error:
            self._refuse(state, "ticket", error.strerror)
            return
        # For a request that it rejects, vLLM sends a dummy, which is to release the hold.
        if not getattr(request, "abort_immediately", False):
            if ticket.prompt != _prompt.digest(request, state.conditions, ticket.tokens):
                # With a list of prompts, the hold is for another of them.
                self._refuse(state, "ticket", "its ticket is for another prompt or cache_salt")
                return
            state.ticket = ticket
        state.claim = secrets.token_hex(8)
        self._plan.claims[state.claim] = Claim(request.request_id, ticket)

    def _check_ticket(self, state: RequestState) -> None:
        if not (ticket := state.ticket):
            return
        if ticket.model != (model := self._model(state)):
            why = (
                f"the prefiller's weights and adapter are {ticket.model}, and this server's {model}"
            )
            self._refuse(state, "model", why)
        elif self._has_state and ticket.tokens >= state.request.num_prompt_tokens:
            self._refuse(state, "ticket", "its ticket is for a longer prompt")

    def _refuse(self, state: RequestState, kind: str, why: object) -> None:
        logger.warning("not reading %s from a prefiller: %s", state.request.request_id, why)
        self.progress.count_failure(kind)
        state.ticket = None
        if state.claim:
            self._plan.drops.add(state.claim)

    def _params(self, state: RequestState, hold: str, blocks: Table, tokens: int) -> dict[str, Any]:
        request = state.request
        stages = itertools.groupby(self._workers, lambda worker: worker.stage)
        workers = tuple(tuple(worker.address for worker in stage) for _, stage in stages)
        prompt = _prompt.digest(request, state.conditions, tokens)
        # The others are for routers that look for the NIXL connector's fields.
        return Ticket(hold, workers, tokens, prompt, self._model(state)).to_params(self._key) | {
            "remote_engine_id": self._engine.name,
            "remote_request_id": request.request_id,
            "remote_block_ids": [list(group.values()) for group in blocks],
            "remote_host": self._workers[0].host,
            "remote_port": self._workers[0].port,
        }

    # Identity

    def _identify(self, state: RequestState) -> bool:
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
                self._forget([])
                return False
        state.weights, state.adapter = self.identity.weights, adapter
        return True

    def _forget(self, stale: Iterable[RequestState]) -> None:
        self._engine.forget([state.request for state in stale])
        self.outgoing.forget()

    def _model(self, state: RequestState) -> str:
        if not (lora := state.request.lora_request):
            return state.weights
        facts = f"{state.adapter} {lora.is_3d_lora_weight} {self._engine.lora_options}"
        return f"{state.weights}+{hashlib.sha256(facts.encode()).hexdigest()[:32]}"

    def _chain(self, state: RequestState) -> Chain:
        model = f"vllm {self._model(state)} {self.identity.resets} {state.conditions}"
        if not state.chain or state.chain.model != model:
            state.chain, state.lookup = Chain(model, state.request, self._groups), None
        return state.chain
