# SPDX-License-Identifier: MIT
"""A prefiller's rank: it answers decoders about its holds. All runs on the worker's loop."""

import asyncio
import contextlib
import dataclasses

from .._errors import Error, PeerLostError
from .._peer import Peer
from . import _protocol
from ._cache import Cache
from ._holds import Holds, Refusal
from ._plan import Offer, Table
from ._progress import ProgressTracker
from ._settings import Settings
from ._tasks import Tasks, logger


class Server:
    def __init__(
        self, cache: Cache, settings: Settings, tasks: Tasks, progress: ProgressTracker
    ) -> None:
        self._cache = cache
        self._tasks = tasks
        self._progress = progress
        self._holds = Holds(settings.kv_lease_duration)
        self._offered = asyncio.Event()
        # Less than the decoder waits, so that it learns the reason.
        self._patience = settings.timeout / 2
        tasks.call(tasks.spawn, self._accept())
        tasks.call(tasks.spawn, self._expire())

    def offer(self, hold: str, offer: Offer) -> None:
        self._holds.add(hold, offer)
        self._offered.set()
        self._offered.clear()

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(min(self._holds.lease / 10, 1))
            for hold, request in self._holds.expire().items():
                logger.warning("no decoder collected the blocks of %s in time", request)
                self._progress.count_failure("hold")
                self._progress.end_job(hold, False)

    async def _accept(self) -> None:
        while True:
            self._tasks.spawn(self._serve(await self._cache.context.accept_async()))

    async def _serve(self, peer: Peer) -> None:
        try:
            with peer:
                while True:
                    self._tasks.spawn(self._answer(peer, *await _protocol.receive(peer)))
        except PeerLostError as error:
            logger.info("a decoder has left: %s", error.strerror)
        except Error as error:
            logger.warning("dropped %s: %s", peer, error.strerror)

    async def _answer(self, peer: Peer, number: int, message: _protocol.Message) -> None:
        try:
            if "hold" in message:
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._await_offer(message["hold"]), self._patience)
            answer = self._handle(peer, message)
        except (Refusal, Error) as refusal:
            answer = {"error": str(refusal)}
        except (AttributeError, ValueError):
            answer = {"error": "it did not understand; run the same release at both ends"}
        try:
            await _protocol.send(peer, number, answer)
        except Error as error:
            logger.warning("cannot answer %s: %s", peer, error.strerror)
            self._progress.count_failure("message")

    async def _await_offer(self, hold: str) -> None:
        while self._holds.is_coming(hold):
            await self._offered.wait()

    def _handle(self, peer: Peer, message: _protocol.Message) -> _protocol.Message:
        match message:
            case {"op": "describe"}:
                layout = dataclasses.asdict(self._cache.layout)
                return {"layout": layout, "lease": self._holds.lease}
            case {"op": "claim", "hold": hold, "claimant": str(claimant)}:
                blocks = self._holds.claim(hold, claimant)
                pairs = [list(group.items()) for group in blocks]
                return {"blocks": pairs, "keys": self._grant(peer, hold, blocks)}
            case {"op": "renew", "hold": hold}:
                self._holds.renew(hold)
            case {
                "op": "release",
                "hold": hold,
                "claimant": str(claimant),
                "rank": int(rank),
                "readers": int(readers),
            }:
                if self._holds.release(hold, claimant, rank, readers):
                    self._progress.end_job(hold, True)
            case _:
                raise ValueError
        return {}

    def _grant(self, peer: Peer, hold: str, blocks: Table) -> list[str | None]:
        blobs: list[str | None] = []
        for number, region in enumerate(self._cache.regions):
            ranges = self._cache.layout.ranges_in(number, blocks)
            if not len(ranges):
                blobs.append(None)
                continue
            key = self._holds.attach(hold, region.create_key(read=True, peer=peer, ranges=ranges))
            # The request has ended, so its blocks are written. The stream has only later steps.
            blobs.append(key.export(after=None).hex())
        return blobs
