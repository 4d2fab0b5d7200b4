"""A bucket as a mount, served by an rclone that outlives the job and the daemon.

Its spec also has `remote` (see `rclone`), `is_cached`, `is_read_only` and `settings`.
"""

from __future__ import annotations

import fcntl
import json
import os
import socket
import subprocess
import time
from typing import Any

from .. import layout, processes, wire
from . import Failed, fuse, rclone, table
from .kept import Kept

_CACHE = "cache"
LOG = "rclone.log"
_CACHE_PLACES = "cache.json"
_LOCK = "rclone.lock"
_SOCKET = "rclone.sock"
_KEY_MARKER = "SKYIAC_MOUNT_FOLDER"
_ANSWER_SECONDS = 60
_COPY_SECONDS = 3600
# A mount shows names in rclone's own encoding, with `␊` for a newline, unless the backend has just that one.
_NAMES_AS_THEY_ARE = "Slash,Del,Ctl,Dot"
_TAKE_ANY_NAME = ("s3", "oracleobjectstorage", "local")
_USUAL = {
    "vfs_cache_max_size": "10G",
    "vfs_cache_poll_interval": "10s",
    "dir_cache_time": "10s",
    "transfers": 8,
    "file_perms": "0777",
}
# With no cache at all, rclone can neither append nor seek, and a child's exit closes a script's `> file`.
_PLAIN = {"vfs_cache_mode": "writes", "vfs_write_back": "10ms", "vfs_cache_max_age": "1m"}
_CACHED = {"vfs_cache_mode": "full", "vfs_write_back": "1s"}


def mount(kept: Kept) -> None:
    spec = kept.spec
    programs = fuse.provide(spec["host"])
    options = spec["remote"]["options"]
    options = {"encoding": _NAMES_AS_THEY_ARE, **options} if options["type"] in _TAKE_ANY_NAME else options
    command = rclone.command(spec["host"], {"options": options}, kept.path("rclone.conf"))
    has_worked = {"grant_seconds": 0} if kept.life else {}
    rclone.await_access(command, {**spec["remote"], **has_worked}, makes_folder=True)
    layout.remove_file(kept.path(_SOCKET))
    command += [
        *("mount", rclone.path_of(spec["remote"]), kept.point, f"--devname={kept.device_name}"),
        *(f"--cache-dir={kept.path(_CACHE)}", "--rc", "--rc-no-auth", f"--rc-addr=unix://{_SOCKET}"),
        *flags(spec),
        *fuse.access_flags(spec["host"]),
    ]
    variables = {layout.MOUNT_MARKER: kept.node_id, _KEY_MARKER: kept.folder}
    variables["PATH"] = f"{programs}:{os.environ.get('PATH', os.defpath)}"
    before = table.depth(kept.point)
    with open(kept.path(_LOCK), "w") as lock, open(kept.path(LOG), "ab") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(  # as an orphan, so that the end of this step is not its end
            ["sh", "-c", '"$@" &', "sh", *command],
            cwd=kept.folder,
            env={**rclone.environment(is_lasting=True), **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
    while table.depth(kept.point) == before:  # it first reads its cache, which takes as long as it takes
        if not is_served(kept):
            cause = last_error(kept)
            raise Failed(fuse.refusal(cause) if "fusermount" in cause else cause)
        time.sleep(0.02)
    places = ask(kept, "vfs/stats")["diskCache"]
    layout.write_json(kept.path(_CACHE_PLACES), [places["path"], places["pathMeta"]])


def flags(spec: wire.Message) -> list[str]:
    chosen = {**_USUAL, **(_CACHED if spec["is_cached"] else _PLAIN)}
    if spec["is_read_only"]:
        chosen.update(read_only="true", dir_cache_time="5m")
    chosen.update((name, value) for name, value in spec["settings"].items() if name != "read_only")
    return [
        *(f"--{name.replace('_', '-')}={value}" for name, value in chosen.items()),
        "--allow-non-empty",  # the guard is a mount
        "--use-server-modtime",  # else each file of a listing costs a request
        "--vfs-fast-fingerprint",
        "--verbose",  # for `renames`
    ]


def is_served(kept: Kept) -> bool:
    try:
        with open(kept.path(_LOCK)) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def refresh(kept: Kept) -> bool:
    """Forget the listings. False if rclone hangs."""
    try:
        ask(kept, "vfs/forget")
    except Failed:
        try:  # forgetting waits for a listing that is under way
            ask(kept, "core/pid")
        except Failed:
            return False
    return True


def end(kept: Kept) -> None:
    kill(processes.marked(_KEY_MARKER, kept.folder))


def kill(pids: set[int]) -> None:
    """On TERM, rclone would unmount. What it has not uploaded is in its cache either way."""
    first_look = [pids]
    processes.end(lambda: first_look.pop() if first_look else set(), 0)


def cache_places(kept: Kept) -> list[str]:
    """The folders of the cached files and of their records. Empty before the first mount."""
    return list(layout.read_json(kept.path(_CACHE_PLACES), []))


def last_error(kept: Kept) -> str:
    with open(kept.path(LOG), "rb") as log:
        log.seek(max(0, layout.file_size(kept.path(LOG)) - 2**16))
        return rclone.complaint(log.read(), kept.spec["remote"])


def ask(kept: Kept, method: str, is_slow: bool = False, **arguments: Any) -> Any:
    """Over a socket in the mount's private folder, which is reached by a path that is short enough."""
    body = json.dumps(arguments).encode()
    head = f"POST /{method} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    folder = os.open(kept.folder, os.O_RDONLY)
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(_COPY_SECONDS if is_slow else _ANSWER_SECONDS)
            link.connect(f"/proc/self/fd/{folder}/{_SOCKET}")
            link.sendall(head.encode() + body)
            with link.makefile("rb") as answer:
                reply = json.loads(answer.read().partition(b"\r\n\r\n")[2])
    except (OSError, ValueError) as error:
        raise Failed(f"rclone does not answer ({error})") from None
    finally:
        os.close(folder)
    if "error" in reply:
        raise Failed(f"rclone refused {method}: {reply['error']}")
    return reply
