"""`up` and `exec`."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from skyiac.cli import options
from skyiac.cli.invocation import Invocation
from skyiac.cli.jobs import detaching, exit_code, report_end
from skyiac.cli.overrides import takes_overrides
from skyiac.core.errors import InputError
from skyiac.core.text import shorten

if TYPE_CHECKING:
    from skyiac.core.model import Job
    from skyiac.task.model import Overrides, Task


@takes_overrides
def up(
    context: typer.Context,
    overrides: "Overrides",
    file: options.TaskFile = None,
    cluster: Annotated[
        str | None, typer.Option("--cluster", "-c", metavar="NAME", help="The cluster. Default: a new name.")
    ] = None,
    yes: options.Yes = False,
    detach: options.Detach = False,
    replace: Annotated[bool, typer.Option("--replace", help="Allow a change that deletes nodes.")] = False,
    dryrun: Annotated[bool, typer.Option("--dryrun", help="Show what would change, and stop.")] = False,
    no_setup: Annotated[bool, typer.Option("--no-setup", help="Skip the task's setup.")] = False,
    retry_until_up: Annotated[
        bool, typer.Option("--retry-until-up", "-r", help="Go round again while no place has room.")
    ] = False,
    clone_disk_from: Annotated[
        str | None, typer.Option(metavar="NAME", help="Start from the disk of this stopped cluster.")
    ] = None,
    idle_minutes: options.IdleMinutes = None,
    down: options.Autodown = False,
    wait_for: options.WaitFor = None,
) -> None:
    """Create or update a cluster, and run a task on it.

    Example: skyiac up task.yaml -c dev --infra local
    """
    import dataclasses

    from skyiac.api.up import up
    from skyiac.cluster.idle_rules import with_flags

    run: Invocation = context.obj
    task = with_flags(_load_task(run, file, overrides, with_mounts=True), idle_minutes, down, wait_for)
    task = dataclasses.replace(task, setup=None) if no_setup else task
    with detaching(run):
        launch = up(
            run.workspace,
            task,
            cluster,
            follow=not detach,
            replace=replace,
            dryrun=dryrun,
            retry_until_up=retry_until_up,
            clone_disk_from=clone_disk_from,
            confirm=run.terminal.confirmer(yes),
            on_event=run.terminal.on_event,
        )
    if launch.cluster is None:
        return
    name = launch.cluster.name
    code = _conclude(run, name, launch.job, detach)
    rule = launch.cluster.autostop
    if rule and not rule.idle_minutes and not (detach and launch.job):
        run.terminal.say(f"{name} {rule.in_words()}.")
        raise typer.Exit(code)
    next_steps = {
        **({f"skyiac logs {name} {launch.job.id}": "show the job's output"} if launch.job else {}),
        f"skyiac exec {name} -- COMMAND": "run another job",
        f"skyiac ssh {name}": "log in",
        f"skyiac down {name}": "take the cluster down",
    }
    width = max(map(len, next_steps))
    run.terminal.say(f"\n{name} is up{f', and {rule.in_words()}' if rule else ''}. Next:")
    for line, purpose in next_steps.items():
        run.terminal.say(f"  {line:{width}}  # {purpose}")
    raise typer.Exit(code)


@takes_overrides
def exec(
    context: typer.Context,
    overrides: "Overrides",
    name: options.Name,
    file: options.TaskFile = None,
    detach: options.Detach = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
) -> None:
    """Sync the workdir and run a task on a cluster, without its setup.

    Example: skyiac exec dev -- nvidia-smi
    """
    from skyiac.api.exec import exec

    run: Invocation = context.obj
    task = _load_task(run, file, overrides, with_mounts=False)
    with detaching(run):
        job = exec(run.workspace, name, task, follow=not detach, on_event=run.terminal.on_event)
    raise typer.Exit(_conclude(run, name, job, detach))


def _load_task(run: Invocation, file: str | None, overrides: "Overrides", with_mounts: bool) -> "Task":
    from skyiac.task import load

    if run.command is not None and file is None:
        return load.from_command(run.command, overrides, run.workspace)
    return load.from_file(task_file(run, file), overrides, run.workspace, with_mounts=with_mounts)


def task_file(run: Invocation, file: str | None) -> str:
    if file is None or run.command is not None:
        raise InputError(
            "Give either a task file or a command.", "For example `task.yaml`, or `-- echo hello`."
        )
    if not os.path.exists(run.workspace.path(file)):
        raise InputError(
            f"There is no task file `{shorten(file)}`.", "Check the path. A command goes after `--`."
        )
    return file


def _conclude(run: Invocation, name: str, job: "Job | None", detached: bool) -> int:
    run.terminal.settle()
    if job is None:
        run.terminal.say("The task has nothing to run, so no job was queued.")
        return 0
    if detached:
        sys.stdout.write(f"{job.id}\n")
        sys.stdout.flush()
        return 0
    report_end(run, name, job)
    return exit_code(job)
