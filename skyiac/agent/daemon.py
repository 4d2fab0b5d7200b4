"""The one long-lived process on a node. It answers gateways on a Unix socket and rank 0 over TLS.

It has a single thread, because it forks the supervisors.
"""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import socket
import sqlite3
import traceback
from typing import Awaitable, Callable, Dict

from . import background, builds, keeper, layout, logs, notice, request_shapes, steps, tls, wire
from .autostop import Autostop
from .head_watch import HeadWatch
from .peer_listener import PeerListener
from .resident import Resident
from .scheduler import Scheduler
from .storage import service as storage
from .store import Store
from .streams import Stream

_Handlers = Dict[str, Callable[[wire.Message, Stream], Awaitable[wire.Message]]]
_JOBS_IN_A_FRAME = 500
_REFUSAL_SECONDS = 5


def serve(archive: str, listener_fd: int, keeper_fd: int) -> None:
    with open("daemon.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # waits for a daemon of another version to leave
        asyncio.run(_run(archive, socket.socket(fileno=listener_fd), keeper_fd))


async def _run(archive: str, listener: socket.socket, keeper_fd: int) -> None:
    try:
        scheduler = Scheduler(Store("jobs.db"))
    except wire.Refusal as refusal:
        _refuse_once(listener, refusal)
        return
    daemon = _Daemon(os.path.basename(archive), scheduler, Autostop(scheduler, archive))
    keeper.watch(archive, keeper_fd)
    await asyncio.start_unix_server(
        lambda *ends: daemon.answer(daemon.client_ops, Stream(*ends)), sock=listener
    )
    daemon.peer_listener.resume()
    lasting = daemon.autostop.run_forever(), daemon.head_watch.run_forever(), scheduler.run_forever()
    await asyncio.gather(
        *lasting, daemon.notice.run_forever(), daemon.resident.run_forever(), storage.revive_after_boot()
    )


def _refuse_once(listener: socket.socket, refusal: wire.Refusal) -> None:
    """The queue is a later agent's. Tell the client that is waiting, and make way for that agent."""
    listener.settimeout(_REFUSAL_SECONDS)
    with contextlib.suppress(EOFError, OSError), listener.accept()[0] as client:
        wire.read_frame(client.recv)
        client.sendall(wire.pack(refusal.as_reply()))


class _Daemon:
    def __init__(self, build: str, scheduler: Scheduler, autostop: Autostop) -> None:
        self.autostop = autostop
        self.head_watch = HeadWatch()
        self.notice = notice.Notice()
        self.resident = Resident(autostop.keep_awake)
        self.build = build
        self.scheduler = scheduler
        self.store = scheduler.store
        self.peer_listener = PeerListener(lambda stream: self.answer(self.peer_ops, stream))
        mounts = storage.Requests(scheduler)
        self.client_ops: _Handlers = {
            "ping": self.ping,
            "cluster_size": self.cluster_size,
            "sized_for": self.sized_for,
            "join": self.join,
            "rekey": self.rekey,
            "submit": self.submit,
            "jobs": self.jobs,
            "job": self.job,
            "job_with_token": self.job_with_token,
            "cancel": self.cancel,
            "logs": self.logs,
            "watch_head": self.head_watch.set,
            "keep_resident": self.resident.set,
            **self.notice.client_ops,
            **autostop.client_ops,
            **mounts.client_ops,
        }
        self.peer_ops: _Handlers = {
            "ping": self.ping,
            "run_step": self.run_step,
            "end_job": self.end_job,
            "may_use_gpus": self.may_use_gpus,
            **autostop.peer_ops,
            **mounts.peer_ops,
        }

    async def answer(self, ops: _Handlers, stream: Stream) -> None:
        with contextlib.closing(stream), contextlib.suppress(EOFError, OSError):
            request, _ = await stream.receive()
            await stream.send(await self._reply(ops, request, stream))

    def _is_superseded(self, build: str, version: int) -> bool:
        return version > wire.VERSION or (version == wire.VERSION and builds.supersedes(build, self.build))

    async def _reply(self, ops: _Handlers, request: wire.Message, stream: Stream) -> wire.Message:
        try:
            request_shapes.check_envelope(request)
            if request.get("agent") is not None and self._is_superseded(request["agent"], request["v"]):
                os._exit(0)  # the client's next try starts its own version, which takes over the jobs
            wire.check_version(request, wire.PEER_VERSION if ops is self.peer_ops else wire.VERSION)
            if request["op"] not in ops:
                raise wire.Refusal("version", f"the agent does not know the request {request['op']!r}")
            request_shapes.check_fields(request)
            reply = await ops[request["op"]](request, stream)
            self.store.flush()
            return reply
        except wire.Refusal as refusal:
            return refusal.as_reply()
        except (OSError, sqlite3.OperationalError) as error:
            return wire.Refusal("system", str(error)).as_reply()
        except EOFError:
            raise
        except Exception as error:  # to hang up would look like the daemon's death, and be tried again
            traceback.print_exc()
            text = (
                f"the agent failed ({type(error).__name__}); its log is {os.path.abspath(layout.DAEMON_LOG)}"
            )
            return wire.Refusal("failed", text).as_reply()

    async def ping(self, request: wire.Message, stream: Stream) -> wire.Message:
        reports = {**self.autostop.report(), **storage.report(), **self.notice.report()}
        return {"life": self.scheduler.life, **reports}

    async def cluster_size(self, request: wire.Message, stream: Stream) -> wire.Message:
        """The size that the last `up` found in the state, which tells a client that its cache is old."""
        if request["set"]:
            self.store.set_fact("cluster_size", str(request["set"]))
        return {"size": int(self.store.fact("cluster_size") or 0)}

    async def sized_for(self, request: wire.Message, stream: Stream) -> wire.Message:
        """The most of each resource that an `up` has asked for of nodes that have less."""
        most = {}
        for kind, asked in request["asked"].items():
            most[kind] = max(asked, float(self.store.fact(f"sized_for_{kind}") or 0))
            self.store.set_fact(f"sized_for_{kind}", str(most[kind]))
        return most

    async def join(self, request: wire.Message, stream: Stream) -> wire.Message:
        """Take the cluster's certificate. A worker also listens for rank 0, and says where."""
        tls.take_first(request["certificate"].encode("ascii"))
        if request["listen_on"] and request["listen_on"] != self.peer_listener.address.get("address"):
            self.peer_listener.listen(request["listen_on"], 0)
        return self.peer_listener.address

    async def rekey(self, request: wire.Message, stream: Stream) -> wire.Message:
        tls.rekey(request["certificate"].encode("ascii"), request["stage"])
        return {}

    async def submit(self, request: wire.Message, stream: Stream) -> wire.Message:
        token, name, plan = request["token"], request["name"], request["plan"]
        job = await self.scheduler.submit(token, name, plan, admit=self.autostop.admit)
        await asyncio.sleep(0)  # the job's start comes before the answer
        return {"job": self.scheduler.describe([job])[0]}

    async def jobs(self, request: wire.Message, stream: Stream) -> wire.Message:
        after = request["after"]
        while page := self.store.page(after, _JOBS_IN_A_FRAME, request["unfinished"]):
            self.store.flush()
            await stream.send({"more": True, "jobs": self.scheduler.describe(page)})
            after = page[-1].id
        return {}

    async def job(self, request: wire.Message, stream: Stream) -> wire.Message:
        return {"job": self.scheduler.describe([self.store.get(request["id"])])[0]}

    async def job_with_token(self, request: wire.Message, stream: Stream) -> wire.Message:
        job = self.store.with_token(request["token"])
        return {"job": job.describe() if job else None}

    async def cancel(self, request: wire.Message, stream: Stream) -> wire.Message:
        jobs = [self.store.get(job_id) for job_id in request["ids"]]
        await self.scheduler.cancel(jobs)
        return {"jobs": [self.store.get(job.id).describe() for job in jobs]}

    async def logs(self, request: wire.Message, stream: Stream) -> wire.Message:
        job = self.store.get(request["id"])
        if request["rank"] is not None and request["rank"] >= job.num_nodes:
            ranks = f"ranks 0 to {job.num_nodes - 1}" if job.num_nodes > 1 else "only rank 0"
            raise wire.Refusal("no_rank", f"job {job.id} has {ranks}")
        shown = range(job.num_nodes) if request["rank"] is None else [request["rank"]]
        starts = dict(request["offsets"]) or {
            rank: logs.offset_of_last_lines(layout.log_path(job.key, rank), request["tail"]) for rank in shown
        }
        await stream.send({"more": True, "job": job.describe(), "offsets": list(starts.items())})
        if request["follow"]:
            await _send_logs_until(self.scheduler.wait_until_finished(job.id), stream, job.key, starts)
            job = self.store.get(job.id)
        else:
            await logs.send(stream, job.key, starts, until=None)
        return {"job": self.scheduler.describe([job])[0]}

    async def run_step(self, request: wire.Message, stream: Stream) -> wire.Message:
        job_key, rank = request["job"], request["rank"]
        if request.get("life") and request["life"] != self.scheduler.life:
            raise wire.Refusal("restarted", "the node was restarted")
        await stream.send({"more": True})  # tells rank 0 that this node is there, should the step be silent
        step = asyncio.ensure_future(steps.run(job_key, request["phase"], rank, request["step"]))
        await _send_logs_until(step, stream, job_key, {rank: request["offset"]})
        return {**step.result(), "notice": notice.given()}

    async def end_job(self, request: wire.Message, stream: Stream) -> wire.Message:
        notice.take(request.get("notice"))
        return {"survivors": await steps.end(request["job"])}

    async def may_use_gpus(self, request: wire.Message, stream: Stream) -> wire.Message:
        return {"may": background.may_use_gpus(request["job"], request["is_settled"])}


async def _send_logs_until(
    moment: Awaitable[object], stream: Stream, job_key: str, offsets: dict[int, int]
) -> None:
    """Raises EOFError if the reader leaves first, so that a silent job collects no idle followers."""
    until = asyncio.ensure_future(moment)
    sending = asyncio.ensure_future(logs.send(stream, job_key, offsets, until))
    left = asyncio.ensure_future(stream.reader.read(1))
    try:
        await asyncio.wait([sending, left], return_when=asyncio.FIRST_COMPLETED)
        if not sending.done():
            left.result()
            raise EOFError
        sending.result()
    finally:
        for task in (until, sending, left):
            task.cancel()
