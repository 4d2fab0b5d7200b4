"""The daemon's supply of supervisors. One that has just become free is used again, since forking is slow."""

from __future__ import annotations

import asyncio
import contextlib
import socket

from . import forks, supervisor, wire

_KEPT_SECONDS = 1

_free: dict[socket.socket, asyncio.TimerHandle] = {}


def hand_over(order: wire.Message) -> None:
    """The step's socket listens from now until its supervisor is done, even if the daemon dies at once."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(supervisor.socket_path(order["folder"]))
        listener.listen(socket.SOMAXCONN)
        while _free:
            channel, dismissal = _free.popitem()
            dismissal.cancel()
            with contextlib.suppress(ConnectionError):
                return _send(channel, listener, order)
        return _send(_fork(), listener, order)


def _send(channel: socket.socket, listener: socket.socket, order: wire.Message) -> None:
    forks.send_sockets(channel, b"!", listener)
    channel.sendall(wire.pack(order))


def _hear(channel: socket.socket) -> None:
    with contextlib.suppress(ConnectionError):
        if channel.recv(1):
            _free[channel] = asyncio.get_running_loop().call_later(_KEPT_SECONDS, _dismiss, channel)
            return
    _dismiss(channel)


def _dismiss(channel: socket.socket) -> None:
    if channel in _free:
        _free.pop(channel).cancel()
    asyncio.get_running_loop().remove_reader(channel)
    channel.close()


def _fork() -> socket.socket:
    channel = forks.start("skyiac-step", supervisor.serve)
    asyncio.get_running_loop().add_reader(channel, _hear, channel)
    return channel
