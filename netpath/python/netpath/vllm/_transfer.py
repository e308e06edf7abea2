# SPDX-License-Identifier: MIT
"""vLLM's weight transfer backend "netpath": each worker is a subscriber. _trainer.py drives it.

vLLM's tensors are fused, split and repacked, so a version lands in tensors of its own, in the
form of a checkpoint, and vLLM's loader takes it from there.

A worker tells the trainer itself how each step went, and raises nothing into vLLM: after an
exception in several ranks, vLLM 0.32 takes each reply of theirs for that to the next call.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import errno
import functools
import json
import time
from collections.abc import Callable
from typing import Any

import torch
from vllm.distributed.weight_transfer import base
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.model_loader import reload
from vllm.utils.network_utils import get_ip

from .._errors import MismatchError, WaitTimeoutError, invalid
from .._peer import Peer
from .._tensors import mismatch
from ..weights import Received, Subscriber
from . import _reference
from ._settings import Settings
from ._tasks import logger

_CHECK_SECONDS = 1


@dataclasses.dataclass
class Introduction(base.WeightTransferInitInfo):
    trainer: str  # its context's export(), in hexadecimal
    server: int  # the trainer's number for this server
    step: int  # for the report
    shapes: _reference.Shapes  # of the update that is to come
    strict: bool
    settings: dict[str, Any]


@dataclasses.dataclass
class Bucket(base.WeightTransferUpdateInfo):
    version: int
    wait: float  # for the trainer to publish it
    last: bool = True
    strict: bool = True
    keep: bool = False  # as the base of a delta
    same: bool = False  # it has the names and shapes of the one that was kept


class NetpathEngine(base.WeightTransferEngine):
    init_info_cls = Introduction
    update_info_cls = Bucket

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._introduction: Introduction | None = None
        self._subscriber: Subscriber | None = None
        self._kept: dict[str, Any] | None = None
        self._started = False  # as vLLM sees the update
        self._loaded: set[str] | None = None  # parameters, while the model is being reloaded
        # Whether an update may leave layers as they are.
        self._whole = self.vllm_config.load_config.load_format != "dummy"

    def init_transfer_engine(self, init_info: Introduction) -> None:
        """It comes before each update, since the trainer cannot know that a server restarted."""
        try:
            if not self._introduction or init_info.settings != self._introduction.settings:
                self.shutdown()
                self._subscriber = self._subscribe(Settings.parse(init_info.settings))
            self._introduction = init_info
        except Exception:
            logger.exception("cannot listen for weights")
        else:
            self._report(init_info.step, self._objection(init_info))

    def start_weight_update(self) -> None:
        self._started = True

    def update_weights(self, update_info: dict[str, Any]) -> None:
        """vLLM's own would synchronise an accelerator even where there is none."""
        if not self._introduction:
            self._started = False
            raise invalid("no trainer has introduced itself; use netpath.vllm.Trainer")
        bucket = self.parse_update_info(update_info)
        try:
            self.receive_weights(bucket)
        except Exception as error:
            logger.exception("cannot update the weights")
            self._report(bucket.version, getattr(error, "strerror", None) or repr(error))
        else:
            self._report(bucket.version, None)

    def receive_weights(self, update_info: Bucket) -> None:
        tensors = self._receive(update_info)
        if self._loaded is None:
            self._loaded, self._whole = set(), False
            getattr(reload, "start_reload", reload.initialize_layerwise_reload)(self.model)
        loaded = self.model.load_weights(iter(tensors.items()))
        # Not every model says what it has loaded.
        self._loaded.update(dict(self.model.named_parameters()) if loaded is None else loaded)
        if update_info.last:
            self._check_complete(self._loaded, update_info.strict)
            self._finish_reload()
            self._whole = True

    def finish_weight_update(self) -> None:
        self._started = False
        if self._loaded is not None:
            self._abandon_reload()
        if self._subscriber and self._kept is None:
            self._subscriber.release()

    def shutdown(self) -> None:
        if self._subscriber:
            self._subscriber._context.close()
        self._introduction = self._subscriber = self._kept = None

    def _subscribe(self, settings: Settings) -> Subscriber:
        parallel = self.parallel_config
        rank = torch.distributed.get_rank() % parallel.world_size
        worker = parallel.data_parallel_index * parallel.world_size + rank
        memory = str(self.device) if self.device.type == "cuda" else "host"
        context = settings.create_context(memory, worker)
        return Subscriber(context, settings.listen_address(worker, get_ip))

    @functools.cached_property
    def _shapes(self) -> _reference.Shapes:
        return _reference.shapes_of(self.vllm_config)

    def _objection(self, update: Introduction) -> str | None:
        """The server has not been paused yet, and goes on as it is."""
        if not update.strict and not self._whole:
            return "it has dummy weights, or an update has failed; send all, with strict=True"
        if problems := _reference.differences(update.shapes, self._shapes):
            return mismatch("the update differs", problems, "Send the model it serves").strerror
        return None

    def _report(self, step: int, failure: str | None) -> None:
        """The trainer takes a missing report for a failure."""
        assert self._subscriber and self._introduction
        worker = self._subscriber.address, self.parallel_config.world_size, self._started
        report = self._introduction.server, step, *worker, failure
        try:
            with self._connect() as trainer:
                trainer.send(json.dumps(report).encode(), after=None).wait()
        except (OSError, ValueError):
            logger.exception("cannot reach the trainer")

    def _receive(self, bucket: Bucket) -> dict[str, Any]:
        assert self._subscriber and self._introduction
        kept, self._kept = self._kept if bucket.same else None, None
        if kept is None:
            self._subscriber.release()
        # A whole model has no room beside the KV cache.
        device = "cpu" if bucket.keep else self.device
        receive = functools.partial(self._subscriber.receive, kept, bucket.version, device=device)
        received = self._while_trainer_lives(receive, bucket.wait)
        if received.version != bucket.version:
            raise MismatchError(errno.EBUSY, "another trainer updates this server too; stop that")
        self._kept = received.tensors if bucket.keep else None
        return received.tensors

    def _while_trainer_lives(self, receive: Callable[..., Received], wait: float) -> Received:
        """Meanwhile the server does nothing else, not even for the next trainer."""
        deadline, timeout = time.monotonic() + wait, min(wait, _CHECK_SECONDS)
        with contextlib.suppress(WaitTimeoutError):
            return receive(timeout=timeout)
        with self._connect() as trainer:
            while time.monotonic() + timeout < deadline:
                with contextlib.suppress(WaitTimeoutError):
                    trainer.receive_message(0)  # none comes, but a lost peer raises
                with contextlib.suppress(WaitTimeoutError):
                    return receive(timeout=timeout)
        return receive(timeout=timeout)

    def _connect(self) -> Peer:
        assert self._subscriber and self._introduction
        return self._subscriber._context.connect(bytes.fromhex(self._introduction.trainer))

    def _check_complete(self, loaded: set[str], strict: bool) -> None:
        """vLLM would only log a layer that got nothing, and leave garbage in one that got some."""
        problems, tied = [], self._tied_layers()
        # With --enable-lora, layers lie in wrappers.
        loaded = {name.replace(".base_layer", "") for name in loaded}
        for path, layer in self.model.named_modules():
            name, info = path.replace(".base_layer", ""), reload.layerwise.get_layerwise_info(layer)
            is_plain = isinstance(layer, LinearBase) and isinstance(
                layer.quant_method, UnquantizedLinearMethod
            )
            if is_plain and info.can_load() and 0 < info.load_numel < info.load_numel_total:
                problems.append(f"it has only a part of {name!r}")
            elif strict and _weight_of(layer) is not None and layer not in tied:
                if f"{name}.weight" not in loaded:
                    problems.append(f"it has nothing for {name!r}")
        if problems:
            fix = "Send all tensors; with strict=False, whole layers may be left out"
            raise mismatch("the update is incomplete", problems, fix)

    def _tied_layers(self) -> list[Any]:
        """Those that have the weight of an earlier one, as an LM head has the embedding's."""
        users = collections.defaultdict(list)
        for layer in self.model.modules():
            if (weight := _weight_of(layer)) is not None:
                users[id(weight)].append(layer)
        return [layer for layers in users.values() for layer in layers[1:]]

    def _finish_reload(self) -> None:
        self._loaded = None
        if hasattr(reload, "finish_reload"):
            reload.finish_reload(self.model, self.model_config, self.device)
        else:
            reload.finalize_layerwise_reload(self.model, self.model_config)
        # On the CPU such a layer computes with a packed copy, which vLLM leaves as it was.
        for layer in self._tied_layers():
            if hasattr(layer, "cpu_linear"):
                layer.quant_method.process_weights_after_loading(layer)
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def _abandon_reload(self) -> None:
        """vLLM would count the tensors that it has buffered towards the next update."""
        for layer in self.model.modules():
            info = reload.layerwise.get_layerwise_info(layer)
            info.loaded_weights.clear()
            info.load_numel = 0
        # Where it reloads in place, it refuses, and only a whole update mends the model.
        with contextlib.suppress(Exception):
            self._finish_reload()


def _weight_of(layer: Any) -> Any:
    """During a reload, a layer may have a stand-in for it."""
    saved = reload.layerwise.get_layerwise_info(layer).kernel_tensors
    return (saved[0] if saved else layer._parameters).get("weight")
