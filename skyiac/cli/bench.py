"""`bench launch`, `show` and `down`."""

import itertools
from typing import TYPE_CHECKING, Annotated

import typer

from skyiac.cli import managed, options
from skyiac.cli.invocation import Invocation
from skyiac.cli.overrides import takes_overrides
from skyiac.cli.tables import dollars, duration, print_json_list, print_table

if TYPE_CHECKING:
    from skyiac.api.bench import Outcome
    from skyiac.task.model import Overrides

_MAY_BE_LISTS = ("infra", "accelerators", "instance_type", "cpus", "memory", "disk_tier")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The benchmark.")]


def subcommands() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, help="Compare a task's time and cost on several candidates.")
    for command in (launch, show, down):
        app.command()(command)
    return app


@takes_overrides
def launch(
    context: typer.Context,
    overrides: "Overrides",
    benchmark: Annotated[
        str, typer.Option("--benchmark", "-b", metavar="NAME", help="The benchmark's name.")
    ],
    file: options.TaskFile = None,
    yes: options.Yes = False,
) -> None:
    """Run a task on each of its alternatives, or of the values that a flag lists with commas.

    Example: skyiac bench launch train.yaml -b gpus --gpus L4,A100
    """
    import dataclasses
    import shlex

    from skyiac.api.bench import launch

    run: Invocation = context.obj
    lists = {key: text.split(",") for key, text in overrides.resources.items() if key in _MAY_BE_LISTS}
    each = (dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))
    flags = (dataclasses.replace(overrides, resources={**overrides.resources, **own}) for own in each)
    variants = [managed.load_pipeline(run, file, own) for own in flags]
    ids = launch(
        run.workspace,
        benchmark,
        variants,
        confirm=run.terminal.confirmer(yes),
        on_event=run.terminal.on_event,
    )
    run.terminal.settle()
    run.terminal.say(f"The candidates are managed jobs {ids[0]} to {ids[-1]}. Next:", "bold")
    run.terminal.say(f"  skyiac bench show {shlex.quote(benchmark)}  # compare them")
    run.terminal.say(f"  skyiac bench down {shlex.quote(benchmark)}  # end those that still run")


def show(
    context: typer.Context, name: Name, refresh: managed.Refresh = False, as_json: options.Json = False
) -> None:
    """Compare the candidates so far. A task reports a step by printing `skyiac-step N/TOTAL`.

    Example: skyiac bench show gpus
    """
    from skyiac.api.bench import show

    run: Invocation = context.obj
    outcomes = show(run.workspace, name, refresh=refresh, on_event=run.terminal.on_event)
    run.terminal.settle()
    if as_json:
        print_json_list(outcome._asdict() for outcome in outcomes)
        return
    headings = ["CANDIDATE", "JOB", "STATUS", "$/HOUR", "RAN", "TOTAL TIME", "COST"]
    headings += ["STEPS", "S/STEP", "$/STEP"] * any(outcome.steps for outcome in outcomes)
    headings += ["PROJECTED TIME", "PROJECTED COST"] * any(outcome.projected_seconds for outcome in outcomes)
    print_table(
        [*headings, "MACHINES"], [[*_row(one)[: len(headings)], one.machines or "-"] for one in outcomes]
    )


def down(context: typer.Context, name: Name, yes: options.Yes = False) -> None:
    """End the candidates that still run. Their figures stay.

    Example: skyiac bench down gpus
    """
    from skyiac.api.bench import down

    run: Invocation = context.obj
    managed.report_cancelled(
        run, down(run.workspace, name, confirm=run.terminal.confirmer(yes), on_event=run.terminal.on_event)
    )


def _row(one: "Outcome") -> list[str]:
    def time(seconds: float | None) -> str:
        return "-" if seconds is None else duration(seconds)

    def small(number: float | None) -> str:
        return "-" if number is None else f"{number:.3g}"

    return [
        *(one.candidate, str(one.job), one.status, dollars(one.hourly_cost), time(one.run_seconds)),
        *(time(one.total_seconds), dollars(one.cost), str(one.steps or "-"), small(one.seconds_per_step)),
        *(small(one.cost_per_step), time(one.projected_seconds), dollars(one.projected_cost)),
    ]
