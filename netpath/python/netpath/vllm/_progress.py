# SPDX-License-Identifier: MIT
"""What a worker's threads have done, until vLLM asks."""

import collections
import threading
from collections.abc import Iterable
from typing import Any

from ._plan import Progress

Records = dict[str, Any]


def no_records() -> Records:
    """Plain lists, since vLLM serialises them.

    A transfer is [operation, path, bytes, bounced bytes, seconds], and a store does not tell the
    bounced bytes. Traffic is [counter of a context, bytes]. A failure is its kind.
    """
    return {"transfers": [], "traffic": [], "failures": []}


def summarise(records: Records) -> dict[str, int | float]:
    """For one line of vLLM's log."""
    summary: dict[str, int | float] = {}
    groups = collections.defaultdict(list)
    for operation, path, *numbers in records["transfers"]:
        groups[f"{operation} over {path}"].append(numbers)
    for name, rows in sorted(groups.items()):
        moved, bounced, seconds = zip(*rows, strict=True)
        summary[name] = len(rows)
        summary[f"{name}: bytes"] = sum(moved)
        if None not in bounced:
            summary[f"{name}: bounced bytes"] = sum(bounced)
        summary[f"{name}: mean ms"] = round(1000 * sum(seconds) / len(rows), 2)
        summary[f"{name}: max ms"] = round(1000 * max(seconds), 2)
    for counter, moved in records["traffic"]:
        summary[f"all {counter} bytes"] = summary.get(f"all {counter} bytes", 0) + moved
    return summary | collections.Counter(f"{kind} failures" for kind in records["failures"])


class ProgressTracker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._progress = Progress()
        self._records = no_records()

    def end_job(self, name: str, succeeded: bool) -> None:
        with self._lock:
            self._progress.jobs[name] = succeeded

    def fetched(self, request: str, succeeded: bool) -> None:
        with self._lock:
            self._progress.fetched.add(request)
            if not succeeded:
                self._progress.failed.add(request)

    def read_in_part(self, request: str) -> None:
        with self._lock:
            self._progress.partial.add(request)

    def received(self, requests: Iterable[str]) -> None:
        with self._lock:
            self._progress.received.update(requests)

    def count_transfer(
        self, operation: str, path: str, moved: int, bounced: int | None, seconds: float
    ) -> None:
        with self._lock:
            self._records["transfers"].append([operation, path, moved, bounced, seconds])

    def count_traffic(self, counter: str, moved: int) -> None:
        with self._lock:
            self._records["traffic"].append([counter, moved])

    def count_failure(self, kind: str) -> None:
        with self._lock:
            self._records["failures"].append(kind)

    def take_progress(self) -> Progress:
        with self._lock:
            progress, self._progress = self._progress, Progress()
        return progress

    def take_records(self) -> Records:
        with self._lock:
            records, self._records = self._records, no_records()
        return records
