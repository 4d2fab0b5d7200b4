"""A controller on a host of its own. The state is in the stand-in for Pulumi Cloud, and jobs go to a pool."""

import contextlib
import os
import shutil
import sys
from importlib import metadata
from types import SimpleNamespace

import psutil
import pytest

from tests.rig import managed
from tests.rig.lending import lend_folder, lent_server
from tests.rig.managed import await_job, await_output, job
from tests.rig.user import SYSTEM_PATH, processes_in
from tests.rig.waiting import lose_folder, wait_until

CONTROLLER = "skyiac-jobs-controller"
LAUNCH = ("jobs", "launch", "--infra", "ssh/work", "-y", "-d")
soak = pytest.mark.soak
pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def team(new_hosts, new_user, pulumi_cloud, s3_server, engine):
    small, worker = new_hosts(2)
    worker.write(".profile", f"export PATH={s3_server.rclone.parent}:$PATH\n")
    ada, bob = (pulumi_cloud.sign_in(new_user(), name) for name in ("ada", "bob"))
    ada.write("controller.env", f"PATH={engine}:{s3_server.rclone.parent}:{SYSTEM_PATH}\nSKYIAC_OFFLINE=1\n")
    ada.env |= {
        **s3_server.variables,
        "NOT_NAMED": "hunter2",
        "PATH": f"{s3_server.rclone.parent}:{ada.env['PATH']}",
    }
    login = {"user": "tester", "identity_file": str(small.network.key)}
    named = {
        "envs": ["PULUMI_ACCESS_TOKEN", "SEAWEED_OWNER_ID", "SEAWEED_OWNER_SECRET"],
        "env_file": str(ada.cwd / "controller.env"),
        "files": [str(small.network.key)],
    }

    def configure(**changes):
        controller = {"resources": {"infra": "ssh/small"}, "python": sys.executable, "credentials": named}
        ada.configure(
            ssh={
                "pools": {
                    "small": {**login, "hosts": [small.address]},
                    "work": {**login, "hosts": [worker.address]},
                }
            },
            storage={"lab": s3_server.settings()},
            jobs={"controller": controller | changes},
        )

    with contextlib.ExitStack() as lent:

        def connect(host):
            for url in (pulumi_cloud.url, s3_server.url):
                lent.enter_context(lent_server(host, url))
            for folder in (sys.base_prefix, engine):
                lend_folder(host, folder)

        configure()
        connect(small), connect(worker)
        yield SimpleNamespace(
            ada=ada, bob=bob, small=small, worker=worker, named=named, configure=configure, connect=connect
        )


