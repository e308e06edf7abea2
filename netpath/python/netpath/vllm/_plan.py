# SPDX-License-Identifier: MIT
"""What the scheduler and the workers tell each other."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from ._ticket import Ticket

# Of the pieces of a rank's weights, by the tensor's name and the piece's first coordinates.
Checksums = dict[tuple[str, tuple[int, ...]], int]
# Some of a request's blocks: for each of vLLM's KV cache groups, ids by their index in the request.
Table = list[dict[int, int]]


class ModelEvent(enum.IntEnum):
    """What has happened that may have changed the model. Each includes those before it."""

    NONE = 0
    ADAPTERS = 1  # one was added or removed
    RESET = 2  # of a cache, which follows updates that nothing else announces
    CALL = 3  # of any method of the workers


@dataclass
class Report:
    """From a worker: at the start, for a plan with an event, and when it has loaded an adapter."""

    answers: ModelEvent = ModelEvent.NONE
    weights: list[Checksums] = field(default_factory=list)  # none if they were not measured
    loaded: dict[int, str] = field(default_factory=dict)  # the digests of adapters, by their ids
    resident: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class WorkerInfo:
    """From each worker, once. ``address`` is empty if it does not prefill."""

    address: bytes
    host: str  # the first that the address holds
    port: int
    stage: int
    salts: list[list[bytes]]  # of its shards, by group
    gathers: bool  # it has replicated blocks


@dataclass(frozen=True)
class Offer:
    """Keep a prompt's blocks for a decoder. They are None if it was withdrawn."""

    request: str
    blocks: Table | None


@dataclass(frozen=True)
class Claim:
    """A request has arrived with a ticket."""

    request: str
    ticket: Ticket


@dataclass(frozen=True)
class Read:
    """Fill these blocks with those of the claim, up to that many tokens of the prompt."""

    blocks: Table
    tokens: int
    skipped: list[int]  # by group, how many of the first tokens it can do without


@dataclass(frozen=True)
class Stored:
    """Blocks to load or save, and the key of each."""

    blocks: Table
    keys: dict[tuple[int, int], bytes]  # by group and index


@dataclass(frozen=True)
class Copy:
    """Fill a request's blocks from those that another has just loaded."""

    source: Table
    target: Table


@dataclass
class Plan:
    """For one step. ``drops`` are claims that are no longer wanted.

    Claims, reads and drops go by a random name, since a claim can outlast its request and vLLM
    can use an id again. Offers and saves are jobs, and go by names of their own: an offer by that
    of its hold. The others go by the request's id.
    """

    offers: dict[str, Offer] = field(default_factory=dict)
    saves: dict[str, Stored] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)
    reads: dict[str, Read] = field(default_factory=dict)
    drops: set[str] = field(default_factory=set)
    loads: dict[str, Stored] = field(default_factory=dict)
    copies: dict[str, Copy] = field(default_factory=dict)
    gathers: dict[str, Table] = field(default_factory=dict)
    event: ModelEvent = ModelEvent.NONE

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass
class Progress:
    """What has ended at a worker since the last step."""

    jobs: dict[str, bool] = field(default_factory=dict)  # and whether they succeeded
    fetched: set[str] = field(default_factory=set)  # these requests wait for a gather
    received: set[str] = field(default_factory=set)  # nothing more lands in their blocks
    failed: set[str] = field(default_factory=set)  # their blocks mean nothing
    partial: set[str] = field(default_factory=set)  # a block lacks tokens before their window

    def __bool__(self) -> bool:
        return any(vars(self).values())
