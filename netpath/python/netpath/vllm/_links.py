# SPDX-License-Identifier: MIT
"""A decoder's connections to the ranks of prefillers. All runs on the worker's loop."""

from __future__ import annotations

import asyncio
import errno
import functools
import itertools

from .._errors import Error, PeerLostError, PeerTimeoutError
from .._peer import Peer
from ..kv import AbortedError
from . import _protocol
from ._cache import Cache
from ._layout import Layout
from ._mapping import Mapping
from ._tasks import Tasks

MAX_LINKS = 1024


class Link:
    """``layout`` and ``lease`` are there after describe()."""

    def __init__(self, peer: Peer, local: Layout, timeout: float) -> None:
        self.peer = peer
        self._local = local
        self._timeout = timeout
        self._ids = itertools.count()
        self._calls: dict[int, asyncio.Future[_protocol.Message | Error]] = {}

    @functools.cached_property
    def mapping(self) -> Mapping:
        return Mapping(self._local, self.layout)

    async def describe(self) -> None:
        answer = await self.call("describe")
        try:
            self.layout = Layout.from_json(answer["layout"])
            self.lease = float(answer["lease"])
        except (LookupError, TypeError, ValueError) as error:
            raise _protocol.malformed(f"a description with {error!r}") from None

    async def call(self, op: str, **arguments: object) -> _protocol.Message:
        number = next(self._ids)
        future = self._calls[number] = asyncio.get_running_loop().create_future()
        try:
            await _protocol.send(self.peer, number, {"op": op, **arguments})
            answer: _protocol.Message | Error = await asyncio.wait_for(future, self._timeout)
        except asyncio.TimeoutError:
            raise _silent(self._timeout) from None
        finally:
            del self._calls[number]
        if isinstance(answer, Error):
            raise PeerLostError(*answer.args)
        if "error" in answer:
            raise AbortedError(
                errno.ESTALE, f"the prefiller refused to {op}: {answer['error']!s:.200}"
            )
        return answer

    async def take_answers(self) -> None:
        """Until the peer is lost."""
        try:
            with self.peer:
                while True:
                    number, answer = await _protocol.receive(self.peer)
                    if (future := self._calls.get(number)) and not future.done():
                        future.set_result(answer)
        except Error as error:
            for future in self._calls.values():
                if not future.done():
                    future.set_result(error)


class Links:
    """An address names one run of a process, so a restarted prefiller gets a new link."""

    def __init__(self, cache: Cache, timeout: float, tasks: Tasks) -> None:
        self._context = cache.context
        self._layout = cache.layout
        self._timeout = timeout
        self._tasks = tasks
        self._links: dict[bytes, asyncio.Future[Link | Error]] = {}

    async def get(self, address: bytes) -> Link:
        if address not in self._links:
            if len(self._links) >= MAX_LINKS:
                raise Error(errno.EMFILE, f"a rank connects to at most {MAX_LINKS} of prefillers")
            self._links[address] = asyncio.ensure_future(self._connect(address))
        link = await asyncio.shield(self._links[address])
        if isinstance(link, Error):
            raise type(link)(*link.args)
        return link

    async def _connect(self, address: bytes) -> Link | Error:
        try:
            peer = await asyncio.wait_for(self._context.connect_async(address), self._timeout)
        except (Error, asyncio.TimeoutError) as error:
            del self._links[address]
            return error if isinstance(error, Error) else _silent(self._timeout)
        link = Link(peer, self._layout, self._timeout)
        answers = self._tasks.spawn(link.take_answers())
        answers.add_done_callback(lambda _: self._links.pop(address))
        try:
            await link.describe()
        except Error as error:
            peer.close()
            return error
        return link


def _silent(seconds: float) -> PeerTimeoutError:
    return PeerTimeoutError(errno.ETIMEDOUT, f"the prefiller did not answer in {seconds:g} s")
