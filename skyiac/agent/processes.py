"""Finding and ending process trees, through /proc."""

from __future__ import annotations

import os
import signal
import time
from typing import Callable, Collection, Iterable

from .sudo import as_root

TERM_GRACE_SECONDS = 5.0
_KILL_SECONDS = 30.0  # a process that holds a GPU can take this long to die


def descendants(roots: Iterable[int]) -> set[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in _living().items():
        children.setdefault(parent, []).append(pid)
    found: set[int] = set()
    pending = list(roots)
    while pending:
        fresh = set(children.get(pending.pop(), ())) - found
        found |= fresh
        pending.extend(fresh)
    return found


def marked(variable: str, value: str) -> set[int]:
    """The processes that started with `variable=value`, and their descendants, but never the caller."""
    entry = os.fsencode(f"{variable}={value}")
    living = _living()
    roots = {pid for pid in living if entry in _read(pid, "environ").split(b"\0")}
    spared = os.getpid()
    while spared in living:
        roots.discard(spared)
        spared = living[spared]
    return roots | descendants(roots)


def send(pids: Collection[int], *signal_numbers: int) -> None:
    for number in signal_numbers:
        forbidden = []
        for pid in pids:
            try:
                os.kill(pid, number)
            except ProcessLookupError:
                continue
            except PermissionError:  # a job started it with sudo
                forbidden.append(str(pid))
        if forbidden:
            as_root("sh", "-c", 'kill "$@"', "kill", f"-{int(number)}", *forbidden)


def end(
    find: Callable[[], set[int]], grace: float, pause: Callable[[float], object] = time.sleep
) -> set[int]:
    """Send TERM, wait up to `grace` seconds, then send KILL. Returns the processes that are still there."""
    kill_at = time.monotonic() + grace
    pids = find()
    send(pids, signal.SIGTERM, signal.SIGCONT)
    killed: set[int] = set()
    while pids and time.monotonic() < kill_at + _KILL_SECONDS:
        if time.monotonic() >= kill_at:
            send(pids - killed, signal.SIGKILL)
            killed |= pids
        pause(0.02)
        # A process whose parent has just died may no longer be found, so keep those already seen.
        pids = find() | (pids & _living().keys())
    return pids


def _living() -> dict[int, int]:
    """Each process's parent. Zombies are left out, unless they have threads that still run."""
    parents = {}
    for name in os.listdir("/proc"):
        if name.isdigit():
            fields = _read(int(name), "stat").rpartition(b")")[2].split()
            if fields and (fields[0] not in (b"Z", b"X") or int(fields[17]) > 1):
                parents[int(name)] = int(fields[1])
    return parents


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
