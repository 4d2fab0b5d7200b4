"""`make bench` is not in CI, so this checks its verdicts and its use of skyiac's insides."""

import subprocess
import sys

import pytest

from tests.rig.user import CHECKOUT


def run(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=60)


def test_every_part_loads_and_the_simulated_controller_launches_its_jobs(tmp_path):
    script = """
import os, pathlib, sys
import benchmarks.run
print(len(benchmarks.jobs.launch(pathlib.Path(sys.argv[1]), 3).starts), flush=True)
os._exit(0)
"""
    done = run(script, tmp_path)
    assert done.stdout == "3\n", done.stderr


@pytest.mark.parametrize(
    ("measured", "is_missed"),
    [
        ("bound('x', 25, 25, 'MB')", False),
        ("bound('x', 26, 25, 'MB')", True),
        ("ratio('x', 3, 1, 3)", False),
        ("ratio('x', 3.1, 1, 3)", True),
    ],
)
def test_every_miss_is_shown_and_fails_the_run(measured, is_missed):
    done = run(f"from benchmarks.measure import *; {measured}; conclude()")
    assert ("(missed)" in done.stdout) == is_missed
    assert (done.returncode, done.stderr) == ((1, "Missed: x\n") if is_missed else (0, ""))
