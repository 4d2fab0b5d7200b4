"""The steps that may call a cloud, each in a process of its own. Any may be cut short, and done again."""

import contextlib
import os
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

from skyiac.changes.policy import PolicyError, load_policy
from skyiac.clouds import RENTED, get_cloud
from skyiac.cluster import buckets, hooks, idle_rules, jobs, placement, teardown
from skyiac.cluster.cache import Cache
from skyiac.cluster.holds import holding
from skyiac.cluster.launch import Launcher
from skyiac.cluster.session import Session
from skyiac.core import events
from skyiac.core.errors import InputError, NodeError, NoPlaceError, SkyiacError
from skyiac.core.parallel import for_each
from skyiac.core.volumes import IN_USE
from skyiac.core.workspace import Workspace
from skyiac.jobs import fate, placing, webhook
from skyiac.jobs.logs import Logs
from skyiac.jobs.model import NOTICE_SECONDS, Order, Record, cluster_name, listed
from skyiac.jobs.order_folder import OrderFolder
from skyiac.jobs.results import Done, Failure, Gone, Provisioned, Released, Result, Submitted
from skyiac.jobs.watching import PATIENCE_SECONDS
from skyiac.storage import claims, wanted_buckets
from skyiac.task.model import Task

_GIVEN_UP = Failure("interrupted", "its launch was given up")


class _Interrupted(Exception):
    pass


def do(folder: Path, job: Record, order: Order, interrupted: threading.Event) -> Result:
    logs, kept = Logs(folder, job.id), OrderFolder(folder, order.token)
    try:
        workspace = kept.workspace()
    except SkyiacError as error:  # a slip in the config is no fault of the job's
        return Failure("lost", error.message)
    with contextlib.suppress(OSError):
        os.chdir(workspace.cwd)
    try:
        steps = _Steps(workspace, kept, job, order, cluster_name(job.id, order), logs, interrupted)
        result: Result = getattr(steps, job.step)()
        return result
    except _Interrupted:
        return _GIVEN_UP
    except (SkyiacError, OSError) as error:
        message = error.message if isinstance(error, SkyiacError) else str(error)
        if isinstance(error, NoPlaceError):
            logs.tell(message)
            return Failure("full", error.why) if error.may_pass else Failure("nowhere", error.why)
        logs.tell(f"Error: {message} {getattr(error, 'hint', '')}")
        kind = Failure("refused", message) if isinstance(error, InputError) else Failure("error", message)
        return _GIVEN_UP if interrupted.is_set() else kind


