"""Jobs that have ended, and whose processes may live. They keep what those could be using."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from typing import Callable

from . import wire
from .allocation import Place, is_gpu
from .claims import Claims
from .nodes import Nodes
from .store import ERRORS, Job, Store

BACKGROUND = "background"  # the job succeeded, and they may go on
TO_END = "to_end"  # the node could not be reached, or they survived

SETTLING_SECONDS = 60
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 15


class Leftovers:
    def __init__(self, store: Store, nodes: Nodes, claims: Claims, on_release: Callable[[], None]) -> None:
        self._store = store
        self._nodes = nodes
        self._claims = claims
        self._on_release = on_release
        self._kinds: dict[int, dict[int, str]] = {}  # by job and node
        self._watchers: dict[int, asyncio.Future[None]] = {}
        self._asked = asyncio.Event()
        for job in store.with_leftovers():
            self.keep(job, dict(json.loads(job.leftovers or "[]")))

    def keep(self, job: Job, kinds: dict[int, str]) -> None:
        """From now on the job holds only what it has on these nodes."""
        self._claims.set(job.id, (_held(p, kinds[p.node]) for p in job.places if p.node in kinds))
        self._kinds.pop(job.id, None)
        if kinds:
            self._kinds[job.id] = kinds
            if job.id not in self._watchers:
                self._watchers[job.id] = asyncio.ensure_future(self._watch(job))

    async def end(self, job: Job) -> None:
        nodes = [place.node for place in job.places]
        survivors = await asyncio.gather(*(self._nodes.end(node, job.key) for node in nodes))
        kinds = {node: TO_END for node, left in zip(nodes, survivors) if left != []}
        self._change(job, kinds)
        self._note_ending(job, kinds)

    def look_now(self) -> None:
        self._asked.set()
        self._asked = asyncio.Event()

    def describe(self) -> dict[int, str]:
        return {job_id: _describe(kinds) for job_id, kinds in self._kinds.items()}

    async def _watch(self, job: Job) -> None:
        pause, ended_at = _FIRST_PAUSE_SECONDS, job.ended_at or time.time()
        while job.id in self._kinds:
            asked, kinds = self._asked, self._kinds[job.id]
            is_settled = time.time() - ended_at > SETTLING_SECONDS
            lives = await asyncio.gather(*(self._may_live(job, *pair, is_settled) for pair in kinds.items()))
            if not all(lives) and self._kinds.get(job.id) is kinds:
                left = {node: kinds[node] for node, may in zip(kinds, lives) if may}
                self._change(job, left)
                if TO_END in kinds.values():
                    self._note_ending(self._store.get(job.id), left)
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(asked.wait(), pause)
            pause = min(pause * 1.3, _LONGEST_PAUSE_SECONDS)
        del self._watchers[job.id]

    async def _may_live(self, job: Job, node: int, kind: str, is_settled: bool) -> bool:
        with contextlib.suppress(*ERRORS):
            if kind == BACKGROUND:
                return await self._nodes.may_use_gpus(node, job.key, is_settled)
            return await self._nodes.end(node, job.key) != []
        return True

    def _note_ending(self, job: Job, kinds: dict[int, str]) -> None:
        if job.status == "SUCCEEDED" and job.note:  # which said that processes run in the background
            trouble = f"{wire.NOT_ALL_ENDED} on node {', '.join(map(str, kinds))}"
            with contextlib.suppress(*ERRORS):
                self._store.set_note(job, trouble if kinds else "its background processes were ended")

    def _change(self, job: Job, kinds: dict[int, str]) -> None:
        with contextlib.suppress(*ERRORS):  # the next daemon would only look once more
            self._store.set_leftovers(job, kinds)
        self.keep(job, kinds)
        self._on_release()


def _held(place: Place, kind: str) -> Place:
    takes = {name: amount for name, amount in place.takes.items() if kind == TO_END or is_gpu(name)}
    return place._replace(takes=takes)


def _describe(kinds: dict[int, str]) -> str:
    for node, kind in kinds.items():
        if kind == TO_END:
            return f"not yet ended on node {node}"
    return "its background processes, which `cancel` ends"
