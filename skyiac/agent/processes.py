"""Finding and ending process trees, through /proc."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from typing import Callable, Collection, Iterable, Iterator

from . import layout
from .sudo import as_root

TERM_GRACE_SECONDS = 5.0
LOOK_AGAIN_SECONDS = 0.02
_KILL_SECONDS = 30.0  # a process that holds a GPU can take this long to die


def grace_on(node_folder: str) -> float:
    """The seconds between a script's TERM and its KILL."""
    notice = layout.read_json(os.path.join(node_folder, layout.NOTICE), {})
    return float(notice.get("seconds", TERM_GRACE_SECONDS))


def rename_self(name: str, command_line: bool = False) -> None:
    """Users end their own programs with `killall python`, which should not reach the agent."""
    with contextlib.suppress(OSError):
        with open("/proc/self/comm", "w") as file:
            file.write(name)
        if command_line:
            start, end = map(int, _status(os.getpid())[45:47])
            with open("/proc/self/mem", "r+b", buffering=0) as memory:
                os.pwrite(memory.fileno(), name.encode()[: end - start - 1].ljust(end - start, b"\0"), start)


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


def with_limit(pattern: re.Pattern[bytes]) -> set[int]:
    """Anyone can read a process's limits, unlike its environment."""
    return {pid for pid in _living() if pattern.search(_read(pid, "limits"))}


def send(pids: Collection[int], *signal_numbers: int) -> None:
    """To the oldest first. A shell whose child went before it would run its next line, and not its trap."""
    starts = _identify(pids)
    oldest_first = sorted(starts, key=lambda pid: (int(starts[pid]), pid))
    for number in signal_numbers:
        forbidden = []
        for pid in oldest_first:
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
    left: set[int] = set()
    for left in ending(find, grace):
        if left:
            pause(LOOK_AGAIN_SECONDS)
    return left


def ending(find: Callable[[], set[int]], grace: float) -> Iterator[set[int]]:
    """`end` for a caller that does its own waiting. It yields what is left after each look."""
    kill_at = time.monotonic() + grace
    seen = _identify(find())
    if grace:  # or a shell that ignores TERM would lose its child, and go on until its KILL came
        send(seen, signal.SIGTERM, signal.SIGCONT)
    killed: dict[int, bytes] = {}
    while seen and time.monotonic() < kill_at + _KILL_SECONDS:
        if time.monotonic() >= kill_at:
            send([pid for pid, _ in seen.items() - killed.items()], signal.SIGKILL)
            killed = seen
        yield set(seen)
        # A process whose parent has just died may no longer be found, so keep those already seen.
        seen = {**dict(seen.items() & _identify(seen).items()), **_identify(find())}
    yield set(seen)


def _identify(pids: Iterable[int]) -> dict[int, bytes]:
    """When each started, which tells it from a later process with the same pid."""
    return {pid: fields[19] for pid, fields in ((pid, _status(pid)) for pid in pids) if fields}


def _living() -> dict[int, int]:
    """Each process's parent."""
    statuses = ((int(name), _status(int(name))) for name in os.listdir("/proc") if name.isdigit())
    return {pid: int(fields[1]) for pid, fields in statuses if fields}


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the third on. A zombie has none, unless a thread of it still runs."""
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    return fields if fields and (fields[0] not in (b"Z", b"X") or int(fields[17]) > 1) else []


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def started_by(parents: re.Pattern[bytes]) -> Iterator[tuple[bytes, list[bytes]]]:
    """The command line and the environment of each process whose parent's command line matches."""
    living = _living()
    matching = {parent for parent in set(living.values()) if parents.match(_read(parent, "cmdline"))}
    for pid in (pid for pid, parent in living.items() if parent in matching):
        yield _read(pid, "cmdline"), _read(pid, "environ").split(b"\0")
