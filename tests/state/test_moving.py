"""`state move`, and the backends that are buckets."""

import json
import subprocess
import threading

import psutil
import pytest

from skyiac.core.events import ignore
from skyiac.core.workspace import Workspace
from skyiac.engine import transfer
from skyiac.engine.history import open_history
from skyiac.engine.stack import Stack
from tests.rig import buckets
from tests.rig.aws_user import cost_of
from tests.rig.pulumi_cloud.service import Refusal
from tests.rig.storage import emulators

LOCAL = ("--infra", "local", "-y", "--", "echo kept > file")


def may_reach(user, pulumi_cloud, name="alice"):
    user.env["PULUMI_ACCESS_TOKEN"] = pulumi_cloud.new_token(name)
    return "--to", pulumi_cloud.url, "--org", "acme", "-y"


def plain_pulumi(user, *arguments, cwd):
    command = [
        "sh",
        "-c",
        'eval "$("$0" env)" && exec pulumi --non-interactive "$@"',
        user.program,
        *arguments,
    ]
    return subprocess.run(command, env=user.env, cwd=cwd, capture_output=True, text=True)


def test_a_move_that_fails_freezes_the_source_and_a_second_run_finishes(user, new_user, pulumi_cloud):
    user("up", "-c", "dev", *LOCAL)
    move = ("state", "move", "dev", *may_reach(user, pulumi_cloud))

    def refuse_imports(method, path):
        if path.endswith("/import"):
            raise Refusal(400, "Bad Request: not now")

    pulumi_cloud.before_request = refuse_imports
    assert "finishes the move" in user(*move, code=1).err
    assert "is being moved" in user("down", "dev", "-y", code=1).err
    pulumi_cloud.before_request = lambda method, path: None
    assert f"skyiac login {pulumi_cloud.url} --org acme" in user(*move).err

    assert user.stacks() == [] and "PRIVATE KEY" not in pulumi_cloud.service.everything_kept()
    assert pulumi_cloud.stack("dev").tags["skyiac:owner"] == "alice"
    elsewhere = pulumi_cloud.sign_in(new_user(), "alice")  # with no passphrase
    assert elsewhere("exec", "dev", "--", "cat file").out == "kept\n"
    assert "belongs" not in elsewhere("down", "dev", "-y").err
    assert user.local_nodes() == []


@pytest.mark.soak
def test_a_kill_leaves_one_backend_that_can_change_the_cluster(user, project, pulumi_cloud):
    user("up", "examples/hello.yaml", "-c", "local", "-y")
    move = ("state", "move", "local", *may_reach(user, pulumi_cloud))
    there = {"PULUMI_BACKEND_URL": pulumi_cloud.url, "SKYIAC_ORGANIZATION": "acme"}
    for ending, is_frozen, has_arrived in (("/acme/skyiac", 0, 0), ("/encrypt", 1, 0), ("/tags", 1, 1)):
        reached, killed = threading.Event(), threading.Event()

        def hold(method, path, ending=ending, reached=reached, killed=killed):
            if method in ("POST", "PATCH") and path.endswith(ending):
                reached.set()
                killed.wait(60)

        pulumi_cloud.before_request = hold
        moving = user.start(*move)
        assert reached.wait(60)
        for process in (*psutil.Process(moving.pid).children(), moving):
            process.kill()
        moving.communicate()
        killed.set()
        assert user.statuses() == {"local": "UP"}
        assert ("local" in user("status", env=there).out) == has_arrived
        assert ("is being moved" in user("stop", "local", code=None).err) == is_frozen
    for command in ("destroy", "up"):
        assert plain_pulumi(user, command, "--stack", "local", "--yes", "-f", cwd=project).returncode != 0
    assert "--force" in user("state", "move", "local", "--to", "file://third", "-y", code=2).err

    user("stop", "local", "-y", env=there)
    user(*move)
    assert user.stacks() == [] and "STOPPED" in user("status", "-r", env=there).out
    user("start", "local", "-y", env=there)
    user("state", "move", "--all", "--from", pulumi_cloud.url, "--from-org", "acme", "-y")
    user.pulumi("preview", "--stack", "local", "--expect-no-changes", cwd=project)
    assert [entry["status"] for entry in user.json("cost-report")] == ["UP"]

    user("up", "-c", "local", "--infra", "local", "-y", "--", "true", env=there, cwd=user.folder)
    assert "another cluster named local" in user(*move, code=2).err


@pytest.mark.soak
def test_a_cluster_that_has_moved_on_is_not_delivered_twice(user, pulumi_cloud):
    user("up", "-c", "dev", *LOCAL)
    move = ("state", "move", "dev", *may_reach(user, pulumi_cloud))

    def refuse_tags(method, path):
        if path.endswith("/tags"):
            raise Refusal(400, "Bad Request: not now")

    pulumi_cloud.before_request = refuse_tags
    user(*move, code=1)
    third = {"PULUMI_BACKEND_URL": "file://third", "PULUMI_CONFIG_PASSPHRASE_FILE": "other"}
    user.write("other", "another passphrase")
    onward = ("--from", pulumi_cloud.url, "--from-org", "acme", "--to", "file://third")
    user("state", "move", "dev", *onward, "--passphrase-file", "other", "-y")
    assert "UP" in user("status", "-r", env=third).out
    assert "passphrase" in user("status", "-r", env={"PULUMI_BACKEND_URL": "file://third"}, code=1).err
    assert "has since been moved on" in user(*move).err
    assert user.stacks() == [] and pulumi_cloud.stack_names() == []


