# SPDX-License-Identifier: MIT
"""Versions of named tensors, from publishers to many subscribers. See Documentation/weights.rst."""

from ._publisher import Published, Publisher, RefusedError
from ._subscriber import Received, Subscriber

__all__ = ["Published", "Publisher", "Received", "RefusedError", "Subscriber"]

for _name in __all__:
    globals()[_name].__module__ = __name__