def controllers(host):
    found = []
    for process in psutil.Process(host.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * "".join(process.cmdline()[-1:]).endswith(("skyiac.jobs.main", "/start"))
    return found


def test_a_training_ends_as_if_undisturbed_with_the_client_gone(team, pulumi_cloud, s3_server):
    ada, bob, worker, untouched = team.ada, team.bob, team.worker, team.worker.snapshot()
    task = managed.write_training(ada, {"source": f"lab://{s3_server.new_bucket()}"})
    launched = ada(*LAUNCH, task)
    assert "PULUMI_ACCESS_TOKEN" in launched.err and "awake" not in launched.err
    assert processes_in(ada.home) == []
    shutil.rmtree(ada.folder)
    assert not any(b"hunter2" in content for _, content in team.small.snapshot().values() if content)

    def power_cut():
        worker.reboot()
        team.connect(worker)

    managed.await_checkpoints(bob, 0)
    assert (job(bob)["owner"], job(bob)["status"]) == ("ada", "RUNNING")
    assert "Launched by ada" in bob("jobs", "preempt", "1", "-y").err
    managed.await_checkpoints(bob, 1)
    power_cut()
    managed.await_checkpoints(bob, 2)
    managed.kill(controllers(team.small))
    power_cut()

    managed.check_training(bob, bob.folder)
    assert pulumi_cloud.stack_names() == [CONTROLLER]
    assert worker.snapshot() == untouched and worker.user_processes() == []
    wait_until(lambda: not controllers(team.small), "the controller to leave")


@soak
def test_a_controller_outlasts_a_reboot_unasked_and_stops_itself_only_when_idle(team, pulumi_cloud):
    ada, bob, untouched = team.ada, team.bob, team.small.snapshot()
    team.configure(idle_minutes=0.1)
    ada(*LAUNCH, "--", "echo started; until [ -e /var/tmp/go ]; do sleep 0.2; done; echo finished")
    await_output(bob, "started")
    team.small.reboot()
    team.connect(team.small)
    wait_until(lambda: len(controllers(team.small)) == 2, "the agent to start the controller", 120)
    (team.worker.folder / "var-tmp/go").touch()
    wait_until(lambda: pulumi_cloud.stack_names() == [CONTROLLER], "the job's cluster to go", 120)
    wait_until(lambda: team.small.user_processes() == [], "the controller to stop itself", 200)

    assert "--refresh" in bob("jobs", "queue", "--json", code=1).err
    assert ada("jobs", "logs", "1", "--refresh").out == "started\nfinished\n"
    assert "go with it" in bob("down", CONTROLLER, "-y").err
    assert team.small.snapshot() == untouched and bob.json("jobs", "queue") == []


@soak
def test_credentials_that_are_lacking_are_found_out_before_a_job_is_accepted(team):
    ada = team.ada
    team.configure(credentials={**team.named, "envs": []})
    assert "cannot use the backend" in ada(*LAUNCH, "--", "true", code=2).err
    team.configure(credentials={**team.named, "files": []})
    assert "cannot use ssh/work" in ada(*LAUNCH, "--", "true", code=2).err
    assert "cannot run tasks here" in ada(*LAUNCH, "--infra", "local", "--", "true", code=2).err
    assert ada.json("jobs", "queue") == [] and list(ada.home.glob("jobs/*/orders/*")) == []


@soak
def test_a_later_release_takes_over_the_jobs_and_an_earlier_one_leaves_it(team):
    def build():
        return next(team.small.home.glob(".skyiac-node/*/controller/current")).resolve().name

    ada = team.ada
    ada(*LAUNCH, "--", "echo started; until [ -e /var/tmp/go ]; do sleep 0.2; done")
    await_output(ada, "started")
    first = controllers(team.small)
    ada.write("later/sitecustomize.py", "import skyiac; skyiac.__version__ = '99.0.0'")
    ada(*LAUNCH, "--", "echo second", env={"PYTHONPATH": str(ada.cwd / "later")})
    wait_until(lambda: not any(process.is_running() for process in first), "the old controller to make way")
    assert "keeps skyiac 99.0.0" in ada(*LAUNCH, "--", "echo third").err and build().startswith("99.0.0-")
    assert "no host to spare" in await_job(ada, 2, status="PENDING", note=bool)["note"]
    (team.worker.folder / "var-tmp/go").touch()
    assert [await_job(ada, n, status="SUCCEEDED", seconds=400)["recoveries"] for n in (1, 2, 3)] == [0, 0, 0]


@soak
def test_with_the_controllers_disk_lost_anyone_can_take_its_clusters_down(team):
    untouched = team.worker.snapshot()
    team.ada(*LAUNCH, "--", "echo started; sleep 900")
    await_output(team.bob, "started")
    cluster = job(team.bob)["cluster"]
    managed.kill(controllers(team.small))
    lose_folder(team.small.home / ".skyiac-node")
    assert "The controller cannot be asked" in team.bob("jobs", "queue", code=1).err
    assert cluster in team.bob.statuses("--refresh")
    team.bob("down", cluster, "-y")
    assert team.worker.snapshot() == untouched


@soak
@pytest.mark.timeout(1800)
def test_a_controller_installs_its_dependencies_at_the_clients_versions(user, new_hosts, engine):
    """On a local node, which reaches this machine's package index."""
    (host,), user.timeout = new_hosts(1), 1500
    for_pip = [name for name in os.environ if name.startswith("PIP_")]
    user.env |= {name: os.environ[name] for name in for_pip}
    user.env["PATH"] = f"{os.path.dirname(os.path.realpath(sys.executable))}:{user.env['PATH']}"
    named = {"envs": ["PATH", "SKYIAC_OFFLINE", *for_pip], "files": [str(host.network.key)]}
    user.configure(
        state={"backend": f"file://{user.folder}/shared"},
        ssh={
            "pools": {
                "work": {"user": "tester", "identity_file": str(host.network.key), "hosts": [host.address]}
            }
        },
        jobs={"controller": {"resources": {"infra": "local"}, "credentials": named}},
    )
    assert "the state's passphrase" in user(*LAUNCH, "--", "echo hello").err
    assert user("jobs", "logs", "1").out == "hello\n"
    installed = user.local_nodes()[0].glob(
        "home/.skyiac-node/*/controller/environments/*/lib/*/site-packages/*"
    )
    assert "pytest" not in (names := {path.name for path in installed})
    assert f"fabric-{metadata.version('fabric')}.dist-info" in names
    user("down", CONTROLLER, "-y")
    assert user.local_nodes() == []
