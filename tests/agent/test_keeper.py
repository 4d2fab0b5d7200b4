"""The daemon comes back with no client."""

import pytest

from skyiac.remote import bundle
from tests.rig.user import processes_in
from tests.rig.waiting import wait_until

GATED = "touch ~/started; until [ -e ~/go ]; do sleep 0.05; done; exit {code}"


def kill_and_await_another(nodes, rank=0):
    old = nodes.daemon(rank)
    old.kill()
    wait_until(lambda: set(nodes.daemons(rank)) - {old}, "a new daemon")


def is_up(nodes):
    return [daemon.name() for daemon in nodes.daemons()] == ["skyiac-agent"]


def test_killed_daemons_come_back_and_go_on_with_the_queue(new_nodes):
    nodes = new_nodes(2)
    gang = nodes.submit(GATED.format(code="$((SKYIAC_NODE_RANK * 7))"), num_nodes=2)
    nodes.submit("touch ~/next", setup="true")
    nodes.session.close()
    wait_until(lambda: all((nodes.home(rank) / "started").exists() for rank in (0, 1)), "both ranks")
    for rank in (1, 0):
        kill_and_await_another(nodes, rank)
        (nodes.home(1 - rank) / "go").touch()
    wait_until((nodes.home() / "next").exists, "the next job")
    job, _ = nodes.follow(gang)
    assert (job.status, job.exit_code) == ("FAILED", 7)

    (keeper,) = nodes.processes("keeper")
    keeper.kill()
    wait_until(lambda: set(nodes.processes("keeper")) - {keeper}, "a new keeper")
    kill_and_await_another(nodes)


def test_a_stopped_node_stays_stopped_and_a_started_one_needs_no_client(new_nodes):
    nodes = new_nodes()
    nodes.output("true")
    nodes.session.close()
    (node,) = nodes.outputs
    nodes.daemon().kill()  # so that the stop races with the keeper
    stopped = nodes.provider.update(node, {**node, "power": "stopped"})
    assert processes_in(nodes.home()) == []
    nodes.provider.update(stopped, node)
    assert len(nodes.daemons()) == 1


@pytest.mark.soak
def test_a_daemon_that_cannot_come_up_is_tried_ever_more_rarely(new_nodes):
    nodes = new_nodes()
    nodes.output("true")
    nodes.session.close()
    lock = nodes.agent_folder() / "daemon.lock"
    lock.unlink()
    lock.mkdir()
    nodes.daemon().kill()

    def pause():
        commands = (command for _, command in processes_in(nodes.home()))
        return max((float(command[-2]) for command in commands if "keeper" in command), default=0)

    wait_until(lambda: pause() >= 2, "a pause of two seconds", seconds=60)
    assert (nodes.agent_folder() / "daemon.log").read_text().count("IsADirectoryError") <= 6
    lock.rmdir()
    wait_until(lambda: is_up(nodes), "a daemon")


def test_the_newest_build_is_revived_and_older_clients_work_with_it(new_nodes, monkeypatch):
    nodes = new_nodes()
    nodes.output("true")
    monkeypatch.setattr(bundle, "file_name", lambda: "agent-newer.pyz")
    with nodes.new_session() as newer:
        newer.link(0)
    # The first daemon's keeper may still be on its way to start the build that it knew.
    wait_until(lambda: len(nodes.processes("keeper")) == 1, "the first keeper to leave")
    kill_and_await_another(nodes)
    assert nodes.output("echo older") == b"older\n"
    assert any(word.endswith("agent-newer.pyz") for word in nodes.daemon().cmdline())


def test_killing_every_python_spares_the_supervisor_and_the_keeper(new_nodes):
    nodes = new_nodes()
    job_id = nodes.submit(GATED.format(code=5))
    nodes.session.close()
    wait_until((nodes.home() / "started").exists, "the job")
    old = nodes.daemon()
    for process, command in processes_in(nodes.agent_folder()):
        if "python" in " ".join(command):
            process.kill()
    (nodes.home() / "go").touch()
    wait_until(lambda: set(nodes.daemons()) - {old}, "a new daemon")
    assert nodes.follow(job_id)[0].exit_code == 5
