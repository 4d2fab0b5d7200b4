"""Installs one of pip, uv, conda and git. A copy runs by itself on the node, so it imports nothing of ours.

A tool is there once `installed/NAME` exists, which happens in one step and last.
The folder of pip is on Python's path, so it exists from the start, empty, and that step replaces it.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import subprocess
import sys
import time

_ROOT = os.path.dirname(os.path.abspath(__file__))
_LOCK_SECONDS = "SKYIAC_PACKAGE_LOCK_SECONDS"
_LOCKED = re.compile(
    r"Could not get lock .*|dpkg (?:frontend|database) (?:lock )?(?:is|was) locked.*"  # apt, dpkg
    r"|.*already locked by.*|can't create transaction lock.*"  # dnf, rpm
)
_UNATTENDED = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1", "LC_ALL": "C"}
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# The caller meant these for its own packages. Those that name an index or a certificate stay.
_CALLERS_OWN = re.compile(
    r"PYTHON.*|PIP_(TARGET|PREFIX|ROOT|USER|PYTHON|CONSTRAINT|REQUIREMENT|REQUIRE_.*|NO_BINARY|DRY_RUN)"
)
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_WITH_RATTLER = """
import asyncio, os, sys
from pathlib import Path

scratch, prefix, alias = sys.argv[1:]
sys.path.insert(0, scratch + "/rattler")
import rattler

async def install():
    channel = rattler.Channel("conda-forge", rattler.ChannelConfig(alias)) if alias else "conda-forge"
    records = await rattler.solve(
        [channel],
        ["conda", "pip"],
        gateway=rattler.Gateway(cache_dir=Path(scratch, "index")),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=Path(scratch, "packages"), show_progress=False)

try:
    asyncio.run(install())
except Exception as error:
    print(error, file=sys.stderr, flush=True)
    os._exit(1)
os._exit(0)  # its threads can crash an interpreter that is shutting down
"""
# With base activated by `conda init`, a job would lose what `pip` installed before.
_CONDARC = "channels:\n  - conda-forge\nauto_activate_base: false\nnotify_outdated_conda: false\n"


class Failed(Exception):
    pass


def install(tool: str) -> None:
    done, scratch = f"{_ROOT}/installed/{tool}", f"{_ROOT}/scratch/{tool}"
    for path in (done, scratch):
        os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(f"{scratch}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say(f"waiting for another process that is installing {tool}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if os.path.exists(f"{done}/pip" if tool == "pip" else done):
            return
        # A child that outlives a killed install keeps the lock, so the next one does not work beside it.
        os.set_inheritable(lock.fileno(), True)
        _say(f"installing {tool}, which this image lacks")
        started = time.monotonic()
        shutil.rmtree(scratch, ignore_errors=True)
        os.makedirs(f"{scratch}/result")
        try:
            {"pip": _pip, "uv": _uv, "conda": _conda, "git": _git}[tool](scratch)
            _run("sync", "--file-system", scratch)  # a spot node can lose power at any moment
            os.rename(f"{scratch}/result", done)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        _say(f"installed {tool} in {time.monotonic() - started:.0f} s")


def _pip(scratch: str) -> None:
    if _captured(sys.executable, "-I", "-c", "import ensurepip").returncode:
        version = f"{sys.version_info[0]}.{sys.version_info[1]}"
        system_package(apt=f"python{version}-venv", dnf="python3-pip")
    _run(sys.executable, "-I", "-m", "venv", f"{scratch}/venv")
    # The distribution's pip can be too old to know today's wheels.
    _pip_install(f"{scratch}/venv/bin/python", "pip", f"{scratch}/result")


def _uv(scratch: str) -> None:
    _pip_install(_python_with_pip(), "uv", f"{scratch}/result")


def _conda(scratch: str) -> None:
    prefix = f"{_ROOT}/conda"  # made in place, since its files hold its path
    _pip_install(_python_with_pip(), "py-rattler", f"{scratch}/rattler")
    shutil.rmtree(prefix, ignore_errors=True)
    _say("fetching conda from conda-forge")
    _run(sys.executable, "-I", "-c", _WITH_RATTLER, scratch, prefix, channel_alias(), name="py-rattler")
    with open(f"{prefix}/.condarc", "w") as file:
        file.write(_CONDARC)
    with open(f"{prefix}/conda-meta/history", "a"):  # conda knows an environment by this file
        pass
    _run(f"{prefix}/bin/conda", "--version")


def _git(scratch: str) -> None:
    system_package(apt="git", dnf="git-core")


def _python_with_pip() -> str:
    install("pip")
    return f"{_ROOT}/python/bin/python"


def _pip_install(python: str, package: str, target: str) -> None:
    quietly = ["--quiet", "--no-input", "--disable-pip-version-check"]
    options = ["--no-user", "--no-compile", "--only-binary", ":all:", "--target", target]
    _run(python, "-I", "-m", "pip", "install", *quietly, *options, package, name="pip")


def channel_alias() -> str:
    """The mirror that conda itself will use. py-rattler reads none of conda's settings."""
    alias = os.environ.get("CONDA_CHANNEL_ALIAS", "")
    files = ("~/.condarc", "~/.conda/.condarc", "~/.config/conda/.condarc", "/etc/conda/condarc")
    for path in map(os.path.expanduser, (os.environ.get("CONDARC", ""), *files, "/etc/conda/.condarc")):
        if not alias and os.path.isfile(path):
            with open(path, errors="replace") as file:
                found = re.search(r"""^channel_alias:\s*["']?([^\s"']+)""", file.read(), re.MULTILINE)
            alias = found[1] if found else ""
    return alias and alias.rstrip("/") + "/"


