"""A cluster's job queue, through rank 0."""

import contextlib
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace

from skyiac.agent import wire
from skyiac.cluster import containers, demands, ray, staging
from skyiac.cluster.session import ENDING_HINT, Session
from skyiac.core.buckets import BucketUse
from skyiac.core.errors import AgentError, InputError, JobNotFoundError, NodeError, SkyiacError
from skyiac.core.events import JobAccepted, JobOutput, Notice, OnEvent
from skyiac.core.model import Cluster, Job
from skyiac.core.parallel import for_each
from skyiac.core.text import plural, shorten
from skyiac.core.workspace import Workspace
from skyiac.task.model import GitSource, Task

_MOST_JOBS_LISTED = 10
_HINTS = {
    "ending": ENDING_HINT,
    "peer": "Let the nodes reach each other over TCP. In an SSH pool, `internal_ip` sets a host's address.",
    "system": "Check the node's free space, then try again.",
    "version": "Upgrade skyiac.",
}


def submit(
    session: Session,
    task: Task,
    *,
    is_launch: bool,
    token: str | None = None,
    buckets: Sequence[BucketUse] = (),
    mounts: Sequence[wire.Message] | None = None,
    variables: Mapping[str, str] = {},
) -> Job | None:
    """Send the files and queue the job. None if the task has no script.

    A launch sets up every node. `run` is on as many as the task asks for, by default one, and since the
    scheduler chooses which, all get the files.
    All submissions with one `token` make one job.
    `mounts` are the others than buckets, each with a `kind`, `target` and `source` (agent/storage/kept.py).
    They take the place of those that the nodes keep, which None leaves as they are.
    `variables` are skyiac's own, without their prefix, and win over the scheduler's.
    """
    cluster, run_on = session.cluster, (task.num_nodes or 1) * session.cluster.spec.hosts
    if run_on > len(cluster.nodes):
        raise InputError(
            f"The task needs {run_on} nodes, and {cluster.name} has {plural(len(cluster.nodes), 'node')}.",
            "Pass a smaller --num-nodes, or add nodes with `skyiac up`.",
        )
    session.link(0)
    if cluster.attached:
        from skyiac.cluster import volume_mounts

        mounts = volume_mounts.for_job(session, is_launch=is_launch)
    storage: wire.Message = {}
    if buckets or mounts or task.remote_mounts or isinstance(task.workdir, GitSource) or session.mounts:
        from skyiac.cluster import mounting

        storage = mounting.order(session, task, buckets, mounts, is_launch=is_launch)
        make_way = functools.partial(mounting.make_way, session, task, storage)
        task = replace(task, setup=task.setup or ":") if storage and is_launch else task
    task = containers.adapted(ray.wrapped(task, cluster.private_key), cluster, is_launch=is_launch)
    ranks = _reachable(session, len(cluster.nodes) if is_launch else run_on)
    scripts = {"setup": (task.setup if is_launch else None, len(ranks)), "run": (task.run, run_on)}
    phases = {phase: {"script": text, "num_nodes": count} for phase, (text, count) in scripts.items() if text}
    for phase, keys in phases.items():
        keys.update(containers.step_keys(task, cluster.spec, session.workspace.config, phase))
    if storage and phases:
        next(iter(phases.values()))["storage"] = storage
    with _explained(session):
        needs = demands.of(session, task, ranks, run_on, is_launch=is_launch)
        if storage:
            make_way(ranks)
        staging.send_files(session, task, ranks)
        if not phases:
            return None
        plan = {
            **needs,
            "phases": phases,
            "env": {**task.envs, **task.secrets, **ray.variables(task, cluster.spec, needs)},
            "variables": dict(variables),
            "peers": _introduce_nodes(session, ranks),
            "node_ips": [node.internal_ip for node in cluster.nodes],
            "user": session.workspace.user,
            "cluster_info": {
                "cluster_name": cluster.name,
                "cloud": cluster.spec.cloud,
                "region": cluster.spec.region,
                "zone": (cluster.spec.placement.zone or None) if cluster.spec.placement else None,
            },
        }
        token = token or os.urandom(16).hex()
        reply = session.with_head(lambda head: head.call("submit", token=token, name=task.name, plan=plan))
    session.on_event(JobAccepted(cluster.name, reply["job"]["id"], reply["job"]["waits_for"]))
    return _job(reply["job"])


def scripts_of(task: Task) -> str:
    """A digest, by which a record says what its cluster was brought up with."""
    scripts = (task.setup, task.run, *([task.engine] if task.engine else []))
    return hashlib.sha256(repr(scripts).encode()).hexdigest()


def list_jobs(session: Session, *, unfinished: bool) -> list[Job]:
    found: list[Job] = []

    def request() -> wire.Message:
        return wire.request("jobs", unfinished=unfinished, after=found[-1].id if found else 0)

    def on_frame(frame: wire.Message, data: bytes) -> None:
        found.extend(map(_job, frame["jobs"]))

    with _explained(session):
        session.with_head(lambda head: head.stream(request, on_frame))
    return found


