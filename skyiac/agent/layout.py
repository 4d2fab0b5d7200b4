"""Where things are on a node, and how they are written.

The gateway, the daemon and the supervisors run with the node's folder as their working directory. Paths
in it are relative, which also keeps socket paths under the kernel's limit of 108 bytes.
"""

from __future__ import annotations

import json
import os
from typing import Any

NODES_FOLDER = ".skyiac-node"
WORKDIR = "sky_workdir"

PYTHON_FLAGS = ("-IS", "-X", "utf8")
AGENT = "agent"  # a link to the build that last came up
BOOT = "boot.json"
NO_LOGIN = "started-at-boot"  # the daemon lacks the variables, limits and groups that a login has
DAEMON_SOCKET = "daemon.sock"
DAEMON_LOG = "daemon.log"
ENDING_LOG = "autostop.log"
STOPPED = "stopped"
HALTED_AT = "halted-at"
NOTICE = "notice.json"  # the node is about to go, and this has the seconds that its jobs get to end

CONTAINER = "container"  # the folder that the node's container sees
IN_CONTAINER = "container:"  # before the target of a file mount that goes there
ENTER_CONTAINER = "enter-container"
# They say where a runtime keeps a user's containers.
RUNTIME_VARIABLES = (
    *("DOCKER_HOST", "DOCKER_CONTEXT", "XDG_RUNTIME_DIR"),
    *("CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF", "CONTAINERS_REGISTRIES_CONF"),
)

STORAGE = "storage"
KEPT_MOUNTS = "storage/mounts"  # there only while the node has any
BEFORE = "-storage"  # after a phase's name, for the helper that comes before it
FLUSH = "flush"  # the phase that ends a job on nodes with mounts
MOUNT_MARKER = "SKYIAC_MOUNT_OF"  # in place of NODE_MARKER, for what serves a mount

# Every process of a node inherits the first, and every process of a script the second.
NODE_MARKER = "SKYIAC_NODE_ID"
STEP_MARKER = "SKYIAC_STEP_ID"


def node_id(cluster_id: str, rank: int) -> str:
    return f"{cluster_id}-{rank}"


def node_folder(home: str, node: str) -> str:
    return os.path.join(home, NODES_FOLDER, node)


def job_folder(job_key: str) -> str:
    return os.path.join("jobs", job_key)


def plan_path(job_key: str) -> str:
    return os.path.join(job_folder(job_key), "plan.json")


def tombstone(job_key: str) -> str:
    return os.path.join(job_folder(job_key), "ended")


def log_path(job_key: str, rank: int) -> str:
    return os.path.join(job_folder(job_key), f"rank-{rank}.log")


def write_file(path: str, data: bytes) -> None:
    """Replace a file in one step. Only its owner can read it."""
    scratch = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
        os.replace(scratch, path)
    except BaseException:
        remove_file(scratch)
        raise


def create_file(path: str, data: bytes) -> None:
    """Quicker than `write_file`, for a new file that nobody reads before it is whole."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def write_json(path: str, value: Any) -> None:
    write_file(path, json.dumps(value).encode("ascii"))


def read_json(path: str, missing: Any = None) -> Any:
    """A file that a power cut left empty counts as missing."""
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except (FileNotFoundError, ValueError):
        return missing


def remove_folder(path: str) -> None:
    """As far as it can be."""
    import shutil  # with its compressors, which most daemons never need

    shutil.rmtree(path, ignore_errors=True)


def remove_file(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        return


def file_size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0
