# SPDX-License-Identifier: MIT
"""A prefiller's rank: it answers decoders about its holds. All runs on the worker's loop."""

import asyncio
import contextlib
import dataclasses

from .._errors import Error, PeerLostError
from .._peer import Peer
from . import _wire
from ._cache import Cache
from ._holds import Holds, Refusal
from ._ledger import Ledger
from ._plan import Offer
from ._settings import Settings
from ._tasks import Tasks, logger


class Server:
    def __init__(self, cache: Cache, settings: Settings, tasks: Tasks, ledger: Ledger) -> None:
        self._cache = cache
        self._tasks = tasks
        self._ledger = ledger
        self._holds = Holds(settings.kv_lease_duration)
        self._offered = asyncio.Event()
        # Less than the decoder waits, so that it learns the reason.
        self._patience = settings.timeout / 2
        tasks.call(tasks.spawn, self._accept())
        tasks.call(tasks.spawn, self._expire())

    def offer(self, request: str, offer: Offer) -> None:
        self._holds.add(request, offer)
        self._offered.set()
        self._offered.clear()

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(min(self._holds.lease / 10, 1))
            for request in self._holds.expire():
                logger.warning("no decoder collected the blocks of %s in time", request)
                self._ledger.count_failure("hold")
                self._ledger.unpin(request)

    async def _accept(self) -> None:
        while True:
            self._tasks.spawn(self._serve(await self._cache.context.accept_async()))

    async def _serve(self, peer: Peer) -> None:
        try:
            with peer, contextlib.ExitStack() as revoke:
                keys = [
                    revoke.enter_context(region.create_key(read=True, peer=peer)).export().hex()
                    for region in self._cache.regions
                ]
                while True:
                    self._tasks.spawn(self._answer(peer, keys, await _wire.receive(peer)))
        except PeerLostError as error:
            logger.info("a decoder has left: %s", error.strerror)
        except Error as error:
            logger.warning("dropped %s: %s", peer, error.strerror)

    async def _answer(self, peer: Peer, keys: list[str], message: _wire.Message) -> None:
        try:
            if "hold" in message:
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._await_offer(message["hold"]), self._patience)
            answer = self._handle(keys, message)
        except Refusal as refusal:
            answer = {"error": str(refusal)}
        except (AttributeError, ValueError):
            answer = {"error": "it did not understand; run the same release at both ends"}
        with contextlib.suppress(Error):  # _serve() reports the loss
            _wire.send(peer, {"id": message["id"], **answer})

    async def _await_offer(self, hold: str) -> None:
        while self._holds.is_coming(hold):
            await self._offered.wait()

    def _handle(self, keys: list[str], message: _wire.Message) -> _wire.Message:
        match message:
            case {"op": "describe"}:
                layout = dataclasses.asdict(self._cache.layout)
                return {"layout": layout, "keys": keys, "lease": self._holds.lease}
            case {"op": "claim", "hold": hold, "claimant": str(claimant), "digest": digest}:
                return {"blocks": self._holds.claim(hold, digest, claimant)}
            case {"op": "renew", "hold": hold}:
                self._holds.renew(hold)
            case {
                "op": "release",
                "hold": hold,
                "claimant": str(claimant),
                "rank": int(rank),
                "readers": int(readers),
            }:
                if request := self._holds.release(hold, claimant, rank, readers):
                    self._ledger.unpin(request)
            case _:
                raise ValueError
        return {}
