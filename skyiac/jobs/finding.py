"""Where a backend's controller is, and opening its desk."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from skyiac.controller.process import WANTED
from skyiac.core.errors import ClusterNotFoundError, SkyiacError
from skyiac.core.events import Notice, OnEvent, ignore
from skyiac.core.text import shorten
from skyiac.core.workspace import PROJECT_NAME, Workspace
from skyiac.jobs.desk import Desk, FrontDesk
from skyiac.jobs.model import CONTROLLER_CLUSTER


def folder_here(workspace: Workspace) -> Path:
    """Unlike the cache's, its name does not depend on a token, which may be replaced while jobs run."""
    return workspace.home / "jobs" / replace(workspace, environ={}).clusters_folder.name


def is_here(workspace: Workspace) -> bool:
    """One that has unfinished jobs here stays here, so that none drops out of sight."""
    settings, state = workspace.config.jobs.controller, workspace.backend_folder
    if settings.on_this_machine or workspace.backend == workspace.home_backend:
        return True
    if (folder_here(workspace) / WANTED).exists():
        return True
    # No other machine is taken to see a folder, until someone has said so.
    stack = f".pulumi/stacks/{PROJECT_NAME}/{CONTROLLER_CLUSTER}.json"
    return state is not None and not settings.resources and not (state / stack).exists()


def desk_here(workspace: Workspace, on_event: OnEvent = ignore) -> Desk:
    environ = {**workspace.environ, "SKYIAC_HOME": str(workspace.home)}
    return FrontDesk(folder_here(workspace), lambda: workspace, environ, on_event)


@contextlib.contextmanager
def open_desk(workspace: Workspace, on_event: OnEvent, *, refresh: bool = False) -> Iterator[Desk]:
    """With `refresh`, a controller that has stopped is started."""
    if is_here(workspace):
        yield desk_here(workspace, on_event)
        return
    with contextlib.ExitStack() as opened:
        yield _remote_desk(workspace, on_event, refresh, opened)


def renew_credentials(workspace: Workspace, desk: Desk, on_event: OnEvent) -> None:
    """Only of this user's jobs that are in trouble, since this shell may be of another account."""
    from skyiac.cluster.ownership import current_user
    from skyiac.controller import credentials
    from skyiac.jobs.remote import RemoteDesk

    if ids := desk.ask("in_trouble", owner=current_user(workspace, on_event))["ids"]:
        if isinstance(desk, RemoteDesk):
            desk.equip(credentials.gather(workspace))
        desk.ask("renew", ids=ids)
        jobs = shorten(", ".join(map(str, ids)))
        on_event(Notice(f"These jobs try again with this shell's credentials: {jobs}."))


def _remote_desk(
    workspace: Workspace, on_event: OnEvent, refresh: bool, opened: contextlib.ExitStack
) -> Desk:
    from skyiac.cluster.cache import Cache
    from skyiac.cluster.holds import holding
    from skyiac.cluster.session import open_session
    from skyiac.jobs.remote import RemoteDesk

    try:
        session = open_session(workspace, CONTROLLER_CLUSTER, on_event)
    except ClusterNotFoundError:
        return desk_here(workspace)  # with no jobs, or with those that have ended here
    except SkyiacError as error:
        known = Cache(workspace).get(CONTROLLER_CLUSTER)
        if not known or known.status != "STOPPED":
            raise SkyiacError(f"The controller cannot be asked. {error.message}", error.hint) from error
        if not refresh:
            text = (
                "The controller is stopped, as it is when it has no work, and it has the jobs and their logs."
            )
            raise SkyiacError(text, "`skyiac jobs queue --refresh` starts it.") from error
        from skyiac.controller.hosting import bring_up

        session = bring_up(workspace, CONTROLLER_CLUSTER, None, on_event)
    opened.enter_context(session)
    opened.enter_context(holding(session, is_activity=refresh))
    desk = RemoteDesk(session)
    if not desk.host.current_build():
        return desk_here(workspace)  # its first launch did not get that far
    return desk
