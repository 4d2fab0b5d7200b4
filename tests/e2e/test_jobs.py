"""Jobs on one two-node cluster, on every cloud."""

import json
import os
import re
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pexpect
import psutil
import pytest

from tests.rig.nodes import add_a100s
from tests.rig.places import each_cloud, make_place
from tests.rig.waiting import wait_until

UBUNTU_BASHRC = """\
echo "a login script that talks"
case $- in *i*) ;; *) return;; esac
export BELOW_RETURN=exported TIMES_READ=x$TIMES_READ OVERRIDDEN=by-bashrc
NOT_EXPORTED=plain
conda() { echo "function $*"; }
alias greet='echo alias' rm='rm -i'
"""
# Lets a test decide when a job goes on.
GATE = "until [ -e ~/{0} ]; do sleep 0.02; done; rm ~/{0}"
# For what hardly depends on the cloud.
pool_in_soak = pytest.mark.parametrize("place", each_cloud("jobs", in_soak="ssh"), indirect=True)


@pytest.fixture(scope="module", params=each_cloud("jobs"))
def place(request, new_module_user, new_module_hosts):
    user = new_module_user()
    place = make_place(request.param, user, new_module_hosts)
    user("up", user.task(num_nodes=2), "-c", "c", "--infra", place.infra, "-y")
    return place


@pytest.fixture
def sky(place):
    yield place.user
    if place.user.json("queue", "c", "-s"):
        place.user("cancel", "c", "--all", "-y")


@pytest.fixture
def bashrc(place):
    paths = [place.node_home(rank) / ".bashrc" for rank in (0, 1)]

    def write(text):
        for path in paths:
            path.write_text(text)
            os.chown(path, path.parent.stat().st_uid, -1)

    yield write
    for path in paths:
        path.unlink(missing_ok=True)


def test_up_runs_setup_everywhere_and_then_run_with_skypilots_variables(sky, place):
    dump = "python3 -c 'import json, os; print(json.dumps({**os.environ, \"cwd\": os.getcwd()}))'"
    slow_on_worker = '[ "$SKYPILOT_SETUP_NODE_RANK" = 0 ] || sleep 0.3'
    task = sky.task(name="vars", num_nodes=2, envs={"A": "1"}, setup=f"{slow_on_worker}; {dump}", run=dump)
    result = sky("up", task, "-c", "c")
    seen = [re.fullmatch(r"\(node (\d)\) (.*)", line).groups() for line in result.out.splitlines()]
    setups, runs = ({int(rank): json.loads(text) for rank, text in half} for half in (seen[:2], seen[2:]))
    job, nodes = sky.job("c"), sky.json("status", "c")[0]["nodes"]
    addresses = "\n".join(node["internal_address"] for node in nodes)
    for prefix in ("SKYPILOT", "SKYIAC"):
        for rank in (0, 1):
            assert setups[rank][f"{prefix}_SETUP_NODE_RANK"] == runs[rank][f"{prefix}_NODE_RANK"] == str(rank)
            assert setups[rank][f"{prefix}_SETUP_NODE_IPS"] == runs[rank][f"{prefix}_NODE_IPS"] == addresses
            assert runs[rank][f"{prefix}_NUM_GPUS_PER_NODE"] == "0"
            assert runs[rank][f"{prefix}_INTERNAL_JOB_ID"] == str(job["id"])
            assert re.fullmatch(rf"sky-[\d-]+_c_{job['id']}", runs[rank][f"{prefix}_TASK_ID"])
        for variables in (*setups.values(), *runs.values()):
            assert variables[f"{prefix}_NUM_NODES"] == "2"
            assert json.loads(variables[f"{prefix}_CLUSTER_INFO"])["cluster_name"] == "c"
            assert variables["cwd"] == variables["HOME"] + "/sky_workdir"
            assert variables["A"] == "1"
    assert runs[0]["SKYPILOT_TASK_ID"] == runs[1]["SKYPILOT_TASK_ID"]
    assert (job["name"], job["status"], job["exit_code"]) == ("vars", "SUCCEEDED", 0)
    assert job["submitted_at"] <= job["started_at"] <= job["ended_at"]
    assert "skyiac down c" in result.err


@pool_in_soak
def test_up_with_nothing_changed_needs_no_engine(sky):
    assert sky("up", "-c", "c", "--", "echo", "again", env={"PATH": "/nonexistent"}).out == "again\n"


