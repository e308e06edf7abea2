# SPDX-License-Identifier: MIT
"""Which rank of a prefiller has the KV heads of which rank of a decoder.

Rank r of n stands for the part from r/n to (r+1)/n of the heads. With fewer heads than ranks,
neighbours hold copies of one head.
"""

from typing import NamedTuple


class Share(NamedTuple):
    """A run of heads that a decoder's rank reads from ``rank``, numbered within each rank."""

    rank: int
    remote_head: int
    local_head: int
    heads: int


def _overlap(index: int, parts: int, other_parts: int) -> range:
    return range(index * other_parts // parts, -(-(index + 1) * other_parts // parts))


def heads_of(rank: int, ranks: int, heads: int) -> range:
    return _overlap(rank, ranks, heads)


def partners(rank: int, ranks: int, other_ranks: int) -> range:
    """The other side's ranks that this one deals with. The relation is symmetric."""
    return _overlap(rank, ranks, other_ranks)


def shares(rank: int, ranks: int, remote_ranks: int, heads: int) -> list[Share]:
    """Cover each head of a decoder's rank once. A partner that has only copies is left out."""
    wanted = heads_of(rank, ranks, heads)
    found, start = [], wanted.start
    for partner in partners(rank, ranks, remote_ranks):
        held = heads_of(partner, remote_ranks, heads)
        stop = min(held.stop, wanted.stop)
        if stop > start:
            found.append(Share(partner, start - held.start, start - wanted.start, stop - start))
            start = stop
    return found
