# SPDX-License-Identifier: MIT
from __future__ import annotations

import contextlib
import dataclasses
import errno
import threading
import time
from collections.abc import Iterator
from typing import Any

from .. import _native, _streams
from .._arguments import Amount, Duration, as_count, c_strings, milliseconds
from .._closing import Closing
from .._context import Context
from .._engine import logger
from .._errors import BusyError, Error, from_library, invalid
from .._plan import handles
from .._service import Service
from .._tensors import Tensors, close_all, locals_of, pairs_of
from . import _manifest, _members


@dataclasses.dataclass(frozen=True)
class Published:
    """``received`` are the members that have the version whole; ``missed`` says why others do not.

    ``sent_bytes`` is the payload that the context sent meanwhile.
    """

    version: int
    received: list[str]
    missed: dict[str, Error]
    sent_bytes: int
    seconds: float


class Publisher(Closing):
    """Sends versions of named tensors to ``members``. Collecting it closes it.

    ``members`` are the subscribers' addresses. Or they are a group of torch.distributed, each
    rank of which now makes a Publisher or a Subscriber.

    With ``deltas``, it keeps a copy of the last version, and sends only the pages that differ.

    Where several publish a version together, ``part`` is this one's number and their count. By
    default they are the group's publishers, or else the ranks in the meshes of any DTensors.
    """

    def __init__(
        self,
        context: Context,
        members: Any,
        *,
        deltas: bool = False,
        part: tuple[int, int] | None = None,
    ) -> None:
        if not isinstance(context, Context):
            raise invalid("a publisher's first argument is its netpath.Context")
        if _members.is_group(members):
            ranks = _members.gather(members, None)
            part = part or (ranks[: members.rank()].count(None), ranks.count(None))
            members = filter(None, ranks)
        if part is not None and not (
            isinstance(part, tuple | list)
            and len(part) == 2
            and as_count("part", part[0]) < as_count("part", part[1])
        ):
            raise invalid(f"part is a number from 0 up and a count, such as (0, 8), not {part!r}")
        self._context = context
        self._members = _members.listed(members)
        self._part = part and (as_count("part", part[0]), as_count("part", part[1]))
        self._tried = 0  # the last version
        self._version: int | None = None  # the last that a member has received
        self._lock = threading.Lock()
        self._service = Service(
            context._engine,
            "publisher",
            _native.publisher_destroy,
            _native.publisher_create,
            c_strings("an address", self._members),
            _native.PUBLISHER_DELTAS * bool(deltas),
        )
        self._service.close_with(self)

    @property
    def members(self) -> list[str]:
        """The subscribers' addresses."""
        return list(self._members)

    def publish(
        self,
        tensors: Tensors,
        version: Amount | None = None,
        *,
        wait: Duration | None = None,
        after: object = _streams.CURRENT,
    ) -> Published:
        """Offer ``tensors``, which must not change meanwhile, and wait until the members have them.

        Versions must rise, and by default count from 1. A member has ``wait`` to call receive(),
        by default the context's timeout. If no member has received the version, this raises what
        kept the first from it. It first waits for ``after``; see Peer.write().
        """
        started, wait_ms = time.monotonic(), milliseconds("wait", wait)
        named = pairs_of(tensors)
        ours = locals_of(named)
        part = self._part or _members.part_in_meshes(named.values())
        with one_at_a_time(self._lock, "publish"):
            number = self._next_version(version)
            self._tried = max(self._tried, number)
            try:
                for each in ours:
                    each.register(self._context, writable=False)
                regions = [each.region for each in ours]
                self._service.follow(after, regions)
                if staged := [each for each in ours if each.staging is not None]:
                    for each in staged:
                        each.stage()
                    self._service.follow(_streams.CURRENT, regions)
                before = self._context.stats().tx_bytes
                outcomes = self._service.call(
                    _native.publish,
                    handles(regions),
                    _manifest.describe(number, *part, ours),
                    wait_ms,
                    len(self._members),
                    regions=regions,
                )
                sent = self._context.stats().tx_bytes - before
            finally:
                close_all(ours)
            missed = self._explain(number, outcomes)
            self._version = number
        received = [member for member in self._members if member not in missed]
        return Published(number, received, missed, sent, time.monotonic() - started)

    def close(self) -> None:
        """Wait for a publish() in progress, and disconnect the members."""
        self._service.close()

    def __repr__(self) -> str:
        state = "closed " if self._service.closed else ""
        return f"<{state}netpath.Publisher to {len(self._members)} members>"

    def _next_version(self, version: Amount | None) -> int:
        if version is None:
            return self._tried + 1
        number = as_count("version", version, 63)
        if self._version is not None and number <= self._version:
            raise invalid(f"version {number} does not follow {self._version}; give a higher one")
        return number

    def _explain(self, version: int, outcomes: list[tuple[int, bytes]]) -> dict[str, Error]:
        missed = {}
        for member, (code, why) in zip(self._members, outcomes, strict=True):
            if code:
                message = f"{member} lacks version {version}: ".encode() + why
                missed[member] = from_library(code, message)
                if code == errno.ECANCELED:
                    missed[member] = RefusedError(code, missed[member].strerror)
        if len(missed) == len(self._members):
            raise next(iter(missed.values()))
        for error in missed.values():
            logger.warning("%s", error.strerror)
        return missed


class RefusedError(Error):
    """A subscriber could not take a version, and has said why."""


@contextlib.contextmanager
def one_at_a_time(lock: threading.Lock, call: str) -> Iterator[None]:
    if lock.locked():
        raise BusyError(errno.EBUSY, f"another {call}() is in progress; wait for it")
    with lock:
        yield
