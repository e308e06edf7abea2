# SPDX-License-Identifier: MIT
"""Messages between workers: JSON objects, each in as many notifications as it needs.

A notification starts with VERSION, its offset in the message and the message's length, so one
that the receiver refused leaves a gap that shows. A decoder's message has an ``id`` and an ``op``;
the answer has that ``id``, and ``error`` if it is refused.

    op        arguments                       answer
    describe                                  layout, lease
    claim     hold, claimant                  blocks, and keys to them (one for each region)
    renew     hold
    release   hold, claimant, rank, readers   refused unless the hold has lasted until now
"""

import errno
import json
import struct
from typing import Any

from .._abi import MAX_NOTIFICATION
from .._errors import Error
from .._peer import Peer
from ..kv import ProtocolError

Message = dict[str, Any]

VERSION = b"npvllm2"
MAX_MESSAGE = 2 << 20
_HEADER = struct.Struct(f"<{len(VERSION)}sII")
_ROOM = MAX_NOTIFICATION - _HEADER.size


def malformed(what: object) -> ProtocolError:
    return ProtocolError(
        errno.EPROTO, f"the peer sent {what}; run the same release of NetpathConnector at both ends"
    )


async def send(peer: Peer, message: Message) -> None:
    """Until the peer has it. If it cannot, the peer is closed, so that neither end waits on."""
    data = json.dumps(message, separators=(",", ":")).encode()
    try:
        # All before the first wait, or the parts of two messages would mix.
        parts = [
            peer.notify(_HEADER.pack(VERSION, start, len(data)) + data[start : start + _ROOM])
            for start in range(0, len(data), _ROOM)
        ]
        for part in parts:
            await part
    except Error:
        peer.close()
        raise


async def receive(peer: Peer) -> Message:
    data, length = bytearray(), 1
    while len(data) < length:
        part = (await peer.receive_async()).data
        if len(part) <= _HEADER.size or not part.startswith(VERSION):
            raise malformed("a notification of another protocol")
        _, offset, length = _HEADER.unpack_from(part)
        if offset != len(data):
            raise ProtocolError(errno.EPROTO, "a part of the peer's message was lost")
        if length > MAX_MESSAGE:
            raise malformed(f"a message of over {MAX_MESSAGE} bytes")
        data += part[_HEADER.size :]
    try:
        message = json.loads(data)
    except (ValueError, RecursionError):
        raise malformed("a message that is no JSON") from None
    if not isinstance(message, dict) or type(message.get("id")) is not int:
        raise malformed("a message with no id")
    return message
