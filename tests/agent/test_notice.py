"""A node's end, with notice and without."""

import pytest

from tests.rig.waiting import wait_until

SAVES = """python3 -c '
import signal, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), print("saved"), exit(0)))
print("ready"); time.sleep(600)'
"""


def test_the_clouds_notice_ends_a_script_which_then_cannot_succeed(new_nodes):
    nodes = new_nodes()
    flag = nodes.home() / "flag"
    script = f"import os, time\nwhile not os.path.exists({str(flag)!r}): time.sleep(0.05)"
    nodes.session.link(0).call("watch_notice", script=script, seconds=60)
    job_id = nodes.submit(f"trap '' TERM; {SAVES}")
    nodes.await_output(job_id, b"ready")
    assert not nodes.session.link(0).call("ping")["has_notice"]
    flag.touch()
    job, output = nodes.follow(job_id)
    assert job.status == "FAILED_DRIVER" and output.endswith(b"SIGKILL in 60 seconds\nsaved\n")
    assert nodes.session.link(0).call("ping")["has_notice"]


@pytest.mark.soak
def test_a_watch_outlasts_the_daemon(new_nodes):
    nodes = new_nodes()
    flag = nodes.home() / "flag"
    nodes.session.link(0).call(
        "watch_notice", script=f"import os; exit(not os.path.exists({str(flag)!r}))", seconds=1
    )
    job_id = nodes.submit("trap '' TERM; echo ready; sleep 600")
    nodes.await_output(job_id, b"ready")
    nodes.daemon().kill()
    flag.touch()
    wait_until(lambda: nodes.job(job_id).ended_at, "the job to be killed")


def test_a_node_that_is_cut_off_lets_no_script_say_a_last_word(new_nodes):
    nodes = new_nodes()
    job_id = nodes.submit(f"trap 'echo last word' TERM EXIT; {SAVES}")
    nodes.await_output(job_id, b"ready")
    nodes.session.link(0).call("cut_off")
    job, output = nodes.follow(job_id)
    assert (job.exit_code, output) == (137, b"ready\n")


@pytest.mark.soak
@pytest.mark.parametrize("noticed", [0, 1])
def test_one_nodes_notice_gives_the_other_ranks_its_time(new_nodes, noticed):
    nodes = new_nodes(2)
    slow = SAVES.replace("sleep(1)", "sleep(7)")
    job_id = nodes.submit(
        f"[ $SKYIAC_NODE_RANK = {noticed} ] && echo ready && exec sleep 600; {slow}", num_nodes=2
    )
    nodes.await_output(job_id, b"ready", times=2)
    nodes.session.link(noticed).call("give_notice", reason="it goes", seconds=60)
    assert b"saved" in nodes.follow(job_id)[1]
