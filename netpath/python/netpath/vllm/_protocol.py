# SPDX-License-Identifier: MIT
"""What workers say to each other: JSON objects, each in one message.

A message's tag is VERSION and the number of the call. A decoder's message has an ``op``; the
answer has the same number, and ``error`` if it is refused.

    op        arguments                       answer
    describe                                  layout, lease
    claim     hold, claimant                  blocks (by group, as pairs of index and id), and
                                              keys to them (by region)
    renew     hold
    release   hold, claimant, rank, readers   refused unless the hold has lasted until now
"""

import errno
import json
from typing import Any

from .._errors import Error
from .._peer import Peer
from ..kv import ProtocolError

Message = dict[str, Any]

VERSION = 0x7604
MAX_MESSAGE = 16 << 20
_NUMBER_BITS = 48


def malformed(what: object) -> ProtocolError:
    return ProtocolError(
        errno.EPROTO, f"the peer sent {what}; run the same release of NetpathConnector at both ends"
    )


async def send(peer: Peer, number: int, message: Message) -> None:
    """Until the peer has it. If it cannot, the peer is closed, so that neither end waits on."""
    data = json.dumps(message, separators=(",", ":")).encode()
    try:
        await peer.send(data, tag=VERSION << _NUMBER_BITS | number, after=None)
    except Error:
        peer.close()
        raise


async def receive(peer: Peer) -> tuple[int, Message]:
    received = await peer.receive_message_async()
    version, number = divmod(received.tag, 1 << _NUMBER_BITS)
    if version != VERSION:
        raise malformed("a message of another protocol")
    if len(received.data) > MAX_MESSAGE:
        raise malformed(f"a message of over {MAX_MESSAGE} bytes")
    try:
        message = json.loads(received.data)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise malformed("a message that is no JSON object")
    return number, message
