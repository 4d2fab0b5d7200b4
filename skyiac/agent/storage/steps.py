"""The daemon's side of storage: what comes before, beside and after a step on a node that has mounts."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shlex
import sys

from .. import layout, steps, wire
from . import git, keeping, kept, users
from .work import ORDER

_LOOK_SECONDS = 2


async def run(job_key: str, phase: str, rank: int, step: wire.Message) -> wire.Message:
    if phase == layout.FLUSH:
        return _result(await _help(job_key, phase, rank, {"verb": "flush"}))
    folder = os.path.join(layout.job_folder(job_key), phase)
    lives: dict[str, str] = {}
    # A step may have started before the node had any mounts.
    if os.path.exists(users.helper_folder(job_key, phase)) or not os.path.exists(folder):
        report = await _help(
            job_key, phase + layout.BEFORE, rank, {**step.get("storage", {}), "verb": "prepare"}
        )
        if report.get("failure"):
            return _result(report)
        lives = report["lives"]
    own = {key: value for key, value in step.items() if key != "storage"}
    running = asyncio.ensure_future(steps.run_alone(job_key, phase, rank, own))
    try:
        while True:
            await asyncio.wait([running], timeout=_LOOK_SECONDS if lives else None)
            if (dead := _first_dead(lives)) or running.done():
                break
        if dead:
            await steps.end(job_key)
            await running
            return _result(
                {"failure": f"the mount at {dead} died, so what was written there may be incomplete"}
            )
        return {**running.result(), "has_mounts": bool(lives)}
    finally:
        running.cancel()


async def do(order: wire.Message) -> wire.Message:
    """Work that belongs to no job. Returns its report."""
    key = f"storage-{os.urandom(4).hex()}"
    report = await _help(key, layout.FLUSH, 0, order)
    layout.remove_folder(layout.job_folder(key))
    return report


def forget_secrets(folder: str) -> None:
    """Of a helper that was killed, or never started."""
    git.forget_login(folder)
    for name in (ORDER, "rclone.conf"):
        layout.remove_file(os.path.join(folder, name))


async def _help(job_key: str, name: str, rank: int, order: wire.Message) -> wire.Message:
    folder = os.path.abspath(os.path.join(layout.job_folder(job_key), name))
    command = (sys.executable, *layout.PYTHON_FLAGS, os.path.realpath(sys.argv[0]), "storage", folder)
    step = {"script": f"exec {shlex.join(command)}", "variables": {}, "is_helper": True}
    files = {ORDER: {**order, "job": job_key, "log": layout.log_path(job_key, rank)}}
    result = await steps.run_alone(job_key, name, rank, step, files)
    with contextlib.suppress(OSError):
        forget_secrets(folder)
    report: wire.Message | None = layout.read_json(os.path.join(folder, users.REPORT))
    if report is None or result["code"] != 0:
        why = result["problem"] or f"exited with code {result['code']}"
        return {"failure": f"the work on its storage {why}"}
    return report


def _first_dead(lives: dict[str, str]) -> str | None:
    now = {mount.key: mount for mount in kept.load_all()} if lives else {}
    for key, life in lives.items():
        if key not in now or now[key].life != life or not keeping.is_alive(now[key]):
            return now[key].label if key in now else "a path that was given up"
    return None


def _result(report: wire.Message) -> wire.Message:
    failure = report.get("failure") or None
    code = None if failure else 0
    return {"code": code, "problem": failure, "background": 0, "has_mounts": True, "is_of_storage": True}
