"""The environment in which `pulumi` finds skyiac's state, program and provider."""

import hashlib
import os
import secrets
import shlex
import shutil
import sys
from pathlib import Path

from skyiac.core.errors import InputError
from skyiac.core.files import locked, make_private_folder, write_private
from skyiac.core.workspace import Workspace, expand_home

TOKEN_VARIABLE = "PULUMI_ACCESS_TOKEN"
CREDENTIALS_FILE = "credentials.json"


def engine_variables(workspace: Workspace, engine: Path) -> dict[str, str]:
    """What to add to the user's environment. No value is a secret."""
    environ = workspace.environ
    folders = [str(_provider_folder(workspace)), *environ.get("PATH", os.defpath).split(os.pathsep)]
    if not shutil.which("pulumi", path=environ.get("PATH")):
        folders.insert(1, str(engine.parent))
    variables = {
        "PATH": os.pathsep.join(dict.fromkeys(folders)),
        "PULUMI_BACKEND_URL": workspace.backend,
        # Else the engine downloads the plugin of every provider SDK that is installed.
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_IGNORE_AMBIENT_PLUGINS": "false",
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "SKYIAC_HOME": str(workspace.home),
    }
    if "PULUMI_CONFIG_PASSPHRASE" not in environ and (path := _passphrase_file(workspace)):
        variables["PULUMI_CONFIG_PASSPHRASE_FILE"] = str(path)
    if not workspace.is_service:  # a service may need the login in the user's own ~/.pulumi
        variables["PULUMI_HOME"] = environ.get("PULUMI_HOME") or str(workspace.home / "pulumi")
    elif (workspace.login_folder / CREDENTIALS_FILE).exists() and not environ.get(TOKEN_VARIABLE):
        variables["PULUMI_CREDENTIALS_PATH"] = str(workspace.login_folder)
    if workspace.is_service and workspace.organization:
        variables["PULUMI_DEFAULT_ORGANIZATION"] = workspace.organization
    if workspace.backend_folder:
        make_private_folder(workspace.backend_folder)
    return variables


def uses_passphrase(workspace: Workspace) -> bool:
    """For new stacks. Each stack keeps the way that it was made with."""
    provider = workspace.secrets_provider or "default"
    return provider == "passphrase" or (provider == "default" and not workspace.is_service)


def passphrase(workspace: Workspace) -> str | None:
    """As the engine reads it."""
    if "PULUMI_CONFIG_PASSPHRASE" in workspace.environ:
        return workspace.environ["PULUMI_CONFIG_PASSPHRASE"]
    path = _passphrase_file(workspace)
    return path.read_text(errors="surrogateescape").strip() if path else None


def _passphrase_file(workspace: Workspace) -> Path | None:
    named = workspace.environ.get("PULUMI_CONFIG_PASSPHRASE_FILE") or workspace.config.passphrase_file
    if named:
        path = workspace.cwd / expand_home(named, workspace.environ)
        if not path.is_file():
            raise InputError(f"The passphrase file {path} does not exist.", "Correct the path.")
        return path
    path = workspace.home / "passphrase"
    if not path.exists():
        if not uses_passphrase(workspace):
            return None
        with locked(workspace.home / "passphrase.lock"):
            if not path.exists():
                write_private(path, secrets.token_urlsafe(32) + "\n")
                with path.open() as written:
                    os.fsync(written.fileno())  # without it no state can be read
    return path


def _provider_folder(workspace: Workspace) -> Path:
    """A folder with only this installation's provider. Its `bin` would also shadow `python` and `pip`."""
    script = f'#!/bin/sh\ncd / && exec {shlex.quote(sys.executable)} -m skyiac.provider "$@"\n'
    folder = workspace.home / "tools" / f"provider-{hashlib.sha256(os.fsencode(script)).hexdigest()[:12]}"
    plugin = folder / "pulumi-resource-skyiac"
    if not os.access(plugin, os.X_OK):
        with locked(folder.with_suffix(".lock")):
            if not os.access(plugin, os.X_OK):
                write_private(plugin, script)
                plugin.chmod(0o700)
    return folder
