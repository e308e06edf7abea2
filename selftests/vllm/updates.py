# SPDX-License-Identifier: MIT
"""Loaded into vLLM's workers: a weight transfer backend that needs no GPU, and a direct edit."""

import dataclasses

import tiny
import torch
from vllm.distributed.weight_transfer import WeightTransferEngineFactory, base
from vllm.model_executor.model_loader import reload


@dataclasses.dataclass
class Version(base.WeightTransferUpdateInfo):
    version: int


class TinyEngine(base.WeightTransferEngine):
    init_info_cls = base.WeightTransferInitInfo
    update_info_cls = Version

    def init_transfer_engine(self, init_info):
        pass

    def start_weight_update(self):
        reload.initialize_layerwise_reload(self.model)

    def update_weights(self, update_info):
        self.receive_weights(self.parse_update_info(update_info))

    def receive_weights(self, update_info):
        tensors = tiny.weights(update_info.version).items()
        self.model.load_weights((name, torch.from_numpy(array)) for name, array in tensors)

    def finish_weight_update(self):
        reload.finalize_layerwise_reload(self.model, self.model_config)

    def shutdown(self):
        pass


WeightTransferEngineFactory.register_engine("tiny", TinyEngine)


class Extension:
    def negate_a_norm(self):
        self.get_model().model.layers[0].input_layernorm.weight.data.neg_()
