"""The cluster's nodes as node 0 sees them: itself through `steps`, and the workers through `peers`."""

from __future__ import annotations

import json
from typing import Callable, Sequence

from . import background, notice, peers, steps, wire
from .allocation import Place
from .store import Store


class Nodes:
    def __init__(self, store: Store, on_silence: Callable[[int, str], None]) -> None:
        self._store = store
        self._on_silence = on_silence
        self._addresses: dict[str, wire.Message] = json.loads(store.fact("workers") or "{}")

    def learn(self, workers: Sequence[wire.Message | None]) -> None:
        """A worker that was started again or replaced may listen elsewhere."""
        known = {**self._addresses, **{str(node): peer for node, peer in enumerate(workers, 1) if peer}}
        if known != self._addresses:
            self._store.set_fact("workers", json.dumps(known))
            self._addresses = known

    async def life_of(self, node: int) -> str:
        """Raises a Refusal if the worker cannot take a job."""
        return str((await peers.check(self._addresses[str(node)], node)).get("life", ""))

    async def run(
        self, place: Place, job_key: str, phase: str, rank: int, step: wire.Message
    ) -> wire.Message:
        if place.node == 0:
            return await steps.run(job_key, phase, rank, step)
        request = wire.request("run_step", job=job_key, phase=phase, rank=rank, step=step, life=place.life)
        result = await peers.run(lambda: self._addresses[str(place.node)], request)
        notice.take(result.get("notice"))  # the other ranks are about to be ended, and need its time too
        return result

    async def end(self, node: int, job_key: str) -> list[int] | None:
        """The processes that survived, or None if the node cannot be reached."""
        if node == 0:
            return await steps.end(job_key)
        if self._was_removed(node):
            return []
        reply = await self._ask(node, wire.request("end_job", job=job_key, notice=notice.given()))
        return None if reply is None else list(reply["survivors"])

    async def may_use_gpus(self, node: int, job_key: str, is_settled: bool) -> bool:
        if node == 0:
            return background.may_use_gpus(job_key, is_settled)
        if self._was_removed(node):
            return False
        reply = await self._ask(node, wire.request("may_use_gpus", job=job_key, is_settled=is_settled))
        return reply is None or bool(reply["may"])

    async def _ask(self, node: int, request: wire.Message) -> wire.Message | None:
        reply = await peers.ask_if_there(self._addresses[str(node)], request)
        if reply is None:  # else a job would wait for good for what an ended one holds there
            self._on_silence(node, f"node {node} does not answer")
        return reply

    def _was_removed(self, node: int) -> bool:
        return 0 < int(self._store.fact("cluster_size") or 0) <= node
