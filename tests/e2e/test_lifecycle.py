"""A cluster's life, on every cloud."""

import json

import pytest

from tests.rig.places import make_place
from tests.rig.waiting import lose_folder, wait_until


@pytest.fixture(params=["local", "ssh"])
def place(request, user, new_hosts):
    return make_place(request.param, user, new_hosts)


def updates(user, name):
    history = sorted(user.home.glob(f"state/.pulumi/history/skyiac/{name}/*.history.json"))
    return [json.loads(path.read_text())["kind"] for path in history]


def test_up_stop_start_and_down_from_a_second_home(place, user, new_user):
    user.write("code/kept.txt", "kept")
    user.write("data/rows.csv", "1,2")
    mounts = {"~/deep/data": "data", "/srv/skyiac-test/data": "data"}
    run = "(setsid sleep 999 &); mkdir ro; touch ro/file; chmod 500 ro; echo started; sleep 999"
    task = user.task(num_nodes=2, workdir="code", file_mounts=mounts, setup="sleep 999 &", run=run)
    created = user("up", task, "-c", "life", "--infra", place.infra, "-y", "-d", "--cpus", "9999+")
    assert created.err.count("Created") == 4
    assert updates(user, "life") == ["update"]
    (listed,) = user.json("status")
    wanted = {"name": "life", "status": "UP", "infra": place.infra, "num_nodes": 2, "hourly_cost": 0}
    assert listed.items() >= wanted.items() and "instance_type" in listed
    assert not [p for p in user.home.glob("state/**/*.json") if b"PRIVATE KEY" in p.read_bytes()]
    assert (user.home / "passphrase").stat().st_mode & 0o777 == 0o600
    place.note_ports("life")
    user("exec", "life", "-d", "--cpus", "1", "--", "touch replayed")
    wait_until(
        lambda: user("logs", "life", "1", "--no-follow", code=101).out.count("started") == 2, "the job"
    )

    assert "ends 2 jobs" in (said := user("stop", "life", "-y").err) and "2 (touch): PENDING" in said
    assert user.statuses() == {"life": "STOPPED"}
    wait_until(lambda: not place.processes(), "the nodes' processes to end", seconds=5)
    assert "skyiac start life" in user("exec", "life", "--", "true", code=1).err

    user("start", "life", "-y")
    ended = [(job["status"], job["note"]) for job in user.json("queue", "life")]
    assert ended == [("FAILED", "the node was stopped")] * 2

    colleague = new_user()
    colleague.join_backend_of(user)
    both = colleague("exec", "life", "--num-nodes", "2", "--", "ls; sleep 999 &")
    assert both.lines == [f"(node {rank}) {name}" for rank in (0, 1) for name in ("kept.txt", "ro")]
    assert colleague.statuses() == {"life": "UP"}
    colleague("down", "life", "-y")

    place.assert_nothing_is_left()
    assert user.stacks() == []
    assert "no cluster named life" in user("exec", "life", "--", "true", code=2).err
    assert user.statuses() == {}
    assert "Host" not in (user.home / "ssh_config").read_text()
    assert (user.cwd / "code/kept.txt").read_text() == "kept"


@pytest.mark.soak
def test_a_cluster_grows_in_place_and_shrinks_only_with_replace(place, user):
    user("up", "-c", "size", "--infra", place.infra, "-y", "--", "echo data > file")
    grown = user("up", "-c", "size", "--num-nodes", "2", "-y", "--", "cat file 2>/dev/null || echo new")
    assert grown.lines == ["(node 0) data", "(node 1) new"]
    user("up", "-c", "size", "--num-nodes", "1", "-y", "--", "true", code=2)
    assert user("up", "-c", "size", "--num-nodes", "1", "-y", "--replace", "--", "cat file").out == "data\n"
    user("down", "--all", "-y")
    place.assert_nothing_is_left()


@pytest.mark.soak
def test_up_starts_a_stopped_cluster_and_a_name_can_be_used_again(place, user):
    user("up", "-c", "again", "--infra", place.infra, "-y", "--", "echo data > file")
    user("stop", "again", "-y")
    assert user("up", "-c", "again", "-y", "--", "cat file").out == "data\n"
    user("stop", "again", "-y")
    user("down", "again", "-y")
    assert user("up", "-c", "again", "--infra", place.infra, "-y", "--", "ls").out == ""
    user("down", "again", "-y")
    place.assert_nothing_is_left()


@pytest.mark.soak
def test_moving_to_another_cloud_needs_replace(user, new_hosts):
    pool, local = make_place("ssh", user, new_hosts), make_place("local", user, new_hosts)
    user("up", "-c", "move", "--infra", "local", "-y", "--", "true")
    assert "--replace" in user("up", "-c", "move", "--infra", "ssh", "-y", "--", "true", code=2).err
    plan = user("up", "-c", "move", "--infra", "ssh", "--dryrun", "--", "true").err
    assert "delete skyiac:index:LocalNode" in plan and "create skyiac:index:PoolLease" in plan
    assert user("up", "-c", "move", "--infra", "ssh", "-y", "--replace", "--", "hostname").out == "host0\n"
    local.assert_nothing_is_left()
    user("down", "move", "-y")
    pool.assert_nothing_is_left()


@pytest.mark.soak
def test_a_node_deleted_from_outside_is_reported_and_not_recreated(user, new_hosts):
    place = make_place("local", user, new_hosts)
    user("up", "-c", "lost", "--infra", "local", "--num-nodes", "2", "-y", "--", "true")
    lose_folder(user.local_nodes()[1])
    assert "Node 1 of lost is gone" in user("status", "--refresh").err
    assert "1 of its 2 nodes" in user("start", "lost", "-y", code=1).err
    assert len(user.local_nodes()) == 1
    assert user("up", "-c", "lost", "--num-nodes", "2", "-y", "--", "echo back").out.count("back") == 2
    lose_folder(user.local_nodes()[0])
    assert user.statuses("--refresh") == {"lost": "INIT"}
    user("down", "lost", "-y")
    place.assert_nothing_is_left()


@pytest.mark.soak
def test_up_brings_back_local_nodes_after_a_restart(user):
    user("up", "-c", "boot", "--infra", "local", "-y", "--", "echo data > file")
    user.close()
    assert "skyiac start boot" in user("exec", "boot", "--", "true", code=1).err
    assert user("up", "-c", "boot", "-y", "--", "cat file").out == "data\n"
    lose_folder(user.local_nodes()[0] / "home/.skyiac-node")
    assert user("up", "-c", "boot", "-y", "--", "cat file").out == "data\n"


@pytest.mark.soak
def test_setup_reaches_nodes_that_another_home_added(user, new_user):
    user("up", "-c", "team", "--infra", "local", "-y", "--", "true")
    colleague = new_user()
    colleague.join_backend_of(user)
    colleague("up", "-c", "team", "--num-nodes", "2", "-y", "--", "true")
    assert user("up", user.task(setup="echo ready"), "-c", "team").lines == [
        "(node 0) ready",
        "(node 1) ready",
    ]
