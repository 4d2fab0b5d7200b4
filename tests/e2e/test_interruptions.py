"""Two commands at once, Ctrl-C and `kill -9`: the next command converges, and nothing is left."""

import contextlib
import random
import signal
import time

import psutil
import pytest

from tests.rig.places import LocalPlace, make_place
from tests.rig.waiting import wait_until


def engine_of(command):
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in psutil.Process(command.pid).children():
            if child.cmdline()[1:2] in (["up"], ["destroy"]):
                return child
    return None


def kill_with_engine(command):
    """As an out-of-memory kill or a closed CI job would."""
    with contextlib.suppress(psutil.NoSuchProcess):
        client = psutil.Process(command.pid)
        client.suspend()
        victims = [client, *client.children()]
        for victim in victims:
            victim.kill()
        wait_until(lambda: not any(map(is_alive, victims)), "the engine to die")
    command.communicate()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_second_up_is_refused_and_a_killed_one_is_cleared_by_down(user, new_user):
    up = ("up", "-c", "busy", "--infra", "local", "-y", "--", "true")
    first = user.start(*up)
    wait_until(user.local_nodes, "the node's folder")
    engine = engine_of(first)
    engine.suspend()  # the node exists, and the state has only a pending create
    colleague = new_user()
    colleague.join_backend_of(user)
    assert f"pid {first.pid}" in user(*up, code=1).err
    assert "Another command is changing cluster busy" in user("down", "busy", "-y", code=1).err
    assert f"pid {engine.pid}" in colleague(*up, code=1).err
    assert len(user.local_nodes()) == 1

    kill_with_engine(first)
    assert user.statuses() == {"busy": "INIT"}
    assert "interrupted creation of busy-0" in colleague("down", "busy", "-y").err
    LocalPlace(user).assert_nothing_is_left()
    assert user.stacks() == []


@pytest.mark.soak
def test_ctrl_c_during_an_update_says_how_to_go_on(user):
    up = ("up", "-c", "halt", "--infra", "local", "-y", "--", "echo finished")
    first = user.start(*up)
    wait_until(user.local_nodes, "the node's folder")
    first.send_signal(signal.SIGINT)
    assert "skyiac down halt" in user.finish(first, code=1).err
    assert user(*up).out == "finished\n"
    assert len(user.local_nodes()) == 1


@pytest.mark.soak
@pytest.mark.parametrize("cloud", ["local", "ssh"])
@pytest.mark.parametrize("seed", range(8))
def test_after_a_kill_at_any_point_the_next_commands_converge(user, new_hosts, cloud, seed):
    place, chance = make_place(cloud, user, new_hosts), random.Random(f"{cloud}{seed}")
    up = ("up", "-c", "k", "--infra", place.infra, "--num-nodes", "2", "-y", "--", "echo ran")

    def kill_midway(arguments, within_seconds):
        command = user.start(*arguments)
        wait_until(lambda: engine_of(command) or command.poll() is not None, "the engine")
        time.sleep(chance.uniform(0, within_seconds))  # picks the moment; it waits for nothing
        kill_with_engine(command)

    kill_midway(up, 4)
    if seed % 2:
        assert user(*up).lines == ["(node 0) ran", "(node 1) ran"]
        kill_midway(("down", "k", "-y"), 2)
    user("down", "--all", "-y")
    place.assert_nothing_is_left()
    assert user.statuses("--refresh") == {}
