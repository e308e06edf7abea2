# SPDX-License-Identifier: MIT
"""Which rank of a prefiller has the KV heads of which rank of a decoder.

Rank r of n stands for the part from r/n to (r+1)/n of the heads. With fewer heads than ranks,
neighbours hold copies of one head.
"""


def _overlap(index: int, parts: int, other_parts: int) -> range:
    return range(index * other_parts // parts, -(-(index + 1) * other_parts // parts))


def heads_of(rank: int, ranks: int, heads: int) -> range:
    return _overlap(rank, ranks, heads)


def partners(rank: int, ranks: int, other_ranks: int) -> range:
    """The other side's ranks that this one deals with. The relation is symmetric."""
    return _overlap(rank, ranks, other_ranks)


def heads_from(partner: int, remote_ranks: int, rank: int, ranks: int, heads: int) -> range:
    """Those that a decoder's rank reads from a partner. Of copies, it reads the first."""
    wanted, held = heads_of(rank, ranks, heads), heads_of(partner, remote_ranks, heads)
    start = wanted.start
    if partner > partners(rank, ranks, remote_ranks).start:
        start = heads_of(partner - 1, remote_ranks, heads).stop
    return range(start, min(held.stop, wanted.stop))
