"""What only the `ssh` cloud has: leases, the user's own files and SSH settings, hosts that fail."""

import shutil
import subprocess

import pytest

from tests.rig.hosts import new_key
from tests.rig.places import PoolPlace
from tests.rig.waiting import lose_folder, wait_until


def test_of_two_stacks_that_race_for_a_host_one_gets_it(new_user, new_hosts):
    first, second = new_user(), new_user()
    place = PoolPlace(first, new_hosts(1))
    second.use_pool(place.hosts, user="colleague")
    racing = [(user, user.start("up", "-c", "race", "-y", "--", "true")) for user in (first, second)]
    (_, winner, _), (code, loser, err) = sorted(
        ((result.code, user, result.err) for user, up in racing for result in [user.finish(up, code=None)]),
        key=lambda row: row[0],
    )
    assert code == 1 and "leased to cluster race" in err
    assert loser.statuses() == {} and loser.stacks() == []
    winner("down", "race", "-y")
    place.assert_nothing_is_left()


def test_down_puts_back_the_users_files_and_keeps_what_jobs_wrote(user, new_hosts):
    place = PoolPlace(user, new_hosts(1))
    (host,) = place.hosts
    for name in (".gitconfig", "sky_workdir/mine.txt", "sky_workdir/same.txt", "sky_workdir/main.py"):
        host.write(name, "the user's")
    place.take_snapshot()
    for name, text in (
        ("code/main.py", "new"),
        ("code/same.txt", "the user's"),
        ("code/sub/x", ""),
        ("rc", "new"),
    ):
        user.write(name, text)
    task = user.task(workdir="code", file_mounts={"~/.gitconfig": "rc"}, run="cat main.py; echo r > result")
    result = user("up", task, "-c", "guest", "-y")
    assert result.out == "new" and ".gitconfig.skyiac-saved-1" in result.err
    user("down", "guest", "-y")
    assert (host.home / "sky_workdir/result").read_text() == "r\n"
    (host.home / "sky_workdir/result").unlink()
    place.assert_nothing_is_left()


def test_ssh_config_with_an_include_and_a_jump_host_is_honoured(user, new_hosts):
    bastion, host = new_hosts(2)
    folder = user.home.parent / ".ssh"
    folder.mkdir()
    (folder / "config").write_text(f'Include "{folder}/more"\n')
    (folder / "more").write_text(
        f"Host gpu\n HostName {host.address}\n ProxyJump colleague@{bastion.address}\n User tester\n"
        f"Host *\n IdentityFile {host.network.key}\n"
    )
    user.configure(ssh={"pools": {"lab": {"hosts": ["gpu"]}}})
    host.as_root(
        "ip", "route", "add", "prohibit", f"{host.network.subnet}.1"
    )  # only the bastion gets through
    assert user("up", "-c", "behind", "-y", "--", "hostname").out == "host1\n"
    assert user("ssh", "behind", "--", "echo $SSH_CLIENT").out.startswith(bastion.address)


def test_a_host_that_fails_gives_a_short_error_and_the_cluster_stays_listed(user, new_hosts):
    place = PoolPlace(user, new_hosts(1))
    (host,) = place.hosts
    user("up", "-c", "frail", "-y", "--", "true")
    follower = user.start(
        "exec", "frail", "--", "echo before; until rm go 2>/dev/null; do sleep 0.05; done; echo after"
    )
    assert follower.stdout.readline() == b"before\n"

    host.stop_sshd()
    assert f"Cannot reach {host.address}:22" in user("exec", "frail", "--", "true", code=1).err
    assert "stays listed" in user("down", "frail", "-y", code=1).err
    assert user.statuses() == {"frail": "UP"}
    (host.home / "sky_workdir/go").touch()
    host.start_sshd()
    assert user.finish(follower).out == "after\n"

    original = (host.folder / "host_key").read_bytes()
    host.change_host_key()
    assert "host key" in user("exec", "frail", "--", "true", code=1).err
    plain = subprocess.run(["ssh", "-F", user.home / "ssh_config", "frail", "true"], capture_output=True)
    assert b"HOST IDENTIFICATION HAS CHANGED" in plain.stderr

    host.stop_sshd()
    (host.folder / "host_key").write_bytes(original)
    (host.folder / "host_key.pub").unlink()
    host.start_sshd()
    user("down", "frail", "-y")
    place.assert_nothing_is_left()


