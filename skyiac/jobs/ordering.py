"""Placing orders: the plan, the question, and handing them to the controller, wherever it runs."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from skyiac.changes.policy import Policy, load_policy
from skyiac.cluster import plan_notes
from skyiac.cluster.holds import holding
from skyiac.cluster.ownership import current_user
from skyiac.controller import process
from skyiac.core.buckets import Bucket
from skyiac.core.errors import DeclinedError, InputError
from skyiac.core.events import Confirm, Event, Notice, OnEvent, Working
from skyiac.core.files import make_private_folder
from skyiac.core.model import ClusterSpec
from skyiac.core.text import plural, shorten
from skyiac.core.workspace import Workspace
from skyiac.jobs import drafting, finding, webhook
from skyiac.jobs.drafting import Draft, Drafter
from skyiac.jobs.model import CONTROLLER_CLUSTER, Order
from skyiac.jobs.order_folder import OrderFolder, Plan
from skyiac.storage import claims
from skyiac.task.model import Pipeline, Task

if TYPE_CHECKING:
    from skyiac.controller.credentials import Named
    from skyiac.jobs.remote import RemoteDesk

MOST_JOBS = 100_000
_MAX_WARNINGS = 5


class Wish(NamedTuple):
    pipeline: Pipeline
    num_jobs: int = 1
    max_parallel: int | None = None
    webhook: str | None = None
    bench: str | None = None
    candidate: str | None = None

    @property
    def name(self) -> str | None:
        header, tasks = self.pipeline.header, self.pipeline.tasks
        return (header.name if header else None) or tasks[0].name


@dataclass(frozen=True)
class Orderer:
    workspace: Workspace
    confirm: Confirm | None
    on_event: OnEvent
    dryrun: bool = False

    def place(self, wishes: Sequence[Wish]) -> list[int]:
        """All or none. Returns the jobs' ids, and none after a dry run."""
        workspace, policy = self.workspace, load_policy(self.workspace, tries_hook=False)
        wishes = [self._completed(wish) for wish in wishes]
        drafter = Drafter(workspace, policy, self.confirm, self._once_each())
        drafts = [drafter.drafts(wish.pipeline.tasks, looks_up=not self.dryrun) for wish in wishes]
        every = [draft for own in drafts for draft in own]
        more = [self._announce(wish, own, drafter.on_event) for wish, own in zip(wishes, drafts, strict=True)]
        hosted = None if finding.is_here(workspace) else self._plan_hosting(every, policy)
        if self.dryrun:
            return []
        count = plural(sum(wish.num_jobs for wish in wishes), "managed job")
        if self.confirm and not self.confirm(f"Launch {count}{more[0]}?"):
            raise DeclinedError
        with contextlib.ExitStack() as after:
            remote = self._open_remote(*hosted, every, after) if hosted else None
            with contextlib.ExitStack() as undo:
                # A controller on a cluster has its own copy of the files.
                copies = after if remote else undo
                orders = [
                    self._write(drafter, *one, undo, copies) for one in zip(wishes, drafts, strict=True)
                ]
                if remote:
                    self.on_event(Working("Sending the job to the controller"))
                    for order in orders:
                        remote.send_order(OrderFolder(finding.folder_here(workspace), order.token))
                undo.pop_all()
            desk = remote or finding.desk_here(workspace)
            ids: list[int] = desk.ask("submit", orders=[order.to_data() for order in orders])["ids"]
        if not remote:
            self.on_event(Notice(_needs_this_machine(workspace)))
        return ids

    def _completed(self, wish: Wish) -> Wish:
        settings = self.workspace.config.jobs
        if not 0 < wish.num_jobs <= MOST_JOBS or (wish.max_parallel is not None and wish.max_parallel < 1):
            raise InputError(
                f"A sweep has 1 to {MOST_JOBS:,} jobs, and runs at least one.", "Correct the number."
            )
        url = wish.webhook or settings.webhook
        limit = min(wish.max_parallel or settings.max_parallel, wish.num_jobs)
        return wish._replace(max_parallel=limit, webhook=webhook.check(url) if url else None)

    def _once_each(self) -> OnEvent:
        seen = set()

        def on_event(event: Event) -> None:
            if not isinstance(event, Notice) or event not in seen:
                self.on_event(event)
            if isinstance(event, Notice):
                seen.add(event)

        return on_event

    def _announce(self, wish: Wish, drafts: Sequence[Draft], once: OnEvent) -> str:
        """Returns what the question has to add."""
        for number, draft in enumerate(drafts, 1):
            own = (
                f"task {number}" + f" ({draft.task.name})" * bool(draft.task.name)
                if len(drafts) > 1
                else None
            )
            first, *others = drafting.in_words(draft)
            label = shorten(wish.candidate or own or wish.name or "The job")
            self.on_event(Notice("\n  ".join([f"{label}: {first}", *others])))
            plan_notes.report(self.workspace, draft.first, self.dryrun, once, with_prices=False)
        if wish.num_jobs > 1:
            hourly = max(draft.first.hourly_cost for draft in drafts) * (wish.max_parallel or 1)
            cost = f", for about ${hourly:,.2f} an hour in all" * bool(hourly)
            self.on_event(Notice(f"Of the {wish.num_jobs:,} jobs, {wish.max_parallel} run at once{cost}."))
        return drafts[0].buckets.announce(with_resources=False) if drafts[0].buckets else ""

    def _plan_hosting(
        self, drafts: Sequence[Draft], policy: Policy
    ) -> "tuple[Named, tuple[Task, ClusterSpec] | None]":
        from skyiac.cluster.records import look_up
        from skyiac.controller import credentials, hosting

        if any(map(drafting.is_on_this_machine, drafts)):
            raise InputError(
                "A shared backend's controller has a cluster of its own, and cannot run jobs here.",
                "Choose another --infra, or set `jobs.controller.on_this_machine: true` "
                f"in {self.workspace.config.path}.",
            )
        named, new = credentials.gather(self.workspace), None
        known = look_up(self.workspace, CONTROLLER_CLUSTER, self.on_event)
        if known and known.nodes:
            lines = [f"The controller runs on the cluster {CONTROLLER_CLUSTER}."]
        else:
            new = hosting.plan(
                self.workspace, CONTROLLER_CLUSTER, drafts[0].first.cloud, policy, self.on_event
            )
            lines = hosting.in_words(CONTROLLER_CLUSTER, *new)
        self.on_event(Notice("\n  ".join([*lines, named.in_words()])))
        if new:
            plan_notes.report(self.workspace, new[1], self.dryrun, self.on_event, with_prices=False)
        return named, new

    def _open_remote(
        self,
        named: "Named",
        new: tuple[Task, ClusterSpec] | None,
        drafts: Sequence[Draft],
        after: contextlib.ExitStack,
    ) -> "RemoteDesk":
        from skyiac.controller import hosting
        from skyiac.jobs.remote import RemoteDesk

        session = after.enter_context(
            hosting.bring_up(self.workspace, CONTROLLER_CLUSTER, new, self.on_event)
        )
        after.enter_context(holding(session))
        desk = RemoteDesk(session)
        desk.equip(named)
        self.on_event(Working("Checking the controller's credentials"))
        specs = [spec for draft in drafts for spec in draft.approved.values()]
        clouds = {
            one.cloud: dict(spec.settings.get(one.cloud, {})) for spec in specs for one in spec.placements
        }
        pools = sorted({spec.region or "" for spec in specs if not spec.placement})
        unusable = desk.ask("check", clouds=clouds, pools=pools)["unusable"]
        for draft in drafts:
            drafting.without_places(draft, unusable)
        for cloud, why in unusable.items():
            self.on_event(
                Notice(f"The controller cannot use {cloud}, so no recovery goes there. {why}", True)
            )
        return desk

    def _write(
        self,
        drafter: Drafter,
        wish: Wish,
        drafts: Sequence[Draft],
        undo: contextlib.ExitStack,
        copies: contextlib.ExitStack,
    ) -> Order:
        workspace, token = self.workspace, os.urandom(8).hex()
        kept = OrderFolder(finding.folder_here(workspace), token)
        make_private_folder(kept.path)
        copies.callback(kept.remove)
        kept.write_policy(workspace.project)
        temporary: list[Bucket] = []

        def claim(wanted: list[Bucket]) -> None:
            new = [bucket for bucket in wanted if bucket not in temporary]
            temporary.extend(new)
            undo.callback(claims.drop, workspace, new, token, self.on_event)
            claims.take(workspace, new, token, self.on_event)

        for number, draft in enumerate(drafts):
            drafter.settle(draft, claim)
            if draft.task.workdir or draft.task.file_mounts:
                self.on_event(Working("Keeping a copy of the task's files"))
            for path in kept.write_task(number, draft.task, workspace)[:_MAX_WARNINGS]:
                self.on_event(Notice(f"{path} is left out: it is not a file, folder or link.", True))
        kept.write_plan(Plan([draft.approved for draft in drafts], temporary, wish.webhook))
        return Order(
            *(token, wish.name, current_user(workspace, self.on_event), drafter.now),
            tasks=tuple(draft.rules for draft in drafts),
            num_jobs=wish.num_jobs,
            max_parallel=wish.max_parallel or 1,
            unreachable_seconds=workspace.config.jobs.unreachable_minutes * 60,
            has_webhook=bool(wish.webhook),
            bench=wish.bench,
            candidate=wish.candidate,
        )


def _needs_this_machine(workspace: Workspace) -> str:
    restart = (
        "A line in your crontab starts it after a reboot, until its jobs have ended."
        if process.starts_at_boot(workspace.environ)
        else "After a reboot, any `skyiac jobs` command starts it again."
    )
    unused = " `jobs.controller.resources` is for a shared backend, and is not used."
    unused *= bool(workspace.config.jobs.controller.resources) and workspace.backend == workspace.home_backend
    return f"The controller runs on this machine, so recovery and teardown need it awake. {restart}{unused}"
