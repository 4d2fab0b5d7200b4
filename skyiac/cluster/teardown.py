"""Taking a cluster down. It leaves the list only when the state shows nothing left."""

from skyiac.clouds import get_cloud
from skyiac.cluster.cache import Cache
from skyiac.cluster.records import may_exist, read_cluster, updating
from skyiac.core.errors import BusyError, ClusterNotFoundError, DeclinedError, EngineError, SkyiacError
from skyiac.core.events import Confirm, Notice, OnEvent, Working
from skyiac.core.model import Cluster
from skyiac.core.workspace import Workspace
from skyiac.engine.stack import Stack, open_stack


def take_down(
    workspace: Workspace, name: str, purge: bool, confirm: Confirm | None, on_event: OnEvent
) -> None:
    cache = Cache(workspace)
    if not may_exist(workspace, name):
        raise ClusterNotFoundError(name)
    with cache.lock(name), open_stack(workspace, name, on_event) as stack:
        listed = cache.get(name, with_key=False)
        cluster = read_cluster(workspace, stack)
        if cluster:
            deletes = get_cloud(cluster.spec.cloud).down_deletes
            if confirm and not confirm(f"Take down {name}? This ends its jobs and deletes {deletes}."):
                raise DeclinedError
            destroy(workspace, stack, cluster, on_event, purge=purge)
        elif stack.state is not None:
            _remove_stack_without_record(stack)
        elif not listed:
            raise ClusterNotFoundError(name)


def destroy(
    workspace: Workspace, stack: Stack, cluster: Cluster, on_event: OnEvent, *, purge: bool = False
) -> None:
    on_event(Working(f"Taking down {cluster.name}"))
    with updating(workspace, stack, cluster):
        failure: SkyiacError | None = None
        try:
            stack.destroy()
        except BusyError:
            raise
        except SkyiacError as error:
            failure = error
        state = stack.read()
        if state and (failure or state.real_resources):
            hosts = [node.route.address for node in (state.cluster(cluster.name) or cluster).nodes]
            where = f" on {', '.join(hosts)}" if hosts else ""
            cause = failure or SkyiacError("Resources are still in the state.")
            if not purge:
                raise EngineError(
                    f"{cluster.name} is not down, and stays listed: "
                    f"something is left{where}.\n{cause.message}",
                    f"{cause.hint} `skyiac down {cluster.name} --purge` forgets it anyway.".strip(),
                ) from failure
            on_event(
                Notice(f"{cause.message}\nWhat {cluster.name} had{where} is forgotten, not removed.", True)
            )
        if state:
            stack.remove(force=purge)
        Cache(workspace).forget(cluster.name)


def _remove_stack_without_record(stack: Stack) -> None:
    """It was emptied by `pulumi destroy`, or its `up` was killed before the record was written."""
    if stack.state and any(not r.type.startswith("skyiac:") for r in stack.state.real_resources):
        raise SkyiacError(f"Stack {stack.name} was not made by skyiac.", "Remove it with `pulumi destroy`.")
    stack.destroy()
    stack.remove()
