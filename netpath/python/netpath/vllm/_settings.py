# SPDX-License-Identifier: MIT
"""What kv_connector_extra_config can say."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from .. import _native
from .._arguments import as_count, as_seconds, as_size
from .._context import Context
from .._errors import invalid
from ._tasks import logger

MAX_SECONDS = 86400
_CONTEXT_OPTIONS = (
    "path",
    "interfaces",
    "lanes",
    "queues",
    "pool_size",
    "traffic_class",
    "no_auth",
    "name",
    "secret",
    "connect_wait",
    "workers",
    "rx_page_size",
    "send_only",
    "no_nic_restart",
    "no_io_uring",
    "timeout",
)


@dataclasses.dataclass(frozen=True)
class Settings:
    host: str = ""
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
    traffic_class: int = 0
    no_auth: bool = False
    name: str = ""
    secret: str = dataclasses.field(default="", repr=False)
    connect_wait: float | None = None
    workers: int = 0
    rx_page_size: int = 0
    send_only: bool = False
    no_nic_restart: bool = False
    no_io_uring: bool = False
    advertise_host: str = ""
    advertise_port: int = 0

    def __post_init__(self) -> None:
        if self.advertise_port and not (self.advertise_host and self.port):
            raise invalid(
                "advertise_port in kv_connector_extra_config needs advertise_host, "
                "and the port that it leads to"
            )
        if _has_port(self.advertise_host):
            raise invalid(
                "advertise_host in kv_connector_extra_config takes no port; use advertise_port"
            )

    @classmethod
    def parse(cls, config: Mapping[str, object]) -> Settings:
        defaults, config = dataclasses.asdict(cls()), _split_advertise(config)
        for name in config.keys() - defaults.keys():
            raise invalid(
                f"kv_connector_extra_config has no setting {name!r}; "
                f"netpath's are {', '.join(defaults)}"
            )
        return cls(**{name: _check(name, value, defaults[name]) for name, value in config.items()})

    def create_context(self, memory: str, worker: int = 0, **overrides: object) -> Context:
        options: dict[str, Any] = {name: getattr(self, name) for name in _CONTEXT_OPTIONS}
        options |= {"name": self.name or None, "secret": self.secret or None}
        if self.advertise_host:
            options["advertise"] = _address(self.advertise_host, self.advertise_port, worker)
        return Context(memory, **(options | overrides))

    def listen_address(self, worker: int, vllm_host: Callable[[], str]) -> str:
        """Where this worker, counted over all ranks of a server, listens."""
        host = self.host or vllm_host()
        may_be_reached = self.no_auth or self.secret or _native.read_secret()
        if not self.host and not may_be_reached and not host.startswith(("127.", "::1")):
            logger.warning("without NETPATH_SECRET, decoders cannot reach this server at %s", host)
            host = "127.0.0.1"
        return _address(host, self.port, worker)


def _has_port(address: str) -> bool:
    return address.count(":") == 1 or "]:" in address


def _split_advertise(config: Mapping[str, object]) -> Mapping[str, object]:
    """A context has one option for what is two here, since each rank has a port of its own."""
    rest = dict(config)
    if not (address := _check("advertise", rest.pop("advertise", ""), "")):
        return rest
    if rest.keys() & {"advertise_host", "advertise_port"}:
        raise invalid(
            "kv_connector_extra_config has advertise, so leave advertise_host and _port out"
        )
    host, port = address.rsplit(":", 1) if _has_port(address) else (address, 0)
    return rest | {"advertise_host": host, "advertise_port": port}


def _address(host: str, first_port: int, worker: int) -> str:
    host = f"[{host.strip('[]')}]" if ":" in host else host
    return f"{host}:{first_port and first_port + worker}"


def _check(name: str, value: Any, default: object) -> Any:
    """Templates and environment variables make strings of everything, so those are read too."""
    what = f"{name} in kv_connector_extra_config"
    if isinstance(default, tuple):
        listed = [value] if isinstance(value, str) else value
        if isinstance(listed, list | tuple) and all(isinstance(each, str) for each in listed):
            return tuple(" ".join(listed).replace(",", " ").split())
        wanted = "a list of strings"
    elif isinstance(default, bool):
        if (word := str(value).strip().lower()) in ("true", "false"):
            return word == "true"
        wanted = "true or false"
    elif isinstance(default, str):
        if isinstance(value, str):
            # The model's name is part of the keys of stored blocks, so it stays as it is.
            return value if name == "model_id" else value.strip()
        wanted = "a string"
    elif isinstance(value, bool):
        wanted = "a number"
    elif isinstance(default, float) or name == "connect_wait":
        if 0 < (seconds := as_seconds(value)) <= MAX_SECONDS or seconds == 0 and default is None:
            return float(seconds)
        wanted = f"a number of seconds above 0 and up to {MAX_SECONDS}, or a time such as '500ms'"
    elif name.endswith("_size"):
        return as_size(what, value)
    else:
        return as_count(what, value, 16 if name.endswith("port") else 32)
    raise invalid(f"{what} must be {wanted}" + ("" if name == "secret" else f", not {value!r}"))
