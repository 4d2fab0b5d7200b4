"""Stopping and starting a cluster. Neither ever creates or replaces a node."""

from skyiac.cluster.records import changing, read_cluster, updating
from skyiac.core.errors import DeclinedError, SkyiacError
from skyiac.core.events import Confirm, OnEvent, Working
from skyiac.core.model import Cluster, Power
from skyiac.core.workspace import Workspace

_QUESTIONS = {"running": "Start {}?", "stopped": "Stop {}? This ends its jobs and keeps its files."}
_DOING = {"running": "Starting", "stopped": "Stopping"}
_STATUS = {"running": "UP", "stopped": "STOPPED"}


def set_power(
    workspace: Workspace, name: str, power: Power, confirm: Confirm | None, on_event: OnEvent
) -> Cluster:
    with changing(workspace, name, on_event) as (stack, cluster):
        if confirm and not confirm(_QUESTIONS[power].format(name)):
            raise DeclinedError
        on_event(Working(f"{_DOING[power]} {name}"))
        if power == "running":
            with updating(workspace, stack, cluster):
                stack.refresh()  # a node may have been restarted or deleted behind the state's back
                cluster = read_cluster(workspace, stack) or cluster
        if len(cluster.nodes) != cluster.spec.num_nodes:
            raise SkyiacError(
                f"{name} has {len(cluster.nodes)} of its {cluster.spec.num_nodes} nodes.",
                f"`skyiac up -c {name}` with a task makes new ones, "
                f"and `skyiac down {name}` removes the rest.",
            )
        with updating(workspace, stack, cluster):
            stack.update(cluster.spec, {"clusterId": cluster.id, "power": power}, keep_going=True)
            changed = read_cluster(workspace, stack)
        if changed is None or changed.status != _STATUS[power]:
            raise SkyiacError(f"Not every node of {name} is {power}.", "Run `skyiac status --refresh`.")
        return changed
