"""One task on several candidates. Each is a managed job, so its cluster goes when it ends."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from skyiac.api import jobs
from skyiac.core.errors import InputError
from skyiac.core.events import Confirm, OnEvent, ignore
from skyiac.core.text import shorten, suggest
from skyiac.core.workspace import Workspace
from skyiac.jobs.model import ManagedJob
from skyiac.task.model import Pipeline, Resources, Task


class Outcome(NamedTuple):
    """Money is in US dollars. What is per step is None unless the task reports steps."""

    candidate: str
    job: int
    status: str
    machines: str | None
    hourly_cost: float | None
    total_seconds: float | None  # from the launch, with the wait for the cluster and its setup
    run_seconds: float
    cost: float
    steps: int | None
    seconds_per_step: float | None
    cost_per_step: float | None
    projected_seconds: float | None  # of all steps, if the task says how many there are
    projected_cost: float | None


def launch(
    workspace: Workspace,
    name: str,
    variants: Sequence[Pipeline],
    *,
    confirm: Confirm | None = None,
    on_event: OnEvent = ignore,
) -> list[int]:
    """Each alternative of each variant is a candidate. Returns their jobs' ids."""
    from skyiac.jobs.ordering import Orderer, Wish

    if not name.strip():
        raise InputError("A benchmark needs a name.", "Pass -b NAME.")
    if any(len(variant.tasks) > 1 for variant in variants):
        raise InputError("A benchmark runs one task, and this is a pipeline.", "Split the file.")
    tasks = [one for variant in variants for one in _candidates(variant.tasks[0])]
    if len(tasks) < 2:
        hint = "List them under `resources.any_of`, or repeat a flag's values, as in `--gpus L4,A100`."
        raise InputError("A benchmark needs two candidates or more.", hint)
    if any(
        job.bench == name and job.ended_at is None for job in jobs.queue(workspace, finished=0, refresh=True)
    ):
        raise InputError(
            f"The benchmark {shorten(name)} is still running.", "Choose another name, or end it first."
        )
    labels = _labels([task.resources[0] for task in tasks])
    wishes = [
        Wish(Pipeline((replace(task, name=task.name or name),)), bench=name, candidate=label)
        for task, label in zip(tasks, labels, strict=True)
    ]
    return Orderer(workspace, confirm, on_event).place(wishes)


def show(
    workspace: Workspace, name: str, *, refresh: bool = False, on_event: OnEvent = ignore
) -> list[Outcome]:
    """Of the last launch with that name."""
    return list(map(_outcome, _jobs_of(workspace, name, refresh, on_event)))


def down(
    workspace: Workspace, name: str, *, confirm: Confirm | None = None, on_event: OnEvent = ignore
) -> list[ManagedJob]:
    """Cancel the candidates that still run. What they have measured stays."""
    ids = [job.id for job in _jobs_of(workspace, name, False, on_event)]
    return jobs.cancel(workspace, ids, confirm=confirm, on_event=on_event)


def _jobs_of(workspace: Workspace, name: str, refresh: bool, on_event: OnEvent) -> list[ManagedJob]:
    every = jobs.queue(workspace, refresh=refresh, on_event=on_event)
    if not (own := [job for job in every if job.bench == name]):
        close = suggest(name, {job.bench for job in every if job.bench})
        raise InputError(
            f"There is no benchmark named {shorten(name)}{close}", "`skyiac bench launch` starts one."
        )
    return [job for job in own if job.submitted_at == own[-1].submitted_at]


def _candidates(task: Task) -> list[Task]:
    each = [
        replace(wanted, accelerators=(accelerator,) if accelerator else (), accelerators_are_ordered=False)
        for wanted in task.resources
        for accelerator in wanted.accelerators or [None]
    ]
    return [replace(task, resources=(wanted,), resources_are_ordered=False) for wanted in each]


def _labels(candidates: Sequence[Resources]) -> list[str]:
    """What tells each from the others."""

    def parts(one: Resources) -> list[str]:
        sizes = {"cpus": one.cpus, "memory": one.memory, "disk_tier": one.disk_tier}
        return [
            "/".join(filter(None, (one.cloud, one.region, one.zone))),
            *(one.instance_type or "", "".join(map(str, one.accelerators))),
            *(f"{key}={value}" * bool(value) for key, value in sizes.items()),
            "spot" if one.use_spot else "on-demand",
        ]

    columns = [column for column in zip(*map(parts, candidates), strict=True) if len(set(column)) > 1]
    labels = [" ".join(filter(None, (column[n] for column in columns))) for n in range(len(candidates))]
    return [
        label if label and labels.count(label) == 1 else f"{label} #{n}".strip()
        for n, label in enumerate(labels, 1)
    ]


def _outcome(job: ManagedJob) -> Outcome:
    hourly, pace = job.hourly_cost if job.machines else None, job.seconds_per_step
    step_cost = pace * hourly / 3600 if pace is not None and hourly is not None else None
    total = job.total_steps
    return Outcome(
        *(job.candidate or "", job.id, job.status, job.machines, hourly),
        total_seconds=job.ended_at and job.ended_at - job.submitted_at,
        run_seconds=job.run_seconds,
        cost=job.cost,
        steps=job.steps,
        seconds_per_step=pace,
        cost_per_step=step_cost,
        projected_seconds=pace * total if pace is not None and total else None,
        projected_cost=step_cost * total if step_cost is not None and total else None,
    )