@pytest.mark.soak
def test_a_rented_cluster_moves_with_its_history_and_is_no_leak(rig, user, pulumi_cloud):
    rig.give_account(user)
    before = rig.inventory()
    user("up", "-c", "dev", "--infra", "aws", "--cpus", "2+", "-y", "--", "true")
    spent = cost_of(user, "dev")
    with open_history(Workspace.open(user.cwd, user.env), ignore) as history:
        history.write(
            "ended", {**spent, "id": "ended", "name": "old", "status": "TERMINATED", "total_cost": 12}
        )
        text = json.dumps(transfer.export(history.runner, "cluster-ended"))
        for name in ("applied-project1-dev", "applied-project1-old-dev"):
            encryption = transfer.encryption_of(history.runner, name)
            entry = transfer.encrypted(json.loads(text.replace("cluster-ended", name)), encryption)
            Stack(history.runner, name, ignore).write(entry)
    count, to = len(rig.requests), may_reach(user, pulumi_cloud)
    user("state", "move", "dev", *to)
    assert pulumi_cloud.stack_names("skyiac-history") == ["applied-project1-dev"]
    user("state", "move", "--all", *to)
    assert rig.requests[count:] == []
    assert pulumi_cloud.stack_names("skyiac-history") == [
        *("applied-project1-dev", "applied-project1-old-dev", "cluster-ended")
    ]
    assert user.json("leaks") == [] and cost_of(user, "dev")["status"] == "MOVED"

    user("login", pulumi_cloud.url, "--org", "acme")
    assert user.json("leaks") == [] and cost_of(user, "old")["total_cost"] == 12
    assert cost_of(user, "dev")["total_cost"] > spent["total_cost"]
    assert pulumi_cloud.stack("dev").tags["skyiac:hourly-cost"] == f"{spent['hourly_cost']:.3f}"
    user("stop", "dev", "-y")
    stopped = user.json("status")[0]["hourly_cost"]
    assert pulumi_cloud.stack("dev").tags["skyiac:hourly-cost"] == f"{stopped:.3f}"
    user("down", "dev", "-y")
    assert rig.inventory() == before


@pytest.mark.soak
def test_s3_with_kms_needs_no_passphrase_and_s3_with_one_needs_it(user, new_user, tmp_path):
    with buckets.moto(tmp_path) as aws:
        colleague = new_user()
        user.env |= aws.environ
        colleague.env |= {**aws.environ, "PULUMI_BACKEND_URL": aws.backend, "SKYIAC_USER": "bob"}
        user("up", "-c", "early", *LOCAL)
        hidden = user("login", aws.backend, "--secrets-provider", aws.secrets_provider).err
        assert "no longer listed: early" in hidden and "state move --all --from home" in hidden
        user("state", "move", "--all", "--from", "home", "-y")
        user("up", "-c", "late", *LOCAL)
        for name in ("early", "late"):
            assert "awskms://" in aws.objects()[f"team/.pulumi/stacks/skyiac/{name}.json"]
            assert colleague("exec", name, "--", "cat file").out == "kept\n"
        assert "PRIVATE KEY" not in "".join(aws.objects().values())
        assert colleague.statuses() == {"early": "UP", "late": "UP"}
        user("stop", "late", "-y")
        assert colleague.statuses() == {"early": "UP", "late": "STOPPED"}

        user("up", "-c", "phrase", *LOCAL, env={"SKYIAC_SECRETS_PROVIDER": "passphrase"})
        assert "passphrase" in colleague("down", "phrase", "-y", code=1).err
        colleague.env["PULUMI_CONFIG_PASSPHRASE_FILE"] = str(user.home / "passphrase")
        colleague("down", "--all-users", "-y")
        assert user.statuses() == {} and user.local_nodes() == []


@pytest.mark.soak
def test_azure_blob_keeps_a_cluster(user, tmp_path, require):
    require("npm")
    with emulators.azurite(tmp_path) as azure:
        azure.create("state")
        backend = f"azblob://state?protocol=http&domain=127.0.0.1:{azure.port}"
        user.env |= {"AZURE_STORAGE_ACCOUNT": emulators.ACCOUNT, "AZURE_STORAGE_KEY": emulators.KEY}
        user("up", "-c", "dev", *LOCAL)
        user("state", "move", "dev", "--to", backend, "-y")
        assert "passphrase" in user("login", backend).err
        assert user.statuses("--refresh") == {"dev": "UP"} and user.stacks() == []
        user("down", "dev", "-y")
        assert user.statuses() == {} and user.local_nodes() == []
