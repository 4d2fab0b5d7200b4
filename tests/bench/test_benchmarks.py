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
    ("measured", "is_missed", "code"),
    [
        ("bound('x', 25, 25, 'MB')", False, 0),
        ("bound('x', 26, 25, 'MB')", True, 1),
        ("bound('x', 31, 25, 'MB', known_up_to=32)", True, 0),
        ("bound('x', 33, 25, 'MB', known_up_to=32)", True, 1),
        ("ratio('x', 3, 1, 3)", False, 0),
        ("ratio('x', 3.1, 1, 3)", True, 1),
    ],
)
def test_every_miss_is_shown_and_only_a_known_one_passes(measured, is_missed, code):
    done = run(f"from benchmarks.measure import *; {measured}; conclude()")
    assert ("(missed)" in done.stdout, done.returncode) == (is_missed, code)
    assert ("Missed" in done.stdout + done.stderr) == is_missed
