"""Sending a task's files to the nodes."""

from collections.abc import Sequence
from pathlib import Path

from skyiac.agent.layout import WORKDIR
from skyiac.clouds import get_cloud
from skyiac.cluster.session import Session
from skyiac.core.errors import AgentError, InputError, SkyiacError
from skyiac.core.events import Notice, Transfer
from skyiac.core.parallel import for_each
from skyiac.core.text import plural
from skyiac.task.model import Mount, Task

_MAX_WARNINGS = 10


def send_files(session: Session, task: Task, ranks: Sequence[int]) -> None:
    ignores = not task.has_sifted_files
    if isinstance(task.workdir, Path):
        _send(session, Mount(task.workdir, f"~/{WORKDIR}"), "the workdir", ranks, ignores)
    for number, mount in enumerate(task.file_mounts, 1):
        holds_secret = any(secret and secret in mount.target for secret in task.secrets.values())
        _send(session, mount, f"file mount {number}" if holds_secret else mount.target, ranks, ignores)


def _send(session: Session, mount: Mount, label: str, ranks: Sequence[int], ignores: bool) -> None:
    from skyiac.remote import sync
    from skyiac.remote.scan import scan

    workspace, on_event = session.workspace, session.on_event
    for rank in ranks:
        sync.begin(session.link(rank), mount.target)
    listing = scan(mount.source, workspace.environ, never=workspace.home, ignores=ignores)
    private = get_cloud(session.cluster.spec.cloud).is_this_machine
    progress = dict.fromkeys(ranks, (0, 0))

    def send_to(rank: int) -> sync.Synced:
        def report(done: int, total: int) -> None:
            progress[rank] = done, total
            on_event(Transfer(f"Sending {label}", *map(sum, zip(*progress.values(), strict=True))))

        try:
            return sync.finish(session.link(rank), listing, mount.target, private=private, on_progress=report)
        except AgentError as error:
            message = f"Cannot send {label} to node {rank}: {error}."
            if error.code == "input":
                raise InputError(message, "Choose another path in `file_mounts`.") from error
            raise SkyiacError(
                message, "Check the node's free space and permissions, then try again."
            ) from error

    results = for_each(send_to, ranks)
    warnings = [f"{path} was not sent: it is not a file, folder or link." for path in listing.skipped]
    warnings += [f"{path} was not sent: a mount is there on the node." for path in results[0].left_out]
    for rank, result in zip(ranks, results, strict=True):
        node = f"node {rank}" if len(ranks) > 1 else "the node"
        warnings += [
            f"{path} was different on {node}. That version is kept as {copy}" for path, copy in result.saved
        ]
    for warning in warnings[:_MAX_WARNINGS]:
        on_event(Notice(warning, is_warning=True))
    if len(warnings) > _MAX_WARNINGS:
        on_event(Notice(f"... and {len(warnings) - _MAX_WARNINGS} more like these.", is_warning=True))
    if sent := max(result.files_sent for result in results):
        on_event(Notice(f"Sent {plural(sent, 'file')} to {label}."))
