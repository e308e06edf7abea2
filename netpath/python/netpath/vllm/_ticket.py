# SPDX-License-Identifier: MIT
"""The kv_transfer_params that a router carries from a prefiller to a decoder.

A client can send any, so a decoder uses nothing of a ticket before it has checked the signature.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import hmac
import json
import os
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import _native
from .._arguments import c_secret
from .._errors import invalid
from ._protocol import VERSION
from ._tasks import logger

_SIGNED = ("netpath_hold", "netpath_workers", "netpath_prompt", "netpath_model")


@dataclasses.dataclass(frozen=True)
class Ticket:
    """It names no blocks: only the prefiller can say which belong to a hold."""

    hold: str
    workers: tuple[tuple[bytes, ...], ...]  # from Context.export(), by stage and rank
    tokens: int
    prompt: str  # the digest of those tokens
    model: str  # that of the weights and the adapter

    def to_params(self, key: bytes) -> dict[str, Any]:
        params = {
            "do_remote_prefill": True,
            "do_remote_decode": False,
            "tp_size": len(self.workers[0]),
            "pp_size": len(self.workers),
            "remote_num_tokens": self.tokens,
            "netpath_hold": self.hold,
            "netpath_workers": [[address.hex() for address in stage] for stage in self.workers],
            "netpath_prompt": self.prompt,
            "netpath_model": self.model,
        }
        return params | {"netpath_signature": _sign(params, key)}

    @classmethod
    def from_params(cls, params: Mapping[str, Any], key: bytes) -> Ticket:
        try:
            signed = hmac.compare_digest(params["netpath_signature"], _sign(params, key))
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
            raise invalid(
                "its kv_transfer_params are incomplete or malformed; the router must pass on all "
                "that a prefiller with this release of NetpathConnector returned"
            ) from None
        if not signed:
            raise invalid(
                "no prefiller has issued its kv_transfer_params; if one has, pass them on "
                "unchanged, and give both servers the same NETPATH_SECRET and release of netpath"
            )
        hold, workers, prompt, model = (params[name] for name in _SIGNED)
        tokens = int(float(params["remote_num_tokens"]))
        stages = tuple(tuple(map(bytes.fromhex, stage)) for stage in workers)
        return cls(hold, stages, tokens, prompt, model)


def _sign(params: Mapping[str, Any], key: bytes) -> str:
    # A router that speaks protobuf turns every number into a float.
    fields = [VERSION, float(params["remote_num_tokens"]), *(params[name] for name in _SIGNED)]
    return hmac.new(key, json.dumps(fields).encode(), "sha256").hexdigest()


def signing_key(given: str | None) -> bytes:
    """From the library's secret, or else from one that all of this user's servers share."""
    secret = _native.read_secret(c_secret(given))
    return _stretch(secret) if secret else _user_key()


@functools.cache
def _stretch(secret: bytes) -> bytes:
    """Clients can see tickets, so guessing the secret from one must be slow."""
    return hashlib.scrypt(secret, salt=b"netpath vllm ticket", n=1 << 14, r=8, p=1, dklen=32)


def _user_key() -> bytes:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    path, fresh = Path(state, "netpath", "ticket-key"), secrets.token_bytes(32)
    try:
        if not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            # Of servers that start together one wins, and none sees half of a key.
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file:
                file.write(fresh)
                os.fsync(file.fileno())
                with contextlib.suppress(FileExistsError):
                    os.link(file.name, path)
        key = path.read_bytes()
        if len(key) == len(fresh):
            return key
        reason = "it is damaged, so delete it"
    except OSError as error:
        reason = str(error.strerror)
    logger.warning(
        "no tickets pass between this server and others without NETPATH_SECRET or %s: %s",
        path,
        reason,
    )
    return fresh
