"""Timing a command in turns with its floor."""

import statistics
import subprocess
import sys
import time

TYPER_APP = """
import typer
app = typer.Typer()
@app.command()
def hello(name: str): "Say hello."
@app.command()
def bye(name: str): "Say bye."
app()
"""

HEADING = "| what | skyiac | floor | ratio | at most |\n|---|---|---|---|---|"

misses = []


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compare(what, limit, measured, floor, rounds, after=lambda: None):
    """The first round warms caches and is not counted."""
    times = []
    for _ in range(rounds + 1):
        times.append((seconds(measured), seconds(floor)))
        after()
    ours, theirs = (statistics.median(column) for column in zip(*times[1:], strict=True))
    ratio(what, ours, theirs, limit)


def ratio(what, ours, floor, limit, unit="s"):
    verdict = _verdict(what, ours / floor <= limit)
    print(
        f"| {what} | {ours:.2f} {unit} | {floor:.2f} {unit} | {ours / floor:.2f}{verdict} | {limit:g} |",
        flush=True,
    )


def bound(what, amount, limit, unit):
    verdict = _verdict(what, amount <= limit)
    print(f"| {what} | {amount:.1f} {unit}{verdict} | | | {limit:g} {unit} |", flush=True)


def _verdict(what, met):
    misses.extend([] if met else [what])
    return "" if met else " (missed)"


def conclude():
    sys.exit(f"Missed: {'; '.join(misses)}" if misses else 0)


def program(user, *command):
    return lambda: subprocess.run(command, env=user.env, cwd=user.cwd, check=True, capture_output=True)


def typer_help(user):
    return program(user, sys.executable, user.write("app.py", TYPER_APP), "--help")
