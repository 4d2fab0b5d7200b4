"""The task's scripts that run on rank 0 before the cluster is stopped or taken down."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time

from . import layout, steps, wire

_FORMAT = 1
_FILE = "hooks.json"
_KEPT_BYTES = 2**20  # of each hook's output
_SHOWN_BYTES = 2000


def exist() -> bool:
    return os.path.exists(_FILE)


def keep(hooks: list[wire.Message], variables: dict[str, str]) -> None:
    if hooks:
        layout.write_json(_FILE, {"version": _FORMAT, "hooks": hooks, "variables": variables})
    else:
        layout.remove_file(_FILE)


async def run(event: str, occasion: str) -> list[wire.Message]:
    """In order, whatever becomes of each. A new daemon takes over those of the same `occasion`."""
    kept, failures = layout.read_json(_FILE, {"hooks": []}), []
    due = {
        f"hook-{occasion}-{n}": (n, hook)
        for n, hook in enumerate(kept["hooks"], 1)
        if event in hook["events"]
    }
    for key, (number, hook) in due.items():
        name = f"{event} hook {number}"
        log(f"{name} starts\n".encode())
        problem = await _run_one(key, hook, kept["variables"])
        output = _last_bytes(layout.log_path(key, 0), _KEPT_BYTES)
        log(f"{name} {problem or 'succeeded'}\n".encode() + output)
        if problem:
            failures.append(
                {"hook": name, "problem": problem, "output": wire.to_text(output[-_SHOWN_BYTES:])}
            )
    for key in due:
        layout.remove_folder(layout.job_folder(key))
    return failures


def log(entry: bytes) -> None:
    moment = time.strftime("[%Y-%m-%d %H:%M:%S UTC] ", time.gmtime())
    with contextlib.suppress(OSError), open(layout.ENDING_LOG, "ab") as file:
        file.write(moment.encode() + entry + b"\n" * (not entry.endswith(b"\n")))


def last_of_log() -> str:
    return wire.to_text(_last_bytes(layout.ENDING_LOG, 4 * _KEPT_BYTES))


async def _run_one(key: str, hook: wire.Message, variables: dict[str, str]) -> str | None:
    step = {**hook, "script": hook["run"], "variables": variables}
    try:
        result = await asyncio.wait_for(steps.run(key, "run", 0, step), hook["timeout"])
    except asyncio.TimeoutError:
        await steps.end(key)
        return f"was ended after its {hook['timeout']} seconds"
    await steps.end(key)
    return result["problem"] or (f"exited with code {result['code']}" if result["code"] else None)


def _last_bytes(path: str, count: int) -> bytes:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(max(0, layout.file_size(path) - count))
        return file.read()
    return b""
