"""Jobs in real containers, on local nodes with no engine."""

import base64
import contextlib
import json
import os
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from skyiac.agent import background
from skyiac.agent.container import steps as container_steps
from skyiac.clouds import get_cloud
from skyiac.cluster import hooks, jobs
from skyiac.core.errors import InputError
from skyiac.core.model import Accelerator, ClusterSpec
from skyiac.core.placement import Placement
from skyiac.task.model import Image, Mount, Resources, Task
from tests.rig.containers import PASSWORD, SECRETS, USERNAME
from tests.rig.nodes import Nodes
from tests.rig.user import processes_in
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.xdist_group("containers")
ODD = "a 'b\" $c `d` \\ é\udcff\nline\n"
CARDS = json.dumps({f"card{n}": {"Card Series": "AMD Instinct MI300X", "Node ID": n} for n in range(2)})
ONE_GPU = (Resources(accelerators=(Accelerator("MI300X", 1),)),)


def use_image(nodes, image):
    nodes.cluster = replace(nodes.cluster, spec=replace(nodes.cluster.spec, docker_image=image))
    nodes.session.cluster = nodes.cluster


def launch(nodes, podman, run="true", **task):
    secrets = {**SECRETS, **task.pop("secrets", {})}
    return nodes.submit(run, envs=podman.registry.login, secrets=secrets, **task)


def start(nodes, run, **task):
    return jobs.submit(nodes.session, Task(run=run, **task), is_launch=False).id


def output(nodes, run, **task):
    job, text = nodes.follow(start(nodes, run, **task))
    assert job.status == "SUCCEEDED", (job, text)
    return text.decode()


