"""The engine from conda-forge's packages, which their installer verifies."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

from skyiac.core.errors import InstallError
from skyiac.core.events import OnEvent, Transfer
from skyiac.core.text import shorten
from skyiac.core.workspace import Workspace

_PACKAGES = ("pulumi-core", "pulumi-sdk-python")
_LABEL = "Installing Pulumi from conda-forge"
# In a process of its own, so that its threads and its environment are not the caller's.
_WITH_RATTLER = """
import asyncio, os, sys
from pathlib import Path
import rattler

async def install(prefix, cache, *names):
    gateway = rattler.Gateway(cache_dir=Path(cache, "index"))
    records = await rattler.solve(
        ["conda-forge"], names, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    wanted = [record for record in records if record.name.normalized in names]
    await rattler.install(wanted, prefix, cache_dir=Path(cache, "packages"), show_progress=False)

asyncio.run(install(*sys.argv[1:]))
os._exit(0)
"""


def fetch(scratch: Path, workspace: Workspace, on_event: OnEvent) -> Path:
    prefix, cache = scratch / "prefix", scratch / "cache"
    commands = _installers(prefix, cache, workspace)
    if not commands:
        raise InstallError("that needs micromamba, mamba or conda on PATH, or `pip install py-rattler`")
    env = {**workspace.environ, "CONDA_PKGS_DIRS": str(cache), "CONDA_REGISTER_ENVS": "false"}
    failures = []
    for name, command in commands.items():
        on_event(Transfer(_LABEL, 0, None))
        done = subprocess.run(
            command, env=env, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
        if done.returncode == 0:
            return _take_programs(prefix, scratch / "bin")
        last_line = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        failures.append(f"{name} failed ({shorten(last_line)})")
        shutil.rmtree(prefix, ignore_errors=True)
    raise InstallError("; ".join(failures))


def _installers(prefix: Path, cache: Path, workspace: Workspace) -> dict[str, list[str]]:
    arguments = ["create", "--yes", "--quiet", "--no-deps", "--prefix", str(prefix), "--override-channels"]
    commands = {
        name: [program, *arguments, "--channel", "conda-forge", *_PACKAGES]
        for name in ("micromamba", "mamba", "conda")
        if (program := shutil.which(name, path=workspace.environ.get("PATH")))
    }
    if importlib.util.find_spec("rattler"):
        commands["py-rattler"] = [sys.executable, "-c", _WITH_RATTLER, str(prefix), str(cache), *_PACKAGES]
    return commands


def _take_programs(prefix: Path, folder: Path) -> Path:
    """They are static, and need nothing else from the environment that they came in."""
    folder.mkdir()
    for program in (prefix / "bin").glob("pulumi*"):
        shutil.copy(program, folder)
    return folder
