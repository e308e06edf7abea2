# SPDX-License-Identifier: MIT
"""Delta checkpoints, on disk or at a standby. See Documentation/checkpoints.rst."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from numpy.typing import ArrayLike

from . import _native, _streams
from ._arguments import (
    Amount,
    Duration,
    as_count,
    as_seconds,
    as_size,
    c_location,
    c_string,
    deadline_of,
    milliseconds,
    unsigned,
)
from ._calls import SLICE_MS
from ._closing import Closing
from ._context import Context
from ._errors import (
    ArgumentError,
    Error,
    MovedError,
    NotFoundError,
    WaitTimeoutError,
    from_library,
    invalid,
)
from ._integers import integers
from ._region import Region
from ._service import Service
from ._tensors import (
    Local,
    Tensors,
    close_all,
    locals_of,
    mark_overlaps,
    mismatch,
    one_tensor,
    pairs_of,
    two_values,
    unstage,
)

__all__ = ["Checkpoint", "Checkpointer", "SavedRegion"]

_PAGE_SIZE = 4096
_TRACKING = {
    "opaque": _native.CHECKPOINT_OPAQUE,
    "paged": _native.CHECKPOINT_PAGED,
    "immutable": _native.CHECKPOINT_IMMUTABLE,
}


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """See struct netpath_checkpoint_info."""

    epoch: int
    time_ns: int
    bytes: int
    scan_ns: int
    full: bool


@dataclasses.dataclass(frozen=True)
class SavedRegion:
    """A region as a checkpoint has it."""

    name: str
    length: int
    tracking: str
    page_size: int


class Checkpointer(Closing):
    """A log in the file at ``location``, or in memory. It lasts until it or the context is closed.

    ``silence`` is in seconds; the other options are those of struct netpath_checkpoint_opts.
    Any thread may use it; calls block, and release the GIL.
    """

    def __init__(
        self,
        context: Context,
        location: str | os.PathLike[str] | None = None,
        *,
        keep: Amount = 0,
        slack: Amount = 0,
        silence: Duration | None = None,
        read_only: bool = False,
    ) -> None:
        self._start(
            context,
            _native.checkpoint_open,
            None if location is None else c_location(location),
            _native.CHECKPOINT_READ_ONLY * bool(read_only),
            as_count("keep", keep),
            as_size("slack", slack),
            milliseconds("silence", silence, 31),
        )

    @classmethod
    def connect(cls, context: Context, address: str) -> Checkpointer:
        """Use a standby's log. The first commit connects, and from then on heartbeats go out."""
        made = cls.__new__(cls)
        made._start(context, _native.checkpoint_connect, c_string("address", address or ""))
        return made

    def add(
        self,
        name: str | Tensors,
        region: Region | None = None,
        tracking: Literal["opaque", "paged", "immutable"] = "opaque",
        page_size: Amount = _PAGE_SIZE,
    ) -> None:
        """Include a region, which cannot be closed until the checkpointer is.

        In place of the name and the region it takes named tensors, such as a state_dict(). The
        log then has the dtype and the shape of each, which restore() checks.
        """
        if tracking not in _TRACKING:
            raise invalid(f"there is no tracking {tracking!r}; use one of {', '.join(_TRACKING)}")
        options = _TRACKING[tracking], as_size("page_size", page_size, 32)
        if region is None and not isinstance(name, str):
            self._add_tensors(name, options)
        elif isinstance(region, Region):
            self._add([name], name, region, options)
        else:
            raise invalid(
                "region must be a netpath.Region; make one with Context.register(), or pass "
                "named tensors alone, as in add(model, tracking=...)"
            )

    def mark(self, name: str, pages: ArrayLike) -> None:
        """Say which pages of a paged region have changed."""
        if not isinstance(name, str) or name not in self._numbers:
            raise invalid(f"no region {name!r} was added")
        numbers = integers("pages", pages).tobytes()
        self._service.call(_native.checkpoint_mark, self._numbers[name], numbers)

    def commit(self, epoch: int, *, after: object = _streams.CURRENT) -> Checkpoint:
        """Take a checkpoint of all regions.

        It first waits for ``after``: by default the current CUDA stream; see Peer.write().
        ReplacedError means that another has taken over from this primary, which should stop.
        """
        number = unsigned("epoch", epoch)
        self._check_unmoved()
        # A change may have been marked under the other's name.
        for each, count in self._pages.items():
            if each.overlaps:
                self.mark(each.names[0], range(count))
        if staged := [each for each in self._tensors if each.staging is not None]:
            self._service.follow(after, self._regions)
            for each in staged:
                each.stage()
            after = _streams.CURRENT
        return self._move(_native.checkpoint_commit, number, after)

    def restore(self, epoch: int | None = None, *, after: object = _streams.CURRENT) -> Checkpoint:
        """Bring the regions back to a checkpoint, by default the newest. A standby takes over.

        It first waits for ``after``, as commit() does.
        """
        for region in self._regions:
            region._check_writable()
        for each in self._tensors:
            each.register(self._context, writable=True)
        self._check_unmoved()
        self._check_ties(epoch)
        try:
            restored = self._move(_native.checkpoint_restore, _epoch(epoch), after)
        except ArgumentError:
            self._check_tensors(epoch)
            raise
        if problems := unstage(self._tensors):
            raise two_values("the checkpoint", problems)
        return restored

    def verify(self, epoch: int | None = None) -> None:
        """Raise ChecksumError unless restoring that checkpoint would work."""
        self._service.call(_native.checkpoint_verify, _epoch(epoch))

    def compact(self) -> None:
        """Fold all but the newest checkpoints into a full copy now."""
        self._service.call(_native.checkpoint_compact)

    def checkpoints(self) -> list[Checkpoint]:
        """Those in the log, by rising epoch."""
        found: list[Checkpoint] = []
        with contextlib.suppress(NotFoundError):
            while True:
                start = found[-1].epoch + 1 if found else 0
                found.append(Checkpoint(*self._service.call(_native.checkpoint_get_next, start)))
        return found

    def regions(self, epoch: int | None = None) -> list[SavedRegion]:
        """The regions of a checkpoint, by default the newest."""
        found: list[SavedRegion] = []
        while True:
            try:
                name, length, tracking, page_size = self._service.call(
                    _native.checkpoint_get_region, _epoch(epoch), len(found)
                )
            except NotFoundError:
                if not found:
                    raise
                return found
            found.append(SavedRegion(name, length, list(_TRACKING)[tracking], page_size))

    def serve(self, address: str) -> int:
        """Be a standby, in place of the context's listen(). Returns the port."""
        return self._service.call(_native.checkpoint_serve, c_string("address", address or ""))

    def wait(self, timeout: Duration | None = None) -> Error:
        """On a standby, wait until the primary is gone. Returns why, without raising it."""
        deadline = math.inf if timeout is None else deadline_of(timeout)
        while True:
            left = math.ceil(max(0, min((deadline - time.monotonic()) * 1000, SLICE_MS)))
            if cause := self._service.call(_native.checkpoint_wait, left):
                return from_library(*cause)
            if not left:
                raise WaitTimeoutError(
                    errno.ETIMEDOUT, f"waited {as_seconds(timeout):g} s for a primary to go"
                )

    def close(self) -> None:
        """Wait for the calls in progress, and let go of the regions."""
        self._service.close()
        close_all(self._tensors)
        self._tensors.clear()
        self._sources.clear()
        self._pages.clear()

    def __repr__(self) -> str:
        state = "closed " if self._service.closed else ""
        return f"<{state}netpath.Checkpointer of {len(self._regions)} regions>"

    def _start(self, context: Context, create: Callable[..., int], *arguments: object) -> None:
        if not isinstance(context, Context):
            raise invalid("a checkpointer's first argument is its netpath.Context")
        self._context = context
        self._numbers: dict[str, int] = {}
        self._regions: list[Region] = []
        self._tensors: list[Local] = []
        self._sources: list[Tensors] = []  # modules and mappings
        self._pages: dict[Local, int] = {}  # of the paged tensors
        self._service = Service(
            context._engine, "checkpointer", _native.checkpoint_close, create, *arguments
        )

    def _add(
        self, names: Sequence[str], label: str, region: Region, options: tuple[int, int]
    ) -> None:
        def add(handle: int) -> None:
            number = _native.checkpoint_add(
                handle, c_string("name", label), region._handle, *options
            )
            self._numbers |= dict.fromkeys(names, number)
            self._regions.append(region)
            region._checkpointers.append(self._service)

        self._service.call(add, regions=[region])

    def _add_tensors(self, source: Tensors, options: tuple[int, int]) -> None:
        """What can be foreseen is refused before any is added."""
        named = pairs_of(source)
        tensors, order = locals_of(named), {name: at for at, name in enumerate(named)}
        if hasattr(source, "named_parameters"):
            ours, again = _identities(tensors), _identities(locals_of(source))
            if copies := [name for name in ours if again.get(name) != ours[name]]:
                raise invalid(
                    f"state_dict() has only a copy of {copies[0]!r}, which would go stale; add a "
                    "mapping without it, or use fully_shard() in place of FullyShardedDataParallel"
                )
        # Of tied names, named_parameters() has the one that state_dict() has first.
        for each in tensors:
            each.names.sort(key=order.__getitem__)
        if len(self._regions) + len(tensors) > _native.CHECKPOINT_MAX_REGIONS:
            raise invalid(
                f"{len(tensors)} tensors exceed a checkpointer's {_native.CHECKPOINT_MAX_REGIONS} "
                "regions; spread them over several"
            )
        for each in tensors:
            if not self._numbers.keys().isdisjoint(each.names):
                raise invalid(
                    f"{each.names[0]!r} was added before; give it another name, as a ModuleDict "
                    "does for several modules"
                )
            if len(_label(each)) > _native.CHECKPOINT_MAX_NAME:
                raise invalid(
                    f"{_label(each)!r} exceeds {_native.CHECKPOINT_MAX_NAME} characters; shorten it"
                )
        mark_overlaps([*self._tensors, *tensors])
        try:
            for each in tensors:
                each.register(self._context, writable=False)
            for each in tensors:
                self._add(each.names, _label(each), each.region, options)
                self._tensors.append(each)
                if options[0] == _native.CHECKPOINT_PAGED:
                    self._pages[each] = -(-each.shard.length // (options[1] or _PAGE_SIZE))
        finally:
            close_all(each for each in tensors if each.names[0] not in self._numbers)
        if not isinstance(source, Iterator):
            self._sources.append(source)

    def _check_unmoved(self) -> None:
        """A name's new tensor would never be saved."""
        added = _identities(self._tensors)
        for source in self._sources:
            for name, identity in _identities(locals_of(source) if source else ()).items():
                if name not in self._numbers:
                    raise MovedError(errno.ESTALE, f"{name!r} has come since add(); add it too")
                if added.get(name, identity) != identity:
                    raise MovedError(
                        errno.ESTALE,
                        f"{name!r} is no longer the tensor that was added; change it in place, "
                        "or add the tensors to a new checkpointer",
                    )

    def _check_ties(self, epoch: int | None) -> None:
        """The library would skip the second name's region, which may have another value."""
        if not (tied := [each.names for each in self._tensors if len(each.names) > 1]):
            return
        saved: set[str] = set()
        # Only the library's restore() stops a standby that has no checkpoint yet.
        with contextlib.suppress(NotFoundError):
            saved = {each.name.rpartition(" ")[0] for each in self.regions(epoch)}
        groups = ([name for name in names if _escaped(name) in saved] for names in tied)
        if problems := [one_tensor(names) for names in groups if len(names) > 1]:
            fix = "Untie them, or add only the name that is to be restored"
            raise mismatch("the checkpoint has two tensors", problems, fix)

    def _check_tensors(self, epoch: int | None) -> None:
        """The library has refused to restore, but knows only that a label is missing."""
        labels = {each.name for each in self.regions(epoch)} if self._tensors else set()
        saved = dict(label.rpartition(" ")[::2] for label in labels)
        problems = []
        for each in self._tensors:
            name, _, shard = _label(each).rpartition(" ")
            if _label(each) not in labels:
                problems.append(f"{name!r} is {saved.get(name, 'missing')} there and {shard} here")
        if problems:
            fix = "Add the tensors as they were saved"
            raise mismatch("the checkpoint differs", problems, fix) from None

    def _move(
        self, function: Callable[[int, int], _native._Checkpoint], epoch: int, after: object
    ) -> Checkpoint:
        regions = list(self._regions)
        self._service.follow(after, regions)
        return Checkpoint(*self._service.call(function, epoch, regions=regions))


def _identities(tensors: Iterable[Local]) -> dict[str, object]:
    """An empty tensor has no place to keep."""
    return {name: (at.shard, at.shard.length and at.place) for at in tensors for name in at.names}


def _label(tensor: Local) -> str:
    """The name of its region. This is stored, and so must never change."""
    return f"{_escaped(tensor.names[0])} {tensor.shard}"


def _escaped(name: str) -> str:
    return name.encode("unicode_escape").decode()


def _epoch(epoch: int | None) -> int:
    return _native.CHECKPOINT_LATEST if epoch is None else unsigned("epoch", epoch)