def is_idle(workspace: Workspace, cluster: Cluster) -> bool:
    """False unless node 0 says so. The disks of a stopped cluster may hold writes that are yet to go up."""
    if cluster.status == "UP":
        with contextlib.suppress(SkyiacError), Session(workspace, cluster, lambda event: None) as session:
            return not list_jobs(session, unfinished=True)
    return False


def tell_what_a_stop_ends(workspace: Workspace, cluster: Cluster, on_event: OnEvent) -> None:
    if not any(node.rank == 0 and node.power == "running" for node in cluster.nodes):
        return
    try:
        with Session(workspace, cluster, on_event) as session:
            found = list_jobs(session, unfinished=True)
    except SkyiacError as error:
        on_event(Notice(f"The jobs of {cluster.name} could not be listed. {error.message}", is_warning=True))
        return
    if found:
        lines = [
            f"  job {job.id}{f' ({shorten(job.name)})' if job.name else ''}: {job.status}" for job in found
        ]
        if len(lines) > _MOST_JOBS_LISTED + 1:
            lines[_MOST_JOBS_LISTED:] = [f"  and {len(lines) - _MOST_JOBS_LISTED} more"]
        heading = (
            f"Stopping {cluster.name} ends {plural(len(found), 'job')}, which `start` does not run again:"
        )
        on_event(Notice("\n".join([heading, *lines])))


def get(session: Session, job_id: int | None) -> Job:
    return _job(_call(session, "job", id=job_id)["job"])


def with_token(session: Session, token: str) -> Job | None:
    found = _call(session, "job_with_token", token=token)["job"]
    return _job(found) if found else None


def cancel(session: Session, job_ids: Sequence[int]) -> list[Job]:
    return [_job(job) for job in _call(session, "cancel", ids=list(job_ids))["jobs"]]


def stream_log(
    session: Session,
    job_id: int | None,
    *,
    follow: bool,
    tail: int = 0,
    rank: int | None = None,
    on_output: Callable[[JobOutput], None] | None = None,
    after: Mapping[int, int] = {},
) -> Job:
    """Report a job's output, by default as events. After a lost connection it goes on from the same byte.

    `after` has, for every rank, the bytes that the caller has already.
    """
    offsets = dict(after)

    def on_frame(frame: wire.Message, data: bytes) -> None:
        nonlocal job_id
        if "job" in frame:
            job_id = frame["job"]["id"]
            offsets.update(frame["offsets"])
        else:
            offsets[frame["rank"]] = frame["offset"]
            (on_output or session.on_event)(JobOutput(frame["rank"], len(offsets), data))

    def request() -> wire.Message:
        return wire.request(
            "logs", id=job_id, follow=follow, tail=tail, rank=rank, offsets=[*offsets.items()]
        )

    with _explained(session):
        return _job(session.with_head(lambda head: head.stream(request, on_frame))["job"])


def _reachable(session: Session, needed: int) -> list[int]:
    """The nodes on which a job may run. It can do without those after the first `needed`."""

    def answers(rank: int) -> bool:
        try:
            session.link(rank)
        except NodeError as error:
            if rank < needed:
                raise
            session.on_event(Notice(f"The job will not use node {rank}. {error.message}", is_warning=True))
            return False
        return True

    ranks = [node.rank for node in session.cluster.nodes]
    return list(itertools.compress(ranks, for_each(answers, ranks)))


def _introduce_nodes(session: Session, ranks: Sequence[int]) -> list[wire.Message | None]:
    """Have these workers listen for rank 0. Returns where, for each worker of the cluster."""
    if len(ranks) == 1:
        return []
    from skyiac.remote.keys import peer_certificate

    certificate = peer_certificate(session.cluster.private_key)

    def join(rank: int) -> wire.Message:
        address = session.cluster.nodes[rank].internal_ip if rank else None
        return session.link(rank).call("join", certificate=certificate, listen_on=address)

    joined = dict(zip(ranks, for_each(join, ranks), strict=True))
    return [joined.get(rank) for rank in range(1, len(session.cluster.nodes))]


def _call(session: Session, op: str, **arguments: object) -> wire.Message:
    with _explained(session):
        return session.with_head(lambda head: head.call(op, **arguments))


def _job(message: wire.Message) -> Job:
    return Job(**{field.name: message[field.name] for field in fields(Job) if field.name in message})


@contextlib.contextmanager
def _explained(session: Session) -> Iterator[None]:
    name = session.cluster.name
    try:
        yield
    except AgentError as error:
        if error.code == "no_job":
            raise JobNotFoundError(f"{name} {error}.", f"`skyiac queue {name}` lists its jobs.") from error
        if error.code == "no_rank":
            raise InputError(f"On {name}, {error}.", "Pass another --rank, or none for all.") from error
        if error.code == "stopped":
            raise SkyiacError(f"{name} was stopped.", f"Start it with `skyiac start {name}`.") from error
        raise SkyiacError(f"{name}: {error}.", _HINTS.get(error.code, "Try again.")) from error
