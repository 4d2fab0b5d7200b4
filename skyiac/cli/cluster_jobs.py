"""`queue`, `logs` and `cancel`."""

import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from skyiac.cli import batches, following, options
from skyiac.cli.invocation import Invocation
from skyiac.cli.tables import (
    Row,
    duration,
    print_json,
    print_line,
    print_table,
)
from skyiac.core.errors import InputError, SkyiacError
from skyiac.core.events import JobOutput, Notice

if TYPE_CHECKING:
    from skyiac.core.model import Job

_MOST_RANKS_LISTED = 2


def queue(
    context: typer.Context,
    name: options.Cluster,
    skip_finished: Annotated[
        bool, typer.Option("--skip-finished", "-s", help="Only unfinished jobs.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """List a cluster's jobs, with where they run or why they wait.

    Example: skyiac queue dev
    """
    from skyiac.api.completion import note_jobs
    from skyiac.api.queue import queue

    run: Invocation = context.obj
    run.terminal.expect(f"Connecting to {name}")
    jobs = queue(run.workspace, name, skip_finished=skip_finished, on_event=run.terminal.on_event)
    run.terminal.settle()
    note_jobs(run.workspace, name, {job.id: job.name for job in jobs})
    if as_json:
        print_json([vars(job) for job in jobs])
    elif jobs:
        now = time.time()
        print_table((_row(job, now) for job in jobs), gives_way=("NOTE", "ON", "RESOURCES"))
    else:
        run.terminal.say(f"{name} has no {'unfinished ' if skip_finished else ''}jobs.")


def logs(
    context: typer.Context,
    name: options.Cluster,
    job_id: options.JobId = None,
    follow: options.Follow = True,
    tail: Annotated[int, typer.Option(min=0, metavar="N", help="Start at each node's last N lines.")] = 0,
    status: Annotated[bool, typer.Option("--status", help="Print only the job's status.")] = False,
    rank: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this rank of the job.")] = None,
    sync_down: Annotated[
        bool, typer.Option("--sync-down", "-s", help="Save each rank's log so far, and print the folder.")
    ] = False,
    hook: Annotated[bool, typer.Option("--hook", help="Show the log of hooks and autostop instead.")] = False,
) -> None:
    """Show a job's output. The exit code tells how the job ended.

    Example: skyiac logs dev 2 --tail 100
    """
    from skyiac.api.logs import download, logs

    run: Invocation = context.obj
    run.terminal.expect(f"Waiting for output from {name}")
    if hook:
        if job_id is not None or status or tail or sync_down or rank is not None:
            raise InputError("--hook goes with no job and no other option.", "Leave them out.")
        _show_hook_log(run, name)
        return
    if sync_down:
        if status or tail:
            raise InputError("--sync-down saves whole logs.", "Leave out --status and --tail.")
        folder = download(run.workspace, name, job_id, rank=rank, on_event=run.terminal.on_event)
        run.terminal.settle()
        print_line(str(folder), is_whole=True)
        return
    try:
        job = logs(
            run.workspace,
            name,
            job_id,
            follow=follow,
            tail=tail,
            rank=rank,
            status_only=status,
            on_event=run.terminal.on_event,
        )
    except KeyboardInterrupt:
        raise following.detached(run, name, job_id) from None
    run.terminal.settle()
    if status:
        sys.stdout.write(f"{job.status}\n")
    else:
        following.report_end(run, name, job)
    raise typer.Exit(following.exit_code(job))


def cancel(
    context: typer.Context,
    name: options.Cluster,
    job_ids: options.JobIds = None,
    every: Annotated[bool, typer.Option("--all", "-a", help="Every unfinished job.")] = False,
    yes: options.Yes = False,
) -> None:
    """Cancel jobs, ending all their processes on every node.

    Example: skyiac cancel dev 2 3
    """
    from skyiac.agent.wire import NOT_ALL_ENDED
    from skyiac.api.cancel import cancel

    run: Invocation = context.obj
    batches.check_choice(job_ids, every, "job ids", f"queue {name}")
    run.terminal.expect(f"Connecting to {name}")
    terminal = run.terminal
    jobs = cancel(
        run.workspace, name, job_ids or None, confirm=terminal.confirmer(yes), on_event=terminal.on_event
    )
    terminal.settle()
    trouble = []
    for job in jobs:
        note = job.note if job.status in ("CANCELLED", "SUCCEEDED") else None
        state = "is cancelled" if job.status == "CANCELLED" else f"had already ended: {job.status}"
        text = f"Job {job.id} {state}"
        if note and (job.status == "CANCELLED" or note.startswith(NOT_ALL_ENDED)):
            trouble.append(f"{text}, but {note}.")
        else:
            terminal.say(f"{text}, and {note}." if note else f"{text}.")
    if trouble:
        raise SkyiacError("\n".join(trouble), f"Look with `skyiac ssh {name}`.")
    if not jobs:
        terminal.say(f"{name} has no unfinished jobs.")


def _show_hook_log(run: Invocation, name: str) -> None:
    from skyiac.api.autostop import hook_log

    log = hook_log(run.workspace, name, on_event=run.terminal.on_event)
    run.terminal.on_event(JobOutput(0, 1, log) if log else Notice(f"No hook has run on {name}."))


def _row(job: "Job", now: float) -> Row:
    return {
        "ID": str(job.id),
        "NAME": job.name or "-",
        "STATUS": job.status,
        "SUBMITTED": f"{duration(now - job.submitted_at)} ago",
        "RAN": duration((job.ended_at or now) - job.started_at) if job.started_at else "-",
        "RESOURCES": ", ".join(filter(None, (job.resources, f"priority {job.priority}" * bool(job.priority))))
        or "-",
        "ON": _where(job),
        "NOTE": following.remark(job) or "",
    }


def _where(job: "Job") -> str:
    if len(job.ranks) > _MOST_RANKS_LISTED:
        return f"{len(job.ranks)} nodes"
    listed = (f"node {r['node']}" + f" GPU {','.join(r['gpus'])}" * bool(r["gpus"]) for r in job.ranks)
    return "; ".join(listed) or "-"
