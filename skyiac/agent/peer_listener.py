"""The port on which a worker answers rank 0."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from typing import Awaitable, Callable

from . import layout, tls, wire
from .streams import Stream

_ADDRESS = "peer-address.json"
_OUT_OF_FILES_SECONDS = 1


class PeerListener:
    def __init__(self, answer: Callable[[Stream], Awaitable[None]]) -> None:
        self.address: wire.Message = {}
        self._answer = answer
        self._listener: socket.socket | None = None
        self._answering: set[asyncio.Future[None]] = set()  # the loop keeps no task alive

    def resume(self) -> None:
        if last := layout.read_json(_ADDRESS):
            with contextlib.suppress(OSError):  # the next job's `join` finds another port
                self.listen(last["address"], last["port"])

    def listen(self, address: str, port: int) -> None:
        """In place of the last listener. Connections that are open stay open."""
        family = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0][0]
        listener = socket.create_server((address, port), family=family)
        listener.setblocking(False)
        if self._listener:
            asyncio.get_running_loop().remove_reader(self._listener)
            self._listener.close()
        self._listener, self.address = listener, {"address": address, "port": listener.getsockname()[1]}
        self._watch(listener)
        layout.write_json(_ADDRESS, self.address)

    def _watch(self, listener: socket.socket) -> None:
        if listener is self._listener:
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # the connection stays queued, and would wake the loop without end
            asyncio.get_running_loop().remove_reader(listener)
            asyncio.get_running_loop().call_later(_OUT_OF_FILES_SECONDS, self._watch, listener)
            return
        answering = asyncio.ensure_future(self._serve(connection))
        self._answering.add(answering)
        answering.add_done_callback(self._answering.discard)

    async def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(EOFError, OSError):
            await self._answer(await tls.secure(connection, tls.SERVER))
