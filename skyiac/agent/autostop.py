"""Rank 0's watch on an idle cluster.

The decision to end and the admission of a job are each made with no `await` inside, so a job is either
queued before the decision or refused after it.
"""

from __future__ import annotations

import asyncio
import os
import traceback
from typing import Any

from . import ending, hooks, layout, logins, peers, wire
from .idle_clock import GRACE, IdleClock
from .scheduler import Scheduler
from .storage import service as storage
from .streams import Stream

_FORMAT = 1
_SETTING = "autostop.json"
_SHORTEST_POLL, _LONGEST_POLL = 0.25, 60.0
_LONGEST_RETRY_PAUSE = 120.0
_UNSENT_WAIT_SECONDS = 1800
_HANDOVER_SECONDS = 120.0  # for the client that has set this, or run the hooks, to do its next step


class Autostop:
    def __init__(self, scheduler: Scheduler, archive: str) -> None:
        self._scheduler, self._archive = scheduler, archive
        self._setting: wire.Message = layout.read_json(_SETTING, {})
        self._clock = IdleClock(self._setting.get("boot_seconds", 0))
        self._told = asyncio.Event()
        self._hook_lock = asyncio.Lock()
        self._was_logged_in = False
        self.client_ops = {
            "set_autostop": self._set,
            "check_ending": self._check_ending,
            "hold": self._hold,
            "set_hooks": self._set_hooks,
            "run_hooks": self._run_hooks,
            "hook_log": self._hook_log,
        }
        self.peer_ops = {"logins": self._logins, "end_node": self._end_node}

    def admit(self) -> None:
        """Call it right before a job is queued."""
        self._refuse_if_ending()
        if self._setting:
            self._clock.restart()

    def keep_awake(self) -> None:
        """The idle time starts again."""
        if self._setting and not self._clock.is_ending:
            self._clock.restart()

    def report(self) -> wire.Message:
        setting, clock = self._setting, self._clock
        if not setting:
            return {"autostop": None, "has_hooks": hooks.exist()}
        is_busy = self._has_jobs(setting)
        own = {
            "rule": setting["rule"],
            "down": setting["down"],
            "wait_for": setting["wait_for"],
            "not_within": setting["seconds"] if is_busy else max(0, setting["seconds"] - clock.idle_for),
            "is_ending": clock.is_ending,
            "problem": clock.problem,
        }
        return {"autostop": own, "has_hooks": hooks.exist()}

    async def run_forever(self) -> None:
        while True:
            self._told.clear()
            wakers: list[asyncio.Future[Any]] = [asyncio.ensure_future(self._told.wait())]
            if self._setting.get("wait_for", "none") != "none":
                wakers.append(asyncio.ensure_future(self._until_queue_changes()))
            await asyncio.sleep(0)  # so that they miss nothing from here on
            try:
                pause = await self._look() if self._setting else None
            except Exception:  # whatever it is, the machines must not run on for good
                traceback.print_exc()
                pause = _LONGEST_POLL
            await asyncio.wait(wakers, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            for waker in wakers:
                waker.cancel()

    async def _until_queue_changes(self) -> None:
        await self._scheduler.changed()
        self._clock.restart()

    async def _look(self) -> float:
        """Ends the cluster if that is due. Returns the seconds until the next look."""
        setting, clock = self._setting, self._clock
        poll = min(max(setting["seconds"] / 4, _SHORTEST_POLL), _LONGEST_POLL)
        if not clock.is_ending:
            if self._has_jobs(setting):
                clock.restart()
                return _LONGEST_POLL
            watches_logins = setting["wait_for"] == "jobs_and_ssh"
            if watches_logins and await self._is_logged_in(setting):
                return poll
            await asyncio.sleep(0)  # a change of the queue restarts the clock in a task of its own
            if setting is not self._setting or self._has_jobs(setting):
                return 0
            if (left := clock.left(setting["seconds"])) > 0:
                return min(left, poll) if watches_logins else left
            if self._hook_lock.locked():
                return 1
            clock.begin_ending()
        await self._end(setting)
        return 0

    def _has_jobs(self, setting: wire.Message) -> bool:
        return setting["wait_for"] != "none" and not self._scheduler.is_idle

    async def _is_logged_in(self, setting: wire.Message) -> bool:
        """The workers are asked only when their answer matters."""
        is_open = logins.any_open()
        if not is_open and (self._was_logged_in or self._clock.left(setting["seconds"]) <= 0):
            replies = await peers.ask_each(setting["peers"], wire.request("logins"))
            is_open = any(reply and reply["is_open"] for reply in replies)
        if is_open or self._was_logged_in:
            self._clock.restart()
        self._was_logged_in = is_open
        return is_open

    async def _end(self, setting: wire.Message) -> None:
        clock, event = self._clock, "down" if setting["down"] else "stop"
        problem = None
        try:
            async with self._hook_lock:
                if clock.hooks_ran != event:
                    await hooks.run(event, clock.period)
                    clock.note_hooks(event)
            if unsent := await storage.drain_cluster(self._scheduler, setting["peers"], event):
                setting, problem = self._with_unsent_writes(setting, unsent)
        except Exception:  # a full disk, say, which is no reason to go on paying
            traceback.print_exc()
        problem = problem or await ending.end_cluster(setting, self._archive, clock.failing_for)
        hooks.log(f"autostop failed: {problem}\n".encode(errors="replace"))
        clock.note_failure(problem, min(max(2, clock.failing_for), _LONGEST_RETRY_PAUSE))

    def _with_unsent_writes(self, setting: wire.Message, unsent: str) -> tuple[wire.Message, str | None]:
        """How to end, and any reason to wait. A stop keeps the cache, and a `down` would lose it."""
        if stop := ending.as_a_stop(setting) if setting["down"] else setting:
            hooks.log(wire.to_bytes(f"{unsent}; the cluster stops, and uploads them after the next start"))
            return stop, None
        if self._clock.failing_for >= _UNSENT_WAIT_SECONDS:
            return setting, None
        minutes = _UNSENT_WAIT_SECONDS // 60
        return setting, f"{unsent}; the cluster goes without them after {minutes} minutes of this"

    def _refuse_if_ending(self) -> None:
        if self._clock.is_ending:
            doing = "taking itself down" if self._setting.get("down") else "stopping itself"
            raise wire.Refusal("ending", f"the cluster was idle, and is {doing}")

    async def _set(self, request: wire.Message, stream: Stream) -> wire.Message:
        self._refuse_if_ending()
        setting = {"version": _FORMAT, **request["setting"]} if request["setting"] else {}
        if setting:
            layout.write_json(_SETTING, setting)
        else:
            layout.remove_file(_SETTING)
        self._setting = setting
        for path in (_SETTING, ".") if setting else (".",):  # it must hold after a power cut
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        self._clock.reset(min(setting.get("boot_seconds", 0), _HANDOVER_SECONDS))
        self._told.set()
        return self.report()

    async def _check_ending(self, request: wire.Message, stream: Stream) -> wire.Message:
        if problem := await ending.run_script(request["script"], {**request["facts"], "check": True}):
            raise wire.Refusal("system", problem)
        return {}

    async def _hold(self, request: wire.Message, stream: Stream) -> wire.Message:
        """Put off the end for some seconds. It lapses, since a closed laptop leaves its connection open."""
        if request["seconds"]:
            self._refuse_if_ending()
        if request["is_activity"] and not self._clock.is_ending:
            self._clock.hold(GRACE, 0)
            self._clock.restart()
        self._clock.hold(request["token"], request["seconds"])
        self._told.set()
        return self.report()

    async def _set_hooks(self, request: wire.Message, stream: Stream) -> wire.Message:
        hooks.keep(request["hooks"], request["variables"])
        return {}

    async def _run_hooks(self, request: wire.Message, stream: Stream) -> wire.Message:
        """Before a client stops the cluster or takes it down."""
        async with self._hook_lock:
            if self._clock.hooks_ran == request["event"]:
                return {"failures": []}
            failures = await hooks.run(request["event"], request["token"])
            self._clock.hold(request["token"], _HANDOVER_SECONDS)
        return {"failures": failures}

    async def _hook_log(self, request: wire.Message, stream: Stream) -> wire.Message:
        return {"text": hooks.last_of_log()}

    async def _logins(self, request: wire.Message, stream: Stream) -> wire.Message:
        return {"is_open": logins.any_open()}

    async def _end_node(self, request: wire.Message, stream: Stream) -> wire.Message:
        await ending.end_node(request["way"], self._archive)
        return {}
