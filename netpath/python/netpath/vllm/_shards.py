# SPDX-License-Identifier: MIT
"""Which rank has which heads, and so which ranks of two servers deal with each other.

Rank r of n stands for the part from r/n to (r+1)/n of the heads. With fewer heads than ranks,
neighbours hold copies of one head.
"""

from typing import Any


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


def conv_heads(layer: Any) -> list[tuple[int, int]]:
    """For a state-space layer of a known kind: the number and width of each input's heads."""
    match getattr(getattr(layer, "mamba_type", None), "name", ""):
        case "GDN_ATTN" if hasattr(layer, "num_k_heads"):
            keys = layer.num_k_heads, layer.head_k_dim
            return [keys, keys, (layer.num_v_heads, layer.head_v_dim)]
        case "MAMBA2" if hasattr(layer, "ssm_state_size"):
            # The layer's own count includes the copies that vLLM makes for the ranks.
            groups = layer.norm.n_groups, layer.ssm_state_size
            return [(layer.num_heads, layer.head_dim), groups, groups]
    return []
