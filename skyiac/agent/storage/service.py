"""What a daemon does for its node's mounts apart from jobs. A node that has none pays nothing for it."""

from __future__ import annotations

import asyncio
import os
from typing import Sequence

from .. import hooks, layout, peers, wire
from ..scheduler import Scheduler
from ..store import Verdict
from ..streams import Stream

_LONGEST_PAUSE_SECONDS = 300
_REVIVALS = 12


def report() -> wire.Message:
    if not os.path.exists(layout.STORAGE):
        return {}
    from . import kept

    return {"mounts": kept.targets()}


async def revive_after_boot() -> None:
    """The network or the bucket may not be there yet. After the last try, it is left to the next job."""
    for attempt in range(_REVIVALS):
        if not (failure := await _do({"verb": "revive"})):
            return
        hooks.log(wire.to_bytes(failure))
        await asyncio.sleep(min(5 * 2**attempt, _LONGEST_PAUSE_SECONDS))


async def drain_cluster(scheduler: Scheduler, workers: Sequence[wire.Message], event: str) -> str | None:
    """For an autostop. Returns what is not in its bucket."""
    if not os.path.exists(layout.STORAGE):
        return None
    await end_jobs(scheduler, event)
    asked = (peers.ask_if_there(worker, wire.request("drain_mounts")) for worker in workers)
    own, replies = await asyncio.gather(_do({"verb": "drain"}), asyncio.gather(*asked))
    failures = [own, *(reply and reply["failure"] for reply in replies)]
    return "; ".join(f"on node {rank}, {text}" for rank, text in enumerate(failures) if text) or None


async def end_jobs(scheduler: Scheduler, event: str) -> None:
    """Before their mounts go, so that what they write on their way out is uploaded too."""
    note = wire.STOPPED if event == "stop" else wire.TAKEN_DOWN
    await scheduler.cancel(scheduler.store.unfinished(), Verdict("FAILED", None, note))


class Requests:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.peer_ops = {"drain_mounts": self._drain}
        self.client_ops = {
            **self.peer_ops,
            "end_jobs": self._end_jobs,
            "revive_mounts": self._revive,
            "flush_mounts": self._flush,
            "reserve_mounts": self._reserve,
            "release_mounts": self._release,
        }

    async def _end_jobs(self, request: wire.Message, stream: Stream) -> wire.Message:
        await end_jobs(self._scheduler, request["event"])
        return {}

    async def _drain(self, request: wire.Message, stream: Stream) -> wire.Message:
        return {"failure": await _do({"verb": "drain"})}

    async def _revive(self, request: wire.Message, stream: Stream) -> wire.Message:
        return {"failure": await _do({"verb": "revive"})}

    async def _flush(self, request: wire.Message, stream: Stream) -> wire.Message:
        return {"failure": await _do({"verb": "flush", "is_brief": True})}

    async def _release(self, request: wire.Message, stream: Stream) -> wire.Message:
        if failure := await _do({"verb": "release", "targets": request["targets"]}):
            raise wire.Refusal("storage", failure)
        return {}

    async def _reserve(self, request: wire.Message, stream: Stream) -> wire.Message:
        """Before files are sent: they stay out of the new mounts' places, and may take those of old ones."""
        from . import kept

        if request["drops"] and (failure := await _do({"verb": "drop", "targets": request["drops"]})):
            raise wire.Refusal("storage", failure)
        kept.reserve(request["targets"])
        return {}


async def _do(order: wire.Message) -> str | None:
    if not os.path.exists(layout.KEPT_MOUNTS):
        return None
    from . import steps

    return (await steps.do(order)).get("failure") or None
