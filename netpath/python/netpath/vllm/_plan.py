# SPDX-License-Identifier: MIT
"""What the scheduler and the workers tell each other."""

from __future__ import annotations

from dataclasses import dataclass, field

from ._ticket import Ticket


@dataclass(frozen=True)
class Greeting:
    """From each worker, once. ``address`` is empty if it does not prefill."""

    address: bytes
    port: int
    fingerprint: str
    shard_count: int


@dataclass(frozen=True)
class Offer:
    """Keep a prompt's blocks for a decoder."""

    hold: str
    digest: str
    block_ids: list[int]


@dataclass(frozen=True)
class Claim:
    """A request has arrived with a ticket."""

    request: str
    ticket: Ticket
    digest: str


@dataclass(frozen=True)
class Read:
    """Fill these blocks with those of the claim, from its block number ``first`` on."""

    first: int
    block_ids: list[int]


@dataclass(frozen=True)
class Load:
    store: str
    keys: list[bytes]
    block_ids: list[int]


@dataclass(frozen=True)
class Save:
    keys: list[bytes]
    block_ids: list[int]


@dataclass
class Plan:
    """For one step. ``drops`` are claims that are no longer wanted.

    Claims, reads and drops go by a random name, since a claim can outlast its request and vLLM
    can use an id again. The others go by the request's id.
    """

    offers: dict[str, Offer] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)
    reads: dict[str, Read] = field(default_factory=dict)
    drops: set[str] = field(default_factory=set)
    loads: dict[str, Load] = field(default_factory=dict)
    saves: dict[str, Save] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass
class Progress:
    """What has ended since the last step."""

    sent: set[str] = field(default_factory=set)  # vLLM may free their blocks
    received: set[str] = field(default_factory=set)  # nothing more lands in their blocks
    failed_blocks: set[int] = field(default_factory=set)
