# SPDX-License-Identifier: MIT
"""What vLLM's connector interface does not offer: the weights, and news of updates and sleep.

vLLM calls install() in each of its processes, before it loads a model. Nothing changes for a
server with neither the connector nor the weight transfer backend.
"""

from __future__ import annotations

import errno
import functools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import UnsupportedError
from ._plan import ModelEvent

if TYPE_CHECKING:
    from ._planner import Planner
    from ._weights import Weights

_ENGINE_CALLS = {
    "add_lora": ModelEvent.ADAPTERS,
    "remove_lora": ModelEvent.ADAPTERS,
    "reset_prefix_cache": ModelEvent.RESET,
    "wake_up": ModelEvent.RESET,
    # reload_weights, weight transfers, apply_model and the methods of worker extensions.
    "collective_rpc": ModelEvent.CALL,
}
_workers: list[tuple[weakref.ref[Any], Weights]] = []
_planners: weakref.WeakSet[Planner] = weakref.WeakSet()


def install() -> None:
    from vllm.distributed.weight_transfer import WeightTransferEngineFactory
    from vllm.v1.engine.core import EngineCore
    from vllm.v1.worker.worker_base import WorkerBase

    WeightTransferEngineFactory.register_engine(
        "netpath", "netpath.vllm._transfer", "NetpathEngine"
    )
    _before(EngineCore, "collective_rpc", _forget_old_kv)
    _after(WorkerBase, "__init__", lambda worker, _: _adopt(worker))


def find_worker() -> tuple[Any, Weights]:
    """vLLM's worker in this process."""
    if not _workers:
        raise UnsupportedError(
            errno.EOPNOTSUPP,
            "vLLM has not loaded netpath's plugin; install netpath with pip, and if VLLM_PLUGINS "
            "is set, add netpath to it",
        )
    worker, weights = _workers[-1]
    return worker(), weights


def watch_sleep(unregister: Callable[[], None], register: Callable[[], None]) -> None:
    """vLLM 0.32 does not tell a connector when the worker unmaps the cache, or maps it again."""

    def before_discard(tags: Sequence[str]) -> None:
        if "kv_cache" in tags:
            unregister()

    def after_waking(_: object, tags: Sequence[str] | None = None) -> None:
        if tags is None or "kv_cache" in tags:
            register()

    worker = find_worker()[0]
    _before(worker, "sleep", lambda *_, **__: unregister())
    _before(worker, "discard", before_discard)
    wake_up = worker.wake_up
    worker.wake_up = lambda *each, **named: after_waking(wake_up(*each, **named), *each, **named)


def watch_engine(planner: Planner) -> None:
    """The engine's calls run on the scheduler's thread, between steps."""
    _hook_engine()
    _planners.add(planner)


@functools.cache
def _hook_engine() -> None:
    from vllm.v1.engine.core import EngineCore
    from vllm.v1.executor.abstract import Executor

    for name in ("sleep", "release_kv_cache_memory"):
        _before(EngineCore, name, lambda *_, **__: _note("going_to_sleep", True))
    _after(EngineCore, "resume_scheduler", lambda *_: _note("going_to_sleep", False))
    for name in ("sleep", "discard", "wake_up"):
        _after(Executor, name, lambda executor, _: _note("asleep", executor.is_sleeping))
    for name, event in _ENGINE_CALLS.items():
        _after(EngineCore, name, functools.partial(_invalidate, event))
    _before(EngineCore, "reset_prefix_cache", _unload)
    _after(EngineCore, "reset_prefix_cache", _withdraw_events)


def _forget_old_kv(engine: Any, method: object = None, *_: object, **__: object) -> None:
    """vLLM leaves it to the trainer to empty its caches. The connector does that by itself."""
    if method == "finish_weight_update" and _takes_updates(engine.vllm_config) and not _planners:
        engine.reset_prefix_cache(reset_running_requests=True, reset_connector=True)


def _invalidate(event: ModelEvent, *_: object) -> None:
    for planner in _planners:
        planner.identity.invalidate(event)


def _withdraw_events(*_: object) -> None:
    """A reset tells routers that all of a server's blocks are gone, the stored ones included."""
    for planner in _planners:
        planner.outgoing.forget()


def _note(flag: str, value: bool) -> None:
    for planner in _planners:
        setattr(planner.identity, flag, value)


def _unload(engine: Any, reset_running_requests: bool = False, *_: object, **__: object) -> None:
    """vLLM preempts the running requests for a reset, but fails on those that have only loaded."""
    scheduler = engine.scheduler
    for planner in _planners if reset_running_requests else ():
        for request in planner.unload():
            if scheduler.requests.get(request.request_id) is request:
                scheduler.kv_cache_manager.free(request)
                request.num_computed_tokens = 0


def _takes_updates(config: Any) -> bool:
    return getattr(config.weight_transfer_config, "backend", None) == "netpath"


def _adopt(worker: Any) -> None:
    # vLLM 0.36 would reload in place. That fails on the CPU, and hides a half-loaded layer.
    if _takes_updates(worker.vllm_config):
        os.environ.setdefault("VLLM_RELOAD_MODE", "layerwise")
    # The name can also be among the settings of a MultiConnector.
    if "NetpathConnector" in repr(getattr(worker, "kv_transfer_config", None)):
        from vllm.model_executor.model_loader.base_loader import BaseModelLoader

        from ._weights import Weights

        weights = Weights()
        _workers.append((weakref.ref(worker), weights))
        _after(
            BaseModelLoader,
            "create_model",
            lambda _, model: weights.watch(model) if model else None,
        )


def _before(owner: object, name: str, notice: Callable[..., object]) -> None:
    """Call notice() with the arguments of a method."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def noticed(*arguments: Any, **options: Any) -> Any:
        notice(*arguments, **options)
        return method(*arguments, **options)

    setattr(owner, name, noticed)


def _after(owner: type, name: str, notice: Callable[[Any, Any], object]) -> None:
    """Call notice(self, result) after a method. One that fails may have done half of its work."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def noticed(self: Any, *arguments: Any, **options: Any) -> Any:
        result = None
        try:
            result = method(self, *arguments, **options)
            return result
        finally:
            notice(self, result)

    setattr(owner, name, noticed)
