# SPDX-License-Identifier: MIT
"""One end of a transfer, in each of the engines that can move a given list of blocks."""

from abc import ABC, abstractmethod
from typing import Any

from link import Link
from workloads import Words, Workload


class Engine(ABC):
    """The target makes an offer, with which the initiator connects. Neither is ever closed."""

    # An end that uses a CPU while idle is stopped between its turns.
    spins = False

    def __init__(self, workload: Workload, memory: Words, link: Link, *, initiator: bool) -> None:
        self.link = link
        self.host = link.initiator_host if initiator else link.target_host
        self.workload = workload
        self.memory = memory
        self.initiator = initiator
        self.ids = workload.ids(initiator=initiator)
        self.remote_ids = workload.ids(initiator=not initiator)
        self.open()

    @abstractmethod
    def open(self) -> None:
        """Register the memory."""

    @abstractmethod
    def offer(self) -> Any: ...

    @abstractmethod
    def connect(self, offer: Any) -> None: ...

    @abstractmethod
    def move(self) -> None:
        """Do one transfer, and return when it is complete."""

    def publish(self) -> None:  # noqa: B027
        """The source's memory has changed; for an engine that serves a copy of it."""

    def collect(self) -> None:  # noqa: B027
        """Bring what has arrived into the destination's memory, if it went elsewhere."""
