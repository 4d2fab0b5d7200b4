from skyiac.core.events import Confirm, OnEvent, ignore
from skyiac.core.workspace import Workspace
from skyiac.jobs.ordering import Orderer, Wish
from skyiac.task.model import Pipeline


def launch(
    workspace: Workspace,
    pipeline: Pipeline,
    *,
    num_jobs: int = 1,
    max_parallel: int | None = None,
    webhook: str | None = None,
    dryrun: bool = False,
    confirm: Confirm | None = None,
    on_event: OnEvent = ignore,
) -> list[int]:
    """Hand jobs to the controller, and return their ids. From then on they do not depend on the caller."""
    return Orderer(workspace, confirm, on_event, dryrun).place(
        [Wish(pipeline, num_jobs, max_parallel, webhook)]
    )
