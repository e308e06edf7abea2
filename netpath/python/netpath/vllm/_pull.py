# SPDX-License-Identifier: MIT
"""One request at one rank of a decoder: claim, renew, read, release. On the worker's loop.

Nothing here is cancelled as a task: a read is always awaited to its completion, so that vLLM
gets its blocks back only when nothing can land in them.
"""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Iterable
from typing import NamedTuple, TypeVar

from .._descriptors import Descriptors
from .._errors import Error
from .._keys import RemoteKey
from .._transfer import Completion, Transfer
from . import _protocol, _shards
from ._cache import Cache
from ._links import Link, Links
from ._mapping import mismatch
from ._plan import Claim, Read, Table
from ._progress import ProgressTracker
from ._tasks import Tasks, logger

T = TypeVar("T")


class _Grant(NamedTuple):
    link: Link
    blocks: Table
    keys: dict[int, RemoteKey]  # by region


async def _all(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Raise the first failure, but only when all have ended."""
    results = []
    for result in await asyncio.gather(*jobs, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


class Pull:
    def __init__(
        self,
        name: str,
        claim: Claim,
        cache: Cache,
        links: Links,
        tasks: Tasks,
        progress: ProgressTracker,
    ) -> None:
        self._request = claim.request
        self._claim = claim
        self._cache = cache
        self._links = links
        self._tasks = tasks
        self._progress = progress
        self._claimant = f"{name}/{cache.layout.worker}"
        self._decided = asyncio.Event()
        self._read: Read | None = None
        self._dropped = False
        self._transfers: list[Transfer] = []
        self._renewals: dict[Link, asyncio.Task[None]] = {}  # the links still to be released

    def start(self, read: Read, after: object) -> None:
        """``after`` is a CUDA event that follows the blocks' last use, or None."""
        self._read, self._after, self._started = read, after, time.monotonic()
        self._decided.set()

    def drop(self) -> None:
        self._dropped = True
        self._decided.set()
        for transfer in self._transfers:
            transfer.cancel()

    async def run(self) -> None:
        layout, stages = self._cache.layout, self._claim.ticket.workers
        # Only a stage itself can tell which layers it has, so all are asked.
        claims = asyncio.ensure_future(
            _all(
                self._claim_at(stage, rank)
                for stage, workers in enumerate(stages)
                for rank in _shards.partners(layout.rank, layout.ranks, len(workers))
            )
        )
        await asyncio.wait([claims])
        await self._decided.wait()
        if self._read:
            self._progress.fetched(self._request, await self._fill(self._read, claims))
        else:
            claims.exception()  # nothing depended on them
        try:
            await _all(map(self._release, list(self._renewals)))
        except Error as error:  # the hold has ended, or will expire
            logger.info("cannot release the blocks of %s: %s", self._request, error.strerror)

    async def _fill(self, read: Read, claims: Awaitable[list[_Grant]]) -> bool:
        try:
            grants = await claims
            found = {name for grant in grants for name in grant.link.mapping.layers}
            for layer in self._cache.layout.layers:
                if layer.name not in found:
                    raise mismatch(f"it has no {layer.name}; start both with the same model")
            reads = await _all(self._read_from(grant, read) for grant in grants)
            # The bytes count only if the holds have outlasted the reads.
            await _all(map(self._release, list(self._renewals)))
        except Exception as error:
            if not self._dropped:
                reason = error.strerror if isinstance(error, Error) else repr(error)
                logger.warning("cannot read the blocks of %s: %s", self._request, reason)
                self._progress.count_failure("read")
            return False
        if self._dropped:
            return False
        if done := [completion for completion in reads if completion]:
            self._progress.count_transfer(
                "read",
                "+".join(sorted({str(each.path) for each in done})),
                sum(each.bytes for each in done),
                sum(each.bounced_bytes for each in done),
                time.monotonic() - self._started,
            )
        return True

    async def _claim_at(self, stage: int, rank: int) -> _Grant:
        ticket = self._claim.ticket
        link = await self._links.get(ticket.workers[stage][rank])
        named = stage, rank, len(ticket.workers[stage])
        if (link.layout.stage, link.layout.rank, link.layout.ranks) != named:
            raise _protocol.malformed("another rank than the ticket names")
        self._renewals[link] = self._tasks.spawn(self._renew(link))
        answer = await link.call("claim", hold=ticket.hold, claimant=self._claimant)
        keys = {n: RemoteKey(bytes.fromhex(blob)) for n, blob in enumerate(answer["keys"]) if blob}
        return _Grant(link, list(map(dict, answer["blocks"])), keys)

    async def _renew(self, link: Link) -> None:
        """A request can wait for blocks, or for a slow network, for longer than a lease."""
        try:
            while True:
                await asyncio.sleep(link.lease / 4)
                await link.call("renew", hold=self._claim.ticket.hold)
        except Error as error:  # if the hold has ended, the read or the release fails
            logger.warning("cannot renew the hold of %s: %s", self._request, error.strerror)

    async def _read_from(self, grant: _Grant, read: Read) -> Completion | None:
        link, held, keys = grant
        if link.mapping.is_partial(read, held):
            self._progress.read_in_part(self._request)
        own = dataclasses.replace(read, blocks=self._cache.layout.own_part(read.blocks))
        regions = self._cache.regions
        parts = [
            Descriptors([regions[n] for n in ours], [keys[n] for n in theirs], *ranges)
            for ours, theirs, *ranges in link.mapping.ranges(own, held)
        ]
        if not parts or self._dropped:
            return None
        transfer = link.peer.read(Descriptors.concatenate(parts), after=self._after)
        self._transfers.append(transfer)
        return await transfer

    async def _release(self, link: Link) -> None:
        self._renewals.pop(link).cancel()
        layout = self._cache.layout
        readers = _shards.partners(link.layout.rank, link.layout.ranks, layout.ranks)
        await link.call(
            "release",
            hold=self._claim.ticket.hold,
            claimant=self._claimant,
            rank=layout.worker,
            readers=len(readers) * layout.stages,
        )
