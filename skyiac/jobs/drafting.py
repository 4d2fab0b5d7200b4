"""From a task file to an order: every check and choice that is made once, before a job is accepted."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from skyiac.changes.policy import Policy
from skyiac.clouds import get_cloud, settings
from skyiac.cluster import mounting, placement, sources
from skyiac.cluster.launch import Launcher
from skyiac.core.autostop import IdleRule
from skyiac.core.buckets import Bucket
from skyiac.core.errors import InputError, SkyiacError
from skyiac.core.events import Confirm, Notice, OnEvent, ignore
from skyiac.core.model import ClusterSpec
from skyiac.core.text import listing, plural
from skyiac.core.workspace import Workspace
from skyiac.jobs import placing
from skyiac.jobs.model import Market, Rules
from skyiac.storage import wanted_buckets
from skyiac.task import notations
from skyiac.task.buckets import BucketAsk, asks_of
from skyiac.task.model import GitSource, JobRecovery, Resources, Storage, Task

_USUAL_CHANGEOVER = 720
# A cluster that ends itself takes the job's result along, so the controller must get there first.
_LEAST_IDLE_MINUTES = 10


@dataclass
class Draft:
    """Of one task."""

    task: Task
    approved: dict[str, ClusterSpec]  # by market, the one that is tried first at the start
    rules: Rules
    buckets: wanted_buckets.WantedBuckets | None  # None if they are chosen once earlier tasks' are made

    @property
    def first(self) -> ClusterSpec:
        return next(iter(self.approved.values()))


@dataclass(frozen=True)
class Drafter:
    workspace: Workspace
    policy: Policy
    confirm: Confirm | None
    on_event: OnEvent
    now: float = field(default_factory=time.time)

    def drafts(self, tasks: tuple[Task, ...], *, looks_up: bool) -> list[Draft]:
        """Nothing is changed."""
        for warning in settings.config_warnings(self.workspace.config):
            self.on_event(Notice(warning, is_warning=True))
        found, earliest = list[Draft](), self.now
        for task in tasks:
            task = self.policy.amended(task, _trial_name(), "jobs launch")
            for warning in (*task.warnings, *settings.task_warnings(task)):
                self.on_event(Notice(warning, is_warning=True))
            if task.remote_mounts or isinstance(task.workdir, GitSource):
                mounting.check_task(self.workspace, task, self.on_event, looks_up=looks_up)
            earliest += (task.duration or 0) + (task.changeover or _USUAL_CHANGEOVER) * bool(task.deadline)
            self._require_time(task, earliest)
            task = replace(task, run=task.run or ":", resources=tuple(map(self._patient, task.resources)))
            found.append(self._draft(task, is_first=not found))
        return found

    def settle(self, draft: Draft, claim: Callable[[list[Bucket]], None]) -> None:
        """Make its buckets and upload to them, and name them and its commit for good."""
        task = draft.task
        if named := [ask for ask in asks_of(task) if ask.may_be_made]:
            buckets = draft.buckets
            if buckets is None:
                buckets = wanted_buckets.of_task(
                    self.workspace, _with_only(task, named), self.policy, self.on_event
                )
                draft.approved[next(iter(draft.approved))] = buckets.choose(draft.first, None)
            claim(buckets.temporary)
            urls = {use.target: str(use.location) for use in buckets.uses(draft.first.narrowed(None))}
            mounts = {
                ask.target: written._replace(name=None, store=None, persistent=None, source=urls[ask.target])
                for ask in named
                if isinstance(written := task.remote_mounts[ask.target], Storage)
            }
            task = replace(task, remote_mounts={**task.remote_mounts, **mounts})
        if isinstance(task.workdir, GitSource):
            task = replace(task, workdir=sources.pinned(self.workspace, task, task.workdir))
        draft.task = task

    def _draft(self, task: Task, is_first: bool) -> Draft:
        # What a later task reads may be written by an earlier one.
        sure = [a for a in asks_of(task) if is_first or (a.may_be_made and (a.sources or a.mode != "COPY"))]
        market: Market = "on-demand" if task.deadline else ""
        launcher = self._launcher(placing.on_market(_with_only(task, sure), market), self.on_event)
        spec, launcher.buckets.lasts_as_long_as = launcher.new_spec(), "job"
        approved: dict[str, ClusterSpec] = {market: spec}
        usual: ClusterSpec | None = spec
        if task.deadline and spec.placement and (spot := self._on("spot", task)):
            approved["spot"] = spot
        elif task.deadline:
            self.on_event(
                Notice("There are no spot machines for this task, so `deadline` has no effect.", True)
            )
        elif any(one.use_spot for one in spec.placements):
            usual = self._on("on-demand", task)
        recovery = next((one.job_recovery for one in task.resources if one.job_recovery), JobRecovery())
        rules = Rules(
            *(task.name, recovery.strategy, recovery.max_restarts_on_errors, recovery.recover_on_exit_codes),
            deadline=notations.moment_of(task.deadline or "", self.now) if "spot" in approved else None,
            duration=task.duration or 0,
            changeover=task.changeover or _USUAL_CHANGEOVER,
            max_cost=task.max_cost,
            on_demand_hourly=usual.hourly_cost if usual else None,
        )
        if market and "spot" not in approved:
            task, approved = placing.on_market(task, market), {"": spec}
        return Draft(task, approved, rules, launcher.buckets if is_first else None)

    def _on(self, market: Market, task: Task) -> ClusterSpec | None:
        """Each launch leaves out the places that cannot reach the buckets."""
        with contextlib.suppress(SkyiacError):
            return self._launcher(placing.on_market(_with_only(task, []), market), ignore).new_spec()
        return None

    def _launcher(self, task: Task, on_event: OnEvent) -> Launcher:
        return Launcher(
            self.workspace, _trial_name(), task, False, True, self.confirm, on_event, policy=self.policy
        )

    def _patient(self, wanted: Resources) -> Resources:
        own = wanted.autostop
        if own is None:
            return wanted
        longest = range(_LEAST_IDLE_MINUTES, 0, -1)
        least = next((one for one in longest if not self.policy.of_autostop("", IdleRule(one))), 0)
        wait_for = "jobs" if own.wait_for == "none" else own.wait_for
        return replace(
            wanted, autostop=own._replace(idle_minutes=max(own.idle_minutes, least), wait_for=wait_for)
        )

    def _require_time(self, task: Task, earliest: float) -> None:
        if task.deadline and (short := earliest - notations.moment_of(task.deadline, self.now)) > 0:
            raise InputError(
                f"The deadline cannot be met: it is {short / 60:,.1f} minutes too early for the `duration` "
                "and one `changeover`, even on on-demand machines.",
                "Give a later `deadline`.",
            )


def in_words(draft: Draft) -> list[str]:
    """The first line is the place that is tried first."""
    spec, rules = draft.approved.get("spot", draft.first), draft.rules
    lines = [placement.describe_with_cost(spec) if spec.placement else placement.describe(spec)]
    if rules.deadline is not None:
        lines.append(f"when it falls behind its deadline: {placement.describe_with_cost(draft.first)}")
    elif spec.placement and spec.placement.use_spot and rules.on_demand_hourly:
        lines[0] += f" (${rules.on_demand_hourly:.2f} on demand)"
    places = [one for own in draft.approved.values() for one in own.placements]
    if others := len({one.infra for one in places}) - bool(places):
        clouds, dearest = dict.fromkeys(one.cloud for one in places), max(one.hourly_cost for one in places)
        where = f"{plural(others, 'other place')} on {listing(list(clouds))}"
        lines.append(f"it may move to {where}, at up to ${dearest * spec.num_nodes:.2f} an hour")
    if rules.max_cost is not None:
        lines.append(f"it is stopped once the job has cost ${rules.max_cost:g}")
    return lines


def without_places(draft: Draft, unusable: Mapping[str, str]) -> None:
    """`unusable` has the reason for each cloud or pool."""
    for market, spec in draft.approved.items():
        left = tuple(one for one in spec.placements if one.cloud not in unusable)
        if left:
            draft.approved[market] = replace(
                spec, cloud=left[0].cloud, region=left[0].region, placements=left
            )
        elif why := unusable.get(spec.cloud) or unusable.get(spec.infra):
            from skyiac.jobs.checking import NAME_THEM

            where = spec.cloud if spec.placement else spec.infra
            raise InputError(
                f"The controller cannot use {where}, so the job could not start. {why}", NAME_THEM
            )


def is_on_this_machine(draft: Draft) -> bool:
    return get_cloud(draft.first.cloud).is_this_machine


def _with_only(task: Task, asks: list[BucketAsk]) -> Task:
    others = {ask.target for ask in asks_of(task)} - {ask.target for ask in asks}
    return replace(
        task, remote_mounts={to: one for to, one in task.remote_mounts.items() if to not in others}
    )


def _trial_name() -> str:
    return f"job-{os.urandom(3).hex()}"
