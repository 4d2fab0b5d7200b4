"""The `skyiac` command: its subcommands, and the one place where errors become messages."""

import sys
from typing import Annotated

import typer

import skyiac
from skyiac.cli import access, clusters, jobs, launch
from skyiac.cli.invocation import Invocation

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PANELS = {
    "Run tasks": (launch.up, launch.exec, jobs.queue, jobs.logs, jobs.cancel),
    "Manage clusters": (clusters.status, clusters.stop, clusters.start, clusters.down),
    "Get in": (access.ssh, access.forward, access.env),
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.command("launch", hidden=True)(launch.up)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"skyiac {skyiac.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
) -> None:
    """Run SkyPilot tasks on clusters that are Pulumi stacks."""


def main() -> None:
    invocation = Invocation(sys.argv[1:])
    try:
        try:
            app(invocation.arguments, prog_name="skyiac", obj=invocation)
        finally:
            invocation.finish()
    except Exception as error:
        sys.exit(invocation.report(error))
