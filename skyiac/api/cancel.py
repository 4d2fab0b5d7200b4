from collections.abc import Sequence

from skyiac.cluster import jobs
from skyiac.cluster.session import open_session
from skyiac.core.errors import DeclinedError
from skyiac.core.events import Confirm, OnEvent, Working, ignore
from skyiac.core.model import Job, check_cluster_name
from skyiac.core.workspace import Workspace


def cancel(
    workspace: Workspace,
    name: str,
    job_ids: Sequence[int] | None,
    *,
    confirm: Confirm | None = None,
    on_event: OnEvent = ignore,
) -> list[Job]:
    """Cancel these jobs, or with None all unfinished ones. Returns them once their processes have ended."""
    with open_session(workspace, check_cluster_name(name), on_event) as session:
        if job_ids is None:
            job_ids = [job.id for job in jobs.list_jobs(session, unfinished=True)]
        if not job_ids:
            return []
        which = f"job{'s' if len(job_ids) > 1 else ''} {', '.join(map(str, job_ids))}"
        if confirm and not confirm(f"Cancel {which} on {name}?"):
            raise DeclinedError
        on_event(Working(f"Cancelling {which}"))
        return jobs.cancel(session, job_ids)
