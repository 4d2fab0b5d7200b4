from skyiac.cluster import jobs
from skyiac.cluster.session import open_session
from skyiac.core.events import OnEvent, ignore
from skyiac.core.model import Job, check_cluster_name
from skyiac.core.workspace import Workspace


def queue(
    workspace: Workspace, name: str, *, skip_finished: bool = False, on_event: OnEvent = ignore
) -> list[Job]:
    """A cluster's jobs, oldest first."""
    with open_session(workspace, check_cluster_name(name), on_event) as session:
        return jobs.list_jobs(session, unfinished=skip_finished)
