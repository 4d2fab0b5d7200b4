"""SkyPilot's own task files, unchanged. SKYIAC_TEST_TASKS names a folder of them."""

import os
from pathlib import Path

import pytest

from tests.rig.places import LocalPlace

TASKS = os.environ.get("SKYIAC_TEST_TASKS")
pytestmark = pytest.mark.skipif(not TASKS, reason="SKYIAC_TEST_TASKS is not set")

# The end of the file's name, its nodes, its status, and a piece of its output.
CASES = [
    ("cr_progress_bar", 1, "SUCCEEDED", "\rprogress-frame-3\rprogress-frame-4\nPROGRESS_BAR_DONE\n"),
    ("long_log_line", 1, "SUCCEEDED", f"START\n{'x' * 300000}\nLONG"),
    ("test_only_setup", 1, "SUCCEEDED", "hello world\n"),
    ("failed_setup", 1, "FAILED_SETUP", "failed setup\n"),
    ("multi_hostname", 2, "SUCCEEDED", "(node 1) My hostname: "),
    ("env_check", 2, "SUCCEEDED", "(node 1) TEST_VAR is set to test\n"),
    ("failed_worker_setup", 3, "FAILED_SETUP", "(node 1) FAILING 1\n"),
    ("failed_worker_run", 3, "FAILED", "(node 2) My hostname: "),
]


def task_file(ending):
    (path,) = Path(TASKS).glob(f"*__{ending}.yaml")
    return path


def check(user, cluster, ending, nodes, status, output):
    code = 0 if status == "SUCCEEDED" else 100
    result = user("up", task_file(ending), "-c", cluster, "--infra", "local", "-y", code=code)
    assert output in result.out
    assert "Should not get here" not in result.out
    assert (user.job(cluster)["status"], user.job(cluster)["num_nodes"]) == (status, nodes)


def test_the_tasks_run_on_one_cluster_that_grows(user):
    for case in CASES:
        check(user, "sky", *case)
    assert ["sleep", "10000"] not in LocalPlace(user).processes()


@pytest.mark.soak
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_each_task_runs_on_a_new_cluster(user, case):
    check(user, "own", *case)
    user("down", "own", "-y")
    LocalPlace(user).assert_nothing_is_left()


@pytest.mark.parametrize("to_the_end", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_streaming_logs_arrive_while_the_job_runs(user, to_the_end):
    client = user.start("up", task_file("streaming_logs"), "-c", "ticks", "--infra", "local", "-y")
    assert client.stdout.readline() == b"STREAM_TICK_0\n"
    assert user.job("ticks")["status"] == "RUNNING"
    if to_the_end:
        assert user.finish(client).out.endswith("STREAM_TICK_5\nSTREAM_DONE\n")