@dataclass
class _Steps:
    workspace: Workspace
    kept: OrderFolder
    job: Record
    order: Order
    name: str
    logs: Logs
    interrupted: threading.Event

    def provision(self) -> Result:
        workspace, job = self.workspace, self.job
        approved = self.kept.plan().approved[job.task][job.market]
        launcher = Launcher(
            *(workspace, self.name, _task(job, self.kept, workspace), True, False, None, self._report),
            policy=load_policy(workspace, tries_hook=False),
            approved=placing.for_recovery(approved, self.order.tasks[job.task].strategy, job.lost_in),
        )
        try:
            with Cache(workspace).lock(self.name), launcher.hold:
                session = launcher.connect()
        except SkyiacError as error:
            if isinstance(error, PolicyError) and launcher.policy.limits_total and _fits_alone(launcher):
                return Failure("interrupted", "it waits for room under the policy's `max_hourly_cost_total`")
            if get_cloud(approved.cloud).is_full(error.message) or IN_USE in error.message:
                return Failure("interrupted", error.message)
            raise
        assert session
        session.close()
        cluster = session.cluster
        since = cluster.created_at if cluster.hourly_cost else 0
        return Provisioned(cluster.spec.infra, placement.describe(cluster.spec), cluster.hourly_cost, since)

    def submit(self) -> Result:
        if (cluster := fate.known_cluster(self.workspace, self.name)) is None:
            return fate.TAKEN_DOWN
        try:
            with Session(self.workspace, cluster, self._report) as session, holding(session):
                # If it is there, its files must not be sent over those that it has changed since.
                queued = jobs.with_token(session, _token(self.job, self.order))
                return Submitted(queued.id if queued else _start(session, self.job, self.order, self.kept))
        except SkyiacError as error:
            found = fate.of(self.workspace, cluster, error.message)
            if isinstance(found, Gone) or isinstance(error, NodeError):
                return found
            raise

    def release(self) -> Result:
        workspace, job = self.workspace, self.job
        if job.is_abrupt and (cluster := Cache(workspace).get(self.name)):
            with (
                contextlib.suppress(SkyiacError),
                Session(workspace, cluster, events.ignore, patience=PATIENCE_SECONDS) as session,
            ):
                for_each(lambda node: session.link(node.rank).call("cut_off"), cluster.nodes)
        ending = "preempted" if job.lost_in and not job.outcome else "left by its managed job"
        return Released(teardown.give_up(workspace, self.name, ending, self._report, is_abrupt=job.is_abrupt))

    def finish(self) -> Result:
        """For the last job of an order."""
        if (plan := self.kept.plan()).temporary:
            claims.drop(self.workspace, plan.temporary, self.order.token, self._report)
            buckets.delete_temporary(
                self.workspace, plan.temporary, f"managed job {self.job.id}", self._report
            )
            self.kept.write_plan(plan._replace(temporary=()))
        self.kept.remove_files()
        return Done()

    def notify(self) -> Result:
        webhook.tell(self.kept.plan().webhook or "", listed(self.job, self.order, time.time()))
        return Done()

    def _report(self, event: events.Event) -> None:
        if isinstance(event, events.ChangeProgress):  # an error here would signal the engine a second time
            if event.state != "started":
                self.logs.tell(f"  {event.change.op} {event.change.type} {event.change.name}: {event.state}")
            return
        if isinstance(event, events.Notice | events.Working):
            self.logs.tell(event.text)
        if self.interrupted.is_set():
            raise _Interrupted


def _fits_alone(launcher: Launcher) -> bool:
    assert launcher.approved
    return not launcher.policy.violations(launcher.approved, launcher.task)


def _task(job: Record, kept: OrderFolder, workspace: Workspace) -> Task:
    task = kept.task(job.task, workspace)
    return placing.on_market(task, job.market)


def _start(session: Session, job: Record, order: Order, kept: OrderFolder) -> int:
    workspace, cluster = session.workspace, session.cluster
    task, spec = _task(job, kept, workspace), cluster.spec
    wanted = wanted_buckets.of_task(
        workspace, task, load_policy(workspace, tries_hook=False), session.on_event
    )
    wanted.choose(spec, cluster)
    if spec.placement and spec.placement.use_spot and (script := RENTED[spec.cloud].preemption_notice()):
        watch = {"script": script, "seconds": NOTICE_SECONDS}
        for_each(lambda node: session.link(node.rank).call("watch_notice", **watch), cluster.nodes)
    if idle_rules.says_hooks(task, spec):
        hooks.send(session, task)
    queued = jobs.submit(
        session,
        replace(task, name=task.name or order.name, num_nodes=spec.num_nodes),
        is_launch=True,
        token=_token(job, order),
        buckets=wanted.uses(spec),
        variables=_variables(job, order),
    )
    assert queued, "every managed task has a `run`"
    return queued.id


def _token(job: Record, order: Order) -> str:
    return f"{order.token}-{job.id}-{job.attempt}"


def _variables(job: Record, order: Order) -> dict[str, str]:
    stamp = time.strftime("%Y-%m-%d-%H-%M-%S", time.gmtime(order.submitted_at))
    start = f"sky-managed-{stamp}-{int(order.submitted_at % 1 * 1e6):06d}"
    names = (" ".join((rules.name or order.name or "job").split()) for rules in order.tasks)
    ids = [f"{start}_{name}_{job.id}-{number}" for number, name in enumerate(names)]
    return {
        "TASK_ID": ids[job.task],
        "TASK_IDS": "\n".join(ids),
        "MANAGED_JOB_ID": str(job.id),
        "JOB_RANK": str(job.rank),
        "NUM_JOBS": str(order.num_jobs),
    }
