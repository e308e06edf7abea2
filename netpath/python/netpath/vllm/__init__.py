# SPDX-License-Identifier: MIT
"""A KV connector for vLLM. See Documentation/vllm.rst.

Only _connector.py, _metrics.py, _model.py and _plugin.py import vLLM. Its scheduler drives a
Planner, which sends a Plan for each step to one Worker in each tensor-parallel rank.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    if name != "NetpathConnector":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._connector import NetpathConnector

    return NetpathConnector
