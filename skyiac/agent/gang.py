"""One job that has started: its phases on all of its nodes, up to the end of its processes.

Every step can be asked for twice, so a new daemon takes over a job by driving it again.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
import traceback
from typing import Callable, Sequence

from . import headroom, layout, variables, wire
from .claims import Claims
from .leftovers import BACKGROUND, TO_END
from .nodes import Nodes
from .store import ERRORS, Job, Store, Verdict

STATUS_DURING = {"setup": "SETTING_UP", "run": "RUNNING"}
NO_PLAN = Verdict("FAILED_DRIVER", None, "the job's folder on the node was deleted")
_STATUS_AFTER_FAILURE = {"setup": "FAILED_SETUP", "run": "FAILED"}
_FLUSH: wire.Message = {"storage": {}}
_STORE_RETRY_SECONDS = 1
_TAKE_OVER_SECONDS = 2  # to learn of a job that ended within its limit while there was no daemon


class Gang:
    def __init__(self, job: Job, plan: wire.Message, store: Store, nodes: Nodes, claims: Claims) -> None:
        self.job = job
        self.is_setting_up = job.status == STATUS_DURING["setup"]
        self._plan = plan
        self._store = store
        self._nodes = nodes
        self._claims = claims
        self._places = job.places
        self._verdict = job.decided or (None if plan else NO_PLAN)
        self._ranks: list[asyncio.Future[None]] = []
        self._leftovers: dict[int, str] = {}
        self._background = 0
        self._failed_first: int | None = None
        self._exits: dict[int, tuple[float, Verdict]] = {}  # of the ranks whose scripts failed by themselves
        self._progress = asyncio.Event()
        self._has_mounts = False
        self._flushing: asyncio.Future[str] | None = None

    @property
    def keeps_others_waiting(self) -> bool:
        return self.is_setting_up or bool(self._plan.get("runs_alone"))

    def decide(self, verdict: Verdict) -> None:
        """The first decision stands."""
        if self._verdict is None:
            self._verdict = verdict
            self._progress.set()
            with contextlib.suppress(*ERRORS):  # a full disk must not keep a job from being ended
                self._store.decide(self.job, verdict)

    async def drive(self, after_setup: Callable[[], None]) -> dict[int, str]:
        """Returns once the job's end is stored, with the nodes on which its processes may live."""
        limit = self._start_clock()
        if any(place.node for place in self._places):  # workers go on through node 0's power cut
            await _patiently(self._store.flush)
        if self.is_setting_up and not self._verdict:
            await self._run_phase("setup")
        if not self._verdict and "run" in self._plan["phases"]:
            if self.is_setting_up:
                await _patiently(lambda: self._store.set_status(self.job, STATUS_DURING["run"]))
                self.is_setting_up = False
                asyncio.get_running_loop().call_soon(after_setup)
            if not self._verdict:
                await self._run_phase("run")
        if limit:
            limit.cancel()
        if self._has_mounts and not self._verdict:
            await self._succeed_only_if_flushed()
        if self._verdict:
            verdict = await self._end_ranks(self._verdict)
        else:
            note = f"{self._background} of its processes still run in the background"
            verdict = self._verdict = Verdict("SUCCEEDED", 0, note if self._background else None)
        await _patiently(lambda: self._store.finish(self.job, verdict, self._leftovers))
        return self._leftovers

    def _start_clock(self) -> asyncio.TimerHandle | None:
        limit = self._plan.get("time_limit")
        if not limit:
            return None
        left = (self.job.started_at or 0) + limit["seconds"] - time.time()
        verdict = Verdict("FAILED", None, f"{wire.TIME_IS_UP} of {limit['text']}")
        return asyncio.get_running_loop().call_later(
            left if left > 0 else _TAKE_OVER_SECONDS, self.decide, verdict
        )

    async def _run_phase(self, phase: str) -> None:
        count = self._plan["phases"][phase]["num_nodes"]
        self._ranks = [asyncio.ensure_future(self._run_rank(phase, rank)) for rank in range(count)]
        while not self._verdict and not all(rank.done() for rank in self._ranks):
            self._progress.clear()
            await self._progress.wait()

    async def _run_rank(self, phase: str, rank: int) -> None:
        try:
            result = await self._run_step(phase, rank)
        except Exception as error:  # whatever went wrong, the job must end
            traceback.print_exc()
            result = {"code": None, "problem": f"could not be run ({error!r})", "background": 0}
        place = self._places[rank]
        self._has_mounts |= result.get("has_mounts", False)
        if result["problem"] or result["code"] != 0:
            if result["code"] and result.get("exited_at"):
                own = self._failure(phase, rank, {**result, "problem": None})
                self._exits[rank] = result["exited_at"], own
            if not self._verdict:
                self._failed_first = rank
                self.decide(self._failure(phase, rank, result))
        elif phase == "run" and result["background"]:
            self._background += result["background"]
            if place.gpus:
                self._leftovers[place.node] = BACKGROUND
        self._progress.set()

    async def _run_step(self, phase: str, rank: int) -> wire.Message:
        plan, job, place = self._plan, self.job, self._places[rank]
        machine = plan["hardware"][place.node]["machine"]
        # As in SkyPilot, a setup that has no GPUs of its own sees all, but not while they are in use.
        is_confined = phase == "run" or bool(place.gpus) or self._claims.has_gpus_on(machine, but_for=job.id)
        given = variables.for_step(plan, job.id, job.submitted_at, phase, self._places, rank, is_confined)
        step = {**plan["phases"][phase], "variables": given}
        return await self._nodes.run(place, job.key, phase, rank, step)

    def _failure(self, phase: str, rank: int, result: wire.Message) -> Verdict:
        node = self._places[rank].node
        what = f"{phase} on rank {rank}" if len(self._places) > 1 else phase
        what += f" (node {node})" if node != rank else ""
        cause = "; the disk is full" if node == 0 and headroom.is_full() else ""
        cause += "; it ran out of memory, and the kernel killed it" if result.get("out_of_memory") else ""
        if result.get("is_restarted"):
            return Verdict("FAILED", None, f"node {node} was restarted")
        if result.get("is_of_storage"):
            return Verdict(_STATUS_AFTER_FAILURE[phase], None, f"{what}: {result['problem']}{cause}")
        if result["problem"]:
            return Verdict("FAILED_DRIVER", None, f"{what} {result['problem']}{cause}")
        code = result["code"]
        return Verdict(_STATUS_AFTER_FAILURE[phase], code, f"{what} exited with code {code}{cause}")

    async def _end_ranks(self, verdict: Verdict) -> Verdict:
        """Adds to the verdict what could not be ended."""
        ends = (self._nodes.end(place.node, self.job.key) for place in self._places)
        outcomes = await asyncio.gather(*ends, return_exceptions=True)
        survivors = [None if isinstance(left, BaseException) else left for left in outcomes]
        for step, left in zip(self._ranks, survivors):
            if left is None:
                step.cancel()
        await asyncio.gather(*self._ranks, return_exceptions=True)  # the last of their logs
        unsent = await self._flush_after_end(
            [rank for rank, left in enumerate(survivors) if left is not None]
        )
        if self._failed_first is not None and len(self._places) > 1:
            # A rank reports once its helpers have ended, and by then it may have made another fail.
            if self._failed_first in self._exits and verdict.exit_code:
                self._failed_first = min(self._exits, key=lambda rank: self._exits[rank][0])
                verdict = self._exits[self._failed_first][1]
            self._log(self._failed_first, f"rank {self._failed_first} failed first: {verdict.note}")
        self._leftovers = {place.node: TO_END for place, left in zip(self._places, survivors) if left != []}
        trouble = [
            f"rank {rank} could not be reached" if left is None else f"rank {rank} still has pids {left}"
            for rank, left in enumerate(survivors)
            if left != []
        ]
        notes = [verdict.note, f"{wire.NOT_ALL_ENDED}: {', '.join(trouble)}" if trouble else None]
        notes += [unsent] * (unsent != verdict.note)
        return verdict._replace(note="; ".join(filter(None, notes)) or None)

    async def _succeed_only_if_flushed(self) -> None:
        """A cancel does not end the flush. It only shortens the wait for a bucket that is out of reach."""
        flushing = self._flushing = asyncio.ensure_future(self._flush(range(len(self._places))))
        flushing.add_done_callback(lambda _: self._progress.set())
        while not self._verdict and not flushing.done():
            self._progress.clear()
            await self._progress.wait()
        if flushing.done() and flushing.result():
            self.decide(Verdict("FAILED", None, flushing.result()))

    async def _flush_after_end(self, ranks: Sequence[int]) -> str:
        """A daemon that took over a job that was being ended has heard from none of its ranks."""
        has_mounts = self._has_mounts or os.path.exists(layout.KEPT_MOUNTS)
        return await (self._flushing or self._flush(ranks)) if has_mounts else ""

    async def _flush(self, ranks: Sequence[int]) -> str:
        """What is not in its bucket, if anything."""

        async def flush(rank: int) -> str | None:
            try:
                result = await self._nodes.run(self._places[rank], self.job.key, layout.FLUSH, rank, _FLUSH)
            except Exception as error:  # whatever went wrong, the job must end
                result = {"problem": f"could not be run ({error!r})"}
            whose = f"on rank {rank}, " * (len(self._places) > 1)
            what = "" if result.get("is_of_storage") else "the upload of its writes "
            return f"{whose}{what}{result['problem']}" if result["problem"] else None

        return "; ".join(filter(None, await asyncio.gather(*map(flush, ranks))))

    def _log(self, rank: int, text: str) -> None:
        with contextlib.suppress(OSError), open(layout.log_path(self.job.key, rank), "a+b") as log:
            is_mid_line = log.tell() and os.pread(log.fileno(), 1, log.tell() - 1) != b"\n"
            log.write(b"\n" * bool(is_mid_line) + wire.to_bytes(f"skyiac: {text}\n"))


async def _patiently(change: Callable[[], None]) -> None:
    while True:
        try:
            return change()
        except ERRORS:  # a full disk, most likely
            await asyncio.sleep(_STORE_RETRY_SECONDS)
