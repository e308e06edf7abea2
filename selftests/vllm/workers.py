# SPDX-License-Identifier: MIT
"""Variants of vLLM's worker for the CPU, for --worker-cls."""

import vllm
from vllm.model_executor.layers.mamba.mamba_mixer2 import MambaMixer2
from vllm.v1.worker.cpu_worker import CPUWorker


class Mended(CPUWorker):
    """It works round what vLLM lacks on the CPU, with or without a connector."""

    def load_model(self, **options):
        """Mamba-2's kernel cannot keep a state from within a step, so have steps end there."""
        if hasattr(MambaMixer2, "get_cache_checkpoint_alignment"):  # after vLLM 0.32
            MambaMixer2.get_cache_checkpoint_alignment = lambda layer: None
        else:
            del MambaMixer2.get_kv_cache_spec
        super().load_model(**options)

    def determine_available_memory(self):
        """A stage makes the buffers for its input in a first run, which vLLM would leave out."""
        if self.parallel_config.pipeline_parallel_size > 1:
            self.model_runner.profile_run()
        return super().determine_available_memory()


class Patched(CPUWorker):
    """It claims to be of a later patch of its release."""

    def init_device(self):
        vllm.__version__ = ".".join([*vllm.__version__.split(".")[:2], "9"])
        super().init_device()