def command_lines():
    return [process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"])]


def sleepers(*seconds):
    return sorted(line[1] for line in command_lines() if line[:1] == ["sleep"] and line[1] in seconds)


def files_with(text, *folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in paths if text.encode() in path.read_bytes()]


def assert_password_is_nowhere(nodes, podman):
    encoded = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
    assert not list(Path("/dev/shm").glob(f"skyiac-login-{nodes.cluster.id}*"))
    for text in (PASSWORD[-8:], encoded):
        assert files_with(text, nodes.workspace.home, podman.folder / "run") == []


@pytest.fixture(scope="module")
def pair(podman, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    (podman.programs / "rocm-smi").unlink(missing_ok=True)
    (podman.programs / "rocm-smi").write_text(f"#!/bin/sh\necho '{CARDS}'\n")
    (podman.programs / "rocm-smi").chmod(0o755)
    with contextlib.closing(Nodes(folder, 2, podman.variables)) as nodes:
        use_image(nodes, "app")
        setup = "echo kept > /opt/installed; echo 'export FROM_SETUP=1' >> ~/.bashrc"
        config = {"docker": {"run_options": ("-e", "OPTION=$HOME x", "--memory=256m", "--memory-swap=256m")}}
        job, nodes.first_log = nodes.follow(launch(nodes, podman, setup=setup, config=config))
        assert job.status == "SUCCEEDED", (job, nodes.first_log)
        yield nodes
    assert podman.contents() == []
    assert processes_in(folder) == []


def test_a_job_has_the_image_and_what_setup_added(pair, podman):
    assert b"Copying blob" in pair.first_log
    script = """
        app; cat /opt/installed; from_bashrc; echo "$FROM_IMAGE $FROM_SETUP $OPTION"; pwd -P; sudo -E id -u
        echo -n "$ODD" | base64 > /dev/stderr
        [[ $(ulimit -n) == $(ulimit -Hn) ]] || exit
        (( $(ulimit -n) > 1024 && $(stat -fc '%b * %S' /dev/shm) > 2**28 ))
    """
    odd = base64.b64encode(os.fsencode(ODD)).decode()
    expected = ["the app", "kept", "function", "a b 1 $HOME x", "/root/sky_workdir", "0", odd]
    assert output(pair, script, secrets={"ODD": ODD}).splitlines() == expected
    assert_password_is_nowhere(pair, podman)
    with pytest.raises(InputError, match="asks for other, and c runs jobs in app"):
        start(pair, "true", resources=(Resources(image_id=Image(docker="other")),))


def test_files_that_a_later_up_brings_are_at_their_paths(pair, podman, tmp_path):
    (tmp_path / "extra").write_text("1\n")
    targets = {"~/.keys/one": "extra", "/opt/app": "", "/skyiac data/set": "", "~/sky_workdir/in": "extra"}
    mounts = tuple(Mount(tmp_path / source, target) for target, source in targets.items())
    read = "cat ~/.keys/one /opt/app/{extra,settings} '/skyiac data/set/extra' in extra > out"
    config = {"docker": {"run_options": ["--privileged"]}}
    for text in "1\n", "22\n":
        (tmp_path / "extra").write_text(text)
        job, log = pair.follow(
            launch(pair, podman, read, workdir=tmp_path, file_mounts=mounts, config=config)
        )
        assert job.status == "SUCCEEDED", log
        assert b"keeps the `run_options` that it was made with" in log
        assert (pair.home() / "sky_workdir/out").read_text() == f"{text * 2}the image's\n{text * 3}"
    assert not Path("/skyiac data").exists() and not (pair.home() / ".keys").exists()


def test_cancel_ends_all_of_a_job_and_nothing_of_another(pair):
    server = start(
        pair, "(trap 'echo told' TERM; until [ -e go ]; do sleep 0.1; done; echo late; sleep 7101 & wait) &"
    )
    assert "background" in pair.follow(server)[0].note
    (pair.home() / "sky_workdir/go").touch()
    script = """
        (env -i /bin/setsid /bin/bash -c 'trap "" TERM; sleep 7102' &)
        trap 'echo saved; exit' TERM; sleep 7103 & wait
    """
    job = start(pair, script, secrets={"TOKEN": "hush-91c2"})
    wait_until(lambda: len(sleepers("7101", "7102", "7103")) == 3, "the jobs' processes")
    assert not [line for line in command_lines() if "hush-91c2" in " ".join(line)]
    assert jobs.cancel(pair.session, [job])[0].status == "CANCELLED"
    assert sleepers("7101", "7102", "7103") == ["7101"]
    assert (pair.follow(job)[1], pair.follow(server)[1]) == (b"saved\n", b"late\n")
    assert files_with("hush-91c2", pair.workspace.home) == []
    jobs.cancel(pair.session, [server])
    assert (sleepers("7101"), pair.follow(server)[1]) == ([], b"late\ntold\n")


def test_a_job_outlives_the_agent_and_a_failing_rank_ends_the_other(pair):
    script = (
        "[ $SKYPILOT_NODE_RANK = 0 ] && exec sleep 7201; sleep 7202 & until [ -e fail ]; do sleep 0.1; done"
    )
    job = start(pair, f"{script}; echo failing; exit 37", num_nodes=2)
    wait_until(lambda: len(sleepers("7201", "7202")) == 2, "both ranks")
    for rank in range(2):
        pair.daemon(rank).kill()
    assert jobs.get(pair.session, job).status == "RUNNING" and len(sleepers("7201", "7202")) == 2
    (pair.home(1) / "sky_workdir/fail").touch()
    ended, log = pair.follow(job)
    assert (ended.status, ended.exit_code, sleepers("7201", "7202")) == ("FAILED", 37, [])
    assert b"failing\n" in log


def test_jobs_run_side_by_side_and_a_server_keeps_its_gpu(pair, monkeypatch):
    show = "echo $CUDA_VISIBLE_DEVICES"
    first = start(pair, f"{show}; exec sleep 7501", resources=ONE_GPU)
    server = start(pair, f"{show}; exec 3> /dev/kfd-of-the-test; sleep 7502 &", resources=ONE_GPU)
    assert pair.follow(server)[1] == b"1\n"
    third = start(pair, show, resources=ONE_GPU)
    assert jobs.get(pair.session, third).status == "PENDING"

    # After its first minute, a job that has ended keeps its GPUs only while it has a device open.
    wait_until(lambda: len(sleepers("7501", "7502")) == 2, "both jobs")
    monkeypatch.chdir(pair.agent_folder())
    keys = [next(Path("jobs").glob(f"{job}-*")).name for job in (first, server)]
    assert [background.may_use_gpus(key, is_settled=True) for key in keys] == [False, True]
    monkeypatch.undo()

    jobs.cancel(pair.session, [server])
    assert pair.follow(third)[1] == b"1\n" and sleepers("7501", "7502") == ["7501"]
    jobs.cancel(pair.session, [first])
    assert pair.follow(first)[1] == b"0\n"


def test_only_the_job_that_the_kernel_killed_is_said_to_be_out_of_memory(pair):
    bystander = start(pair, "until [ -e killed ]; do sleep 0.1; done; kill -9 $$")
    hog = pair.follow(start(pair, "head -c 600M /dev/zero | tail > /dev/null || exit 1"))[0]
    assert (hog.exit_code, "out of memory" in hog.note) == (1, True)
    for rank in range(2):
        (pair.home(rank) / "sky_workdir/killed").touch()
    assert pair.follow(bystander)[0].note == "run exited with code 137"


def test_hooks_run_in_the_container_and_are_ended_there(pair):
    listed = [{"run": 'cat /opt/installed; echo "$NAME"; exit 4'}, {"run": "exec sleep 7601", "timeout": 1}]
    hooks.send(pair.session, Task(envs={"NAME": "value"}, config={"hooks": listed}))
    first, second = pair.session.link(0).call("run_hooks", event="stop", token="t")["failures"]
    assert (first["problem"], first["output"]) == ("exited with code 4", "kept\nvalue\n")
    assert "after its 1 seconds" in second["problem"] and sleepers("7601") == []
    assert list((pair.agent_folder() / "container/steps").iterdir()) == []


@pytest.mark.soak
def test_a_time_limit_ends_a_job_in_the_container(pair):
    job = start(pair, "setsid sleep 7701 & sleep 7702", resources=(Resources(time_limit=15),))
    wait_until(lambda: len(sleepers("7701", "7702")) == 2, "the job")
    assert "time limit" in pair.follow(job)[0].note and sleepers("7701", "7702") == []


@pytest.mark.soak
def test_a_job_that_ends_while_there_is_no_agent_has_its_own_code(pair):
    job = start(pair, "sleep 7801 & until [ -e leave ]; do sleep 0.1; done; echo bye; exit 23")
    wait_until(lambda: sleepers("7801"), "the job")
    daemon = pair.daemon()
    daemon.suspend()
    (pair.home() / "sky_workdir/leave").touch()
    wait_until(lambda: not sleepers("7801"), "the job's end")
    daemon.kill()
    ended, log = pair.follow(job)
    assert (ended.exit_code, log) == (23, b"bye\n")


@pytest.mark.soak
def test_a_step_whose_daemon_died_while_handing_it_over_runs_once(pair, podman, monkeypatch):
    job = launch(pair, podman, "echo ran >> once", setup="until [ -e free ]; do sleep 0.1; done")
    with monkeypatch.context() as as_the_daemon:
        as_the_daemon.chdir(pair.agent_folder())
        as_the_daemon.setattr("sys.argv", ["agent"])
        folder = next(Path("jobs").glob(f"{job}-*")) / "run"
        folder.mkdir()
        container_steps.handed_over(str(folder), {"script": "echo ran >> once", "variables": {}})
    for rank in range(2):
        (pair.home(rank) / "sky_workdir/free").touch()
    assert pair.follow(job)[0].status == "SUCCEEDED"
    assert (pair.home() / "sky_workdir/once").read_text() == "ran\n"
    wait_until(lambda: not pair.processes("skyiac-runner"), "both runners to leave")


@pytest.mark.soak
def test_a_job_that_is_cancelled_in_the_startup_files_never_starts(pair):
    output(pair, "echo '[ -e ~/slow ] && rm ~/slow && sleep 7951' >> ~/.bashrc; touch ~/slow")
    job = start(pair, "echo started")
    wait_until(lambda: sleepers("7951"), "the startup file")
    jobs.cancel(pair.session, [job])
    assert (pair.follow(job)[1], sleepers("7951")) == (b"", [])


@pytest.mark.soak
def test_a_job_whose_container_is_stopped_has_not_succeeded(pair, podman):
    job = start(pair, "trap 'echo saved; exit 0' TERM; sleep 7961 & wait")
    wait_until(lambda: sleepers("7961"), "the job")
    podman("stop", f"skyiac-{pair.cluster.node_id(0)}")
    ended, log = pair.follow(job)
    assert ended.status == "FAILED" and log.startswith(b"saved\nskyiac: the script was ended from outside")


@pytest.mark.soak
def test_a_job_that_ends_every_bash_does_not_stop_the_container(pair, podman):
    output(pair, "true")  # which starts it, if it is stopped
    before = podman("inspect", "--format={{.State.Pid}}", f"skyiac-{pair.cluster.node_id(0)}")
    assert pair.follow(start(pair, "pkill bash; sleep 7901"))[0].exit_code == 143
    assert output(pair, "cat /opt/installed") == "kept\n" and sleepers("7901") == []
    assert podman("inspect", "--format={{.State.Pid}}", f"skyiac-{pair.cluster.node_id(0)}") == before


@pytest.mark.soak
@pytest.mark.parametrize("victim", ["skyiac-runner", "skyiac-relay", "container"])
def test_a_job_that_loses_a_part_fails_and_leaves_nothing(pair, podman, victim):
    job = start(pair, "sleep 7301")
    wait_until(lambda: sleepers("7301"), "the job")
    if victim == "container":
        podman("kill", f"skyiac-{pair.cluster.node_id(0)}")
    else:
        (process,) = (p for p, _ in processes_in(pair.home()) if p.name() == victim)
        process.kill()
    assert pair.follow(job)[0].status == "FAILED"
    assert sleepers("7301") == [] and list((pair.agent_folder() / "container/steps").iterdir()) == []
    assert output(pair, "cat /opt/installed") == "kept\n"


@pytest.mark.soak
def test_an_image_that_cannot_be_used_says_why(own_podman, tmp_path):
    podman = own_podman
    with contextlib.closing(Nodes(tmp_path, 1, podman.variables)) as nodes:

        def failure(image, **task):
            use_image(nodes, image)
            job, log = nodes.follow(launch(nodes, podman, **task))
            assert job.status == "FAILED_SETUP" and b"Traceback" not in log, log
            return log.decode().splitlines()[-1]

        assert "/absent could not be pulled. Check its name" in failure("absent")
        assert "/app could not be pulled" in failure("app", secrets={"SKYPILOT_DOCKER_PASSWORD": "wrong"})
        assert b"has no container" in nodes.follow(start(nodes, "true"))[1]

        podman.registry.may_send_blobs.clear()
        job = launch(nodes, podman)
        assert podman.registry.is_asked_for_blob.wait(60)
        assert not [line for line in command_lines() if PASSWORD in " ".join(line)]
        jobs.cancel(nodes.session, [job])
        assert not [line for line in command_lines() if "pull" in line and podman.registry.name in str(line)]
        assert_password_is_nowhere(nodes, podman)
        podman.registry.may_send_blobs.set()

        assert "Check `docker.run_options`" in failure("app", config={"docker": {"run_options": ["--nope"]}})
        podman("rmi", "--all")
        assert "/bare has no bash" in failure("bare")
    assert podman.contents() == []


@pytest.mark.soak
def test_a_tpu_vms_container_is_privileged(own_podman, tmp_path, monkeypatch):
    tpu = ClusterSpec("gcp", "r", placements=(Placement("gcp", "r", "t", accelerators="tpu-v5litepod-4:1"),))
    host = get_cloud("gcp").container_host(tpu)._replace(may_install=False, is_dedicated=False)
    monkeypatch.setattr(type(get_cloud("local")), "container_host", lambda *_: host)
    with contextlib.closing(Nodes(tmp_path, 1, own_podman.variables)) as nodes:
        use_image(nodes, "app")
        assert nodes.follow(launch(nodes, own_podman))[0].status == "SUCCEEDED"
        name = f"skyiac-{nodes.cluster.node_id(0)}"
        assert own_podman("inspect", "--format={{.HostConfig.Privileged}}", name) == ["true"]


@pytest.mark.soak
def test_a_notice_gives_a_script_in_a_container_its_time(own_podman, tmp_path):
    with contextlib.closing(Nodes(tmp_path, 1, own_podman.variables)) as nodes:
        use_image(nodes, "app")
        script = "trap 'sleep 8; echo saved; exit' TERM; echo ready; sleep 600 & wait"
        job_id = launch(nodes, own_podman, script)
        nodes.await_output(job_id, b"ready")
        nodes.session.link(0).call("give_notice", reason="it goes", seconds=60)
        job, text = nodes.follow(job_id)
    assert job.status == "FAILED_DRIVER" and text.endswith(b"saved\n")
