# SPDX-License-Identifier: MIT
"""The scheduler's side of saves and offers: keeping blocks that vLLM is done with.

vLLM frees a request's blocks when it finishes, and those of a window or a state while it runs.
Just before, they are pinned here. Once their step has ended, and its report has shown which model
computed them, they pass to a job. They are unpinned when every worker has ended that.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ._engine import BlockIds, Engine, select
from ._events import Events
from ._holds import name_hold
from ._plan import Offer, Plan, Stored, Table
from ._progress import ProgressTracker
from ._request import RequestState
from ._stores import Chain, Warnings

# So that a decoder with larger blocks can fill the one in which a window starts, and reuse it.
WINDOW_MARGIN = 256


@dataclass
class _Kept:
    """Each table has its own pins."""

    unsaved: Table
    offered: Table
    passed: list[int]  # by group, how many of its first blocks have been considered
    settled: int | None = None  # set when the request has finished
    hold: str = ""


@dataclass
class _Job:
    blocks: Table
    workers: int  # that have yet to end it
    save: tuple[RequestState, Stored] | None = None  # unless it has failed, or is an offer


def _count(blocks: Table) -> int:
    return sum(map(len, blocks))


class Outgoing:
    """``chain`` is None if there are no stores."""

    def __init__(
        self,
        engine: Engine,
        workers: int,
        progress: ProgressTracker,
        chain: Callable[[RequestState], Chain] | None,
        events: Events | None,
    ) -> None:
        self._engine = engine
        self._groups = engine.groups
        self._workers = workers
        self._progress = progress
        self._chain = chain
        self._events = events
        self._kept: dict[RequestState, _Kept] = {}
        self._jobs: dict[str, _Job] = {}
        self._saves: dict[str, int] = {}  # how many blocks each has
        self._warnings = Warnings()
        self._holds, self._serials = itertools.count(1), itertools.count()

    def scheduled(self, state: RequestState, end: int) -> None:
        """A step computes up to ``end``, so the windows will move on."""
        # vLLM has set no room aside for an offer, so that takes only what the last step has.
        offers = state.offers and end >= state.request.num_prompt_tokens
        if not self._chain and not offers:
            return
        passed = self._kept[state].passed if state in self._kept else [0] * len(self._groups)
        leaving = [
            range(first, group.skipped(end) // group.block_tokens if group.kind == "window" else 0)
            for group, first in zip(self._groups, passed, strict=True)
        ]
        if any(leaving):
            self._keep(state, select(self._engine.block_ids(state.request), leaving), offers)
            self._kept[state].passed = list(map(max, passed, (each.stop for each in leaving)))

    def checkpoint(self, state: RequestState, group: int, block: int, tokens: int) -> None:
        """vLLM leaves the state after that many tokens in a block, and writes there no more."""
        index, rest = divmod(tokens, self._groups[group].block_tokens)
        if self._chain and not rest:
            blocks: Table = [{} for _ in self._groups]
            blocks[group][index - 1] = block
            self._add(self._kept_for(state).unsaved, blocks)

    def finish(self, state: RequestState, block_ids: BlockIds, tokens: int) -> tuple[str, Table]:
        """Offer that many tokens to a decoder, if any. Returns the hold and its blocks."""
        everything = [
            range(0 if group.kind == "state" else len(ids))
            for group, ids in zip(self._groups, block_ids, strict=True)
        ]
        self._keep(state, select(block_ids, everything), tokens > 0)
        kept = self._kept[state]
        kept.settled = state.settled
        if tokens:
            states = [g.needed(0, tokens) if g.kind == "state" else range(0) for g in self._groups]
            self._add(kept.offered, select(block_ids, states))
            kept.hold = name_hold(next(self._holds))
        return kept.hold, kept.offered

    def discard(self, state: RequestState) -> None:
        if kept := self._kept.pop(state, None):
            self._engine.unpin(kept.unsaved)
            self._engine.unpin(kept.offered)
            # If it goes on past its prompt, these may be what it was preempted for.
            state.offers = state.offers and not any(kept.offered)

    def plan(self, plan: Plan) -> None:
        """All reports of the steps that have ended must have been applied."""
        for state, kept in list(self._kept.items()):
            if self._is_ready(state):
                self._save(state, plan)
            if kept.hold:
                blocks, kept.offered = kept.offered, []
                offer = Offer(state.request.request_id, None if state.private else blocks)
                plan.offers[kept.hold] = offer
                self._jobs[kept.hold] = _Job(blocks, self._workers)
            if kept.settled is not None:
                self.discard(state)

    def ended(self, jobs: Mapping[str, bool]) -> None:
        """At one worker."""
        for name, succeeded in jobs.items():
            job = self._jobs[name]
            job.workers -= 1
            job.save = job.save if succeeded else None
            if not job.workers:
                del self._jobs[name]
                self._saves.pop(name, None)
                self._engine.unpin(job.blocks)
                if self._events and job.save:
                    self._events.saved(job.save[0].request, job.save[1])

    def forget(self) -> None:
        """Withdraw all that routers have been told, and tell them nothing of saves under way."""
        for job in self._jobs.values():
            job.save = None
        if self._events:
            self._events.clear()

    def will_free(self) -> bool:
        """Whether blocks come back soon, whatever the decoders do."""
        return bool(self._saves) or any(map(self._is_ready, self._kept))

    def is_busy(self) -> bool:
        finished = (kept.settled is not None for kept in self._kept.values())
        return bool(self._jobs) or any(finished) or self.will_free()

    def _kept_for(self, state: RequestState) -> _Kept:
        if state not in self._kept:
            unsaved: Table = [{} for _ in self._groups]
            self._kept[state] = _Kept(unsaved, [{} for _ in unsaved], [0] * len(unsaved))
        return self._kept[state]

    def _keep(self, state: RequestState, blocks: Table, offers: bool) -> None:
        kept = self._kept_for(state)
        if self._chain:
            self._add(kept.unsaved, blocks)
        if offers:
            prompt = state.request.num_prompt_tokens
            wanted = []
            for group, each in zip(self._groups, blocks, strict=True):
                first = (group.skipped(prompt - 1) - WINDOW_MARGIN) // group.block_tokens
                stop = group.needed(0, prompt).stop
                wanted.append({index: each[index] for index in each if first <= index < stop})
            self._add(kept.offered, wanted)

    def _add(self, table: Table, blocks: Table) -> None:
        new = [
            {index: block for index, block in each.items() if index not in have}
            for have, each in zip(table, blocks, strict=True)
        ]
        self._engine.pin(new)
        for have, each in zip(table, new, strict=True):
            have.update(each)

    def _ready(self, state: RequestState) -> Iterable[tuple[int, int]]:
        """The group and index of the unsaved blocks that are full."""
        kept = self._kept[state]
        settled = state.settled if kept.settled is None else kept.settled
        for number, (group, blocks) in enumerate(zip(self._groups, kept.unsaved, strict=True)):
            yield from ((number, i) for i in blocks if (i + 1) * group.block_tokens <= settled)

    def _is_ready(self, state: RequestState) -> bool:
        return any(self._ready(state))

    def _save(self, state: RequestState, plan: Plan) -> None:
        blocks: Table = [{} for _ in self._groups]
        for group, index in list(self._ready(state)):
            blocks[group][index] = self._kept[state].unsaved[group].pop(index)
        # Blocks wait for their save, so a slow store gets at most about half of the cache.
        backlog = sum(self._saves.values()) > self._engine.block_count // 2
        if backlog:
            self._warnings.warn("save all requests to", "half of the cache is waiting for them")
            self._progress.count_failure("save")
        if backlog or state.private or not self._chain:
            self._engine.unpin(blocks)
            return
        name = f"save {next(self._serials)}"
        save = plan.saves[name] = self._chain(state).stored(blocks)
        self._jobs[name] = _Job(blocks, self._workers, (state, save))
        self._saves[name] = _count(blocks)