def system_package(apt: str, dnf: str) -> None:
    try:
        deadline = time.monotonic() + float(os.environ.get(_LOCK_SECONDS) or 600)
    except ValueError:
        raise Failed(f"{_LOCK_SECONDS} must be a number") from None
    if shutil.which("apt-get", path=_SYSTEM_PATH):
        _say(f"apt-get install {apt}")
        # A failed update is no reason to stop: the source that is broken may be one that we do not need.
        update = _when_unlocked(deadline, "apt-get", "update", "-q")
        command = ("apt-get", "install", "-qy", "--no-install-recommends", "-oDPkg::Lock::Timeout=0", apt)
        done = _when_unlocked(deadline, *command)
        if done.returncode and "dpkg --configure -a" in done.stdout:  # an earlier install was killed
            _when_unlocked(deadline, "dpkg", "--configure", "-a")
            done = _when_unlocked(deadline, *command)
        output = update.stdout + done.stdout
    elif shutil.which("dnf", path=_SYSTEM_PATH):
        _say(f"dnf install {dnf}")
        done = _when_unlocked(deadline, "dnf", "install", "-y", "--setopt=exit_on_lock=True", dnf)
        output = done.stdout
    else:
        raise Failed("this image has neither apt-get nor dnf")
    if done.returncode:
        sys.stderr.write(output)
        raise Failed(f"the package manager exited with {done.returncode}")


def _when_unlocked(deadline: float, *command: str) -> subprocess.CompletedProcess[str]:
    """apt can wait by itself for only one of its locks, and dnf waits for ever."""
    if os.geteuid():
        command = ("sudo", "-n", f"--preserve-env={','.join((*_UNATTENDED, *_PROXIES))}", *command)
    told = ""
    while True:
        done = _captured(*command)
        locked = _LOCKED.search(done.stdout)
        if not (done.returncode and locked):
            return done
        if time.monotonic() >= deadline:
            raise Failed(
                f"the package manager's lock was not released in time ({_LOCK_SECONDS}): {locked[0]}"
            )
        if told != locked[0]:
            told = locked[0]
            _say(f"waiting up to {deadline - time.monotonic():.0f} s for the package manager's lock: {told}")
        time.sleep(1)


def _captured(*command: str) -> subprocess.CompletedProcess[str]:
    env = {**_environment(), **_UNATTENDED, "PATH": _SYSTEM_PATH}
    return subprocess.run(
        command, env=env, cwd="/", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )


def _run(*command: str, name: str = "") -> None:
    env = {**_environment(), "PATH": f"{os.environ.get('PATH', '')}:{_SYSTEM_PATH}"}
    code = subprocess.call(command, env=env, cwd="/", close_fds=False)
    if code:
        raise Failed(f"{name or ' '.join(command)} exited with {code}")


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _CALLERS_OWN.fullmatch(name)}


def _say(text: str) -> None:
    sys.stderr.write(f"skyiac: {text}\n")
    sys.stderr.flush()


if __name__ == "__main__":
    try:
        install(sys.argv[1])
    except (Failed, OSError) as error:
        sys.exit(f"skyiac: could not install {sys.argv[1]}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
