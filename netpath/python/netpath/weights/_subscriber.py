# SPDX-License-Identifier: MIT
from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import math
import struct
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from .. import _native, _streams
from .._arguments import Amount, Duration, as_count, as_seconds, c_string, deadline_of
from .._calls import SLICE_MS
from .._closing import Closing
from .._context import Context
from .._errors import ClosedError, Error, MovedError, PeerLostError, WaitTimeoutError, invalid
from .._plan import Plan, allocate, handles
from .._service import Service
from .._tensors import Local, Tensors, close_all, destination_of, locals_of
from . import _manifest, _members
from ._manifest import Offer
from ._publisher import one_at_a_time

_RECEIPT = struct.Struct("NQQII")  # struct netpath_receipt


@dataclasses.dataclass(frozen=True)
class Received:
    """A version that has arrived whole, in ``tensors``.

    ``relayed_bytes`` of its ``bytes`` came from other subscribers. With strict=False, ``missing``
    are the names that it lacks, and ``unexpected`` those that were not taken.
    """

    version: int
    tensors: dict[str, Any] = dataclasses.field(repr=False)
    bytes: int
    relayed_bytes: int
    delta: bool
    seconds: float
    missing: list[str]
    unexpected: list[str]


class Subscriber(Closing):
    """Listens at ``address``, in place of the context's listen(), until either is closed.

    With a ``group`` of torch.distributed, each rank of that now makes a Publisher or a Subscriber.
    """

    def __init__(self, context: Context, address: str, *, group: Any = None) -> None:
        if not isinstance(context, Context):
            raise invalid("a subscriber's first argument is its netpath.Context")
        self._context = context
        self._lock = threading.Lock()
        self._version: int | None = None
        self._offers: dict[tuple[int, int], Offer] = {}  # the latest of each part, oldest first
        self._taken: list[int] = []  # the offers of that version
        self._refused: object = None  # offers and tensors that are not tried together again
        self._planned: tuple[object, Plan] | None = None
        self._held: list[Local] = []  # the library relays from their regions
        self._service = Service(
            context._engine,
            "subscriber",
            _native.subscriber_destroy,
            _native.subscriber_create,
            c_string("address", address or ""),
        )
        self._stop_relaying = functools.partial(_stop_relaying, self._service)
        if group is not None:
            with contextlib.ExitStack() as on_failure:
                on_failure.push(self)
                _members.gather(group, self.address)
                on_failure.pop_all()

    @property
    def address(self) -> str:
        """Where publishers reach it, with the port that was picked for 0."""
        return self._context.addresses()[0]

    @property
    def version(self) -> int | None:
        """That of the last receive(); None before it, and while the tensors hold a mix."""
        return self._version

    def receive(
        self,
        tensors: Tensors | None = None,
        version: Amount = 0,
        *,
        timeout: Duration | None = None,
        strict: bool = True,
        device: object = None,
        after: object = _streams.CURRENT,
    ) -> Received:
        """Wait for a new version, at least ``version``, and receive it in place into ``tensors``.

        Without ``tensors`` it makes PyTorch tensors on ``device``, by default the context's.
        ``timeout`` bounds only the wait for a publisher to begin. Without ``strict``, it takes
        the names that both ends have. It first waits for ``after``; see Peer.write().
        """
        deadline = math.inf if timeout is None else deadline_of(timeout)
        lowest = as_count("version", version, 63)
        named, deliver = (None, lambda: None) if tensors is None else destination_of(tensors)
        ours = None if named is None else locals_of(named)
        layout = [(each.names, each.shard) for each in ours or ()], strict
        with one_at_a_time(self._lock, "receive"):
            while offers := self._await_offers(lowest, layout, deadline):
                ids = [offer.id for offer in offers]
                try:
                    if received := self._take(offers, named, deliver, ours, layout, device, after):
                        self._answer(ids, None)
                        return received
                except BaseException as error:
                    self._refused = (ids, layout) if isinstance(error, Exception) else None
                    self._answer(ids, getattr(error, "strerror", None) or repr(error))
                    raise
                self._refused = ids, layout
                self._answer(ids, "it came too late")
        raise WaitTimeoutError(errno.ETIMEDOUT, self._explain_wait(timeout))

    def release(self) -> None:
        """Stop relaying the last version, and let go of its tensors. The next comes in full."""
        with one_at_a_time(self._lock, "receive"):
            self._stop_relaying()
            self._hold([])

    def close(self) -> None:
        """Stop listening, and let go of the tensors. A receive() that waits raises ClosedError."""
        self._service.close()
        self._hold([])

    def __repr__(self) -> str:
        state = "closed " if self._service.closed else ""
        return f"<{state}netpath.Subscriber with version {self._version}>"

    def _await_offers(self, lowest: int, layout: object, deadline: float) -> list[Offer]:
        """All parts of the version that was offered last; none once ``deadline`` has passed."""
        left = 0
        while True:
            if news := self._service.call(_native.subscriber_poll, left):
                self._note(*news)
                left = 0
                continue
            offers = self._latest_offers()
            if offers and len(offers) == offers[0].parts and offers[0].version >= lowest:
                if ([offer.id for offer in offers], layout) != self._refused:
                    return offers
            left = math.ceil(max(0, min((deadline - time.monotonic()) * 1000, SLICE_MS)))
            if not left:
                return []

    def _note(self, number: int, description: bytes) -> None:
        if number in self._taken:  # our answer was lost with a connection
            self._answer([number], None)
            return
        try:
            offer = _manifest.parse_offer(number, description)
        except Error as error:
            self._answer([number], error.strerror)
            raise
        self._refused = None
        self._offers.pop((offer.part, offer.parts), None)
        self._offers[offer.part, offer.parts] = offer

    def _latest_offers(self) -> list[Offer]:
        offers = list(self._offers.values())
        alike = (
            each
            for each in offers
            if (each.version, each.parts) == (offers[-1].version, offers[-1].parts)
        )
        return sorted(alike, key=lambda each: each.part)

    def _explain_wait(self, timeout: Duration | None) -> str:
        waited, offers = f"waited {as_seconds(timeout):g} s for", self._latest_offers()
        if offers and len(offers) < offers[0].parts:
            return (
                f"{waited} version {offers[0].version}, which only {len(offers)} of "
                f"{offers[0].parts} ranks have published; each must call publish()"
            )
        return f"{waited} a new version"

    def _answer(self, offers: Sequence[int], refusal: str | None) -> None:
        text = refusal and refusal.encode(errors="replace").replace(b"\0", b"?")
        with contextlib.suppress(ClosedError):
            ids = struct.pack(f"{len(offers)}Q", *offers)
            self._service.call(_native.subscriber_answer, ids, text)

    def _plan(self, offers: Sequence[Offer], ours: Sequence[Local], strict: bool) -> Plan:
        key = (
            [offer.tensors for offer in offers],
            [(each.names, each.shard) for each in ours],
            strict,
        )
        if not self._planned or self._planned[0] != key:
            self._planned = key, Plan("the version", _manifest.catalog_of(offers), ours, strict)
        return self._planned[1]

    def _take(
        self,
        offers: Sequence[Offer],
        named: dict[str, Any] | None,
        deliver: Callable[[], object],
        ours: Sequence[Local] | None,
        layout: tuple[object, bool],
        device: object,
        after: object,
    ) -> Received | None:
        """None if the offers had lapsed, and nothing was touched."""
        started, version = time.monotonic(), offers[0].version
        if named is None or ours is None:
            named = allocate(_manifest.catalog_of(offers), device or self._context._device())
            ours = locals_of(named)
        plan = self._plan(offers, ours, layout[1])
        targets = plan.targets(ours)
        earlier = {(tuple(each.names), each.shard): each for each in self._held}
        receipt = bytearray(_RECEIPT.size)
        try:
            for each in targets:
                if before := earlier.get((tuple(each.names), each.shard)):
                    each.take_over(before)
                each.register(self._context, writable=True)
            self._fetch(offers, plan, targets, receipt, after)
            plan.finish(targets)
            deliver()
        except BaseException as error:
            touched = _RECEIPT.unpack(receipt)[4]
            if touched:
                self._version, self._taken = None, []
            self._stop_relaying()
            self._hold([])
            close_all(targets)
            lapsed = getattr(error, "errno", 0) == errno.ESTALE and not isinstance(
                error, MovedError
            )
            if not lapsed and not isinstance(error, PeerLostError):
                raise
            if not touched:
                return None
            raise PeerLostError(
                errno.ECONNRESET,
                f"version {version} is incomplete: {error.strerror}. "  # type: ignore[attr-defined]
                "The tensors hold a mix until a receive() has succeeded",
            ) from None
        self._hold(targets)
        self._version, self._taken = version, [offer.id for offer in offers]
        self._offers.clear()
        _, length, relayed, delta, _ = _RECEIPT.unpack(receipt)
        seconds, left_out = time.monotonic() - started, (plan.missing[:], plan.unexpected[:])
        return Received(version, named, length, relayed, bool(delta), seconds, *left_out)

    def _fetch(
        self,
        offers: Sequence[Offer],
        plan: Plan,
        targets: Sequence[Local],
        receipt: bytearray,
        after: object,
    ) -> None:
        regions = [each.region for each in targets]
        orders = [
            (offer.id, plan.picks[origin].tobytes() if origin in plan.picks else b"")
            for origin, offer in enumerate(offers)
        ]
        self._service.follow(after, regions)
        self._service.call(
            _native.subscriber_receive, handles(regions), orders, receipt, regions=regions
        )

    def _hold(self, tensors: list[Local]) -> None:
        """The library has already let go of the earlier ones."""
        earlier, self._held = self._held, tensors
        for each in earlier:
            if each._region:
                each._region._relays.discard(self._stop_relaying)
        for each in tensors:
            each.region._relays.add(self._stop_relaying)
        close_all(earlier)


def _stop_relaying(service: Service) -> None:
    with contextlib.suppress(ClosedError):
        service.call(_native.subscriber_release)
