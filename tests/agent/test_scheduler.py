import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skyiac.agent import wire
from skyiac.cluster import jobs
from tests.rig.nodes import asking
from tests.rig.waiting import wait_until

GATED = "echo before; until [ -e ~/go ]; do sleep 0.02; done; echo after; exit 3"


def test_a_submission_whose_reply_is_lost_makes_one_job(node, monkeypatch):
    link = node.session.link(0)
    receive = link.receive

    def lose_the_reply():
        reply = receive()
        if "job" in reply[0]:
            link.connection.close()
            return receive()
        return reply

    monkeypatch.setattr(link, "receive", lose_the_reply)
    job_id = node.submit("echo once >> ~/count")
    assert node.session.link(0) is not link
    node.follow(job_id)
    assert node.output("cat ~/count") == b"once\n"
    assert jobs.get(node.session, None).id == job_id + 1


@settings(max_examples=25)
@given(st.binary().map(lambda data: data.replace(b"\0", b"")))
def test_a_variable_arrives_byte_for_byte(node, value):
    assert node.output('printf %s "$V"; printenv V', envs={"V": wire.to_text(value)}) == value * 2 + b"\n"


def test_names_that_bash_gives_a_meaning_keep_the_tasks_value(node):
    envs = {"GROUPS": "4", "RANDOM": "5", "SECONDS": "x"}
    assert node.output("echo $GROUPS $RANDOM $SECONDS; printenv GROUPS", envs=envs) == b"4 5 x\n4\n"


def test_writing_to_dev_stderr_does_not_truncate_the_log(node):
    assert node.output("echo one; echo two > /dev/stderr; exec > >(cat); echo three") == b"one\ntwo\nthree\n"


def test_a_signal_becomes_the_shells_exit_code(node):
    job, _ = node.follow(node.submit("kill -TERM 0"))
    assert (job.status, job.exit_code) == ("FAILED", 143)
    assert node.output("yes | head -n 1") == b"y\n"


def test_what_a_job_leaves_in_the_background_is_reported_and_can_be_cancelled(node):
    job, _ = node.follow(node.submit("sleep 4646 &"))
    assert job.status == "SUCCEEDED" and "background" in job.note
    assert node.processes("4646")
    (job,) = jobs.cancel(node.session, [job.id])
    assert (job.status, job.note) == ("SUCCEEDED", "its background processes were ended")
    assert not node.processes("4646")


def test_a_cancel_that_races_with_the_job_leaves_one_final_status(node):
    for _ in range(15):
        job_id = node.submit("true", setup="true")
        (cancelled,) = jobs.cancel(node.session, [job_id])
        assert cancelled.status in ("CANCELLED", "SUCCEEDED")
        assert node.follow(job_id)[0] == cancelled


def test_a_cancel_while_the_startup_files_are_read_keeps_the_script_from_starting(node):
    (node.home() / ".bashrc").write_text('[ -z "$SKYIAC_STEP_ID" ] || { sleep 4545; }\n')
    job_id = node.submit("touch ~/must-not-run")
    wait_until(lambda: node.processes("4545"), "the startup file")
    (node.home() / ".bashrc").unlink()
    assert node.cancel(job_id)[0].status == "CANCELLED"
    assert not (node.home() / "must-not-run").exists()


@pytest.mark.soak
def test_killed_daemons_lose_no_job_and_no_output(new_nodes):
    nodes = new_nodes(2)
    running, waiting = nodes.submit(GATED, num_nodes=2), nodes.submit("echo next")
    nodes.await_output(running, b"before", times=2)
    for rank in (0, 1):
        nodes.daemon(rank).kill()
    (nodes.home(1) / "go").touch()
    nodes.session.link(1).call("ping")
    job, output = nodes.follow(running)
    assert (job.status, job.exit_code, job.note) == ("FAILED", 3, "run on rank 1 exited with code 3")
    assert (output.count(b"before"), output.count(b"after")) == (2, 1)
    assert nodes.follow(waiting)[1] == b"next\n"


def test_an_idle_daemon_and_a_silent_job_are_never_woken(node):
    job_id = node.submit("echo ready; sleep 4949")
    node.await_output(job_id, b"ready")
    watched = [node.daemon(), *node.supervisors()]

    def wakes_within_a_second():
        before = [process.num_ctx_switches() for process in watched]
        time.sleep(1.1)  # the span that is measured
        return before != [process.num_ctx_switches() for process in watched]

    assert len(watched) == 2
    wait_until(lambda: not wakes_within_a_second(), "a second without a wake-up", seconds=5)
    jobs.cancel(node.session, [job_id])


def test_after_a_reboot_old_jobs_have_failed_and_none_is_replayed(new_nodes):
    nodes = new_nodes()
    cpus = nodes.capacity()["cpus"]
    task = {
        "setup": "echo ready; sleep 4141",
        "secrets": {"TOKEN": "hush-41"},
        "resources": asking(cpus=cpus),
    }
    running = nodes.submit("touch ~/ran", **task)
    queued = nodes.submit("touch ~/ran")
    nodes.await_output(running, b"ready")
    nodes.session.close()
    nodes.cut_power()
    (step,) = nodes.agent_folder().glob("jobs/*/setup")
    (step / "survivors.json").write_text("[1]")  # pids of the last boot, which must hold nothing now
    nodes.boot()
    assert nodes.output("ls ~; grep -rl hush-[4]1 ~ || :") == b"sky_workdir\n"
    ended = [(job.status, job.note) for job in nodes.cancel(running, queued)]
    assert ended == [("FAILED", "the node was restarted")] * 2
    assert nodes.job(nodes.exec("true", cpus=cpus)).status != "PENDING"
