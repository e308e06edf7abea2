# SPDX-License-Identifier: MIT
"""Who takes part: the addresses of a list, or the ranks of a torch.distributed group."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._errors import invalid


def is_group(members: object) -> bool:
    return hasattr(members, "rank") and hasattr(members, "size")


def listed(members: Any) -> list[str]:
    entries = [members] if isinstance(members, str) else members
    entries = list(entries) if isinstance(entries, Iterable) else [None]
    if not all(isinstance(each, str) for each in entries):
        raise invalid(
            "the members are a list of 'host:port', or a group of torch.distributed, "
            f"not {members!r}"
        )
    return list(dict.fromkeys(" ".join(entries).replace(",", " ").split()))


def gather(group: Any, address: str | None) -> list[str | None]:
    """A collective call. Each subscriber gives its address, and each publisher None."""
    import torch.distributed

    if not is_group(group):
        raise invalid("the group is none of torch.distributed's; try torch.distributed.group.WORLD")
    gathered: list[str | None] = [None] * group.size()
    torch.distributed.all_gather_object(gathered, address, group)
    return gathered


def part_in_meshes(tensors: Iterable[Any]) -> tuple[int, int]:
    """Each rank that has a shard of these publishes it."""
    meshes = {each.device_mesh for each in tensors if hasattr(each, "device_mesh")}
    if not meshes:
        return 0, 1
    import torch.distributed

    ranks = sorted({rank for mesh in meshes for rank in mesh.mesh.flatten().tolist()})
    return ranks.index(torch.distributed.get_rank()), len(ranks)
