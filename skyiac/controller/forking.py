"""Doing one step in a process of its own, with the environment of the user whom it is for.

The clouds' SDKs read credentials and endpoints from `os.environ`, which threads share. A process that was
forked before there were any threads forks the others, so they start at once. All end with the controller.
"""

import contextlib
import os
import signal
import socket
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from skyiac.agent import processes


class StepLostError(Exception):
    """Its process died, or raised what nothing expected. The text is the traceback, if there is one."""


class Step:
    def __init__(self, channel: Connection) -> None:
        self._channel = channel

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.send(None)

    def result(self) -> Any:
        try:
            has_returned, value = self._channel.recv()
        except (EOFError, OSError):
            raise StepLostError from None
        if not has_returned:
            raise StepLostError(value)
        return value


class Forker:
    def __init__(self) -> None:
        """Make it while the process has one thread, and holds no lock or database."""
        self._requests, theirs = socket.socketpair()
        if os.fork() == 0:
            self._requests.close()
            _fork_on_request(theirs)
        theirs.close()

    @contextlib.contextmanager
    def start(
        self, environ: Mapping[str, str], action: Callable[..., Any], *arguments: Any
    ) -> Iterator[Step]:
        """`action` is given the arguments, and then an event that is set when the step is interrupted."""
        ours, theirs = socket.socketpair()
        with Connection(ours.detach()) as channel:
            with theirs:
                try:
                    socket.send_fds(self._requests, [b"!"], [theirs.fileno()])
                except ConnectionError:  # no other can be forked now, so the controller has to start anew
                    os._exit(1)
            channel.send((dict(environ), action, arguments))
            yield Step(channel)


def _fork_on_request(requests: socket.socket) -> NoReturn:
    try:
        processes.rename_self("skyiac-steps", command_line=True)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            with contextlib.suppress(OSError):  # with no memory for it, the step is lost
                if os.fork() == 0:
                    requests.close()
                    _serve(Connection(descriptors[0]))
            os.close(descriptors[0])
    finally:
        os._exit(0)


def _serve(channel: Connection) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.set_inheritable(channel.fileno(), False)
        environ, action, arguments = channel.recv()
        os.environ.clear()
        os.environ.update(environ)
        interrupted = threading.Event()
        threading.Thread(target=_listen, args=(channel, interrupted), daemon=True).start()
        try:
            channel.send((True, action(*arguments, interrupted)))
        except Exception:
            channel.send((False, traceback.format_exc()))
    finally:
        os._exit(0)


def _listen(channel: Connection, interrupted: threading.Event) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            channel.recv()
            interrupted.set()
    os._exit(0)  # the controller has died, and the next one does the step again
