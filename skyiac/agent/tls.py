"""The daemon's side of TLS between nodes, in which both ends prove the cluster's certificate.

The work is a relay's, a fork that lives only while there are connections. So an idle daemon does not hold
OpenSSL, and neither a stranger's handshakes nor a worker's log take the scheduler's one thread.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket

from . import forks, layout
from .streams import Stream

CERTIFICATE = "peer.pem"
ALSO_TRUSTED = "peer-also.pem"
CLIENT, SERVER = b"c", b"s"
_STUCK_SECONDS = 5

_relay: socket.socket | None = None


async def secure(connection: socket.socket, side: bytes) -> Stream:
    """Returns after the handshake, with the connection closed here and open in the relay."""
    with connection:
        ours, theirs = socket.socketpair()
        with theirs:
            stream = Stream(*await asyncio.open_unix_connection(sock=ours))
            try:
                _hand_over(side, connection, theirs)
            except OSError:
                stream.close()
                raise
    try:
        handshake, _ = await stream.receive()
        if handshake["error"]:
            raise ConnectionError(handshake["error"])
    except BaseException:
        stream.close()
        raise
    return stream


def rekey(certificate: bytes, stage: str) -> None:
    """The stages are to `trust` the new certificate too, to `use` it, and to trust `only` it."""
    if stage == "trust":
        known = b""
        for path in (CERTIFICATE, ALSO_TRUSTED):
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                known += file.read()
        layout.write_file(ALSO_TRUSTED, known + certificate)
    else:
        layout.write_file(CERTIFICATE, certificate)
    if stage == "only":
        layout.remove_file(ALSO_TRUSTED)
    _retire_relay()


def take_first(certificate: bytes) -> None:
    if not os.path.exists(CERTIFICATE):
        layout.write_file(CERTIFICATE, certificate)


def _hand_over(side: bytes, *sockets: socket.socket) -> None:
    global _relay
    if _relay:
        with contextlib.suppress(OSError):  # it has left, or is about to
            return forks.send_sockets(_relay, side, *sockets)
        _retire_relay()
    _relay = forks.start("skyiac-tls", _serve)
    _relay.settimeout(_STUCK_SECONDS)
    return forks.send_sockets(_relay, side, *sockets)


def _retire_relay() -> None:
    """It keeps the connections that it has."""
    global _relay
    if _relay:
        _relay.close()
    _relay = None


def _serve(channel: socket.socket) -> None:
    from . import tls_relay

    tls_relay.serve(channel)
