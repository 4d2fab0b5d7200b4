"""Jobs on several nodes."""

import contextlib
import time

import pytest

from skyiac.cluster import jobs
from tests.rig.nodes import Nodes, add_a100s, alter_agent
from tests.rig.places import PoolPlace
from tests.rig.waiting import wait_until

READY = "echo ready; exec sleep 3939"
AWAIT = "until [ -e {} ]; do sleep 0.02; done"


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    with contextlib.closing(Nodes(tmp_path_factory.mktemp("four"), 4)) as nodes:
        add_a100s(nodes.programs, 4)
        yield nodes


@pytest.fixture
def nodes(four):
    yield four
    four.cancel(*(job.id for job in jobs.list_jobs(four.session, unfinished=True)))


@pytest.fixture
def impatient(new_nodes, monkeypatch):
    """Two nodes that give a worker up after seconds, and not after a minute."""
    limits = ("LOST_AFTER_SECONDS = 60", 1), ("_PING_SECONDS = 15", 0.5), ("_CONNECT_SECONDS = 10", 3)
    alter_agent(monkeypatch, *(("peers", line, f"{line[:-2]}{seconds}") for line, seconds in limits))
    return new_nodes(2)


def left_on(nodes, word):
    return [process for rank in range(len(nodes.outputs)) for process in nodes.processes(word, rank)]


def test_a_gang_starts_on_all_nodes_or_on_none_and_needs_no_client(nodes, tmp_path):
    cpus = nodes.capacity()["cpus"]
    gates = [tmp_path / "first", tmp_path / "second"]
    first, second = (nodes.exec(AWAIT.format(gate), cpus=cpus) for gate in gates)
    gang = nodes.exec(f"touch {tmp_path}/rank-$SKYIAC_NODE_RANK", num_nodes=4, cpus=cpus)
    wait_until(lambda: nodes.job(second).ranks, "node 1 to answer")
    assert [nodes.job(job_id).ranks for job_id in (first, second)] == [
        [{"node": n, "gpus": []}] for n in (0, 1)
    ]
    gates[0].touch()
    nodes.follow(first)
    assert nodes.job(gang).waits_for == f"CPUs, held by job {second}"
    assert not list(tmp_path.glob("rank-*"))
    nodes.session.close()
    gates[1].touch()
    wait_until(lambda: len(list(tmp_path.glob("rank-*"))) == 4, "all ranks")


def test_when_rank_2_fails_the_others_are_ended_and_the_log_names_it(nodes, tmp_path):
    job_id = nodes.exec(
        f"[ $SKYIAC_NODE_RANK = 2 ] || {{ {READY}; }}; {AWAIT.format(tmp_path / 'go')}; exit 1", 4
    )
    nodes.await_output(job_id, b"ready", times=3)
    nodes.session.close()
    (tmp_path / "go").touch()
    wait_until(lambda: not left_on(nodes, "3939"), "the other ranks to end")
    job, output = nodes.follow(job_id)
    assert (job.status, job.exit_code, job.note) == ("FAILED", 1, "run on rank 2 exited with code 1")
    assert b"skyiac: rank 2 failed first: run on rank 2 exited with code 1\n" in output


def test_the_rank_that_failed_first_is_named_though_another_reports_first(nodes, tmp_path):
    # Rank 1's helper stays until rank 0 has failed, and rank 0 fails when that helper is told to end.
    helper = f"trap 'touch {tmp_path}/told; sleep 1; exit' TERM; touch {tmp_path}/armed; sleep 3939 & wait"
    cause = f"({helper}) & {AWAIT.format(tmp_path / 'armed')}; exit 7"
    job_id = nodes.exec(
        f"[ $SKYIAC_NODE_RANK = 0 ] || {{ {cause}; }}; {AWAIT.format(tmp_path / 'told')}; exit 1", 2
    )
    job, output = nodes.follow(job_id)
    assert (job.exit_code, job.note) == (7, "run on rank 1 exited with code 7")
    assert output.count(b"failed first") == output.count(b"rank 1 failed first") == 1


