"""`jobs launch`, `queue`, `logs`, `cancel` and `preempt`."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skyiac.cli import options
from skyiac.cli.invocation import FAILURE, JOB_FAILED, JOB_UNFINISHED, Invocation
from skyiac.cli.jobs import exit_code
from skyiac.cli.launch import task_file
from skyiac.cli.overrides import takes_overrides
from skyiac.cli.tables import dollars, duration, print_json_list, print_table
from skyiac.core.errors import InputError
from skyiac.core.text import plural, shorten, suggest

if TYPE_CHECKING:
    from skyiac.jobs.model import ManagedJob
    from skyiac.task.model import Overrides, Pipeline

_FINISHED_SHOWN = 50
_NO_POOLS = InputError(
    "skyiac does not support pools of workers.", "Launch without one: each job gets its own cluster."
)

Refresh = Annotated[
    bool,
    typer.Option("--refresh", "-r", help="Start the controller if it has stopped."),
]
JobName = Annotated[str | None, typer.Option("--name", "-n", metavar="NAME", help="By name instead.")]


def _managing(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="Manage the job")


def subcommands(second_word: str) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True, help="Run jobs that recover from preemption, and clean up after them."
    )
    app.callback()(lambda: None)
    commands = (launch, queue, logs, cancel, preempt)
    for command in [one for one in commands if one.__name__ == second_word] or commands:
        app.command()(command)
    if second_word == "pool":
        app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(pool)
    return app


@takes_overrides
def launch(
    context: typer.Context,
    overrides: "Overrides",
    file: options.TaskFile = None,
    yes: options.Yes = False,
    detach: options.Detach = False,
    dryrun: Annotated[bool, typer.Option("--dryrun", help="Show the plan, and stop.")] = False,
    job_recovery: Annotated[str | None, _managing("HOW", "EAGER_NEXT_REGION or FAILOVER.")] = None,
    deadline: Annotated[str | None, _managing("TIME", "When it must be done, such as 60h.")] = None,
    work: Annotated[
        str | None, _managing("TIME", "How long `run` takes, for --deadline.", "--duration")
    ] = None,
    max_cost: Annotated[str | None, _managing("USD", "Stop each job at this cost.")] = None,
    num_jobs: Annotated[int, _managing("N", "A sweep: N jobs, each with its $SKYIAC_JOB_RANK.")] = 1,
    max_parallel: Annotated[
        int | None, _managing("N", "How many of a sweep run at once. Default 16.")
    ] = None,
    webhook: Annotated[str | None, _managing("URL", "Post the job's end there.")] = None,
    pool: Annotated[str | None, typer.Option("--pool", "-p", hidden=True)] = None,
    job_group: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run a task to its end on clusters that come and go with it.

    Example: skyiac jobs launch train.yaml --use-spot
    """
    import dataclasses

    from skyiac.api import jobs
    from skyiac.api.jobs_launch import launch

    if pool is not None:
        raise _NO_POOLS
    if job_group is not None:
        raise InputError("skyiac does not support job groups.", "Launch each task as a job of its own.")
    run: Invocation = context.obj
    given = {"deadline": deadline, "duration": work, "max_cost": max_cost}
    overrides = dataclasses.replace(overrides, managed={k: v for k, v in given.items() if v is not None})
    ids = launch(
        run.workspace,
        _with_strategy(load_pipeline(run, file, overrides), job_recovery),
        num_jobs=num_jobs,
        max_parallel=max_parallel,
        webhook=webhook,
        dryrun=dryrun,
        confirm=run.terminal.confirmer(yes),
        on_event=run.terminal.on_event,
    )
    run.terminal.settle()
    if not ids:
        return
    which = f"Managed job {ids[0]} is" if len(ids) == 1 else f"Managed jobs {ids[0]} to {ids[-1]} are"
    run.terminal.say(f"{which} accepted.", "bold")
    if detach:
        sys.stdout.write("".join(f"{job_id}\n" for job_id in ids))
    elif len(ids) == 1:
        _follow(run, ids[0])
    else:
        try:
            ended = jobs.wait(run.workspace, ids, on_event=run.terminal.on_event)
        except KeyboardInterrupt:
            raise _detached(run, "ID") from None
        run.terminal.settle()
        _print_jobs(ended)
        codes = set(map(exit_code, ended))
        raise typer.Exit(JOB_FAILED if JOB_FAILED in codes else max(codes))


