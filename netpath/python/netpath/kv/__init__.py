# SPDX-License-Identifier: MIT
"""Send a paged KV cache by block ids, layer by layer.

The decode side's Receiver asks for a request's blocks and says where they go. The prefill
side's Sender accepts the request, and writes each layer as soon as it exists.
"""

from .._errors import MismatchError
from ._cache import PagedCache
from ._errors import AbortedError, ProtocolError
from ._receiver import Arrival, Incoming, Receiver
from ._sender import Outgoing, Sender

__all__ = [
    "AbortedError",
    "Arrival",
    "Incoming",
    "MismatchError",
    "Outgoing",
    "PagedCache",
    "ProtocolError",
    "Receiver",
    "Sender",
]

for _name in __all__:
    globals()[_name].__module__ = __name__
