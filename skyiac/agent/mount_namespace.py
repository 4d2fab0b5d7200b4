"""Absolute mount paths on a node that shares its machine: a script sees them, and nobody else does.

A mount point that does not exist cannot be made without writing outside the node. So its nearest parent
that does exist is covered with a folder of the node's, into which that parent's entries are bound.
"""

from __future__ import annotations

import contextlib
import fcntl
import os

from . import digests, layout, libc
from .mount_points import PRIVATE_MOUNTS, backing_path

_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_MS_BIND = 0x1000
_MS_MOVE = 0x2000
_MS_REC = 0x4000
_MS_UNBINDABLE = 0x20000
_MS_PRIVATE = 0x40000
_MS_SLAVE = 0x80000
_MNT_DETACH = 2


def unshare() -> None:
    """Move this process, which must have one thread, into a mount namespace of its own."""
    try:
        libc.call("unshare", _CLONE_NEWNS)
    except PermissionError:
        user, group = os.getuid(), os.getgid()
        libc.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{user} {user} 1"),
            ("gid_map", f"{group} {group} 1"),
        ):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount(None, "/", _MS_REC | _MS_SLAVE)


def enter_if_needed() -> bool:
    targets: list[str] = layout.read_json(PRIVATE_MOUNTS, [])
    outermost = [path for path in targets if not any(path.startswith(other + "/") for other in targets)]
    if not outermost:
        return False
    node = os.getcwd()
    sources = {os.path.realpath(target): backing_path(target) for target in outermost}
    with open("mounts.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        unshare()
        missing: dict[str, list[str]] = {}
        for target in sources:
            if not os.path.exists(target):
                missing.setdefault(_nearest_existing(target), []).append(target)
        for parent in sorted(missing):
            _cover(parent, os.path.join(node, "covers", digests.sha256(os.fsencode(parent))[:16]))
            for target in missing[parent]:
                _make_mount_point(target, like=sources[target])
        for target, source in sources.items():
            _mount(source, target, _MS_BIND | _MS_REC)
    return True


def _cover(parent: str, cover: str) -> None:
    os.makedirs(cover, exist_ok=True)
    # What scripts wrote here in earlier jobs stays. Stand-ins for entries that have since gone do not.
    stand_ins = set(layout.read_json(cover + ".json", []))
    entries = set(os.listdir(parent)) - (set(os.listdir(cover)) - stand_ins)
    layout.write_json(cover + ".json", sorted(entries))
    for name in stand_ins - entries:
        _remove_stand_in(os.path.join(cover, name))
    _mount(cover, cover, _MS_BIND)
    _mount(None, cover, _MS_UNBINDABLE)  # the entry that holds the node must not bring the cover along
    for name in entries:
        real, stand_in = os.path.join(parent, name), os.path.join(cover, name)
        # An entry may vanish meanwhile, or be another user's mount.
        with contextlib.suppress(FileNotFoundError, PermissionError, NotADirectoryError, FileExistsError):
            if os.path.islink(real):
                os.symlink(os.readlink(real), stand_in)
            else:
                _make_mount_point(stand_in, like=real)
                _mount(real, stand_in, _MS_BIND | _MS_REC)
    _mount(None, cover, _MS_PRIVATE)
    # Moved, not bound again: `rm -r` of the node's folder must find no way into the real files.
    if parent == "/":
        os.chdir(cover)
        libc.call("pivot_root", ".", ".")
        libc.call("umount2", ".", _MNT_DETACH)
        os.chdir("/")
    else:
        _mount(cover, parent, _MS_MOVE)


def _make_mount_point(path: str, like: str) -> None:
    if os.path.isdir(like):
        os.makedirs(path, exist_ok=True)
    elif not os.path.exists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))


def _remove_stand_in(path: str) -> None:
    with contextlib.suppress(OSError):
        (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)


def _nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def _mount(source: str | None, target: str, flags: int) -> None:
    libc.call("mount", source, target, None, flags, None)
