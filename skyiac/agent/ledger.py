"""What sync has put on this node: the way to tell a changed file, and to take back no more than is ours."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Any

from . import layout, wire

_FORMAT = 1


class Ledger:
    def __init__(self, node_folder: str) -> None:
        self._path = os.path.join(node_folder, "synced.json")
        saved: dict[str, Any] = layout.read_json(self._path, {})
        if saved.get("version", _FORMAT) > _FORMAT:
            raise wire.Refusal("version", "the node's list of synced files is from a newer skyiac")
        # By path: the stamp of the source, the stamp of the copy here, and the digest of its content.
        self.files: dict[str, list[str]] = saved.get("files", {})
        self.folders: list[str] = saved.get("folders", [])
        # What was at a path before the first sync: where it was moved, or None if it was left in place.
        self.originals: dict[str, str | None] = saved.get("originals", {})
        self.made_as_root: list[str] = saved.get("made_as_root", [])

    def save(self) -> None:
        fields = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        layout.write_json(self._path, {"version": _FORMAT, **fields})

    def is_ours(self, path: str) -> bool:
        """Whether the file or link still holds what sync put there."""
        if path not in self.files or not os.path.lexists(path):
            return False
        _, written, content = self.files[path]
        return stamp(os.lstat(path)) == written or digest(path) == content

    def take_back(self) -> None:
        """Remove what sync put here and nobody changed, and put back what it moved aside."""
        for path in self.files:
            if self.originals.get(path, "") is not None and self.is_ours(path):
                os.unlink(path)
        for folder in reversed(self.folders):
            with contextlib.suppress(OSError):  # a job left files in it
                os.rmdir(folder)
        for path, copy in self.originals.items():
            if copy and os.path.lexists(copy) and not os.path.lexists(path):
                os.rename(copy, path)
        for path in reversed(self.made_as_root):
            as_root("rm" if os.path.islink(path) else "rmdir", "--", path)


def stamp(status: os.stat_result) -> str:
    """Changes whenever a file does. The ctime catches an edit that keeps the size and the mtime."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def digest(path: str) -> str | None:
    """Identifies the content of a file or link. None for anything else, or if it cannot be read."""
    import hashlib

    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            return link_digest(os.readlink(path))
        if not stat.S_ISREG(mode):
            return None
        content = hashlib.sha256()
        with open(path, "rb") as file:
            for block in iter(lambda: file.read(1 << 20), b""):
                content.update(block)
        return content.hexdigest()
    except OSError:
        return None


def link_digest(destination: str) -> str:
    return f"-> {destination}"


def as_root(*command: str) -> bool:
    import subprocess

    try:
        done = subprocess.run(["sudo", "-n", *command], stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        return False
    return done.returncode == 0