def test_cancel_sends_term_then_kill_and_the_gpus_are_reused_only_after_that(nodes, tmp_path):
    polite = "(trap 'echo saved; exit' TERM; echo ready; sleep 3838 & wait) &"
    stubborn = "(setsid env -i bash -c \"trap '' TERM; echo ready; sleep 3838; :\" &)"
    lock = f"exec 9> {tmp_path}/gpu-$CUDA_VISIBLE_DEVICES; flock -n 9"  # held by every descendant
    doomed = nodes.exec(f"{lock}; {polite} {stubborn}; wait", num_nodes=4, gpus=1)
    waiting = nodes.exec(lock, num_nodes=4, gpus=1)
    nodes.await_output(doomed, b"ready", times=8)
    asked_at = time.time()
    (job,) = nodes.cancel(doomed)
    assert (job.status, job.exit_code, job.note) == ("CANCELLED", None, None)
    assert job.ended_at - asked_at >= 5 and not left_on(nodes, "3838")
    assert nodes.follow(doomed)[1].count(b"saved") == 4
    assert nodes.follow(waiting)[0].status == "SUCCEEDED"


def test_background_processes_on_a_worker_that_is_away_are_not_said_to_be_ended(new_nodes):
    nodes = new_nodes(2)
    job_id = nodes.follow(nodes.exec("sleep 3939 &", num_nodes=2))[0].id
    nodes.session.close()
    nodes.cut_power(1)
    assert nodes.cancel(job_id)[0].note == "not all processes were ended on node 1"
    nodes.boot(1)
    wait_until(lambda: nodes.job(job_id).note == "its background processes were ended", "the next look")


def test_a_worker_that_reboots_fails_its_job_and_takes_the_next(nodes):
    job_id = nodes.exec(READY, num_nodes=2)
    nodes.await_output(job_id, b"ready", times=2)
    nodes.session.close()
    nodes.cut_power(1)
    nodes.boot(1)
    job, output = nodes.follow(job_id)
    assert (job.status, job.note, output.count(b"ready")) == ("FAILED", "node 1 was restarted", 2)
    assert not left_on(nodes, "3939")
    assert nodes.follow(nodes.exec("true", num_nodes=2))[0].status == "SUCCEEDED"


def test_after_node_0_reboots_it_ends_what_its_jobs_have_on_the_workers(nodes):
    job_id = nodes.exec(READY, num_nodes=2)
    nodes.await_output(job_id, b"ready", times=2)
    nodes.session.close()
    nodes.cut_power(0)
    assert nodes.processes("3939", 1)
    nodes.boot(0)
    wait_until(lambda: not nodes.processes("3939", 1), "the worker's rank to end")


def test_a_lost_worker_fails_its_job_and_the_gang_behind_it_never_starts(impatient):
    nodes = impatient
    cpus = nodes.capacity()["cpus"]
    running, gang, single = (
        nodes.exec(run, n, cpus=cpus) for run, n in ((READY, 2), ("echo no", 2), ("true", 1))
    )
    nodes.await_output(running, b"ready", times=2)
    nodes.session.close()
    nodes.cut_power(1)
    job = nodes.follow(running)[0]
    assert job.status == "FAILED_DRIVER" and "rank 1 lost contact" in job.note
    assert not nodes.processes("3939")
    job, output = nodes.follow(gang)
    assert (job.status, job.started_at, output) == ("FAILED_DRIVER", None, b"")
    assert nodes.follow(single)[0].status == "SUCCEEDED"


@pytest.mark.soak
def test_a_worker_that_hangs_fails_its_job_which_is_ended_there_once_it_is_back(impatient):
    nodes = impatient
    job_id = nodes.exec(READY, num_nodes=2)
    nodes.await_output(job_id, b"ready", times=2)
    nodes.daemon(1).suspend()
    job = nodes.follow(job_id)[0]
    assert job.status == "FAILED_DRIVER" and "rank 1 could not be reached" in job.note
    nodes.daemon(1).resume()
    wait_until(lambda: not nodes.processes("3939", 1), "the worker's rank to end")
    assert nodes.job(job_id) == job


@pytest.mark.soak
def test_a_worker_whose_cable_is_pulled_fails_its_job_within_two_minutes(user, new_hosts):
    place = PoolPlace(user, new_hosts(2))
    user("up", "-c", "c", "-y", "-d", "--num-nodes", "2", "--", READY)
    wait_until(lambda: place.processes().count(["sleep", "3939"]) == 2, "both ranks")
    place.hosts[1].set_link(up=False)
    pulled_at = time.time()
    assert "rank 1 lost contact" in user("logs", "c", code=100).err
    assert user.job("c")["ended_at"] - pulled_at < 120
    place.hosts[1].set_link(up=True)
    wait_until(lambda: ["sleep", "3939"] not in place.processes(), "the worker's rank to end")