def queue(
    context: typer.Context,
    skip_finished: Annotated[bool, typer.Option("--skip-finished", help="Only unfinished jobs.")] = False,
    status: Annotated[
        list[str] | None, typer.Option("--status", "-s", metavar="STATUS", help="Only jobs with this status.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-l", min=0, metavar="N", help="How many finished jobs. Default 50."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", "-a", help="Every finished job, as --json has.")] = False,
    all_users: Annotated[bool, typer.Option("--all-users", "-u", hidden=True)] = False,
    refresh: Annotated[
        bool,
        typer.Option("--refresh", "-r", help="Start a stopped controller; renew stuck jobs' credentials."),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """List the team's managed jobs, with what each has cost.

    Example: skyiac jobs queue --skip-finished
    """
    from skyiac.api.jobs import queue
    from skyiac.jobs.model import STATUSES

    run: Invocation = context.obj
    wanted = [word.strip().upper() for words in status or () for word in words.split(",")]
    if unknown := [word for word in wanted if word not in (*STATUSES, "SUBMITTED")]:
        text = f"There is no status {shorten(unknown[0])}{suggest(unknown[0], STATUSES)}"
        raise InputError(text, f"Choose from {', '.join(STATUSES)}.")
    usual = None if every or as_json or wanted else _FINISHED_SHOWN
    finished = 0 if skip_finished else usual if limit is None else limit
    jobs = queue(
        run.workspace, finished=finished, refresh=refresh, renew=refresh, on_event=run.terminal.on_event
    )
    jobs = [j for j in jobs if j.status in (wanted or STATUSES) and not (skip_finished and j.ended_at)]
    run.terminal.settle()
    if as_json:
        print_json_list(job._asdict() for job in jobs)
    elif not jobs:
        run.terminal.say(f"There are no {'such ' * bool(wanted or skip_finished)}managed jobs.")
    else:
        _print_jobs(jobs)
        if finished == usual and len(jobs) < jobs[-1].id and not wanted:
            run.terminal.say(f"{plural(jobs[-1].id - len(jobs), 'earlier job')} left out. --all lists them.")


def logs(
    context: typer.Context,
    job_id: Annotated[int | None, typer.Argument(metavar="[ID]", help="Default: the newest job.")] = None,
    name: JobName = None,
    follow: Annotated[bool, typer.Option(help="Go on until the job ends.")] = True,
    tail: Annotated[
        int, typer.Option(min=0, metavar="N", help="Start at the last attempt's last N lines.")
    ] = 0,
    controller: Annotated[bool, typer.Option("--controller", help="Show what was done for the job.")] = False,
    refresh: Refresh = False,
) -> None:
    """Show a managed job's output, of all its attempts. The exit code tells how it ended.

    Example: skyiac jobs logs 3 --controller
    """
    if job_id is not None and name is not None:
        raise InputError("Give either an id or --name.", "`skyiac jobs queue` lists both.")
    job = name if job_id is None else job_id
    _follow(context.obj, job, follow=follow, tail=tail, of_controller=controller, refresh=refresh)


def cancel(
    context: typer.Context,
    job_ids: Annotated[list[int] | None, typer.Argument(metavar="ID...", help="The jobs.")] = None,
    name: JobName = None,
    every: Annotated[bool, typer.Option("--all", "-a", help="Every unfinished job of your own.")] = False,
    all_users: Annotated[bool, typer.Option("--all-users", "-u", help="Everyone's unfinished jobs.")] = False,
    waits: Annotated[bool, typer.Option("--wait/--no-wait", help="Wait until the clusters are gone.")] = True,
    yes: options.Yes = False,
) -> None:
    """Cancel managed jobs, and take their clusters down.

    Example: skyiac jobs cancel 3 4
    """
    from skyiac.api.jobs import cancel

    run: Invocation = context.obj
    if bool(job_ids) + (name is not None) + (every or all_users) != 1:
        raise InputError("Give job ids, --name or --all.", "`skyiac jobs queue` lists the jobs.")
    terminal = run.terminal
    jobs = cancel(
        *(run.workspace, job_ids or None),
        name=name,
        all_users=all_users,
        waits=waits,
        confirm=terminal.confirmer(yes),
        on_event=terminal.on_event,
    )
    report_cancelled(run, jobs)


def preempt(
    context: typer.Context,
    job_id: Annotated[int, typer.Argument(metavar="ID", help="The job.")],
    yes: options.Yes = False,
) -> None:
    """Take a job's machines away with no warning, to rehearse its checkpoints.

    Example: skyiac jobs preempt 3
    """
    from skyiac.api.jobs import preempt

    run: Invocation = context.obj
    job = preempt(run.workspace, job_id, confirm=run.terminal.confirmer(yes), on_event=run.terminal.on_event)
    run.terminal.settle()
    run.terminal.say(f"Managed job {job_id} is {job.status}. `skyiac jobs logs {job_id}` follows it.")


def pool() -> None:
    raise _NO_POOLS


def load_pipeline(run: Invocation, file: str | None, overrides: "Overrides") -> "Pipeline":
    from skyiac.task import load

    if run.command is not None and file is None:
        return load.managed_from_command(run.command, overrides, run.workspace)
    return load.managed_from_file(task_file(run, file), overrides, run.workspace)


def report_cancelled(run: Invocation, jobs: "Sequence[ManagedJob]") -> None:
    terminal = run.terminal
    terminal.settle()
    for job in jobs:
        if job.is_stuck:
            terminal.fail(f"Managed job {job.id}: {job.note}", "The controller goes on trying.")
        elif job.ended_at is None:
            terminal.say(f"Managed job {job.id} is being cancelled.")
        elif job.status == "CANCELLED":
            terminal.say(f"Managed job {job.id} is cancelled, and has no cluster left.")
        else:
            terminal.say(f"Managed job {job.id} had already ended: {job.status}.")
    if not jobs:
        terminal.say("There are no unfinished managed jobs to cancel.")
    raise typer.Exit(FAILURE * any(job.is_stuck for job in jobs))


def _with_strategy(pipeline: "Pipeline", strategy: str | None) -> "Pipeline":
    """The other keys of `job_recovery` stay."""
    from dataclasses import replace

    from skyiac.task.model import JobRecovery, Task

    if strategy is None:
        return pipeline
    if strategy.upper() not in ("EAGER_NEXT_REGION", "FAILOVER", "NONE"):
        raise InputError(
            f"`{shorten(strategy)}` is no strategy.", "Pass --job-recovery EAGER_NEXT_REGION or FAILOVER."
        )

    def changed(task: Task) -> Task:
        own = ((one, one.job_recovery or JobRecovery()) for one in task.resources)
        each = (replace(one, job_recovery=had._replace(strategy=strategy.upper())) for one, had in own)
        return replace(task, resources=tuple(each))

    return pipeline._replace(tasks=tuple(map(changed, pipeline.tasks)))


def _follow(run: Invocation, which: int | str | None, **how: Any) -> None:
    from skyiac.api.jobs import logs

    try:
        job = logs(run.workspace, which, **how, on_event=run.terminal.on_event)
    except KeyboardInterrupt:
        raise _detached(run, str(which) if isinstance(which, int) else "ID") from None
    run.terminal.settle()
    code, note = exit_code(job), f": {job.note.rstrip('.')}" if job.note else ""
    run.terminal.say(
        f"Managed job {job.id} {job.status}{note}.", {0: "green", JOB_FAILED: "red"}.get(code, "yellow")
    )
    facts = [f"Recoveries: {job.recoveries}."] * bool(job.recoveries)
    facts += [f"Restarts: {job.restarts}."] * bool(job.restarts)
    usual = f" On demand: ${job.on_demand_cost:,.2f}." if job.on_demand_cost is not None else ""
    facts += [f"Cost: ${job.cost:,.2f}.{usual}"] * bool(job.cost)
    if job.status.startswith("FAILED_") and job.status != "FAILED_SETUP" and not how.get("of_controller"):
        facts.append(f"`skyiac jobs logs {job.id} --controller` has more.")
    if facts:
        run.terminal.say(" ".join(facts))
    raise typer.Exit(code)


def _detached(run: Invocation, job_id: str) -> typer.Exit:
    run.terminal.settle()
    run.terminal.say("\nDetached. The controller carries on.", "bold")
    run.terminal.say(
        f"  skyiac jobs logs {job_id}    # follow it again\n  skyiac jobs cancel {job_id}  # end it"
    )
    return typer.Exit(JOB_UNFINISHED)


def _print_jobs(jobs: "Sequence[ManagedJob]") -> None:
    now = time.time()
    columns = {
        "ID": [str(job.id) for job in jobs],
        "NAME": [shorten(job.name or "-") for job in jobs],
        "USER": [job.owner for job in jobs],
        "TASK": [f"{job.task + 1}/{job.num_tasks}" for job in jobs],
        "STATUS": [job.status for job in jobs],
        "SUBMITTED": [f"{duration(now - job.submitted_at)} ago" for job in jobs],
        "RAN": [duration(job.run_seconds) if job.started_at else "-" for job in jobs],
        "RECOVERIES": [str(job.recoveries) for job in jobs],
        "RESTARTS": [str(job.restarts) for job in jobs],
        "COST": [dollars(job.cost) for job in jobs],
        "ON-DEMAND": [dollars(job.on_demand_cost) for job in jobs],
        "INFRA": [job.infra or "-" for job in jobs],
        "NOTE": [job.note or "" for job in jobs],
    }
    says_nothing = {
        "USER": len(set(columns["USER"])) == 1,
        "TASK": set(columns["TASK"]) == {"1/1"},
        **dict.fromkeys(("COST", "ON-DEMAND"), not any(job.cost for job in jobs)),
    }
    shown = {heading: cells for heading, cells in columns.items() if not says_nothing.get(heading)}
    print_table(list(shown), zip(*shown.values(), strict=True))
