# SPDX-License-Identifier: MIT
"""vLLM's interface, in terms of the Planner and the Worker."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from vllm.distributed import get_pp_group, get_tp_group
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorRole,
    KVConnectorTransferResults,
    KVConnectorWorkerMetadata,
    SupportsHMA,
)
from vllm.utils.network_utils import get_ip
from vllm.v1.metrics.cache_hit_source import CacheHitSource
from vllm.v1.request import RequestStatus

from . import _layers, _model, _plugin
from ._cache import Cache, Place
from ._engine import BlockIds
from ._metrics import Metrics, Stats
from ._plan import Plan, Progress, Report, WorkerInfo
from ._planner import Planner
from ._progress import Records, no_records
from ._scheduler import Scheduler, unsupported
from ._settings import Settings
from ._worker import Worker

_COMPLETED = (RequestStatus.FINISHED_STOPPED, RequestStatus.FINISHED_LENGTH_CAPPED)
_SOURCES = {"prefiller": CacheHitSource.P2P, "store": CacheHitSource.DISK}


@dataclass
class _Step(KVConnectorMetadata):
    plan: Plan


@dataclass
class _Handshake(KVConnectorHandshakeMetadata):
    info: WorkerInfo
    report: Report


@dataclass
class _News(KVConnectorWorkerMetadata):
    """From the workers that have any, in their order."""

    reports: list[Report]
    progress: list[Progress]

    def aggregate(self, other: _News) -> _News:
        return _News(self.reports + other.reports, self.progress + other.progress)


class NetpathConnector(KVConnectorBase_V1, SupportsHMA):
    """Disaggregated prefill, and prefix reuse from netpath's stores."""

    _planner: Planner  # in the scheduler
    _scheduler: Scheduler  # likewise
    _worker: Worker  # in a worker, once it has its caches
    _monitor: _model.ModelMonitor  # likewise

    def __init__(self, vllm_config: Any, role: KVConnectorRole, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        config = vllm_config.kv_transfer_config
        self._settings = Settings.parse(config.kv_connector_extra_config)
        for kind in ("decode", "prefill"):
            if getattr(vllm_config.parallel_config, f"{kind}_context_parallel_size") > 1:
                raise unsupported(f"--{kind}-context-parallel-size", "split the model otherwise")
        # No load is sure to succeed, and none is needed. The scheduler reads this after us.
        config.kv_load_failure_policy = "recompute"
        self._side: Planner | Worker | None = None
        self._gpu: Any = None
        self._progress: list[Progress] = []

    @classmethod
    def get_required_kvcache_layout(cls, vllm_config: Any) -> str | None:
        """With heads before tokens, the part of a page that another rank needs is one range."""
        model = vllm_config.model_config
        return None if model is None or model.use_mla else "LBHNC"

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> Any:
        """Only newer versions ask, and have the class."""
        from vllm.config.kv_transfer import KVCacheAccess

        return KVCacheAccess.REGISTERS

    @classmethod
    def supports_lookahead_block_hashes(cls, kv_transfer_config: Any) -> bool:
        """A block's key covers no token beyond its end."""
        return False

    def shutdown(self) -> None:
        if self._side:
            self._side.close()

    # The scheduler

    def bind_kv_cache_manager(self, kv_cache_manager: Any) -> None:
        super().bind_kv_cache_manager(kv_cache_manager)
        self._scheduler = Scheduler(self._vllm_config, kv_cache_manager)
        has_state = any(group.kind == "state" for group in self._scheduler.groups)
        if self._settings.stores and has_state and not kv_cache_manager.enable_caching:
            raise unsupported(
                "stores for state-space layers of which vLLM keeps no checkpoints",
                "use --enable-prefix-caching, or leave the stores out",
            )

    def set_xfer_handshake_metadata_pp_aware(
        self, metadata: Mapping[tuple[int, int], _Handshake]
    ) -> None:
        workers = [metadata[place] for place in sorted(metadata)]
        infos, reports = [each.info for each in workers], [each.report for each in workers]
        self._side = self._planner = Planner(self._settings, self._scheduler, infos, reports)
        _plugin.watch_engine(self._planner)

    def update_connector_output(self, connector_output: Any) -> None:
        if news := connector_output.kv_connector_worker_meta:
            if news.reports:
                self._planner.apply_reports(news.reports)
            for progress in news.progress:
                self._planner.apply_progress(progress)
        received = connector_output.finished_recving or ()
        self._planner.received(received, connector_output.failed_recving)

    def has_pending_push_work(self) -> bool:
        """This keeps the engine stepping. A pause waits for it, or it could not reset the cache."""
        return self._planner.is_busy()

    def has_pending_block_frees(self) -> bool:
        return self._planner.outgoing.will_free()

    def take_events(self) -> list[Any]:
        return self._planner.take_events()

    def on_new_request(self, request: Any) -> None:
        self._planner.add(request)

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        tokens = self._planner.match(request, num_computed_tokens)
        return tokens, bool(tokens)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        block_ids = blocks.get_block_ids() if num_external_tokens else []
        self._planner.allocated(request, block_ids, num_external_tokens)

    def get_external_cache_hit_sources(
        self, request: Any, num_external_tokens: int
    ) -> dict[CacheHitSource, int]:
        source = _SOURCES.get(self._planner.source(request))
        return {source: num_external_tokens} if source and num_external_tokens else {}

    def build_connector_meta(self, scheduler_output: Any) -> _Step:
        self._planner.scheduled(
            scheduler_output.preempted_req_ids or (),
            scheduler_output.num_scheduled_tokens,
            scheduler_output.kv_connector_block_state.boundary_state_offloads,
        )
        return _Step(self._planner.take_plan())

    def request_finished_all_groups(
        self, request: Any, block_ids: BlockIds
    ) -> tuple[bool, dict[str, Any] | None]:
        """vLLM can free the request at once, since the planner pins the blocks that it needs."""
        if request.status == RequestStatus.FINISHED_ERROR:
            block_ids = []
        return False, self._planner.finish(request, block_ids, request.status in _COMPLETED)

    def request_finished(
        self, request: Any, block_ids: list[int]
    ) -> tuple[bool, dict[str, Any] | None]:
        """From a MultiConnector whose other connectors take only one group."""
        return self.request_finished_all_groups(request, [block_ids])

    def reset_cache(self) -> bool:
        self._planner.reset()
        return True

    # The workers

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        config, settings = self._vllm_config, self._settings
        device = max(kv_caches.values(), key=lambda layer: layer.numel()).device
        self._gpu = device if device.type == "cuda" else None
        pp, tp = get_pp_group(), get_tp_group()
        place = Place(pp.rank_in_group, pp.world_size, tp.rank_in_group, tp.world_size)
        stage = config.parallel_config.data_parallel_index * place.stages + place.stage
        worker = stage * place.ranks + place.rank
        self._monitor = _model.ModelMonitor(config)
        cache = Cache(
            settings.create_context(f"cuda:{device.index}" if self._gpu else "host", worker),
            _layers.describe(config, self._kv_cache_config, kv_caches),
            _model.configuration(config) | {"model_id": settings.model_id},
            place,
            groups=len(self._kv_cache_config.kv_cache_groups),
            block_count=self._kv_cache_config.num_blocks,
        )
        listen = None
        if self._kv_transfer_config.is_kv_producer:
            listen = settings.listen_address(worker, get_ip)
        label = settings.model_id or config.model_config.served_model_name
        self._side = self._worker = Worker(cache, settings, listen, label)
        _plugin.watch_sleep(self.unregister_kv_caches, self.restore_kv_caches)

    def unregister_kv_caches(self) -> None:
        if self._side:
            self._worker.cache.unregister()

    def restore_kv_caches(self) -> None:
        if self._side:
            self._worker.cache.register()

    def get_handshake_metadata(self) -> _Handshake:
        return _Handshake(self._worker.info, Report(weights=self._monitor.first_weights))

    def bind_connector_metadata(self, connector_metadata: _Step) -> None:
        """All starts here, before the forward pass: start_load_kv() comes only after it."""
        super().bind_connector_metadata(connector_metadata)
        plan, after = connector_metadata.plan, None
        self._worker.prepare(plan, _all_gather)
        if self._gpu and (plan.reads or plan.loads or plan.saves):
            # Kernels of earlier steps can still be using the blocks.
            after = torch.cuda.current_stream(self._gpu).record_event()
        if plan:
            self._worker.carry_out(plan, after)
        if plan.event:
            self._monitor.check(plan.event)

    def build_connector_worker_meta(self) -> _News | None:
        report, progress, self._progress = self._monitor.take_report(), self._progress, []
        return _News([report] if report else [], progress) if report or progress else None

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        """Like the next three, this is for connectors that the forward pass waits for."""

    def wait_for_layer_load(self, layer_name: str) -> None:
        pass

    def save_kv_layer(
        self, layer_name: str, kv_layer: torch.Tensor, attn_metadata: Any, **kwargs: Any
    ) -> None:
        pass

    def wait_for_save(self) -> None:
        pass

    def get_transfer_results(self, finished_req_ids: set[str]) -> KVConnectorTransferResults:
        progress = self._worker.take_progress()
        if progress.jobs or progress.fetched or progress.partial:
            self._progress.append(progress)
        return KVConnectorTransferResults(
            finished_recving=progress.received, failed_recving=progress.failed
        )

    # Statistics

    def get_kv_connector_stats(self) -> Stats | None:
        stats = Stats(self._side.progress.take_records() if self._side else no_records())
        return None if stats.is_empty() else stats

    @classmethod
    def build_kv_connector_stats(cls, data: Records | None = None) -> Stats:
        return Stats(data or no_records())

    @classmethod
    def build_prom_metrics(
        cls, vllm_config: Any, metric_types: Any, labelnames: list[str], per_engine_labelvalues: Any
    ) -> Metrics:
        return Metrics(vllm_config, metric_types, labelnames, per_engine_labelvalues)


def _all_gather(blocks: torch.Tensor) -> torch.Tensor:
    """Not every device's collective takes bytes."""
    gathered = get_tp_group().all_gather(blocks.flatten(1).view(torch.float16), 0)
    return gathered.view(torch.uint8).unflatten(1, blocks.shape[1:])
