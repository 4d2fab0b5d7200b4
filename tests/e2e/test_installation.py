"""What a new user does first. These download packages, and the engine, as that user would."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.rig.user import CHECKOUT, SYSTEM_PATH

PIP = [sys.executable, "-m", "pip", "--quiet"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path, require):
    """A repository with the working tree as its one commit."""
    require("git")
    folder = tmp_path / "clone"
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in ["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]:
        run("git", *command, cwd=folder)
    return folder


def build_wheel(clone):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", clone.parent, clone)
    return next(clone.parent.glob("*.whl"))


def test_the_wheel_has_every_module(clone):
    wheel = zipfile.ZipFile(build_wheel(clone))
    modules = {str(path.relative_to(clone)) for path in clone.glob("skyiac/**/*.py")}
    modules |= {f"skyiac/{path.relative_to(clone)}" for path in clone.glob("programs/**/*.py")}
    assert {name for name in wheel.namelist() if name.endswith(".py")} == modules
    templates = {str(path.relative_to(clone)) for path in clone.glob("skyiac/review/templates/*")}
    assert templates and templates <= set(wheel.namelist())
    page = {str(path.relative_to(clone)) for path in clone.glob("skyiac/dashboard/static/**/*.*")}
    assert page and page <= set(wheel.namelist())


@pytest.mark.soak
@pytest.mark.parametrize("source", [build_wheel, lambda clone: f"git+file://{clone}"], ids=["wheel", "git"])
def test_an_installed_package_runs_the_demo_task_outside_the_checkout(clone, user, tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "a venv")
    run(tmp_path / "a venv/bin/python", *PIP[1:], "install", source(clone))
    shutil.copy(clone / "examples/hello.yaml", user.cwd)
    shutil.rmtree(clone)
    user.program = tmp_path / "a venv/bin/skyiac"
    assert "Hello from node 0 of 1" in user("up", "hello.yaml", "-c", "hello", "-y").out
    user("down", "hello", "-y")
    assert user.local_nodes() == []


@pytest.mark.soak
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the oldest libraries have no wheels for this Python")
def test_the_oldest_libraries_that_it_allows_run_a_cluster_without_a_warning(clone, user, tmp_path):
    wheel = zipfile.Path(build_wheel(clone))
    metadata = next(part for part in wheel.iterdir() if part.name.endswith(".dist-info")) / "METADATA"
    bounds = dict(re.findall(r"(?m)^Requires-Dist: ([\w-]+)[^;\n]*>=([\d.]+)[^;\n]*$", metadata.read_text()))
    assert {"asyncssh", "paramiko", "pulumi", "typer"} <= bounds.keys()
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    oldest = [f"{name}=={version}" for name, version in bounds.items()]
    run(tmp_path / "venv/bin/python", *PIP[1:], "install", wheel.root.filename, *oldest)
    user.program = tmp_path / "venv/bin/skyiac"
    user.write("code/greeting", "hello there")
    task = user.task(workdir="code", num_nodes=2, run="cat greeting")
    launch = user("up", task, "-c", "old", "--infra", "local", "-y")
    assert launch.out.count("hello there") == 2 and "Warning" not in launch.err
    assert "Missing" in user("exec", code=2).err
    user("down", "old", "-y")
    assert user.local_nodes() == []


@pytest.mark.soak
def test_make_demo_works_with_an_empty_home_and_leaves_the_checkout_clean(clone, new_user):
    user = new_user(with_engine=False)
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SKYIAC_", "PULUMI_", "MAKE"))
    }
    env.update(HOME=user.env["HOME"], PATH=SYSTEM_PATH, SKYIAC_PULUMI_SOURCE="conda-forge")
    python = os.path.realpath(sys.executable)
    assert "Hello from node 0 of 1" in run("make", "demo", f"PYTHON={python}", cwd=clone, env=env)
    assert run("git", "status", "--porcelain", cwd=clone) == ""
    assert user.stacks() == [] and user.local_nodes() == []


@pytest.mark.soak
def test_only_what_runs_on_a_node_calls_what_macos_lacks(tmp_path):
    command = [sys.executable, "-m", "mypy", "--platform", "darwin", "--cache-dir", tmp_path]
    report = subprocess.run(command, capture_output=True, text=True, cwd=CHECKOUT).stdout
    files = {line.partition(":")[0] for line in report.splitlines() if ": error: " in line}
    assert files and all(name.startswith("skyiac/agent/") for name in files), report
