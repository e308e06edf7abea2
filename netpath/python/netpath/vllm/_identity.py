# SPDX-License-Identifier: MIT
"""What the scheduler knows of the weights and adapters that the workers compute with.

When something may have changed them, the next plan carries the event to the workers, and no
request starts until they have reported. They also report each adapter that they load, which vLLM
does whenever a step needs one. So a report always comes with the first step of a changed model.
"""

from __future__ import annotations

import collections
import contextlib
import hashlib
import os
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from ._plan import Checksums, ModelEvent, Report
from ._tasks import logger

_ADAPTER_FILES = ("config.json", "model.safetensors", "model.bin", "model.pt")
_MAX_FILES = 4096
_UNREADABLE = secrets.token_hex(16)
_file_digests: dict[tuple[int, ...], str] = {}


def _digest(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def weights_digest(ranks: Sequence[Checksums]) -> str:
    """Pieces that ranks have in common count once. If those differ, the ranks' order counts."""
    pieces = collections.defaultdict(list)
    for checksums in ranks:
        for place, value in checksums.items():
            pieces[place].append(value)
    totals: collections.Counter[str] = collections.Counter()
    unplaced = []
    for place, values in sorted(pieces.items()):
        if len(set(values)) == 1:
            totals[place[0]] = (totals[place[0]] + values[0]) % (1 << 64)
        else:
            unplaced.append((place, values))
    if unplaced:
        logger.info("the model's identity depends on how %s is split", unplaced[0][0][0])
    return _digest([list(totals.items()), unplaced])


def adapter_digest(folder: str) -> str:
    """Of the files that vLLM reads. Each is read again only when it has changed."""
    files = {}
    try:
        for name in _ADAPTER_FILES:
            with contextlib.suppress(FileNotFoundError):
                files[name] = _file_digest(os.path.join(folder, f"adapter_{name}"))
    except OSError:
        return _UNREADABLE
    return _digest(files) if len(files) > 1 else _UNREADABLE


def _file_digest(path: str) -> str:
    with open(path, "rb") as file:
        stat = os.fstat(file.fileno())
        stamp = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if stamp not in _file_digests:
            state = hashlib.sha256()
            while chunk := file.read(1 << 20):
                state.update(chunk)
            if len(_file_digests) >= _MAX_FILES:
                _file_digests.clear()
            _file_digests[stamp] = state.hexdigest()
    return _file_digests[stamp]


class Identity:
    """``resets`` counts those of the connector's cache since the weights last changed."""

    def __init__(self) -> None:
        self.weights = ""
        self.resets = 0
        self.going_to_sleep = False
        self.asleep = False  # the weights may be unmapped, so nobody can measure them
        self._resident: dict[int, str] = {}
        self._event = ModelEvent.NONE
        self._unanswered = 0

    @property
    def stale(self) -> bool:
        return bool(self._event or self._unanswered)

    def invalidate(self, event: ModelEvent) -> None:
        self._event = max(self._event, event)

    def take_event(self) -> ModelEvent:
        if self.asleep:
            return ModelEvent.NONE
        event, self._event = self._event, ModelEvent.NONE
        self._unanswered += bool(event)
        return event

    def apply_reports(self, reports: Sequence[Report]) -> dict[int, str]:
        """Takes one step's reports, by rank. Returns the adapters that were loaded."""
        self._unanswered -= bool(reports[0].answers)
        if reports[0].weights:
            weights = weights_digest([each for report in reports for each in report.weights])
            if weights != self.weights:
                logger.info("the identity of the weights is %s", weights)
                self.weights, self.resets = weights, 0
        loaded = {}
        for adapter in {adapter for report in reports for adapter in report.loaded}:
            digests = {report.loaded.get(adapter, "") for report in reports}
            loaded[adapter] = digests.pop() if len(digests) == 1 else secrets.token_hex(16)
        known = self._resident | loaded
        self._resident = {each: known[each] for each in reports[0].resident & known.keys()}
        return loaded

    def adapter(self, lora: Any, find_folder: Callable[[], str]) -> str:
        """The digest of what the workers have for a LoRARequest, or will load for it."""
        if lora.lora_int_id in self._resident and not lora.load_inplace:
            return self._resident[lora.lora_int_id]
        return adapter_digest(find_folder())
