"""What sync has put on this node: the way to tell a changed file, and to take back no more than is ours."""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
from typing import Any

from . import layout, wire
from .sudo import as_root

_FORMAT = 1
_NAME_MAX = 255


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

    def was_adopted(self, path: str) -> bool:
        """Whether the file was here, with the content that was wanted, before the first sync."""
        return self.originals.get(path, "") is None

    def is_ours(self, path: str) -> bool:
        """Whether the file or link still holds what sync put there."""
        if path not in self.files or not os.path.lexists(path):
            return False
        _, written, content = self.files[path]
        return stamp(os.lstat(path)) == written or digest(path) == content

    def take_back(self) -> None:
        """Remove what sync put here and nobody changed, and put back what it moved aside."""
        folders = [path for path in self.folders if os.path.isdir(path) and os.path.realpath(path) == path]
        for folder in folders:
            with contextlib.suppress(PermissionError):
                os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
        for path in filter(_is_where_it_was, self.files):
            if not self.was_adopted(path) and self.is_ours(path):
                with contextlib.suppress(FileNotFoundError, PermissionError):  # a job has made it root's
                    os.unlink(path)
        for folder in reversed(folders):
            with contextlib.suppress(OSError):  # a job left files in it
                os.rmdir(folder)
        for path, copy in self.originals.items():
            if copy and os.path.lexists(copy) and _is_where_it_was(path):
                if os.path.lexists(path):
                    move_aside(path)
                os.rename(copy, path)
        for path in reversed(self.made_as_root):
            is_our_link = os.path.islink(path) and f"/{layout.NODES_FOLDER}/" in os.readlink(path)
            as_root("rm" if is_our_link else "rmdir", "--", path)


def _is_where_it_was(path: str) -> bool:
    """Paths are recorded without links. One that now has a link in it leads to someone else's file."""
    return os.path.realpath(os.path.dirname(path)) == os.path.dirname(path)


def move_aside(path: str) -> str:
    folder, name = os.path.split(path)
    stem = os.fsdecode(os.fsencode(name)[: _NAME_MAX - 24])
    names = (os.path.join(folder, f"{stem}.skyiac-saved-{number}") for number in itertools.count(1))
    copy = next(name for name in names if not os.path.lexists(name))
    os.rename(path, copy)
    return copy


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
