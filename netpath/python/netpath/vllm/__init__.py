# SPDX-License-Identifier: MIT
"""A KV connector for vLLM, and weight updates. See Documentation/serving.rst and weights.rst.

vLLM's scheduler drives a Planner, which sends a Plan for each step to one Worker in each rank.
Neither imports vLLM: _scheduler.py, _layers.py and _model.py describe it to them.
"""

from typing import Any

from ._trainer import Trainer, Updated

__all__ = ["Trainer", "Updated"]
Trainer.__module__ = Updated.__module__ = __name__


def __getattr__(name: str) -> Any:
    if name != "NetpathConnector":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._connector import NetpathConnector

    return NetpathConnector