def test_an_up_that_gets_too_few_hosts_gives_back_the_others(user, new_hosts):
    place = PoolPlace(user, new_hosts(2))
    place.hosts[1].stop_sshd()
    result = user("up", "-c", "half", "--num-nodes", "2", "-y", "--", "true", code=1)
    assert f"Cannot reach {place.hosts[1].address}:22" in result.err
    assert user.statuses() == {} and user.stacks() == []
    place.assert_nothing_is_left()


@pytest.mark.soak
def test_first_contact_is_checked_against_known_hosts(user, new_hosts):
    place = PoolPlace(user, new_hosts(1))
    known_hosts = user.home.parent / ".ssh" / "known_hosts"
    known_hosts.parent.mkdir()
    known_hosts.write_text(f"{place.hosts[0].address} {new_key(user.cwd / 'other')}\n")
    subprocess.run(["ssh-keygen", "-H", "-f", known_hosts], check=True, capture_output=True)
    assert "host key" in user("up", "-c", "wary", "-y", "--", "true", code=1).err
    place.assert_nothing_is_left()
    known_hosts.write_text(f"{place.hosts[0].address} {place.hosts[0].host_key}\n")
    user("up", "-c", "wary", "-y", "--", "true")


@pytest.mark.soak
def test_a_wrong_user_is_named(user, new_hosts):
    user.use_pool(new_hosts(1), user="nobody-here")
    assert "none of the SSH keys for user nobody-here" in user("up", "-y", "--", "true", code=1).err


@pytest.mark.soak
def test_a_jump_host_in_the_pool_and_a_proxy_command_both_work(user, new_hosts):
    bastion, host = new_hosts(2)
    user.use_pool([host], jump_host=f"colleague@{bastion.address}")
    user("up", "-c", "jump", "-y", "--", "true")
    assert user("ssh", "jump", "--", "echo $SSH_CLIENT").out.startswith(bastion.address)
    user("down", "jump", "-y")
    known = user.write("known", f"{bastion.address} {bastion.host_key}\n")
    proxy = (
        f"ssh -F none -o UserKnownHostsFile={known} -i {host.network.key} -W %h:%p tester@{bastion.address}"
    )
    (user.home.parent / ".ssh").mkdir()
    (user.home.parent / ".ssh" / "config").write_text(f"Host {host.address}\n ProxyCommand {proxy}\n")
    user.use_pool([host])
    assert user("up", "-c", "proxy", "-y", "--", "hostname").out == "host1\n"
    assert user("ssh", "proxy", "--", "echo $SSH_CLIENT").out.startswith(bastion.address)


@pytest.mark.soak
def test_purge_forgets_a_host_that_is_gone_and_still_frees_the_others(user, new_hosts):
    place = PoolPlace(user, new_hosts(2))
    user("up", "-c", "dead", "--num-nodes", "2", "-y", "--", "true")
    place.hosts[0].stop_sshd()
    assert "dead could not be checked" in user("status", "--refresh", code=1).err
    warning = user("down", "dead", "-y", "--purge").err
    assert f"dead is forgotten, not removed: something is left on {place.hosts[0].address}:22" in warning
    assert user.statuses() == {}
    assert place.hosts[1].snapshot() == place.before[1]


@pytest.mark.soak
def test_a_lost_worker_fails_the_job_and_its_rank_is_ended_when_it_is_back(user, new_hosts):
    place = PoolPlace(user, new_hosts(2))
    client = user.start("up", "-c", "split", "--num-nodes", "2", "-y", "--", "echo ready; sleep 4545")
    assert all(client.stdout.readline().endswith(b"ready\n") for _ in range(2))
    place.hosts[1].set_link(up=False)
    assert "rank 1 lost contact" in user.finish(client, code=100).err
    place.hosts[1].set_link(up=True)
    wait_until(lambda: ["sleep", "4545"] not in place.processes(), "the rank to be ended", seconds=90)


