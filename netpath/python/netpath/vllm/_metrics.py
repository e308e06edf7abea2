# SPDX-License-Identifier: MIT
"""A ProgressTracker's records, for vLLM's log and for Prometheus."""

from __future__ import annotations

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

from ._progress import Records, no_records, summarise

_BUCKETS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10]


class Stats(KVConnectorStats):
    data: Records

    def reset(self) -> None:
        self.data = no_records()

    def aggregate(self, other: Stats) -> Stats:
        for name, rows in other.data.items():
            self.data[name].extend(rows)
        return self

    def reduce(self) -> dict[str, int | float]:
        return summarise(self.data)

    def is_empty(self) -> bool:
        return not any(self.data.values())


class Metrics(KVConnectorPromMetrics):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        labels = [*self._labelnames, "operation", "path"]
        self._bytes = self._counter_cls("vllm:netpath_bytes", "Bytes of KV moved.", labels)
        self._bounced = self._counter_cls(
            "vllm:netpath_bounced_bytes", "Those of them that passed through host memory.", labels
        )
        self._seconds = self._histogram_cls(
            "vllm:netpath_transfer_seconds",
            "The time that one rank took for one request's blocks.",
            labels,
            buckets=_BUCKETS,
        )
        self._traffic = self._counter_cls(
            "vllm:netpath_traffic_bytes",
            "All payload of the ranks, with peers and stores.",
            [*self._labelnames, "counter"],
        )
        self._failures = self._counter_cls(
            "vllm:netpath_failures", "Failures, by what failed.", [*self._labelnames, "kind"]
        )

    def observe(self, transfer_stats_data: Records, engine_idx: int = 0) -> None:
        engine = self.per_engine_labelvalues[engine_idx]
        for operation, path, moved, bounced, seconds in transfer_stats_data["transfers"]:
            self._bytes.labels(*engine, operation, path).inc(moved)
            self._seconds.labels(*engine, operation, path).observe(seconds)
            if bounced is not None:
                self._bounced.labels(*engine, operation, path).inc(bounced)
        for counter, moved in transfer_stats_data["traffic"]:
            self._traffic.labels(*engine, counter).inc(moved)
        for kind in transfer_stats_data["failures"]:
            self._failures.labels(*engine, kind).inc()
