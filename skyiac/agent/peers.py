"""Rank 0's requests to the other nodes."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import time
from typing import Callable

from . import layout, tls, wire
from .streams import Stream

LOST_AFTER_SECONDS = 60
_CONNECT_SECONDS = 10
_PING_SECONDS = 15
_RESTART_PAUSES = (0, 0.3, 0.7)
_BROKEN = (OSError, EOFError, asyncio.TimeoutError)


async def check(peer: wire.Message, node: int) -> wire.Message:
    try:
        return await asyncio.wait_for(_ask(peer, wire.request("ping")), 2 * _CONNECT_SECONDS)
    except _BROKEN as error:
        cause = str(error) or "no answer"
        raise wire.Refusal("peer", f"rank 0 cannot reach rank {node} at {_address(peer)} ({cause})") from None
    except wire.Refusal as refusal:
        raise wire.Refusal(refusal.code, f"node {node} refused node 0: {refusal}") from None


async def run(find_peer: Callable[[], wire.Message], request: wire.Message) -> wire.Message:
    """Run a step on another node, copying its log here as it grows."""
    log_path = layout.log_path(request["job"], request["rank"])
    broken_since: float | None = None

    def copy(data: bytes) -> None:
        nonlocal broken_since
        broken_since = None
        try:
            with open(log_path, "ab") as log:
                log.write(data)
        except OSError as error:
            raise wire.Refusal("log", f"could not write its log on node 0 ({error.strerror})") from None

    while True:
        peer = find_peer()
        try:
            return await _ask_while_it_answers(peer, {**request, "offset": layout.file_size(log_path)}, copy)
        except wire.Refusal as refusal:
            problem = str(refusal) if refusal.code == "log" else f"was refused ({refusal})"
            is_restarted = refusal.code == "restarted"
            return {"code": None, "problem": problem, "background": 0, "is_restarted": is_restarted}
        except _BROKEN as error:
            broken_since = broken_since or time.monotonic()
            if time.monotonic() - broken_since > LOST_AFTER_SECONDS:
                problem = f"lost contact with its node at {_address(peer)} ({str(error) or 'no answer'})"
                return {"code": None, "problem": problem, "background": 0}
            await asyncio.sleep(0.5)


async def ask_each(workers: list[wire.Message], request: wire.Message) -> list[wire.Message | None]:
    """None for one that refuses, or does not answer in time."""
    room = asyncio.Semaphore(64)

    async def ask(peer: wire.Message) -> wire.Message | None:
        async with room:
            try:
                return await asyncio.wait_for(_ask(peer, request), LOST_AFTER_SECONDS)
            except (*_BROKEN, wire.Refusal):
                return None

    return list(await asyncio.gather(*map(ask, workers)))


async def ask_if_there(peer: wire.Message, request: wire.Message) -> wire.Message | None:
    """A daemon that is being replaced is given a moment to come back."""
    for pause in _RESTART_PAUSES:
        await asyncio.sleep(pause)
        try:
            return await _ask_while_it_answers(peer, request, lambda _: None)
        except (asyncio.TimeoutError, TimeoutError, wire.Refusal):
            break
        except (OSError, EOFError):
            continue
    return None


async def _ask_while_it_answers(
    peer: wire.Message, request: wire.Message, on_data: Callable[[bytes], None]
) -> wire.Message:
    """The kernel keeps the connections of a daemon that hangs, so it is also asked whether it is there."""

    async def watch() -> wire.Message:
        while True:
            await asyncio.sleep(_PING_SECONDS)
            await asyncio.wait_for(_ask(peer, wire.request("ping")), _CONNECT_SECONDS)

    asking, watching = asyncio.ensure_future(_ask(peer, request, on_data)), asyncio.ensure_future(watch())
    try:
        await asyncio.wait([asking, watching], return_when=asyncio.FIRST_COMPLETED)
        return asking.result() if asking.done() else watching.result()
    finally:
        asking.cancel()
        watching.cancel()


async def _ask(
    peer: wire.Message, request: wire.Message, on_data: Callable[[bytes], None] = lambda _: None
) -> wire.Message:
    with contextlib.closing(await asyncio.wait_for(_connect(peer), _CONNECT_SECONDS)) as stream:
        await stream.send({**request, "v": wire.PEER_VERSION})
        while True:
            reply, payload = await stream.receive()
            wire.raise_refusal(reply)
            if not reply.get("more"):
                return reply
            on_data(payload)


async def _connect(peer: wire.Message) -> Stream:
    _, plain = await asyncio.open_connection(peer["address"], peer["port"])
    with contextlib.closing(plain):
        opened = plain.get_extra_info("socket")
        _notice_silent_loss(opened)
        connection = opened.dup()
    return await tls.secure(connection, tls.CLIENT)


def _notice_silent_loss(connection: socket.socket) -> None:
    """Have the kernel break the connection 30 seconds after the other machine stops answering."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 30_000)


def _address(peer: wire.Message) -> str:
    return f"{peer['address']}:{peer['port']}"
