# SPDX-License-Identifier: MIT
"""Variants of vLLM's worker for the CPU, for --worker-cls."""

import vllm
from vllm.v1.worker.cpu_worker import CPUWorker


class Stage(CPUWorker):
    def determine_available_memory(self):
        """A stage makes the buffers for its input in a first run, which vLLM would leave out."""
        self.model_runner.profile_run()
        return super().determine_available_memory()


class Patched(CPUWorker):
    """It claims to be of a later patch of its release."""

    def init_device(self):
        vllm.__version__ = ".".join([*vllm.__version__.split(".")[:2], "9"])
        super().init_device()
