"""Each step of a job, done to a real cluster. Every one may be cut short, and done again."""

import contextlib
import threading
import time
from dataclasses import replace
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
from skyiac.core.workspace import Workspace
from skyiac.engine.stack import interrupt_engine
from skyiac.jobs import placing, watching, webhook
from skyiac.jobs.logs import Logs
from skyiac.jobs.model import NOTICE_SECONDS, Order, Record, cluster_name, listed
from skyiac.jobs.order_folder import OrderFolder
from skyiac.jobs.results import Done, Failure, Gone, Provisioned, Released, Result, Submitted
from skyiac.storage import wanted_buckets
from skyiac.task.model import Task


class _Interrupted(Exception):
    pass


class RealClusters:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._watcher = watching.Watcher()
        self._unwanted: dict[int, int] = {}  # by job, the attempt
        self._finishing = threading.Lock()

    def act(self, job: Record, order: Order, is_last: bool) -> Result:
        kept, name = OrderFolder(self._folder, order.token), cluster_name(job.id, order)
        try:
            if job.step in ("watch", "drain"):
                return self._watcher.look(name, job, Logs(self._folder, job.id), kept.workspace)
            if job.step in ("finish", "notify"):
                return self._conclude(job, order, kept, is_last)
            if job.step == "release":
                return self._release(job, name, kept.workspace())
            return (self._provision if job.step == "provision" else self._submit)(job, order, kept, name)
        except _Interrupted:
            return Failure("interrupted", "its launch was given up")
        except (SkyiacError, OSError) as error:
            message = error.message if isinstance(error, SkyiacError) else str(error)
            self.tell(job, f"Error: {message} {getattr(error, 'hint', '')}")
            if job.step != "release" and self._unwanted.get(job.id) == job.attempt:
                return Failure("interrupted", "its launch was given up")
            if isinstance(error, NoPlaceError):
                why = "no approved place has capacity" if error.may_pass else message
                return Failure("full" if error.may_pass else "nowhere", why)
            return Failure("refused" if isinstance(error, InputError) else "error", message)

    def interrupt(self, job: Record, order: Order) -> None:
        self._unwanted[job.id] = job.attempt
        with contextlib.suppress(SkyiacError, OSError):
            interrupt_engine(OrderFolder(self._folder, order.token).workspace(), cluster_name(job.id, order))

    def tell(self, job: Record, text: str) -> None:
        Logs(self._folder, job.id).tell(text)

    def discard(self, order: Order) -> None:
        with contextlib.suppress(OSError):
            OrderFolder(self._folder, order.token).remove()

    def _provision(self, job: Record, order: Order, kept: OrderFolder, name: str) -> Result:
        workspace, strategy = kept.workspace(), order.tasks[job.task].strategy
        approved = placing.for_recovery(kept.plan().approved[job.task][job.market], strategy, job.lost_in)
        launcher = Launcher(
            *(workspace, name, _task(job, kept, workspace), True, False, None, self._reporter(job)),
            policy=load_policy(workspace, tries_hook=False),
            approved=approved,
        )
        try:
            with Cache(workspace).lock(name), launcher.hold:
                session = launcher.connect()
        except SkyiacError as error:
            if isinstance(error, PolicyError) and launcher.policy.limits_total and _fits_alone(launcher):
                return Failure("interrupted", "it waits for room under the policy's `max_hourly_cost_total`")
            if get_cloud(approved.cloud).is_full(error.message):
                return Failure("interrupted", error.message)
            raise
        assert session
        session.close()
        cluster = session.cluster
        since = cluster.created_at if cluster.hourly_cost else 0
        return Provisioned(cluster.spec.infra, placement.describe(cluster.spec), cluster.hourly_cost, since)

    def _submit(self, job: Record, order: Order, kept: OrderFolder, name: str) -> Result:
        workspace = kept.workspace()
        if (cluster := watching.known_cluster(workspace, name)) is None:
            return Gone("its cluster was taken down")
        try:
            with Session(workspace, cluster, self._reporter(job)) as session, holding(session):
                # If it is there, its files must not be sent over those that it has changed since.
                queued = jobs.list_jobs(session, unfinished=False)
                return Submitted(queued[0].id if queued else _start(session, job, order, kept))
        except SkyiacError as error:
            fate = watching.why_silent(workspace, cluster, error.message)
            if isinstance(fate, Gone) or isinstance(error, NodeError):
                return fate
            raise

    def _release(self, job: Record, name: str, workspace: Workspace) -> Result:
        self._watcher.forget(name)
        if job.is_abrupt and (cluster := Cache(workspace).get(name)):
            with (
                contextlib.suppress(SkyiacError),
                Session(workspace, cluster, events.ignore, patience=watching.PATIENCE_SECONDS) as session,
            ):
                for_each(lambda node: session.link(node.rank).call("cut_off"), cluster.nodes)
        ending = "preempted" if job.lost_in and not job.outcome else "its managed job ended"
        spend = teardown.give_up(workspace, name, ending, self._reporter(job), is_abrupt=job.is_abrupt)
        self._unwanted.pop(job.id, None)
        return Released(spend)

    def _conclude(self, job: Record, order: Order, kept: OrderFolder, is_last: bool) -> Result:
        if not kept.path.exists():  # it was done, and the controller was killed before it had stored that
            return Done()
        if job.step == "notify":
            webhook.tell(kept.plan().webhook or "", listed(job, order, time.time()))
        elif is_last:
            with self._finishing:
                if (plan := kept.plan()).temporary:
                    # Another order's job may be between two clusters, when no stack says that it needs one.
                    shared = kept.temporary_of_others()
                    own = [bucket for bucket in plan.temporary if bucket not in shared]
                    buckets.delete_temporary(
                        kept.workspace(), own, f"managed job {job.id}", self._reporter(job)
                    )
                    kept.write_plan(plan._replace(temporary=()))
                kept.remove_files()
        return Done()

    def _reporter(self, job: Record) -> events.OnEvent:
        def report(event: events.Event) -> None:
            if isinstance(
                event, events.ChangeProgress
            ):  # an error here would signal the engine a second time
                if event.state != "started":
                    self.tell(
                        job, f"  {event.change.op} {event.change.type} {event.change.name}: {event.state}"
                    )
                return
            if isinstance(event, events.Notice | events.Working):
                self.tell(job, event.text)
            if job.step in ("provision", "submit") and self._unwanted.get(job.id) == job.attempt:
                raise _Interrupted

        return report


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
        token=f"{order.token}-{job.id}-{job.attempt}",
        buckets=wanted.uses(spec),
        variables=_variables(job, order),
    )
    assert queued, "every managed task has a `run`"
    return queued.id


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
