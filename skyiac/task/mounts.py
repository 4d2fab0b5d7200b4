"""A task's `workdir` and `file_mounts`."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from skyiac.agent.layout import NODES_FOLDER, WORKDIR
from skyiac.core.document import Value
from skyiac.core.workspace import Workspace
from skyiac.task.model import Mount
from skyiac.task.variables import expand

_RELATIVE_HINT = "A relative path starts at the folder that skyiac is run from."


def read_workdir(value: Value, variables: Mapping[str, str], workspace: Workspace) -> Path:
    folder = _local_source(value, variables, workspace)
    if not folder.is_dir():
        raise value.error(f"{value.text()} is not a folder.", "Send a single file with `file_mounts`.")
    return folder


def read_mounts(value: Value, variables: Mapping[str, str], workspace: Workspace) -> tuple[Mount, ...]:
    mounts = []
    for written, entry in value.entries().items():
        source, target = _local_source(entry, variables, workspace), expand(written, variables)
        if target.endswith("/") and not source.is_dir():
            target += source.name
        mounts.append(Mount(source, _normalize_target(target, entry)))
    return tuple(mounts)


def _local_source(value: Value, variables: Mapping[str, str], workspace: Workspace) -> Path:
    if isinstance(value.content, dict) or re.match(r"\w+://", expand(value.text(), variables)):
        raise value.error("buckets, URLs and git sources are not supported.", "Give a path on this machine.")
    text = expand(value.text(), variables)
    # The message has the path as written, since a secret may have gone into the real one.
    if not text or not workspace.path(text).exists():
        raise value.error(f"`{value.text()}` does not exist.", _RELATIVE_HINT)
    return workspace.path(text)


def _normalize_target(target: str, entry: Value) -> str:
    if target.startswith("/"):
        normal = "/" + posixpath.normpath(target).lstrip("/")
    else:
        in_home = target[2:].lstrip("/") if (target + "/").startswith("~/") else f"{WORKDIR}/{target}"
        normal = f"~/{posixpath.normpath(in_home)}".removesuffix("/.")
    if normal == "/" or (normal + "/").startswith(("~/../", f"~/{NODES_FOLDER}/")):
        raise entry.error("files cannot be sent to this place.", "Use a path under `~`, or an absolute one.")
    return normal
