"""`queue`, `logs` and `cancel`."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from skyiac.cli import options
from skyiac.cli.invocation import JOB_CANCELLED, JOB_FAILED, JOB_UNFINISHED, Invocation
from skyiac.cli.tables import duration, print_json, print_line, print_table
from skyiac.core.errors import InputError, SkyiacError

if TYPE_CHECKING:
    from skyiac.core.model import Job
    from skyiac.jobs.model import ManagedJob

_MOST_RANKS_LISTED = 2


def queue(
    context: typer.Context,
    name: options.Name,
    skip_finished: Annotated[
        bool, typer.Option("--skip-finished", "-s", help="Only unfinished jobs.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """List a cluster's jobs, with where they run or why they wait.

    Example: skyiac queue dev
    """
    from skyiac.api.queue import queue

    run: Invocation = context.obj
    jobs = queue(run.workspace, name, skip_finished=skip_finished, on_event=run.terminal.on_event)
    run.terminal.settle()
    if as_json:
        print_json([vars(job) for job in jobs])
    elif jobs:
        now = time.time()
        print_table(
            ("ID", "NAME", "STATUS", "SUBMITTED", "RAN", "RESOURCES", "ON", "NOTE"),
            [_row(job, now) for job in jobs],
        )
    else:
        run.terminal.say(f"{name} has no {'unfinished ' if skip_finished else ''}jobs.")


def logs(
    context: typer.Context,
    name: options.Name,
    job_id: Annotated[int | None, typer.Argument(metavar="[JOB]", help="Default: the newest job.")] = None,
    follow: Annotated[bool, typer.Option(help="Go on until the job ends.")] = True,
    tail: Annotated[int, typer.Option(min=0, metavar="N", help="Start at each node's last N lines.")] = 0,
    status: Annotated[bool, typer.Option("--status", help="Print only the job's status.")] = False,
    rank: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this rank's output.")] = None,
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
    if hook:
        from skyiac.cli.autostop import show_log

        if job_id is not None or status or tail or sync_down or rank is not None:
            raise InputError("--hook goes with no job and no other option.", "Leave them out.")
        show_log(run, name)
        return
    if sync_down:
        if status or tail:
            raise InputError("--sync-down saves whole logs.", "Leave out --status and --tail.")
        folder = download(run.workspace, name, job_id, rank=rank, on_event=run.terminal.on_event)
        run.terminal.settle()
        print_line(str(folder))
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
        raise _detached(run, name, job_id) from None
    if status:
        sys.stdout.write(f"{job.status}\n")
    else:
        report_end(run, name, job)
    raise typer.Exit(exit_code(job))


def cancel(
    context: typer.Context,
    name: options.Name,
    job_ids: Annotated[list[int] | None, typer.Argument(metavar="JOB...", help="The jobs' ids.")] = None,
    every: Annotated[bool, typer.Option("--all", "-a", help="Every unfinished job.")] = False,
    yes: options.Yes = False,
) -> None:
    """Cancel jobs, ending all their processes on every node.

    Example: skyiac cancel dev 2 3
    """
    from skyiac.api.cancel import cancel

    run: Invocation = context.obj
    if bool(job_ids) == every:
        raise InputError("Give either job ids or --all.", f"`skyiac queue {name}` lists the jobs.")
    terminal = run.terminal
    jobs = cancel(
        run.workspace, name, job_ids or None, confirm=terminal.confirmer(yes), on_event=terminal.on_event
    )
    terminal.settle()
    for job in jobs:
        if job.status != "CANCELLED":
            terminal.say(f"Job {job.id} had already ended: {job.status}.")
        elif not job.note:
            terminal.say(f"Job {job.id} is cancelled.")
    if trouble := [
        f"Job {job.id} is cancelled, but {job.note}."
        for job in jobs
        if job.status == "CANCELLED" and job.note
    ]:
        raise SkyiacError("\n".join(trouble), f"Look with `skyiac ssh {name}`.")
    if not jobs:
        terminal.say(f"{name} has no unfinished jobs.")


def exit_code(job: "Job | ManagedJob") -> int:
    if job.ended_at is None:
        return JOB_UNFINISHED
    return {"SUCCEEDED": 0, "CANCELLED": JOB_CANCELLED}.get(job.status, JOB_FAILED)


def report_end(run: Invocation, name: str, job: "Job") -> None:
    code = exit_code(job)
    note = f": {_remark(job)}" if _remark(job) else ""
    run.terminal.say(f"Job {job.id} {job.status}{note}.", {0: "green", JOB_FAILED: "red"}.get(code, "yellow"))
    if job.status == "FAILED_SETUP":
        run.terminal.say(
            f"`run` was not started. Fix the cause, then run `skyiac up -c {name}` with the task again."
        )


@contextlib.contextmanager
def detaching(run: Invocation) -> Iterator[None]:
    """Once a job is accepted, Ctrl-C leaves it running."""
    try:
        yield
    except KeyboardInterrupt:
        job = run.terminal.accepted
        if job is None:
            raise
        raise _detached(run, job.cluster, job.job_id) from None


def _detached(run: Invocation, name: str, job_id: int | None) -> typer.Exit:
    run.terminal.say("\nDetached. The job keeps running.", "bold")
    run.terminal.say(f"  skyiac logs {name} {job_id or ''}".rstrip() + "    # follow it again")
    run.terminal.say(f"  skyiac cancel {name} {job_id or 'JOB'}  # end it")
    return typer.Exit(JOB_UNFINISHED)


def _row(job: "Job", now: float) -> tuple[str, ...]:
    ran = duration((job.ended_at or now) - job.started_at) if job.started_at else "-"
    return (
        str(job.id),
        job.name or "-",
        job.status,
        f"{duration(now - job.submitted_at)} ago",
        ran,
        ", ".join(filter(None, (job.resources, f"priority {job.priority}" * bool(job.priority)))) or "-",
        _where(job),
        _remark(job) or "",
    )


def _where(job: "Job") -> str:
    if len(job.ranks) > _MOST_RANKS_LISTED:
        return f"{len(job.ranks)} nodes"
    listed = (f"node {r['node']}" + f" GPU {','.join(r['gpus'])}" * bool(r["gpus"]) for r in job.ranks)
    return "; ".join(listed) or "-"


def _remark(job: "Job") -> str | None:
    return f"waits for {job.waits_for}" if job.waits_for else job.note
