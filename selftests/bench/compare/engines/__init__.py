# SPDX-License-Identifier: MIT
"""One end of a transfer, in each of the engines that can move a given list of blocks."""

from abc import ABC, abstractmethod
from typing import Any

from workloads import Words, Workload


class Engine(ABC):
    """The target makes an offer, with which the initiator connects. Neither is ever closed."""

    def __init__(self, workload: Workload, memory: Words, *, initiator: bool) -> None:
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
