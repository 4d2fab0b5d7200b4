"""`up`'s way to a running cluster: straight there if nothing has changed, else through the engine."""

import contextlib
import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from skyiac.changes.policy import NO_POLICY, Policy
from skyiac.cluster import catching_up, idle_rules, placement
from skyiac.cluster.cache import Cache
from skyiac.cluster.holds import Hold
from skyiac.cluster.jobs import is_idle, scripts_of
from skyiac.cluster.session import Session, has_ended
from skyiac.core.autostop import OFF
from skyiac.core.errors import InputError, NodeError
from skyiac.core.events import Confirm, Notice, OnEvent, Working
from skyiac.core.model import MAX_NODES, Cluster, ClusterSpec
from skyiac.core.workspace import Workspace
from skyiac.storage import wanted_buckets
from skyiac.task.model import Task

if TYPE_CHECKING:
    from skyiac.cluster.creation import Source
    from skyiac.cluster.reviewed import Reviewed
    from skyiac.engine.stack import Stack


@dataclass
class Launcher:
    """The caller holds the cluster's lock."""

    workspace: Workspace
    name: str
    task: Task
    replace: bool
    dryrun: bool
    confirm: Confirm | None
    on_event: OnEvent
    retries_until_up: bool = False
    source: "Source | None" = None
    policy: Policy = NO_POLICY
    approved: ClusterSpec | None = None  # for a new cluster, in place of a search for offers
    hold: Hold = field(default_factory=Hold)  # taken before a cluster that runs is changed
    _warned: set[str] = field(default_factory=set)
    _has_other_rule: bool = False  # node 0's autostop is not the state's

    def connect(self) -> Session | None:
        """A session on every node, or None after a dry run."""
        cached = Cache(self.workspace).get(self.name)
        if cached and cached.status == "UP" and not self.dryrun and not self.source:
            with contextlib.suppress(NodeError, InputError):  # the cache may be out of date
                if self._is_ready(cached) and not has_ended(self.workspace, cached):
                    self._review(cached.spec)
                    session = Session(self.workspace, cached, self.on_event).connect(len(cached.nodes))
                    size = session.link(0).call("cluster_size", set=None)["size"]
                    if size == len(cached.nodes) and session.has_its_rule and _has_its_volumes(session):
                        return session
                    session.close()
        return self._through_engine(failed=cached)

    def new_spec(self) -> ClusterSpec:
        """What a cluster of a name that is not in use would get, with every check. Nothing is changed."""
        return self._checked_spec(None)

    def _through_engine(self, failed: Cluster | None) -> Session | None:
        from skyiac.cluster.ownership import asking_by_name
        from skyiac.cluster.provision import Provisioner
        from skyiac.cluster.records import read_cluster
        from skyiac.cluster.updates import Updater
        from skyiac.engine.stack import has_backend, open_stack

        # With no state there is no cluster, so a bad task is refused before the engine is installed.
        spec = None if has_backend(self.workspace) else self._checked_spec(None)
        with open_stack(self.workspace, self.name, self.on_event) as stack:
            current = read_cluster(self.workspace, stack)
            if not self.dryrun:
                current = catching_up.settle(self.workspace, stack, current, self.on_event, stops=False)
            if failed and not current:  # a bucket that was seen may just have gone with it
                vars(self).pop("buckets", None)
            if current and self.source:
                raise InputError(
                    f"{self.name} exists, and a disk is cloned only for a new cluster.",
                    "Choose another name.",
                )
            if current and not self.dryrun:
                if self._is_ready(current) and not (current == failed and current.spec.placement):
                    with contextlib.suppress(NodeError):
                        if session := self._session_unless_rule_differs(current):
                            return session
                current = self._refreshed(stack, current)
                if (
                    current
                    and self._is_ready(current)
                    and (session := self._session_unless_rule_differs(current))
                ):
                    return session
            spec = spec or self._checked_spec(current)
            marks = {"scripts": scripts_of(self.task), **(self._reviewed.marks if self._reviewed else {})}
            updater = Updater(self.workspace, stack, self.on_event, marks, self._idling)
            confirm = self.confirm
            if current and not self.dryrun:
                self.hold.take_if_reachable(self.workspace, current, self.on_event)
                confirm = asking_by_name(self.workspace, current, confirm, self.on_event)
            provisioner = Provisioner(updater, confirm, self.dryrun, self.replace, buckets=self.buckets)
            if current and not placement.must_be_rebuilt(current, spec):
                cluster = provisioner.change(current, spec)
            else:
                cluster = provisioner.create(current, spec, self.retries_until_up, self.source)
        return self._session(cluster) if cluster else None

    def _refreshed(self, stack: "Stack", current: Cluster) -> Cluster | None:
        from skyiac.cluster.records import refresh, updating

        # Machines of the user's that are about to be given up need not answer. A rented one may be gone.
        if not current.spec.placement and self._kept_spec(current) is None:
            return current
        self.on_event(Working(f"Checking the nodes of {self.name}"))
        with updating(self.workspace, stack, current):
            return refresh(self.workspace, stack, current, self.on_event)

    def _is_ready(self, cluster: Cluster) -> bool:
        """Raises if it is ready and the policy forbids it."""
        spec = self._kept_spec(cluster)
        is_settled = cluster.status == "UP" and not cluster.is_behind
        if not is_settled or spec is None or placement.as_taken(spec, cluster) != cluster.spec:
            return False
        self.policy.enforce(spec, self.task)
        self.buckets.choose(cluster.spec, cluster)
        return not self._idling(cluster.spec, cluster) and not self.buckets.changes_stacks

    def _idling(self, taken: ClusterSpec, current: Cluster | None) -> dict[str, str]:
        again = {"autostop": str(current.autostop or OFF)} if current and self._has_other_rule else {}
        again |= self.buckets.record_changes(taken, current)
        return again | idle_rules.record_changes(self.task, taken, current)

    @functools.cached_property
    def buckets(self) -> wanted_buckets.WantedBuckets:
        idle = functools.partial(is_idle, self.workspace)
        return wanted_buckets.of_task(self.workspace, self.task, self.policy, self.on_event, idle)

    @functools.cached_property
    def _reviewed(self) -> "Reviewed | None":
        if not self.workspace.has_stack_file(self.name):
            return None
        from skyiac.cluster import reviewed

        return reviewed.read(self.workspace, self.name, self.task)

    def _kept_spec(self, current: Cluster | None) -> ClusterSpec | None:
        if self._reviewed:
            return self._reviewed.spec_for(current)
        if not current or (current.spec.placement and not current.nodes):
            return None
        return placement.kept(self.task, current.spec, self.workspace.config)

    def _checked_spec(self, current: Cluster | None) -> ClusterSpec:
        spec = self._kept_spec(current) or self._new_spec(current.spec if current else None)
        if self._reviewed and (not current or placement.must_be_rebuilt(current, spec)):
            spec = self._reviewed.with_fallbacks(self.policy, self.on_event)
        if current and not placement.must_be_rebuilt(current, spec):
            idle_rules.require_possible(current.spec, idle_rules.rule_of(self.task, current.spec))
            self.buckets.drop_vanished(current)
            self.buckets.choose(current.spec, current)
        else:
            spec = self.buckets.choose(idle_rules.possible_places(spec, self.task), None)
        if spec.size > MAX_NODES:
            raise InputError(
                f"The cluster would have {spec.size} nodes, and skyiac manages up to {MAX_NODES}.",
                "Ask for fewer or smaller machines.",
            )
        self.policy.enforce(spec, self.task)
        self._review(spec)
        if current and not self.replace and not self.dryrun:
            placement.require_consent_to_loss(current, spec)
        is_new = not current or placement.must_be_rebuilt(current, spec) or spec.size > len(current.nodes)
        if is_new:
            placement.check_capacity(spec, self.task, self.workspace.config)
        if self.policy.limits_total:
            from skyiac.cluster.budget import require_room

            require_room(self.workspace, self.policy, self.name, current, spec, self.on_event)
        return spec

    def _new_spec(self, before: ClusterSpec | None) -> ClusterSpec:
        from skyiac.cluster.choice import new_spec

        if self.approved:
            return self.approved

        def choose(task: Task) -> ClusterSpec:
            return new_spec(self.workspace, task, before, self.confirm, self.on_event, self.policy)

        if not self.task.volumes:
            return choose(self.task)
        from skyiac.cluster import volume_places

        return volume_places.for_launch(self.workspace, self.task, choose, self.on_event)

    def _review(self, spec: ClusterSpec) -> None:
        for warning in placement.review(self.task, spec):
            if warning not in self._warned:
                self._warned.add(warning)
                self.on_event(Notice(warning, is_warning=True))

    def _session(self, cluster: Cluster) -> Session:
        session = Session(self.workspace, cluster, self.on_event).connect(len(cluster.nodes))
        session.link(0).call("cluster_size", set=len(cluster.nodes))
        return session

    def _session_unless_rule_differs(self, cluster: Cluster) -> Session | None:
        session = self._session(cluster)
        if session.has_its_rule:
            return session
        session.close()
        self._has_other_rule = True
        return None


def _has_its_volumes(session: Session) -> bool:
    if not session.cluster.attached:
        return True
    from skyiac.cluster.volume_mounts import has_them

    return has_them(session)
