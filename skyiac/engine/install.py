"""Finding the `pulumi` program, and installing it on first use."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from skyiac.core.errors import InputError, InstallError
from skyiac.core.events import Notice, OnEvent
from skyiac.core.files import locked
from skyiac.core.workspace import Workspace

_PROGRAMS = ("pulumi", "pulumi-language-python")


def find_engine(workspace: Workspace, on_event: OnEvent) -> Path:
    on_path = shutil.which("pulumi", path=workspace.environ.get("PATH"))
    if on_path:
        return workspace.cwd / on_path
    folder = workspace.home / "tools" / "pulumi"
    if not (folder / "pulumi").exists():
        with locked(folder.with_suffix(".lock")):
            if not (folder / "pulumi").exists():
                _install(folder, workspace, on_event)
    return folder / "pulumi"


def _install(folder: Path, workspace: Workspace, on_event: OnEvent) -> None:
    hint = "Install Pulumi yourself so that `pulumi` is on PATH: https://www.pulumi.com/docs/install/"
    if workspace.offline:
        raise InstallError("Pulumi is not installed, and SKYIAC_OFFLINE forbids downloading it.", hint)
    for stale in folder.parent.glob("pulumi-partial-*"):  # from an install that was killed
        shutil.rmtree(stale, ignore_errors=True)
    failures: list[str] = []
    for name, fetch in _sources(workspace).items():
        if failures:
            on_event(Notice(f"{failures[-1]} Trying {name}.", is_warning=True))
        with tempfile.TemporaryDirectory(prefix="pulumi-partial-", dir=folder.parent) as scratch:
            try:
                programs = fetch(Path(scratch), workspace, on_event)
                missing = [program for program in _PROGRAMS if not (programs / program).is_file()]
                if missing:
                    raise InstallError(f"it has no {missing[0]}")
            except (InstallError, OSError) as error:
                failures.append(f"Pulumi could not be installed from {name}: {error}.")
                continue
            shutil.rmtree(folder, ignore_errors=True)
            programs.rename(folder)
        on_event(Notice(f"Installed Pulumi from {name} in {folder}."))
        return
    raise InstallError("\n".join(failures), hint)


def _sources(workspace: Workspace) -> dict[str, Callable[[Path, Workspace, OnEvent], Path]]:
    from skyiac.engine import conda_forge, release

    sources = {"release": release.fetch, "conda-forge": conda_forge.fetch}
    chosen = workspace.environ.get("SKYIAC_PULUMI_SOURCE")
    if chosen and chosen not in sources:
        raise InputError(
            f"SKYIAC_PULUMI_SOURCE is `{chosen}`.", "Set it to `release` or `conda-forge`, or unset it."
        )
    return {chosen: sources[chosen]} if chosen else dict(sources)
