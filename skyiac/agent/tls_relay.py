"""The process that stands between the daemon's plain sockets and other nodes, with a thread for each."""

from __future__ import annotations

import contextlib
import functools
import os
import resource
import select
import socket
import ssl
import threading

from . import forks, tls, wire

_KEPT_SECONDS = 1
_HANDSHAKE_SECONDS = 30
_CHUNK = 256 * 1024


def serve(channel: socket.socket) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(OSError, ValueError):  # it has two for each one of the daemon's
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    channel.settimeout(_KEPT_SECONDS)
    with contextlib.suppress(EOFError):
        while True:
            try:
                _start(*forks.receive_sockets(channel, 2))
            except socket.timeout:
                if threading.active_count() == 1:
                    channel.shutdown(socket.SHUT_RD)  # what was sent still arrives, and the next send fails
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join()


def _start(side: bytes, sockets: list[socket.socket]) -> None:
    if len(sockets) == 2:
        with contextlib.suppress(RuntimeError):  # there may be no more threads
            threading.Thread(target=_relay, args=(side == tls.SERVER, *sockets)).start()
            return
    for one in sockets:
        one.close()


def _relay(is_server: bool, connection: socket.socket, daemon: socket.socket) -> None:
    with connection, daemon, contextlib.suppress(OSError):
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(_HANDSHAKE_SECONDS)
            node = _context(is_server).wrap_socket(connection, server_side=is_server)
        except OSError as error:
            daemon.sendall(wire.pack({"error": str(error) or "the handshake failed"}))
            return
        with node:
            daemon.sendall(wire.pack({"error": None}))
            _copy_until_one_closes(node, daemon)


@functools.lru_cache(maxsize=None)
def _context(is_server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # the one certificate that is trusted stands for every node
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(tls.CERTIFICATE)
    context.load_verify_locations(tls.CERTIFICATE)
    if os.path.exists(tls.ALSO_TRUSTED):
        context.load_verify_locations(tls.ALSO_TRUSTED)
    return context


def _copy_until_one_closes(node: ssl.SSLSocket, daemon: socket.socket) -> None:
    """A send may block, since the ends take turns: one request, and then the replies."""
    ends = select.poll()
    ends.register(node, select.POLLIN)
    ends.register(daemon, select.POLLIN)
    while True:
        is_from_node = node.pending() or ends.poll()[0][0] == node.fileno()
        source, target = (node, daemon) if is_from_node else (daemon, node)
        node.setblocking(not is_from_node)  # what has come may be half a record, or one without data
        with contextlib.suppress(ssl.SSLWantReadError):
            if not (data := source.recv(_CHUNK)):
                return
            target.sendall(data)
