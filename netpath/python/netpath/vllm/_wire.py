# SPDX-License-Identifier: MIT
"""Messages between workers: JSON objects, each in as many notifications as it needs.

A notification starts with VERSION and a byte that is 1 if the message goes on. A decoder's
message has an ``id`` and an ``op``; the answer has that ``id``, and ``error`` if it is refused.

    op        arguments                       answer
    describe                                  layout, keys (one for each region), lease
    claim     hold, claimant, digest          blocks
    renew     hold
    release   hold, claimant, rank, readers   refused unless the hold has lasted until now
"""

import errno
import json
from typing import Any

from .._abi import MAX_NOTIFICATION
from .._peer import Peer
from ..kv import ProtocolError

Message = dict[str, Any]

VERSION = b"npvllm1"
MAX_MESSAGE = 2 << 20
_HEADER = len(VERSION) + 1
_ROOM = MAX_NOTIFICATION - _HEADER


def malformed(what: object) -> ProtocolError:
    return ProtocolError(
        errno.EPROTO, f"the peer sent {what}; run the same release of NetpathConnector at both ends"
    )


def send(peer: Peer, message: Message) -> None:
    data = json.dumps(message, separators=(",", ":")).encode()
    for start in range(0, len(data), _ROOM):
        more = start + _ROOM < len(data)
        peer.notify(VERSION + bytes([more]) + data[start : start + _ROOM])


async def receive(peer: Peer) -> Message:
    data, more = bytearray(), True
    while more:
        part = (await peer.receive_async()).data
        if len(part) <= _HEADER or not part.startswith(VERSION):
            raise malformed("a notification of another protocol")
        data += part[_HEADER:]
        more = bool(part[_HEADER - 1])
        if len(data) > MAX_MESSAGE:
            raise malformed(f"a message of over {MAX_MESSAGE} bytes")
    try:
        message = json.loads(data)
    except (ValueError, RecursionError):
        raise malformed("a message that is no JSON") from None
    if not isinstance(message, dict) or type(message.get("id")) is not int:
        raise malformed("a message with no id")
    return message
