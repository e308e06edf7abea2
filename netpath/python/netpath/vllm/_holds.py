# SPDX-License-Identifier: MIT
"""The blocks that one rank of a prefiller keeps for decoders.

A name is never used again, and the scheduler frees blocks only after their hold has left the table
and its keys are revoked. So if a hold is there before a read and after it, the read has seen only
that request's KV.
"""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from .._keys import Key
from ._plan import Offer, Table

# Two full servers that decode for each other would otherwise renew their holds for ever.
MAX_LEASES = 20
GONE = "the hold on its blocks has ended; if it expired, raise the prefiller's kv_lease_duration"


class Refusal(Exception):
    """Why a decoder cannot have what it asked for."""


def name_hold(serial: int) -> str:
    return f"{serial}-{secrets.token_hex(16)}"


def _serial(name: str) -> int:
    return int(name.partition("-")[0])


@dataclass
class _Hold:
    offer: Offer
    deadline: float
    last_deadline: float
    # With n > 1, decoders make several requests of one ticket.
    claimants: set[Hashable] = field(default_factory=set)
    released_by: set[int] = field(default_factory=set)
    keys: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


class Holds:
    def __init__(self, lease: float) -> None:
        self.lease = lease
        self._holds: dict[str, _Hold] = {}
        self._newest = 0

    def add(self, name: str, offer: Offer) -> None:
        now, lease = time.monotonic(), self.lease
        self._holds[name] = _Hold(offer, now + lease, now + MAX_LEASES * lease)
        self._newest = max(self._newest, _serial(name))

    def is_coming(self, name: str) -> bool:
        """A ticket can reach a decoder before the scheduler's next plan reaches this rank."""
        return _serial(name) > self._newest

    def claim(self, name: str, claimant: Hashable) -> Table:
        hold = self._find(name)
        if hold.offer.blocks is None:
            raise Refusal("its weights or the adapter changed while it computed the prompt")
        hold.claimants.add(claimant)
        self.renew(name)
        return hold.offer.blocks

    def attach(self, name: str, key: Key) -> Key:
        """Revoke the key when the hold ends."""
        return self._find(name).keys.enter_context(key)

    def renew(self, name: str) -> None:
        hold = self._find(name)
        hold.deadline = min(time.monotonic() + self.lease, hold.last_deadline)

    def release(self, name: str, claimant: Hashable, rank: int, readers: int) -> bool:
        """Whether the hold has ended, as it does with the last of ``readers`` ranks."""
        hold = self._find(name)
        hold.claimants.discard(claimant)
        hold.released_by.add(rank)
        if hold.claimants or len(hold.released_by) < readers:
            return False
        self._end(name)
        return True

    def expire(self) -> dict[str, str]:
        """End the holds whose time is up. Returns their requests, by the holds' names."""
        now = time.monotonic()
        late = [name for name, hold in self._holds.items() if hold.deadline <= now]
        return {name: self._end(name) for name in late}

    def _end(self, name: str) -> str:
        hold = self._holds.pop(name)
        hold.keys.close()
        return hold.offer.request

    def _find(self, name: str) -> _Hold:
        if name not in self._holds:
            raise Refusal(GONE)
        return self._holds[name]
