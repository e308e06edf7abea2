# SPDX-License-Identifier: MIT
"""What kv_connector_extra_config can say."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from .._context import Context
from .._errors import invalid

MAX_SECONDS = 86400
_CONTEXT_OPTIONS = ("path", "interfaces", "lanes", "queues", "pool_size", "no_auth")


@dataclasses.dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 0
    stores: tuple[str, ...] = ()
    model_id: str = ""
    kv_lease_duration: float = 30.0  # as the NIXL connector names it
    timeout: float = 10.0
    lookup_timeout: float = 1.0
    path: str = "auto"
    interfaces: tuple[str, ...] = ()
    lanes: int = 0
    queues: int = 0
    pool_size: int = 0
    no_auth: bool = False

    @classmethod
    def parse(cls, config: Mapping[str, object]) -> Settings:
        defaults = dataclasses.asdict(cls())
        for name in config.keys() - defaults.keys():
            raise invalid(
                f"kv_connector_extra_config has no setting {name!r}; "
                f"netpath's are {', '.join(defaults)}"
            )
        return cls(**{name: _check(name, value, defaults[name]) for name, value in config.items()})

    def create_context(self, memory: str, **overrides: object) -> Context:
        options: dict[str, Any] = {name: getattr(self, name) for name in _CONTEXT_OPTIONS}
        return Context(memory, timeout=self.timeout, **(options | overrides))

    def listen_address(self, worker: int) -> str:
        """Where this worker, counted over all ranks of a server, listens."""
        host = f"[{self.host.strip('[]')}]" if ":" in self.host else self.host
        return f"{host}:{self.port and self.port + worker}"


def _check(name: str, value: Any, default: object) -> Any:
    if isinstance(default, tuple):
        if isinstance(value, list) and all(isinstance(each, str) and each for each in value):
            return tuple(value)
        wanted = "a list of strings"
    elif isinstance(default, float):
        if type(value) in (int, float) and 0 < value <= MAX_SECONDS:
            return float(value)
        wanted = f"a number of seconds above 0 and up to {MAX_SECONDS}"
    elif type(default) is int:
        if type(value) is int and value >= 0:
            return value
        wanted = "an integer of 0 or more"
    elif type(value) is type(default):
        return value
    else:
        wanted = "true or false" if isinstance(default, bool) else "a string"
    raise invalid(f"{name} in kv_connector_extra_config must be {wanted}, not {value!r}")