@pool_in_soak
def test_exec_syncs_the_workdir_and_skips_setup(sky):
    sky.write("code/main.sh", "echo first")
    task = sky.task(workdir="code", setup="echo SETUP", run="bash main.sh")
    assert sky("exec", "c", task).out == "first\n"
    sky.write("code/main.sh", "echo later")
    assert sky("exec", "c", task, "--num-nodes", "2").lines == ["(node 0) later", "(node 1) later"]
    sky("exec", "c", "--", "echo 'echo edited' > main.sh")
    result = sky("exec", "c", task)
    assert result.out == "later\n"
    assert "main.sh.skyiac-saved-1" in result.err


def test_file_mounts_arrive_at_home_relative_and_absolute_paths(sky):
    sky.write("data/a.txt", "a")
    sky.write("one.txt", "1")
    mounts = {"~/in/$WHERE": "data", "beside.txt": "one.txt", "/srv/skyiac-test/data": "data"}
    read = "cat ~/in/here/a.txt beside.txt /srv/skyiac-test/data/a.txt"
    assert sky("up", sky.task(envs={"WHERE": "here"}, file_mounts=mounts, run=read), "-c", "c").out == "a1a"
    assert sky("exec", "c", "--", read).out == "a1a"
    assert not os.path.lexists("/srv/skyiac-test")


def test_scripts_see_what_bashrc_sets_below_its_early_return(sky, bashrc):
    bashrc(UBUNTU_BASHRC)
    script = (
        'echo "$BELOW_RETURN $NOT_EXPORTED $TIMES_READ $OVERRIDDEN wow!wow"\n'
        "conda activate\ngreet\ntouch gone; rm gone; [ ! -e gone ]"
    )
    expected = "exported plain x by-task wow!wow\nfunction activate\nalias\n"
    assert sky("exec", "c", sky.task(envs={"OVERRIDDEN": "by-task"}, run=script)).out == expected
    task = sky.task(setup="echo 'export ADDED=yes' >> ~/.bashrc; conda init >/dev/null", run="echo $ADDED")
    assert sky("up", task, "-c", "c").out == "(node 0) yes\n"


@pool_in_soak
def test_a_bashrc_that_replaces_the_shell_is_not_taken_for_success(sky, bashrc):
    bashrc("case $- in *i*) exec true;; esac\n")
    result = sky("exec", "c", "--", "echo never", code=100)
    assert "FAILED_DRIVER" in result.err and ".bashrc" in result.err


@pool_in_soak
def test_any_bytes_get_through_in_values_names_and_output(sky):
    every_byte = bytes(range(1, 256))
    name = b"odd \xff\n'\"$(x)*.txt"
    sky.write(os.fsdecode(b"bytes/" + name), b"\0\r\n\xfe")
    script = "printf %s \"$V\" odd*; cat odd*; printf '\\0' >/dev/stdout"
    result = sky("exec", "c", "--workdir", "bytes", "--env", b"V=" + every_byte, "--", script)
    assert result.raw == every_byte + name + b"\0\r\n\xfe\0"
    assert sky("logs", "c").raw == result.raw


@pool_in_soak
def test_a_script_has_no_length_limit(sky):
    script = "".join(f": {'x' * 1000}\n" for _ in range(3000)) + "echo reached the end"
    assert sky("exec", "c", sky.task(run=script)).out == "reached the end\n"


@pool_in_soak
def test_long_lines_of_several_nodes_are_not_mixed(sky):
    script = "python3 -c \"import os; [print(os.environ['SKYIAC_NODE_RANK'] * 300000) for _ in range(3)]\""
    lines = sky("exec", "c", "--num-nodes", "2", "--", script).lines
    assert lines == [f"(node {rank}) {str(rank) * 300000}" for rank in (0, 0, 0, 1, 1, 1)]


def test_a_secret_is_in_no_process_list_output_or_file(sky, place):
    secret = f"hush-{os.urandom(8).hex()}"
    run = f"echo ${{#TOKEN}}; {GATE.format('go')}"
    client = sky.start("exec", "c", "--num-nodes", "2", "--secret", "TOKEN", "--", run, env={"TOKEN": secret})
    assert [client.stdout.readline()[-3:] for _ in range(2)] == [b"21\n"] * 2
    assert not [p for p in psutil.process_iter(["cmdline"]) if secret in " ".join(p.info["cmdline"] or ())]
    for rank in (0, 1):
        (place.node_home(rank) / "go").touch()
    assert secret not in sky.finish(client).err + sky("queue", "c", "--json").out
    for folder in (sky.home, place.node_home(0), place.node_home(1)):
        files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
        assert not [path for path in files if secret.encode() in path.read_bytes()]


