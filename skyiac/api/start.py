from skyiac.cluster.power import set_power
from skyiac.core.events import Confirm, OnEvent, ignore
from skyiac.core.model import Cluster, check_cluster_name
from skyiac.core.workspace import Workspace


def start(
    workspace: Workspace, name: str, *, confirm: Confirm | None = None, on_event: OnEvent = ignore
) -> Cluster:
    """Start a stopped cluster on the nodes that it had."""
    return set_power(workspace, check_cluster_name(name), "running", confirm, on_event)
