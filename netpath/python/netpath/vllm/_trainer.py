# SPDX-License-Identifier: MIT
"""The trainer's side of weight updates. It imports no vLLM; _transfer.py is the other side."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import hashlib
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from .. import _native
from .._arguments import Amount, Duration, as_size, milliseconds
from .._closing import Closing
from .._context import Context
from .._engine import logger
from .._errors import Error, PeerLostError, WaitTimeoutError, invalid, text
from .._shards import Shard
from .._tensors import Tensors, locals_of, pairs_of
from ..weights import Publisher, RefusedError, _members
from ._http import HttpClient
from ._settings import Settings

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Updated:
    """``updated`` are the servers that run the new weights; ``missed`` says why others do not.

    ``sent_bytes`` is the payload that this rank sent.
    """

    updated: list[str]
    missed: dict[str, Error]
    sent_bytes: int
    seconds: float


class _Report(NamedTuple):
    server: str
    step: int
    address: str  # of the worker
    ranks: int  # that it knows its server to have
    started: bool  # vLLM is in the middle of an update
    failure: str | None


class Trainer(Closing):
    """Updates the weights of running vLLM ``servers``, which are URLs or vLLM's sync clients.

    The context listens at ``address``, for the workers to introduce themselves. ``settings`` are
    theirs, as in kv_connector_extra_config. ``timeout`` bounds each request to a server.

    A worker holds about ``bucket`` bytes of an update at a time. With ``deltas`` it keeps all
    of it, in host memory, and gets only the pages that have changed.

    If the weights are sharded, each rank of the torch.distributed ``group``, by default the whole
    world, makes a Trainer and calls update().
    """

    def __init__(
        self,
        context: Context,
        servers: Any,
        *,
        address: str | None = None,
        group: Any = None,
        deltas: bool = False,
        bucket: Amount = "1GiB",
        timeout: Duration = 300,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        if not isinstance(context, Context):
            raise invalid("a trainer's first argument is its netpath.Context")
        self._settings = dict(settings or {})
        if Settings.parse(self._settings).secret:
            raise invalid("a secret would cross HTTP in the clear; set the servers' NETPATH_SECRET")
        seconds = milliseconds("timeout", timeout) / 1000
        self._servers, self._wait = _clients_of(servers, seconds), seconds / 2
        self._context, self._group, self._deltas = context, group, bool(deltas)
        self._bucket = as_size("bucket", bucket)
        self._address = address or ("0.0.0.0:0" if _native.read_secret() else "127.0.0.1:0")
        self._publisher: Publisher | None = None
        self._audience: object = None  # of the publisher
        self._layout: object = None  # of the last update
        self._missed: dict[str, Error] = {}  # in this update; the first rank's

    def update(self, tensors: Tensors, version: object = None, *, strict: bool = True) -> Updated:
        """Pause the servers, load ``tensors`` as they would a checkpoint, and resume them.

        ``version`` is what they then report as their weight_version. Without ``strict``, layers
        may be left out. A server whose update fails stays paused until one succeeds. If all fail,
        this raises the first one's error. So it does, once the others are done, for any that
        is behind a client, and so is the caller's to keep paused.
        """
        started, before = time.monotonic(), self._context.stats().tx_bytes
        ranks = _Ranks(self._group)
        with ranks.together():
            named = pairs_of(tensors)
            ranks.default_to_meshes(named)
            ours = locals_of(named)
            # Memory that the context cannot send is to pause no server.
            for each in {getattr(each.tensor, "device", None): each for each in ours}.values():
                with contextlib.closing(each):
                    each.register(self._context, writable=False)
            if ranks.leads and not self._context._listening:
                self._context.listen(self._address)
        layout = [(each.names, each.shard) for each in ours]
        shards = {name: each.shard for each in ours for name in each.names}
        buckets = [named] if self._deltas else list(_buckets_of(named, shards, self._bucket))
        shapes = {name: (shard.dtype, shard.shape) for name, shard in shards.items()}
        if not ranks.agree(sorted(shapes.items())):
            raise invalid("the ranks have different tensors; gather a pipeline's stages first")
        # A worker outlives its trainers, so steps must rise across them.
        first, self._missed = ranks.share(time.time_ns()), {}
        hello = {"step": first, "shapes": shapes, "strict": strict}
        workers = self._begin(hello) if ranks.leads else []
        order = {"strict": strict, "keep": self._deltas, "wait": self._wait}
        order["same"] = self._deltas and layout == self._layout
        self._layout = layout
        for number, bucket in enumerate(buckets, 1):
            step = {"version": first + number, "last": bucket is buckets[-1]}
            self._send(ranks, workers, bucket, order | step)
        if ranks.leads:
            self._end(None if version is None else str(version))

        missed = ranks.share(self._missed)
        if unpaused := [at for at in missed if not isinstance(self._servers[at], HttpClient)]:
            why = "; ".join(str(each.strerror) for each in missed.values())
            error, fix = missed[unpaused[0]], "Keep what has failed paused until an update succeeds"
            raise type(error)(error.errno, f"{why}. {fix}")
        if len(missed) == len(self._servers):
            raise next(iter(missed.values()))
        for error in missed.values() if ranks.leads else ():
            logger.warning("%s", error.strerror)
        updated = [name for name in self._servers if name not in missed]
        sent = self._context.stats().tx_bytes - before
        return Updated(updated, missed, sent, time.monotonic() - started)

    def close(self) -> None:
        """Disconnect the workers."""
        if self._publisher:
            self._publisher.close()
        self._publisher = self._audience = None

    def _on_each(self, step: Callable[[str, Any], object]) -> None:
        """On all servers at once, but for those that have failed."""

        def attempt(name: str) -> None:
            try:
                step(name, self._servers[name])
            except Exception as error:
                self._fail(name, error)

        with ThreadPoolExecutor(len(self._servers)) as threads:
            list(threads.map(attempt, [name for name in self._servers if name not in self._missed]))

    def _fail(self, server: str, error: Exception) -> None:
        if not isinstance(error, Error):
            error = RefusedError(errno.ECANCELED, repr(error))
        self._missed.setdefault(server, type(error)(error.errno, f"{server}: {error.strerror}"))

    def _take_reports(self, step: int) -> list[_Report]:
        """The servers have just taken the step, and each worker has seen its report arrive."""
        reports, names = [], list(self._servers)
        with contextlib.suppress(WaitTimeoutError):
            while True:
                with self._context.accept(0.02) as peer:
                    with contextlib.suppress(Error, ValueError, TypeError, IndexError):
                        server, *rest = json.loads(peer.receive_message(0).data)
                        reports.append(_Report(names[server], *rest))
        return [each for each in reports if each.step == step]

    def _check_reports(self, step: int, expected: list[_Report]) -> list[_Report]:
        reports = self._take_reports(step)
        for name in self._servers:
            theirs = [each for each in reports if each.server == name]
            failures = [text(each.failure.encode()) for each in theirs if each.failure]
            ranks = theirs[0].ranks if theirs else 1
            if failures:
                self._fail(name, RefusedError(errno.ECANCELED, failures[0][:1000]))
            elif len(theirs) < max(ranks, sum(each.server == name for each in expected)):
                why = "a worker has not reached the trainer; see its log, and check the settings "
                why += "and NETPATH_SECRET"
                if expected:
                    why = "a worker has not reported; see its log, and stop any other trainer"
                self._fail(name, PeerLostError(errno.ENOTCONN, why))
        return reports

    def _begin(self, hello: dict[str, Any]) -> list[_Report]:
        """Returns the workers."""
        names = list(self._servers)
        hello |= {"trainer": self._context.export().hex(), "settings": self._settings}
        self._on_each(
            lambda name, server: server.init_weight_transfer_engine(
                hello | {"server": names.index(name)}
            )
        )
        workers = self._check_reports(hello["step"], [])

        def start(name: str, server: Any) -> None:
            if isinstance(server, HttpClient):
                server.post("pause?mode=keep")
            if any(each.started for each in workers if each.server == name):
                server.finish_weight_update()  # which abandons an update that has failed
            server.start_weight_update()

        self._on_each(start)
        return workers

    def _send(
        self, ranks: _Ranks, workers: list[_Report], bucket: dict[str, Any], order: dict[str, Any]
    ) -> None:
        members = ranks.share(sorted(at.address for at in workers if at.server not in self._missed))
        with ranks.together():
            if members and (members, ranks.part) != self._audience:
                self.close()
                self._publisher = Publisher(
                    self._context, members, deltas=self._deltas, part=ranks.part
                )
                self._audience = members, ranks.part

        with ranks.together(), ThreadPoolExecutor(1) as thread:
            if ranks.leads:
                thread.submit(self._on_each, lambda _, server: server.update_weights(order))
            # A server whose worker lacks the bucket says so itself.
            with contextlib.suppress(PeerLostError, RefusedError):
                if members and self._publisher:
                    self._publisher.publish(bucket, order["version"])
        if ranks.leads:
            self._check_reports(order["version"], workers)

    def _end(self, version: str | None) -> None:
        def end(_: str, server: Any) -> None:
            server.finish_weight_update(version)
            if isinstance(server, HttpClient):
                server.post("resume")

        self._on_each(end)


class _Ranks:
    """Those that have a part of the weights. The first talks to the servers."""

    def __init__(self, group: Any) -> None:
        self._group = group

    def default_to_meshes(self, tensors: dict[str, Any]) -> None:
        if self._group is None and _members.part_in_meshes(tensors.values())[1] > 1:
            import torch.distributed

            self._group = torch.distributed.group.WORLD

    @property
    def part(self) -> tuple[int, int]:
        return (0, 1) if self._group is None else (self._group.rank(), self._group.size())

    @property
    def leads(self) -> bool:
        return not self.part[0]

    def agree(self, value: object) -> bool:
        return len(set(self._gather(hashlib.sha256(repr(value).encode()).digest()))) == 1

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """What fails on one raises on all, which would otherwise wait for it."""
        try:
            yield
        except Exception as error:
            self._gather(repr(error))
            raise
        for rank, failure in enumerate(self._gather("")):
            if failure:
                raise RefusedError(errno.ECANCELED, f"rank {rank} has failed: {failure}")

    def share(self, value: T) -> T:
        """The first one's."""
        values = [value]
        if self._group is not None:
            import torch.distributed

            torch.distributed.broadcast_object_list(values, group=self._group, group_src=0)
        return values[0]

    def _gather(self, value: T) -> list[T]:
        values = [value] * self.part[1]
        if self._group is not None:
            import torch.distributed

            torch.distributed.all_gather_object(values, value, self._group)
        return values


def _clients_of(servers: Any, timeout: float) -> dict[str, Any]:
    clients: dict[str, Any] = {}
    for each in servers if isinstance(servers, list | tuple) else [servers]:
        if isinstance(each, str):
            clients |= {url: HttpClient(url, timeout) for url in each.replace(",", " ").split()}
        elif hasattr(each, "finish_weight_update"):
            clients[repr(each)] = each
        else:
            raise invalid(f"a server is a URL, or one of vLLM's weight sync clients, not {each!r}")
    if not clients:
        raise invalid("there is no server; give a list of URLs")
    return clients


def _buckets_of(
    tensors: dict[str, Any], shards: dict[str, Shard], limit: int
) -> Iterator[dict[str, Any]]:
    """By name and whole size, so that all ranks cut alike, and a layer's tensors stay together."""
    bucket: dict[str, Any] = {}
    length = 0
    for name, tensor in sorted(tensors.items()):
        size = math.prod(shards[name].shape) * shards[name].item_size
        if bucket and length + size > limit:
            yield bucket
            bucket, length = {}, 0
        bucket[name] = tensor
        length += size
    yield bucket