@pytest.mark.parametrize(("phase", "status"), [("setup", "FAILED_SETUP"), ("run", "FAILED")])
@pool_in_soak
def test_when_one_rank_fails_the_others_are_ended(sky, place, phase, status):
    script = '[ "$SKYPILOT_SETUP_NODE_RANK$SKYPILOT_NODE_RANK" = 1 ] && exit 7; sleep 4242'
    result = sky("up", sky.task(num_nodes=2, **{"run": "echo reached", phase: script}), "-c", "c", code=100)
    assert f"{phase} on rank 1 exited with code 7" in result.err
    assert result.out == f"(node 1) skyiac: rank 1 failed first: {phase} on rank 1 exited with code 7\n"
    assert (sky.job("c")["status"], sky.job("c")["exit_code"]) == (status, 7)
    assert ["sleep", "4242"] not in place.processes()


@pool_in_soak
def test_jobs_wait_their_turn_and_the_log_can_be_joined_midway(sky, place):
    script = f"seq 3; printf half; {GATE.format('go')}; echo ' done'"
    first = sky("up", "-c", "c", "-d", "--cpus", "9999+", "--", script).out.strip()
    queued = sky("exec", "c", "-d", "--cpus", "1", "--num-nodes", "2", "--", "echo second")
    assert f"waits for CPUs, held by job {first}" in queued.err
    assert f"waits for CPUs, held by job {first}" in sky("queue", "c").out
    wait_until(lambda: sky("logs", "c", first, "--no-follow", code=101).out == "1\n2\n3\nhalf", "output")
    assert sky("logs", "c", "--status", code=101).out == "PENDING\n"
    follower = sky.start("logs", "c", first, "--tail", "2")
    assert follower.stdout.read(6) == b"3\nhalf"
    (place.node_home(0) / "go").touch()
    assert sky.finish(follower).out == " done\n"
    assert sky("logs", "c", "--rank", "1").out == "second\n"
    assert sky.job("c")["started_at"] >= sky.job("c", int(first))["ended_at"]
    assert "has no job 9999" in sky("logs", "c", "9999", code=102).err


@pool_in_soak
def test_sync_down_saves_each_ranks_log_and_status_shows_what_the_nodes_use(sky):
    sky("exec", "c", "--num-nodes", "2", "--", "printf 'rank %s\\xff' $SKYIAC_NODE_RANK")
    folder = Path(sky("logs", "c", "--sync-down").out.strip())
    saved = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert saved == {"rank-0.log": b"rank 0\xff", "rank-1.log": b"rank 1\xff"}
    assert "has ranks 0 to 1" in sky("logs", "c", "--rank", "2", code=2).err
    row = r"^[01] +[\d.]+ of [\d.]+( +[\d.]+ of [\d.]+ GB){2}"
    assert len(re.findall(row, sky("status", "c").out, re.MULTILINE)) == 2


@pool_in_soak
def test_ctrl_c_detaches_and_a_killed_client_changes_nothing(sky, place):
    client = sky.start("exec", "c", "--", f"echo started; {GATE.format('go')}; echo survived")
    assert client.stdout.readline() == b"started\n"
    client.send_signal(signal.SIGINT)
    assert f"skyiac logs c {sky.job('c')['id']}" in sky.finish(client, code=101).err
    follower = sky.start("logs", "c")
    assert follower.stdout.readline() == b"started\n"
    follower.kill()
    (place.node_home(0) / "go").touch()
    assert sky("logs", "c").out == "started\nsurvived\n"


def test_cancel_says_that_it_ended_what_a_finished_job_left(sky):
    job_id = sky("exec", "c", "-d", "--", "sleep 4545 &").out.strip()
    sky("logs", "c", job_id)
    said = sky("cancel", "c", job_id, "-y").err
    assert "had already ended: SUCCEEDED, and its background processes were ended." in said


