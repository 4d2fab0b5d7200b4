"""The programs under .venv/providers."""

import functools
import subprocess
import sys
from pathlib import Path

from skyiac.agent import rclone_release
from skyiac.core.files import locked

PROVIDERS = Path(sys.prefix) / "providers"


@functools.cache
def installed(name, version):
    """The folder of a package's programs."""
    _install("install-providers", name, version)
    return PROVIDERS / f"{name}-{version}" / "bin"


def rclone_folder():
    """For PATH. It holds nothing else."""
    return installed("rclone", rclone_release.VERSION)


@functools.cache
def emulator(name):
    """Likewise."""
    _install("install-emulator", name)
    return PROVIDERS / name / "bin"


def _install(script, name, *more):
    PROVIDERS.mkdir(exist_ok=True)  # the lock would make it private, and the users of rigs' machines read it
    with locked(PROVIDERS / f"{name}.lock"):
        subprocess.run([Path(__file__).parents[1] / script, name, *more], check=True)
