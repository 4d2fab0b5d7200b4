import shutil

from skyiac.cluster.cache import Cache
from skyiac.cluster.session import open_session
from skyiac.core.errors import SkyiacError
from skyiac.core.events import OnEvent, ignore
from skyiac.core.model import check_cluster_name
from skyiac.core.workspace import Workspace
from skyiac.remote.openssh_config import host_alias


def ssh(
    workspace: Workspace, name: str, command: str | None = None, *, rank: int = 0, on_event: OnEvent = ignore
) -> list[str]:
    """The OpenSSH command line that logs in to a node, after checking that the node answers."""
    program = shutil.which("ssh", path=workspace.environ.get("PATH"))
    if program is None:
        raise SkyiacError("`ssh` is not on PATH.", "Install OpenSSH's client, or use `skyiac exec`.")
    with open_session(workspace, check_cluster_name(name), on_event) as session:
        session.link(rank)
    config = str(Cache(workspace).ssh_files(name).config)
    return [program, "-F", config, "--", host_alias(name, rank), *([command] if command else [])]
