"""The record of each mount that a node keeps, in a private folder of that mount's own.

A mount's *spec* comes from the client. Every kind has these keys, and may have more:

    kind     a name in `kinds`
    target   `~/...` or absolute, as the job sees it
    source   text that says which data this is. With another, it is another mount
    label    the target, for messages
    host     what may be done to this machine: `is_private`, `is_dedicated`, `may_install`, `has_container`
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
from typing import Iterator, NamedTuple

from .. import digests, layout, wire
from . import table

_FORMAT = 1
_RECORD = "mount.json"
_RESERVED = "reserved.json"


class Kept(NamedTuple):
    folder: str
    spec: wire.Message
    point: str = ""  # where it is mounted, once that place is the node's
    made: tuple[str, ...] = ()  # the folders that were made for it, outermost first
    mode: int = 0o755  # the one that the bare folder had
    life: str = ""  # new each time it is mounted
    seen_as: str = ""  # its entry in the kernel's table, in this life

    @property
    def key(self) -> str:
        return os.path.basename(self.folder)

    @property
    def label(self) -> str:
        return str(self.spec["label"])

    @property
    def node_id(self) -> str:
        return os.path.basename(self.folder[: -len(f"/{layout.KEPT_MOUNTS}/{self.key}")])

    @property
    def device_name(self) -> str:
        """By which the kernel's table says whose mount it is, even if the records are gone."""
        return f"skyiac-{self.node_id}"

    @property
    def is_in_table(self) -> bool:
        return bool(self.life) and table.top(self.point) == self.seen_as

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def reloaded(self) -> Kept:
        return _load(self.folder) or self

    def saved(self) -> Kept:
        """On the disk itself, since a record that a power cut lost would leave a bare folder."""
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        fields = {name: value for name, value in self._asdict().items() if name != "folder"}
        layout.write_json(self.path(_RECORD), {**fields, "version": _FORMAT})
        for path in (self.path(_RECORD), self.folder):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        return self


def key_of(target: str) -> str:
    return digests.sha256(wire.to_bytes(target))[:12]


def new(spec: wire.Message) -> Kept:
    return Kept(os.path.abspath(os.path.join(layout.KEPT_MOUNTS, key_of(spec["target"]))), spec)


def load_all(node_folder: str = ".") -> list[Kept]:
    holder = glob.escape(os.path.abspath(os.path.join(node_folder, layout.KEPT_MOUNTS)))
    return list(filter(None, map(_load, sorted(glob.glob(f"{holder}/*")))))


def _load(folder: str) -> Kept | None:
    saved = layout.read_json(os.path.join(folder, _RECORD))
    if saved and saved.pop("version") > _FORMAT:
        raise wire.Refusal("version", "the node's mounts are from a newer skyiac")
    return Kept(folder, **{**saved, "made": tuple(saved["made"])}) if saved else None


def reserve(targets: list[str]) -> None:
    """Those of the last `up`, whose setup may not have started yet."""
    os.makedirs(layout.STORAGE, mode=0o700, exist_ok=True)
    layout.write_json(os.path.join(layout.STORAGE, _RESERVED), targets)


def targets() -> list[str]:
    """Of the mounts that are kept or about to be."""
    reserved = layout.read_json(os.path.join(layout.STORAGE, _RESERVED), [])
    return sorted({*reserved, *(mount.spec["target"] for mount in load_all())})


@contextlib.contextmanager
def locked(name: str = "mounts") -> Iterator[None]:
    os.makedirs(layout.STORAGE, mode=0o700, exist_ok=True)
    with open(os.path.join(layout.STORAGE, f"{name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
