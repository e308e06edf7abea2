# SPDX-License-Identifier: MIT
"""The kv_transfer_params that a router carries from a prefiller to a decoder."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from .._errors import ArgumentError, invalid

MAX_RANKS = 256
MAX_TOKENS = 1 << 24
_HOLD = re.compile(r"[1-9][0-9]{0,17}-[0-9a-f]{32}")
_ADDRESS = re.compile(r"(?:[0-9a-f]{2}){1,512}")


@dataclasses.dataclass(frozen=True)
class Ticket:
    """It names no blocks: only the prefiller can say which belong to a hold."""

    hold: str
    workers: tuple[bytes, ...]  # from Context.export(), by rank
    tokens: int

    def to_params(self) -> dict[str, Any]:
        return {
            "do_remote_prefill": True,
            "do_remote_decode": False,
            "tp_size": len(self.workers),
            "remote_num_tokens": self.tokens,
            "netpath_hold": self.hold,
            "netpath_workers": [address.hex() for address in self.workers],
        }

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Ticket:
        hold, workers = params.get("netpath_hold"), params.get("netpath_workers")
        tokens: Any = params.get("remote_num_tokens")
        if not isinstance(hold, str) or not _HOLD.fullmatch(hold):
            raise _bad("netpath_hold", "is missing or malformed")
        if not (
            isinstance(workers, list)
            and 0 < len(workers) <= MAX_RANKS
            and all(isinstance(each, str) and _ADDRESS.fullmatch(each) for each in workers)
        ):
            raise _bad("netpath_workers", f"is no list of 1 to {MAX_RANKS} addresses")
        # A router that speaks protobuf turns every number into a float.
        if type(tokens) not in (int, float) or not 0 < tokens <= MAX_TOKENS or tokens % 1:
            raise _bad("remote_num_tokens", f"is no count from 1 to {MAX_TOKENS}")
        return cls(hold, tuple(map(bytes.fromhex, workers)), int(tokens))


def _bad(field: str, why: str) -> ArgumentError:
    return invalid(
        f"{field} in kv_transfer_params {why}; the router must pass on all that a prefiller "
        "with NetpathConnector returned"
    )
