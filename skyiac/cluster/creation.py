"""Creating a cluster: in the first placement that works, with nothing left in the others."""

import time
from dataclasses import dataclass, field
from typing import Any

from skyiac.clouds import RENTED
from skyiac.clouds.rented import Account, CloudError
from skyiac.cluster import accounts, failover, ownership, placement, teardown
from skyiac.cluster.failover import Attempt
from skyiac.cluster.records import read_cluster
from skyiac.cluster.updates import Updater
from skyiac.core.autostop import IdleRule
from skyiac.core.errors import EngineError, NoPlaceError, SkyiacError
from skyiac.core.events import Notice, Working
from skyiac.core.model import Cluster, ClusterSpec
from skyiac.core.placement import Placement
from skyiac.provider.record import look_up_key, new_cluster_id

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 10, 300


@dataclass(frozen=True)
class Source:
    """A stopped cluster's node 0, whose disk the new nodes start from."""

    machine_id: str
    user: str


@dataclass
class Creator:
    updater: Updater
    spec: ClusterSpec
    retries_until_up: bool = False
    source: Source | None = None
    _attempts: list[Attempt] = field(default_factory=list)
    _accounts: dict[str, Account] = field(default_factory=dict)
    _looked_up: dict[str, dict[str, Any]] = field(default_factory=dict)
    _warned: set[str] = field(default_factory=set)

    def first_record(self) -> dict[str, Any]:
        """For a preview: the record of the first placement that the account can have."""
        if not self.spec.placements:
            return {
                **self.updater.idling(self.spec, None),
                **self.updater.volumes(self.spec, {}, is_new=True),
            }
        if (found := self._next()) is None:
            raise self._exhausted()
        return found[1]

    def create(self) -> Cluster:
        if not self.spec.placements:
            return self._attempt(self.spec, self.first_record())
        pause = _FIRST_PAUSE_SECONDS
        while (cluster := self._one_round()) is None:
            remaining = failover.for_another_round(self._attempts)
            if not self.retries_until_up or not failover.next_placement(self.spec.placements, remaining):
                raise self._exhausted()
            self.updater.on_event(Notice(failover.table(self._attempts)))
            self.updater.on_event(Working(f"No place has room. Going round again in {pause} seconds"))
            time.sleep(pause)
            self._attempts, pause = remaining, min(2 * pause, _LONGEST_PAUSE_SECONDS)
            self._accounts.clear()
            self._looked_up.clear()
        if self._attempts:
            self.updater.on_event(Notice(f"These were tried first:\n{failover.table(self._attempts)}"))
        return cluster

    def _one_round(self) -> Cluster | None:
        while found := self._next():
            taken, record = found
            try:
                return self._attempt(self.spec.narrowed(taken.key), {**record, **self.updater.backend_id()})
            except _NotCleanedUp:
                raise
            except EngineError as error:
                verdict = failover.verdict_on(taken, error.details)
                if verdict is None:
                    raise self._with_table(error) from error
                self._note(failover.judged(taken, verdict, self._attempts))
        return None

    def _next(self) -> tuple[Placement, dict[str, Any]] | None:
        while taken := failover.next_placement(self.spec.placements, self._attempts):
            try:
                return taken, self._record(taken)
            except CloudError as error:
                if error.verdict is None:
                    raise self._with_table(error) from error
                self._note(failover.judged(taken, error.verdict, self._attempts))
        return None

    def _record(self, taken: Placement) -> dict[str, Any]:
        spec, source = self.spec.narrowed(taken.key), self.source
        idling = self.updater.idling(spec, None)
        if taken.key not in self._looked_up:
            if spec.infra not in self._accounts:
                self._accounts[spec.infra] = RENTED[taken.cloud].account(
                    self.updater.workspace.environ, spec.cloud_settings, spec.region
                )
            lookups = self._accounts[spec.infra].look_up(spec, source.machine_id if source else None)
            rule = IdleRule.parse(idling.get("autostop"))
            accounts.require_autostop(self._accounts[spec.infra], spec, rule, None)
            for warning in self._accounts[spec.infra].warnings(spec):
                if warning not in self._warned:
                    self._warned.add(warning)
                    self.updater.on_event(Notice(warning, is_warning=True))
            cloned = {"sourceMachine": source.machine_id, "user": source.user} if source else {}
            self._looked_up[taken.key] = {**lookups, **cloned}
        placed = {"taken": taken.key, "lookups": self._looked_up[taken.key], "lookupsFor": look_up_key(spec)}
        return {**placed, **idling, **self.updater.volumes(spec, self._looked_up[taken.key], is_new=True)}

    def _attempt(self, taken: ClusterSpec, record: dict[str, Any]) -> Cluster:
        workspace, name = self.updater.workspace, self.updater.stack.name
        self.updater.on_event(Working(f"Creating {name}: {placement.describe(taken)}"))
        owner, now = ownership.current_user(workspace, self.updater.on_event), time.time()
        account = record.get("lookups", {}).get("account")
        planned = Cluster(
            *(name, new_cluster_id(), taken, "INIT", owner, now),
            account=account,
            hourly_cost=taken.hourly_cost,
            spend_at=now,
        )
        try:
            return self.updater.update(planned, self.spec, {**record, "owner": owner})
        except EngineError as error:
            self._undo(planned, error)
            raise

    def _undo(self, planned: Cluster, cause: EngineError) -> None:
        """A cluster that never came up holds no data, and must not keep what it did get."""
        workspace, stack, on_event = self.updater.workspace, self.updater.stack, self.updater.on_event
        try:
            found = read_cluster(workspace, stack)
            if found is None:
                self.updater.discard_empty_stack()
            elif found.id == planned.id:
                on_event(Notice(f"{planned.name} could not be created. Removing what was made."))
                teardown.destroy(
                    *(workspace, stack, found, on_event),
                    ending="could not be created",
                    runs_hooks=False,
                    keeps_buckets=True,
                )
        except SkyiacError as error:
            raise _NotCleanedUp(
                f"{cause.message}\nWhat was created could not be removed either: {error.message}",
                f"{cause.hint} Then run `skyiac down {planned.name}`.",
            ) from error

    def _note(self, attempt: Attempt) -> None:
        self._attempts.append(attempt)
        taken, verdict = attempt
        self.updater.on_event(
            Notice(f"{taken.instance_type} in {taken.infra}: {verdict.reason}.", is_warning=True)
        )
        if verdict.scope == "nothing":
            time.sleep(2)  # throttling needs a moment

    def _with_table(self, error: SkyiacError) -> SkyiacError:
        tried = f"\nBefore that:\n{failover.table(self._attempts)}" * bool(self._attempts)
        return SkyiacError(error.message + tried, error.hint)

    def _exhausted(self) -> SkyiacError:
        may_pass = any(attempt.verdict.may_pass for attempt in self._attempts)
        reasons = dict.fromkeys(attempt.verdict.reason for attempt in self._attempts)
        return NoPlaceError(
            f"{self.updater.stack.name} could not be created in any approved place, "
            "and nothing of it is left.\n"
            f"{failover.table(self._attempts)}",
            "Pass --retry-until-up to keep trying, or allow other regions or hardware."
            if may_pass
            else "Put right what the table says, then try again.",
            "no approved place can be had: " + "; ".join(reasons),
            may_pass,
        )


class _NotCleanedUp(EngineError):
    """No other place is tried while this one still has something."""
