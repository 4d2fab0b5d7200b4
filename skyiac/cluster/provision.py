"""Making a cluster match its spec, through the engine."""

import contextlib
import socket
import time
from dataclasses import dataclass

from skyiac.clouds import get_cloud
from skyiac.cluster import placement, teardown
from skyiac.cluster.cache import Cache
from skyiac.cluster.records import read_cluster, updating
from skyiac.core.errors import BusyError, DeclinedError, EngineError, SkyiacError
from skyiac.core.events import Change, Confirm, Notice, OnEvent, Plan, Working
from skyiac.core.model import Cluster, ClusterSpec
from skyiac.core.workspace import Workspace
from skyiac.engine import stack_file
from skyiac.engine.stack import Stack
from skyiac.provider.record import new_cluster_id


@dataclass(frozen=True)
class Provisioner:
    """The caller holds the cluster's lock, has read `stack`, and has the consent for any loss of data."""

    workspace: Workspace
    stack: Stack
    on_event: OnEvent

    def show_plan(self, current: Cluster | None, spec: ClusterSpec) -> None:
        self.on_event(Working("Asking Pulumi what would change"))
        rebuilt = current is not None and placement.must_be_rebuilt(current.spec, spec)
        changes = self.stack.preview(spec, {"power": "running"})
        if rebuilt:  # the record and the key go with the old nodes
            changes = [Change("replace", c.type, c.name) if c.op == "update" else c for c in changes]
        cost = get_cloud(spec.cloud).hourly_cost(spec)
        self.on_event(Plan(self.stack.name, f"{placement.describe(spec)}, ${cost:.2f} an hour", changes))

    def converge(
        self, current: Cluster | None, spec: ClusterSpec, confirm: Confirm | None, dryrun: bool
    ) -> Cluster | None:
        name = self.stack.name
        if confirm or dryrun:
            approved = False
            try:
                self._ensure_stack()
                self.show_plan(current, spec)
                approved = (
                    not dryrun
                    and confirm is not None
                    and confirm(f"{'Update' if current else 'Create'} {name}?")
                )
            finally:
                if not approved and not current:
                    self._discard_empty_stack()
            if dryrun:
                return None
            if not approved:
                raise DeclinedError
        if current and placement.must_be_rebuilt(current.spec, spec):
            teardown.destroy(self.workspace, self.stack, current, self.on_event)
            current = None
        self.on_event(Working(f"{'Updating' if current else 'Creating'} {name}: {placement.describe(spec)}"))
        return self._change(current, spec) if current else self._create(spec)

    def _create(self, spec: ClusterSpec) -> Cluster:
        owner = f"{self.workspace.user}@{socket.gethostname()}"
        planned = Cluster(self.stack.name, new_cluster_id(), spec, "INIT", owner, time.time())
        try:
            return self._update(planned, spec)
        except EngineError as error:
            self._undo(planned, error)
            raise

    def _change(self, current: Cluster, spec: ClusterSpec) -> Cluster:
        try:
            return self._update(current, spec)
        except EngineError:
            if current.status == "UP" and spec.num_nodes > current.spec.num_nodes:
                self.on_event(Notice(f"{current.name} could not be grown. Taking it back to its size."))
                with contextlib.suppress(SkyiacError):  # it is then INIT, and the first error says more
                    self._update(current, current.spec)
            raise

    def _update(self, cluster: Cluster, spec: ClusterSpec) -> Cluster:
        with updating(self.workspace, self.stack, cluster):
            self._ensure_stack()
            folder = Cache(self.workspace).folder(cluster.name)
            stack_file.write_project(folder)
            stack_file.write(stack_file.path_in(folder, cluster.name), spec, {}, {})
            # With the id, the update fails if someone else has created the cluster meanwhile.
            self.stack.update(spec, {"clusterId": cluster.id, "power": "running"})
            updated = read_cluster(self.workspace, self.stack)
        if updated is None or updated.status != "UP":
            raise BusyError(cluster.name, "it changed again right after this update")
        return updated

    def _undo(self, planned: Cluster, cause: EngineError) -> None:
        """A cluster that never came up holds no data, and must not keep what it did get."""
        try:
            found = read_cluster(self.workspace, self.stack)
            if found is None:
                self._discard_empty_stack()
            elif found.id == planned.id:
                self.on_event(Notice(f"{planned.name} could not be created. Removing what was made."))
                teardown.destroy(self.workspace, self.stack, found, self.on_event)
        except SkyiacError as error:
            raise EngineError(
                f"{cause.message}\nWhat was created could not be removed either: {error.message}",
                f"{cause.hint} Then run `skyiac down {planned.name}`.",
            ) from error

    def _ensure_stack(self) -> None:
        if self.stack.state is None:
            self.stack.create()

    def _discard_empty_stack(self) -> None:
        if self.stack.state is not None and not self.stack.state.real_resources:
            with contextlib.suppress(SkyiacError):  # someone else has begun to use it
                self.stack.remove(force=bool(self.stack.state.resources))
