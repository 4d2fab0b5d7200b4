"""Node 0's queue. Only its first job may start, so none is overtaken by a later one of its priority.

Every decision is stored before it is acted on.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from typing import Awaitable, Callable, Mapping, NamedTuple, Sequence

from . import allocation, headroom, layout, peers, steps, wire
from .allocation import Demand, Offer, Place
from .claims import Claims
from .gang import NO_PLAN, STATUS_DURING, Gang
from .leftovers import TO_END, Leftovers
from .nodes import Nodes
from .store import ERRORS, Job, Store, Verdict

_CANCELLED = Verdict("CANCELLED")
_RETRY_SECONDS = 1


class _First(NamedTuple):
    """The job at the head of the queue."""

    job: Job
    plan: wire.Message
    demand: Demand
    offers: Sequence[Offer]
    set_up_on: Sequence[int]


class Scheduler:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.life = _life_since_boot(store)
        self._nodes = Nodes(store, self._note_down)
        self._claims = Claims()
        self._leftovers = Leftovers(store, self._nodes, self._claims, self._start_jobs)
        self._gangs: dict[int, Gang] = {}
        self._first: _First | None = None
        self._is_calling = False  # the first job's workers are being asked whether they are there
        self._down: dict[int, str] = {}  # workers that did not answer, and why
        self._stranded_since: float | None = None  # the first job cannot do without them
        self._trouble: str | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Future[None]] = set()
        self._changed = asyncio.Event()
        for job in store.started():
            self._drive(job, store.plan(job))

    async def run_forever(self) -> None:
        self._start_jobs()
        await asyncio.Event().wait()

    async def submit(
        self, token: str, name: str | None, plan: wire.Message, admit: Callable[[], None]
    ) -> Job:
        """Queue a job, or return the one that this token already queued. `admit` may refuse a new one."""
        workers = [(peer, node) for node, peer in enumerate(plan["peers"], 1) if peer]
        needs_all = "setup" in plan["phases"] or plan["demand"]["nodes"] == len(plan["offers"])
        if workers and needs_all and not self.store.with_token(token):
            await asyncio.gather(*(peers.check(*worker) for worker in workers))
        job = self.store.with_token(token)
        if job:
            return job
        admit()
        self._nodes.learn(plan["peers"])
        job = self.store.add(token, name, plan)
        self.store.flush()  # else a power cut could forget a job that has run, and a retry run it again
        self._leftovers.look_now()
        self._start_jobs()
        self._announce_change()
        return self._gangs[job.id].job if job.id in self._gangs else job

    @property
    def is_idle(self) -> bool:
        return not self.store.unfinished(limit=1)

    async def changed(self) -> None:
        """Returns when a job has been queued or has ended."""
        await self._changed.wait()

    async def cancel(self, jobs: Sequence[Job], verdict: Verdict = _CANCELLED) -> None:
        """Returns when their processes have been ended. A job's note names any that could not be."""
        for job in jobs:
            if job.id in self._gangs:
                self._gangs[job.id].decide(verdict)
        try:
            for job in jobs:
                if job.started_at is None:
                    self.store.finish(job, verdict, {})
        finally:
            self._announce_change()
            self._start_jobs()
        for job in jobs:
            ended = await self.wait_until_finished(job.id)
            if job.ended_at is not None or ended.status == "SUCCEEDED":
                await self._leftovers.end(ended)

    async def wait_until_finished(self, job_id: int) -> Job:
        while job_id in self._gangs or self.store.get(job_id).ended_at is None:
            await self._changed.wait()
        return self.store.get(job_id)

    def describe(self, jobs: Sequence[Job]) -> list[wire.Message]:
        """With what each job that has not started waits for."""
        first = self._first_waiting() if any(job.status == "PENDING" for job in jobs) else None

        def waits_for(job: Job) -> str | None:
            if first is None or job.status != "PENDING":
                return None
            return self._obstacle(first) if job.id == first.job.id else f"its turn, after job {first.job.id}"

        return [{**job.describe(), "waits_for": waits_for(job)} for job in jobs]

    def _obstacle(self, first: _First) -> str | None:
        for gang in self._gangs.values():
            if gang.keeps_others_waiting:
                return f"{'the setup of ' * gang.is_setting_up}job {gang.job.id}"
        if self._is_stranded(first):
            return f"node {min(self._down)}, which does not answer"
        if self._places_for(first):
            return self._trouble
        offers = [offer for offer in first.offers if offer.node not in self._down]
        lacking = allocation.lacking(first.demand, offers, self._claims.used)
        return self._claims.explain(lacking, self._leftovers.describe())

    def _start_jobs(self, lives: Mapping[int, str] | None = None) -> None:
        """`lives` has the workers that have just answered."""
        try:
            while self._take_first({0: "", **(lives or {})}):
                self._trouble = None
        except ERRORS as error:
            self._trouble = f"the node's disk ({error})"
            if self._retry:
                self._retry.cancel()
            self._retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._start_jobs)

    def _take_first(self, lives: Mapping[int, str]) -> bool:
        """Returns whether the first job has left the queue."""
        if self._is_calling or any(gang.keeps_others_waiting for gang in self._gangs.values()):
            return False
        first = self._first_waiting()
        if first is None:
            return False
        if not first.plan:
            return self._fail(first.job, NO_PLAN)
        if self._is_stranded(first):
            self._stranded_since = self._stranded_since or time.monotonic()
            is_lost = time.monotonic() - self._stranded_since > peers.LOST_AFTER_SECONDS
            note = f"it was not started: {self._down[min(self._down)]}"
            return is_lost and self._fail(first.job, Verdict("FAILED_DRIVER", None, note))
        self._stranded_since = None
        places = self._places_for(first)
        if places is None:
            return False
        if any(place.node not in lives for place in places):  # a gang starts on all or on none
            self._is_calling = True
            self._spawn(self._call_roll([place.node for place in places if place.node]))
            return False
        headroom.make_room()
        status = STATUS_DURING["setup" if first.set_up_on else "run"]
        places = [place._replace(life=lives[place.node]) for place in places]
        self._drive(self.store.start(first.job, status, places), first.plan)
        return True

    def _first_waiting(self) -> _First | None:
        job = self.store.first_waiting()
        if job is None:
            self._first = None
        elif self._first is None or self._first.job.id != job.id:
            plan = self.store.plan(job)
            offers = [Offer(**offer) for offer in plan.get("offers", ())]
            set_up_on = range(plan.get("phases", {}).get("setup", {}).get("num_nodes", 0))
            self._first = _First(job, plan, Demand(**plan.get("demand", {})), offers, set_up_on)
            self._stranded_since = None
        return self._first

    def _places_for(self, first: _First) -> list[Place] | None:
        """Those that only `setup` runs on come last."""
        places = allocation.choose(first.demand, first.offers, self._claims.used, self._down)
        if places is None:
            return None
        taken = {place.node for place in places}
        return places + [Place(node, (), {}) for node in first.set_up_on if node not in taken]

    def _is_stranded(self, first: _First) -> bool:
        return bool(self._down) and (
            any(node in first.set_up_on for node in self._down)
            or allocation.choose(first.demand, first.offers, {}, self._down) is None
        )

    async def _call_roll(self, workers: list[int]) -> None:
        answers = await asyncio.gather(*map(self._nodes.life_of, workers), return_exceptions=True)
        lives = {}
        for node, answer in zip(workers, answers):
            if isinstance(answer, str):
                lives[node] = answer
            else:
                self._note_down(node, str(answer))
        self._is_calling = False
        self._start_jobs(lives)

    def _note_down(self, node: int, reason: str) -> None:
        if node not in self._down:
            self._down[node] = reason
            self._spawn(self._await_return(node))

    async def _await_return(self, node: int) -> None:
        while node in self._down:
            await asyncio.sleep(_RETRY_SECONDS)
            with contextlib.suppress(wire.Refusal):
                if self.store.first_waiting():  # else the next job finds out
                    await self._nodes.life_of(node)
                del self._down[node]
            self._start_jobs()

    def _drive(self, job: Job, plan: wire.Message) -> None:
        async def drive() -> None:
            leftovers = await gang.drive(after_setup=self._start_jobs)
            del self._gangs[job.id]
            self._leftovers.keep(job, leftovers)
            self._announce_change()
            self._start_jobs()

        gang = self._gangs[job.id] = Gang(job, plan, self.store, self._nodes, self._claims)
        self._claims.set(job.id, job.places)
        self._spawn(drive())

    def _fail(self, job: Job, verdict: Verdict) -> bool:
        self.store.finish(job, verdict, {})
        self._announce_change()
        return True

    def _spawn(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)  # the loop keeps only a weak reference
        task.add_done_callback(self._tasks.discard)

    def _announce_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _life_since_boot(store: Store) -> str:
    """A node that was stopped or restarted must not replay its old queue, or another node's step."""
    halted_at = layout.read_json(layout.HALTED_AT, 0.0)
    with open("/proc/sys/kernel/random/boot_id") as file:
        boot = f"{file.read().strip()} {halted_at}"
    if store.fact("boot") != boot:
        for job in store.unfinished():
            stopped = halted_at > job.submitted_at
            failed = Verdict("FAILED", None, wire.STOPPED if stopped else "the node was restarted")
            workers = {place.node: TO_END for place in job.places if place.node}  # they may not have been
            store.finish(job, job.decided or failed, workers, halted_at if stopped else 0)
            steps.forget_variables(job.key)
        store.set_fact("life", os.urandom(8).hex())
        store.set_fact("boot", boot)
    return store.fact("life") or ""
