"""A balancer's process. It runs in its folder, and does what comes through the control socket."""

import asyncio
import contextlib
import faulthandler
import fcntl
import json
import logging
import logging.handlers
import os
import re
import resource
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any, Protocol

import uvloop

from skyiac.agent.layout import remove_file
from skyiac.core.errors import SkyiacError
from skyiac.serve.balancer import listening
from skyiac.serve.balancer.builtin import Builtin
from skyiac.serve.balancer.control import LOCK, REPLICAS, SOCKET
from skyiac.serve.balancer.haproxy import HAProxy
from skyiac.serve.balancer.metrics import Report
from skyiac.serve.balancer.plane import LOG, POLICIES, Settings, Target

LOG_BYTES = 1_000_000  # and as much again in the file before
_TICK_SECONDS = 0.1

log = logging.getLogger(__name__)


class Engine(Protocol):
    async def configure(self, settings: Settings, tls: str) -> None:
        """`tls` is the digest of the certificate's file. If it fails, the settings before stay."""

    async def set_replicas(self, targets: Sequence[Target], holds: bool) -> None: ...

    async def report(self) -> Report: ...

    async def tick(self) -> None: ...


class Balancer:
    def __init__(self, plane: str, program: str, lock: int) -> None:
        self._plane, self._program, self._lock = plane, program, lock
        self._engine: Engine | None = None
        self._configured: tuple[Settings, str] | None = None
        self._replicas: tuple[list[Target], bool] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._why_end: str | None = None

    async def run(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._end, "it was sent SIGTERM")
        # uvloop closes a server that nothing refers to.
        self._server = await asyncio.start_unix_server(
            self._answer, sock=listening.on_path(SOCKET), limit=2**24
        )
        with open(LOG, "a") as file:  # for its last words, if it crashes
            for output in (1, 2):
                os.dup2(file.fileno(), output)
        while not self._why_end:
            await asyncio.sleep(_TICK_SECONDS)
            if not os.fstat(self._lock).st_nlink:
                self._end("its folder was deleted")
            elif self._engine:
                await self._engine.tick()
        self._exit()

    def _end(self, why: str) -> None:
        self._why_end = why

    def _exit(self) -> None:
        if os.fstat(self._lock).st_nlink:
            remove_file(SOCKET)
            log.info("Stopped: %s.", self._why_end)
        os._exit(0)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            if not (line := await reader.readline()).endswith(b"\n"):
                return
            try:
                async with self._one_at_a_time:
                    answer = {"result": await self._do(json.loads(line))}
            except SkyiacError as error:
                answer = {"error": error.message, "hint": error.hint}
            except Exception as error:
                log.exception("An order failed.")
                answer = {"error": f"The load balancer failed: {error!r}", "hint": f"See its {LOG}."}
            if not writer.is_closing():
                writer.write(json.dumps(answer).encode() + b"\n")
                await writer.drain()
        if self._why_end:
            with contextlib.suppress(ConnectionError):
                await writer.wait_closed()  # uvloop may not have sent the answer yet
            self._exit()

    async def _do(self, order: dict[str, Any]) -> Any:
        if order["verb"] == "stop":
            return self._end("it was told to")
        if order["verb"] == "configure":
            if order["plane"] == self._plane:
                await self._configure(_settings(order["settings"]), order["tls"])
            return self._plane
        if not self._engine:
            raise SkyiacError("The load balancer is not running.")
        if order["verb"] == "set_replicas":
            return await self._set_replicas(self._engine, order)
        report = await self._engine.report()
        return report.requests, report.waiting, {one.id: one.in_flight for one in report.replicas}

    async def _configure(self, settings: Settings, tls: str) -> None:
        if not self._engine or not self._configured:
            try:
                self._engine = await self._start(settings, tls)
            except Exception as error:
                self._end(str(error).rstrip("."))
                raise
        elif (settings, tls) != self._configured:
            _check(settings)
            if settings[:2] != self._configured[0][:2]:
                raise SkyiacError("A load balancer's address cannot be changed while it runs.")
            await self._engine.configure(settings, tls)
            log.info("Settings: %s.", _describe(settings))
        self._configured = settings, tls

    async def _start(self, settings: Settings, tls: str) -> Engine:
        _check(settings)
        endpoint = listening.on_port(settings.host, settings.port)
        engine: Engine = (
            HAProxy(endpoint, settings, self._program, self._lock)
            if self._plane == "haproxy"
            else Builtin(endpoint, settings)
        )
        log.info("Started (%s) on %s:%d: %s.", self._plane, *settings[:2], _describe(settings))
        with contextlib.suppress(FileNotFoundError, ValueError), open(REPLICAS) as stored:
            await self._set_replicas(engine, json.load(stored))
        await engine.configure(settings, tls)
        return engine

    async def _set_replicas(self, engine: Engine, order: dict[str, Any]) -> None:
        targets = sorted(Target(**_known(target, Target._fields)) for target in order["targets"])
        if (targets, order["holds"]) != self._replicas:
            self._replicas = None
            await engine.set_replicas(targets, order["holds"])
            self._replicas = targets, order["holds"]
            names = [f"{one.id} on port {one.port}{' (draining)' * one.is_draining}" for one in targets]
            log.info("Replicas: %s.", ", ".join(names) or f"none{', so requests wait' * order['holds']}")


def _known(values: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """A later release's controller may send more."""
    return {name: values[name] for name in names if name in values}


def _settings(values: dict[str, Any]) -> Settings:
    settings = Settings(**_known(values, Settings._fields))
    return settings._replace(key_digests=tuple(settings.key_digests))


def _check(settings: Settings) -> None:
    if settings.policy not in POLICIES:
        raise SkyiacError(f"There is no policy named {settings.policy}.", f"Use {', '.join(POLICIES)}.")
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", settings.affinity_header, re.ASCII):
        raise SkyiacError(f"{settings.affinity_header!r} is not the name of a header.")
    if not all(re.fullmatch("[0-9a-f]{64}", digest) for digest in settings.key_digests):
        raise SkyiacError("An API key must be given as its SHA-256.")
    if settings.max_in_flight_per_replica < 1:
        raise SkyiacError("max_in_flight_per_replica must be at least 1.")


def _describe(settings: Settings) -> str:
    return f"{settings.policy}, {'TLS' if settings.tls_file else 'no TLS'}, {len(settings.key_digests)} keys"


def _allow_many_files() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for count in (131_072, most, 10_240):  # macOS refuses what it calls the limit
        with contextlib.suppress(ValueError, OSError):
            return resource.setrlimit(resource.RLIMIT_NOFILE, (count, most))
    return None


def _take_lock() -> int:
    lock = os.open(LOCK, os.O_RDWR | os.O_CREAT)
    for _ in range(50):  # a controller that asks whether it is held holds it for a moment
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.ftruncate(lock, 0)
            os.write(lock, str(os.getpid()).encode())
            return lock
        time.sleep(0.01)
    sys.exit("another one runs in its folder")


async def _run(plane: str, program: str = "") -> None:
    await Balancer(plane, program, _take_lock()).run()


def main() -> None:
    os.setsid()
    os.umask(0o077)
    faulthandler.enable()
    _allow_many_files()
    file = logging.handlers.RotatingFileHandler(LOG, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
    logging.basicConfig(
        handlers=[file], level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S"
    )
    try:
        uvloop.run(_run(*sys.argv[1:]))
    except Exception:
        log.exception("Stopped by an error.")
        raise


if __name__ == "__main__":
    main()
