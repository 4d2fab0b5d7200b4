"""The daemon's side of a step that runs in the node's container.

A supervisor ends all that descends from it. That would miss the step's processes, which are the runtime's
children, and hit Podman's monitor of the whole container. So the step is run by a *runner*, outside the
supervisor's tree. The supervisor's script is a *relay*: it copies the output, exits as the step did, and
tells the runner when it is told to end.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import shlex
import socket
import subprocess
import sys

from .. import digests, layout, processes, shell, wire
from .relay import SOCKET


def mark(folder: str) -> str:
    """A number that only this step has."""
    return str(int(digests.sha256(os.fsencode(os.path.abspath(folder)))[:15], 16))


def shared_folder(folder: str) -> str:
    return os.path.join(layout.CONTAINER, "steps", mark(folder))


def handed_over(folder: str, step: wire.Message) -> wire.Message:
    """Start the runner, and return the step that the supervisor is to run in its place."""
    path, output = os.path.join(folder, SOCKET), os.path.join(shared_folder(folder), "output")
    with socket.socket(socket.AF_UNIX) as probe:  # a runner whose daemon died right after starting it leaves
        probe.connect_ex(path)
    clear_up(folder)
    os.makedirs(shared_folder(folder), mode=0o700)
    os.mkfifo(output)
    os.chmod(output, 0o666)  # a job that becomes another user may open /dev/stdout again
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen(socket.SOMAXCONN)
        command = _role("container-run", folder, str(listener.fileno()))
        request = json.dumps(step).encode()
        subprocess.run(command, input=request, pass_fds=[listener.fileno()], start_new_session=True)
    relay = _role("container-relay", os.path.abspath(folder), os.path.abspath(output))
    return {**step, "script": f"exec {shlex.join(relay)}", "variables": {}}


async def end(folder: str) -> list[int]:
    """Returns once the step's processes in the container have ended, with those that would not."""
    path = os.path.join(folder, SOCKET)
    with contextlib.suppress(ConnectionError, FileNotFoundError):
        reader, writer = await asyncio.open_unix_connection(path)
        with contextlib.closing(writer):
            writer.write_eof()
            await reader.read()
    if os.path.exists(path):  # the runner was killed, had not heard from the relay, or could not end them all
        # Its output ends when it does. asyncio would wait for a child with a thread, and the daemon forks.
        ours, theirs = socket.socketpair()
        with theirs:
            subprocess.run(_role("container-end", folder), stdout=theirs.fileno())
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        with contextlib.closing(writer):
            await reader.read()
    return sorted(processes_of(folder))


def processes_of(folder: str) -> set[int]:
    """What the step has in the container, by their pids on the machine."""
    if not os.path.exists(os.path.join(folder, SOCKET)):
        return set()
    return processes.with_limit(re.compile(rb"file locks +\w+ +%s " % mark(folder).encode()))


def clear_up(folder: str) -> None:
    layout.remove_folder(shared_folder(folder))
    layout.remove_file(os.path.join(folder, SOCKET))


def forget_variables(folder: str) -> None:
    shell.forget_variables(shared_folder(folder))


def _role(*words: str) -> list[str]:
    return [sys.executable, *layout.PYTHON_FLAGS, os.path.realpath(sys.argv[0]), *words]
