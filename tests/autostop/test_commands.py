"""Autostop through the commands and the engine, on `local` and `ssh`."""

import json
import time

import pytest

from skyiac.agent import layout
from tests.rig.places import LocalPlace, PoolPlace
from tests.rig.user import processes_in
from tests.rig.waiting import wait_until

IDLE = "0.03"  # minutes
soak = pytest.mark.soak


def wait_for(place, *powers):
    wait_until(lambda: place.powers() == list(powers), f"the nodes to be {powers}", seconds=120, pause=0.3)


def rule_of(user, name="dev"):
    (cluster,) = user.json("status", name)
    return cluster["autostop"] and (cluster["autostop"]["idle_minutes"], cluster["autostop"]["down"])


def agent_file(place, name):
    (folder,) = (place.node_home(0) / layout.NODES_FOLDER).glob("*-0")
    return folder / name


@pytest.mark.soak
def test_it_fires_again_after_a_start_and_is_no_change_for_plain_pulumi(user, project):
    place = LocalPlace(user)
    user("up", "-c", "local", "-i", IDLE, "-dy", "--", "until [ -e ~/go ]; do sleep 0.1; done")
    user.pulumi("preview", "--stack", "local", "--expect-no-changes", cwd=project)
    (place.node_home(0) / "go").touch()
    wait_for(place, "stopped")
    refreshed = user("status", "--refresh")
    assert "stopped itself" in refreshed.err and "STOPPED" in refreshed.out and "0.03m" in refreshed.out

    started = time.time()
    assert "stops itself after 0.03 minutes" in user("start", "local", "-y").err
    wait_for(place, "stopped")
    assert json.loads(agent_file(place, layout.HALTED_AT).read_text()) > started + 60 * float(IDLE)
    assert (place.node_home(0) / "go").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("up", "--infra", "local", "-i", "-1", "--", "true"), "0 or more"),
        (("up", "--infra", "local", "--wait-for", "jobs", "--", "true"), "needs an autostop"),
        (("autostop", "dev", "-i", "nan"), "0 or more"),
        (("autostop", "dev", "--wait-for", "ssh"), "jobs_and_ssh, jobs, none"),
        (("autostop", "dev", "--cancel", "--down"), "--cancel goes with none"),
        (("start", "dev", "--down"), "need -i"),
    ],
)
def test_bad_input(new_user, arguments, message):
    assert message in new_user(with_engine=False)(*arguments, code=2).err


@soak
def test_a_task_that_says_nothing_keeps_the_rule_and_the_hooks_which_also_run_before_stop_and_down(user):
    place, seen = LocalPlace(user), user.cwd / "seen"
    hooks = [{"run": f'echo {event} "$WHO" >> {seen}', "events": [event]} for event in ("stop", "down")]
    resources = {"infra": "local", "autostop": {"idle_minutes": 60, "down": True}}
    task = user.task(resources=resources, config={"hooks": hooks}, envs={"WHO": "me"})
    assert "its files are then deleted" in user("up", task, "-c", "dev", "--dryrun").err
    user("up", task, "-c", "dev", "-y")
    user("up", "-c", "dev", "-y", "--", "true")
    assert rule_of(user) == (60, True)
    user("stop", "dev", "-y")
    user("autostop", "dev", "--cancel", "-y")
    assert user.statuses() == {"dev": "STOPPED"}
    user("start", "dev", "-y")
    assert rule_of(user) is None and not agent_file(place, "autostop.json").exists()
    assert "stop hook 1 succeeded" in user("logs", "dev", "--hook").out
    user("down", "dev", "-y")
    assert seen.read_text() == "stop me\ndown me\n"


@soak
def test_a_node_that_has_lost_its_rule_is_reported_and_told_again(user):
    place = LocalPlace(user)
    user("up", "-c", "dev", "--infra", "local", "-i", "60", "-y", "--", "true")
    for mending in (("autostop", "dev", "-i", "60", "-y"), ("up", "-c", "dev", "-y", "--", "true")):
        agent_file(place, "autostop.json").unlink()
        for process, command in processes_in(place.node_home(0)):
            if "daemon" in command:
                process.kill()
        for known in user.home.rglob("lasts-until"):  # as an hour later
            known.unlink()
        assert "lacks its autostop" in user("status").err
        user(*mending)
        assert agent_file(place, "autostop.json").exists() and not user("status").err


@soak
def test_a_forwarded_port_counts_as_a_login(user):
    place = LocalPlace(user)
    user(
        "up",
        "-c",
        "dev",
        "--infra",
        "local",
        "-i",
        IDLE,
        "-dy",
        "--",
        "until [ -e ~/go ]; do sleep 0.1; done",
    )
    forward = user.start("forward", "dev", "8080")
    wait_until(lambda: json.loads(agent_file(place, "idle.json").read_text())["holds"], "its hold")
    (place.node_home(0) / "go").touch()
    time.sleep(3 * 60 * float(IDLE))  # the span that is watched
    assert place.powers() == ["running"] and user.job("dev")["status"] == "SUCCEEDED"
    forward.kill()
    wait_for(place, "stopped")


@soak
def test_the_policy_holds_for_the_flags_too(user, project):
    user.write("skyiac.yaml", "policy: {max_idle_minutes: 30}\n")
    up = ("up", "-c", "local", "-y")
    assert "no `autostop`" in user(*up, "--", "true", code=2).err
    user(*up, "-i", "30", "--", "true")
    for refused in (("autostop", "--cancel"), ("autostop", "-i", "31"), ("start", "-i", "31")):
        assert "max_idle_minutes" in user(*refused, "local", "-y", code=2).err
    assert rule_of(user, "local") == (30, False)


@soak
def test_a_pool_cluster_stops_after_a_login_and_a_reboot_with_no_client(user, new_hosts):
    place = PoolPlace(user, new_hosts(1))
    user.env["SKYIAC_BOOT_SECONDS"] = "20"
    user("up", "-c", "dev", "--infra", place.infra, "-y", "--", "true")
    login = user.start("ssh", "dev", "--", "echo in; until [ -e go ]; do sleep 0.1; done")
    assert login.stdout.readline() == b"in\n"
    user("autostop", "dev", "-i", IDLE, "-y")
    time.sleep(3 * 60 * float(IDLE))  # the span that is watched
    assert not agent_file(place, layout.STOPPED).exists()
    place.hosts[0].reboot()
    wait_until(agent_file(place, layout.STOPPED).exists, "the stop", seconds=120)
    assert user.statuses() == {"dev": "STOPPED"}
    user("down", "dev", "-y")
    place.assert_nothing_is_left()
