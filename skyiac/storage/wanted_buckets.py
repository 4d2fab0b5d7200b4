"""What a launch does about buckets. This is all that one without any needs, or imports."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from skyiac.core.events import OnEvent
from skyiac.core.model import Cluster, ClusterSpec
from skyiac.core.workspace import Workspace
from skyiac.task.model import Task

if TYPE_CHECKING:
    from skyiac.changes.policy import Policy
    from skyiac.core.buckets import Bucket, BucketUse
    from skyiac.core.held_buckets import HeldBucket

# Whether a cluster can do without the buckets that the task does not name.
MayLetGo = Callable[[Cluster], bool]


def never(cluster: Cluster) -> bool:
    return False


class WantedBuckets:
    """Of a task that has none."""

    lasts_as_long_as = "cluster"  # if it is temporary

    def __init__(self, workspace: Workspace, may_let_go: MayLetGo = never) -> None:
        self.workspace, self._may_let_go = workspace, may_let_go
        self._remaining: dict[str, str] = {}  # by cluster id
        self._lets_go: dict[str, bool] = {}  # asked once, so that the update is the one that was shown

    def choose(self, spec: ClusterSpec, current: Cluster | None) -> ClusterSpec:
        """Decide and check each bucket, and leave out the placements that could not reach them.

        `current` is the cluster that stays, and `spec` then has its placement alone.
        """
        return spec

    def record_changes(self, taken: ClusterSpec, current: Cluster | None) -> dict[str, str]:
        """They start from what was granted, so a change that failed is made again or taken back."""
        before, needed, wanted = self._held_by(current), self._needed_on(taken), ""
        if before or needed:
            from skyiac.core import held_buckets

            had = held_buckets.parse(before)
            more, fewer = held_buckets.joined(had, needed), held_buckets.narrowed(had, needed)
            wanted = held_buckets.to_text(fewer if more != fewer and self._is_let_go(current) else more)
        has = {current.buckets, current.granted_buckets} if current else {""}
        return {} if has == {wanted} else {"buckets": wanted}

    def drop_vanished(self, current: Cluster) -> None:
        """A cloud may refuse every update of a cluster that is granted a bucket which is gone."""
        if current.granted_buckets and current.spec.placement:
            from skyiac.storage.survey import still_there

            self._remaining[current.id] = still_there(self.workspace, current.granted_buckets)

    @property
    def changes_stacks(self) -> bool:
        return False

    @property
    def temporary(self) -> "list[Bucket]":
        """Those that are deleted when the work is over."""
        return []

    def announce(self, with_resources: bool) -> str:
        """Say what will be done. Returns what the question has after the cluster's name."""
        return ""

    def provide(self) -> None:
        """Create what is missing and upload, the first time."""

    def uses(self, taken: ClusterSpec) -> "tuple[BucketUse, ...]":
        """For the nodes of the cluster that has come up, with all provided."""
        return ()

    def _needed_on(self, taken: ClusterSpec) -> "Sequence[HeldBucket]":
        return ()

    def _held_by(self, current: Cluster | None) -> str:
        return self._remaining.get(current.id, current.granted_buckets) if current else ""

    def _is_let_go(self, current: Cluster | None) -> bool:
        if current and current.id not in self._lets_go:
            self._lets_go[current.id] = self._may_let_go(current)
        return bool(current and self._lets_go[current.id])


def replaces_mounts(task: Task) -> bool:
    """One that says nothing of `file_mounts` leaves a cluster those that it has."""
    return task.drops_file_mounts or bool(task.file_mounts or task.remote_mounts)


def of_task(
    workspace: Workspace, task: Task, policy: "Policy", on_event: OnEvent, is_idle: MayLetGo = never
) -> WantedBuckets:
    if task.remote_mounts:
        from skyiac.task.buckets import asks_of

        if asks_of(task):
            from skyiac.storage.preparing import Preparation
            from skyiac.storage.survey import LiveSurvey

            return Preparation(task, LiveSurvey(workspace, on_event), policy, on_event, is_idle)
    return WantedBuckets(workspace, is_idle if replaces_mounts(task) else never)
