"""Detached copies of the daemon, which start far sooner than a new Python, and the sockets passed to them."""

from __future__ import annotations

import array
import contextlib
import gc
import os
import signal
import socket
import traceback
from typing import Callable

from . import processes


def start(name: str, serve: Callable[[socket.socket], None]) -> socket.socket:
    """Returns the daemon's end of the channel that `serve` is given."""
    ours, theirs = socket.socketpair()
    with theirs:
        child = os.fork()
        if child == 0:
            try:
                os.setsid()
                if os.fork() == 0:
                    _let_go_of_daemon(keep=theirs.fileno())
                    processes.rename_self(name, command_line=True)
                    serve(theirs)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
    os.waitpid(child, 0)
    return ours


def send_sockets(channel: socket.socket, label: bytes, *sockets: socket.socket) -> None:
    """The label is one byte."""
    descriptors = array.array("i", [one.fileno() for one in sockets])
    channel.sendmsg([label], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])


def receive_sockets(channel: socket.socket, most: int) -> tuple[bytes, list[socket.socket]]:
    """Fewer arrive than were sent if this process may open no more."""
    descriptors = array.array("i")
    room = socket.CMSG_SPACE(most * descriptors.itemsize)
    label, attached, _, _ = channel.recvmsg(1, room, socket.MSG_CMSG_CLOEXEC)
    if not label:
        raise EOFError
    descriptors.frombytes(b"".join(data for _, _, data in attached))
    return label, [socket.socket(fileno=descriptor) for descriptor in descriptors]


def _let_go_of_daemon(keep: int) -> None:
    gc.freeze()  # collecting the daemon's objects would close descriptors whose numbers are now ours
    signal.set_wakeup_fd(-1)
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2 and int(name) != keep:
            with contextlib.suppress(OSError):
                os.close(int(name))