@pytest.mark.soak
def test_hosts_that_share_a_home_can_form_one_cluster(user, new_hosts):
    first, second = new_hosts(2)
    second.as_root("mount", "--bind", first.folder / "home", "/home")
    place = PoolPlace(user, [first, second])
    user.write("code/file", "shared\n")
    for number in range(300):
        user.write(f"code/.many/{number}", "")
    result = user("up", "-c", "nfs", "--num-nodes", "2", "--workdir", "code", "-y", "--", "cat *")
    assert result.lines == ["(node 0) shared", "(node 1) shared"]
    user("down", "nfs", "-y")
    place.assert_nothing_is_left()


def test_what_a_job_does_as_root_is_ended_and_removed_too(user, new_hosts, require):
    require("sudo")
    place = PoolPlace(user, new_hosts(1))
    user.write("code/read-only/file", "")
    user.write("data/rows", "")
    run = (
        "chmod -R a-w read-only; sudo mkdir by-root; sudo touch by-root/file; cat /srv/one; "
        "echo kept > /srv/out/model; sudo sh -c 'echo ready; sleep 7773; true'"
    )
    mounts = {"/srv/out": "data", "/srv/one": "data/rows"}
    client = user.start("up", user.task(workdir="code", file_mounts=mounts, run=run), "-c", "root", "-y")
    assert client.stdout.readline() == b"ready\n"
    wait_until(lambda: ["sleep", "7773"] in place.processes(), "root's process")
    user("cancel", "root", "1", "-y")
    assert ["sleep", "7773"] not in place.processes()
    user("down", "root", "-y")
    output = place.hosts[0].folder / "srv/out"
    assert [path.read_text() for path in output.iterdir()] == ["kept\n"]
    shutil.rmtree(output)
    place.assert_nothing_is_left()


@pytest.mark.soak
def test_a_dead_host_spoils_neither_a_grow_nor_a_stop(user, new_hosts):
    place = PoolPlace(user, new_hosts(2))
    user("up", "-c", "grow", "-y", "-d", "--", "sleep 999")
    place.hosts[1].stop_sshd()
    assert "Cannot reach" in user("up", "-c", "grow", "--num-nodes", "2", "-y", "--", "true", code=1).err
    assert user.statuses() == {"grow": "UP"} and user.job("grow")["status"] == "RUNNING"

    place.hosts[1].start_sshd()
    user("up", "-c", "grow", "--num-nodes", "2", "-y", "-d", "--", "true")
    place.hosts[1].stop_sshd()
    assert "Cannot reach" in user("stop", "grow", "-y", code=1).err
    wait_until(lambda: not place.hosts[0].user_processes(), "node 0 to stop", seconds=5)
    place.hosts[1].start_sshd()
    user("down", "grow", "-y")
    place.assert_nothing_is_left()


@pytest.mark.soak
def test_a_lease_deleted_by_hand_is_reported_and_down_removes_the_rest(user, new_hosts):
    place = PoolPlace(user, new_hosts(2))
    user("up", "-c", "lost", "--num-nodes", "2", "-y", "--", "true")
    lose_folder(next(place.hosts[1].home.glob(".skyiac-node/*-1")))
    assert "Node 1 of lost is gone" in user("status", "--refresh").err
    assert user.job("lost")["status"] == "SUCCEEDED"
    user("down", "lost", "-y")
    place.assert_nothing_is_left()


@pytest.mark.soak
def test_cancel_fails_when_it_cannot_reach_what_a_finished_job_left(user, new_hosts):
    place = PoolPlace(user, new_hosts(2))
    user("up", "-c", "cut", "--num-nodes", "2", "-y", "--", "sleep 999 &")
    place.hosts[1].set_link(up=False)
    said = user("cancel", "cut", "1", "-y", code=1).err
    assert "SUCCEEDED, but not all processes were ended on node 1" in said
    place.hosts[1].set_link(up=True)
    wait_until(lambda: ["sleep", "999"] not in place.processes(), "the worker's process to end")


@pytest.mark.soak
def test_cancel_fails_when_it_cannot_reach_a_rank(user, new_hosts):
    place = PoolPlace(user, new_hosts(2))
    client = user.start("up", "-c", "cut", "--num-nodes", "2", "-y", "--", "echo ready; sleep 999")
    assert all(client.stdout.readline().endswith(b"ready\n") for _ in range(2))
    place.hosts[1].set_link(up=False)
    assert "rank 1 could not be reached" in user("cancel", "cut", "1", "-y", code=1).err
