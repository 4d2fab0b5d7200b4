"""Forwarding a port on this machine's loopback to a node's."""

import contextlib
import socket
import threading
from collections.abc import Callable

import paramiko

from skyiac.remote.connection import BROKEN, Connection

_CHUNK_BYTES = 65536


def serve(listener: socket.socket, connection: Connection, port: int, on_refused: Callable[[], None]) -> None:
    """Returns only by raising, when the connection to the node is lost."""
    listener.settimeout(1.0)
    with connection.reporting_loss():
        while connection.is_open:
            with contextlib.suppress(TimeoutError):
                client = listener.accept()[0]
                threading.Thread(
                    target=_relay, args=(client, connection, port, on_refused), daemon=True
                ).start()
        raise EOFError


def _relay(client: socket.socket, connection: Connection, port: int, on_refused: Callable[[], None]) -> None:
    with client:
        try:
            channel = connection.open_tunnel("localhost", port)
        except BROKEN:
            on_refused()
            return
        with channel:
            upstream = threading.Thread(target=_copy, args=(client, channel), daemon=True)
            upstream.start()
            _copy(channel, client)
            upstream.join()


def _copy(source: socket.socket | paramiko.Channel, sink: socket.socket | paramiko.Channel) -> None:
    with contextlib.suppress(*BROKEN):
        while data := source.recv(_CHUNK_BYTES):
            sink.sendall(data)
    with contextlib.suppress(*BROKEN):
        sink.shutdown(socket.SHUT_WR)
