# SPDX-License-Identifier: MIT
import errno

from .._errors import Error


class AbortedError(Error):
    """The other end gave the request up."""


class ProtocolError(Error):
    """The peer sent something that no Sender or Receiver would, and was disconnected."""


def malformed(what: str) -> ProtocolError:
    return ProtocolError(
        errno.EPROTO,
        f"the peer sent {what}; it must use this connection for netpath.kv alone, as a Sender "
        "for a Receiver",
    )