def test_cancel_ends_the_whole_tree_on_every_node(sky, place):
    escaped = "(setsid env -i sleep 4343 &); nohup sleep 4343 >/dev/null & echo ready; sleep 4343"
    client = sky.start(
        "up", sky.task(num_nodes=2, setup="sleep 4343 &", run=escaped), "-c", "c", "--cpus", "9999+"
    )
    assert all(client.stdout.readline().endswith(b"ready\n") for _ in range(2))
    waiting = sky("exec", "c", "-d", "--cpus", "1", "--", "touch ~/must-not-run").out.strip()
    assert "-y" in sky("cancel", "c", waiting, code=2).err
    sky("cancel", "c", waiting, str(int(waiting) - 1), "-y")
    sky.finish(client, code=103)
    assert not [command for command in place.processes() if "4343" in command]
    assert [job["status"] for job in sky.json("queue", "c")[-2:]] == ["CANCELLED"] * 2
    assert not (place.node_home(0) / "must-not-run").exists()


def test_openssh_logs_in_through_the_generated_config(sky, place, require):
    require("ssh", "scp")
    config = sky.write("ssh_config", f'Include "{sky.home}/ssh_config"\n')
    source = sky.write("copied.txt", "by scp")
    subprocess.run(["scp", "-qF", config, source, "c-worker1:"], check=True, env=sky.env)
    assert (place.node_home(1) / "copied.txt").read_text() == "by scp"
    assert sky("ssh", "c", "--node", "1", "--", "cat copied.txt; exit 9", code=9).out == "by scp"
    shell = pexpect.spawn(
        str(sky.program), ["ssh", "c"], env={**sky.env, "TERM": "xterm"}, dimensions=(31, 97)
    )
    shell.sendline("stty size; exit 5")
    shell.expect("31 97")
    shell.expect(pexpect.EOF)
    shell.close()
    assert shell.exitstatus == 5


def test_forward_reaches_a_port_that_listens_on_the_nodes_loopback(sky):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = f"echo served > page; python3 -m http.server -b 127.0.0.1 {port}"
    assert b"Serving" in sky.start("exec", "c", "--", serve).stdout.readline()
    forward = sky.start("forward", "c", str(port))
    address = forward.stdout.readline().decode().strip()
    assert address.startswith("127.0.0.1:")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert [direct.open(f"http://{address}/page").read() for _ in range(2)] == [b"served\n"] * 2
    forward.send_signal(signal.SIGINT)
    sky.finish(forward)


@pool_in_soak
def test_a_task_that_the_cluster_cannot_hold_is_refused(sky):
    assert "has 2 nodes" in sky("exec", "c", "--num-nodes", "3", "--", "true", code=2).err
    assert "Imaginary:1" in sky("exec", "c", "--gpus", "Imaginary", "--", "true", code=2).err
    assert "--replace" in sky("up", "-c", "c", "-y", "--num-nodes", "1", "--", "true", code=2).err
    assert "has no node 2" in sky("ssh", "c", "--node", "2", code=2).err


def test_gpus_priorities_and_time_limits_from_the_command_line(user, tmp_path):
    add_a100s(tmp_path, 2)
    user.env["PATH"] = f"{tmp_path}:{user.env['PATH']}"
    user("up", "-c", "g", "--infra", "local", "-y", "-d", "--gpus", "A100:0.5", "--", "sleep 4444")
    user("exec", "g", "-d", "--gpus", "A100:2", "--", "true")
    urgent = "--gpus", "A100", "--priority", "5", "--time-limit", "1s", "--", "sleep 4444"
    assert "Job 3 FAILED: it reached its time limit of 1s." in user("exec", "g", *urgent, code=100).err
    _, first, second, third = (re.split(" {2,}", line)[5:] for line in user("queue", "g").out.splitlines())
    assert first == ["A100:0.5", "node 0 GPU 0"]
    assert second == ["A100:2", "-", "waits for GPUs, held by job 1"]
    assert third[:2] == ["A100:1, priority 5", "node 0 GPU 1"]
    assert re.search(r"1: NVIDIA A100-SXM4-80GB +17% +20.0 of 80.0 GB", user("status", "g").out)
    use = user.json("status", "g", "--usage")[0]["nodes"][0]["usage"]
    assert use["disk_used_gb"] == pytest.approx(psutil.disk_usage(tmp_path).used / 2**30, abs=2)
    assert 0 < use["memory_used_gb"] < use["memory_gb"] <= psutil.virtual_memory().total / 2**30
