"""Taking a cluster down. It leaves the list only when the state shows nothing left."""

import contextlib
import time

from skyiac.clouds import RENTED, get_cloud
from skyiac.clouds.rented import CloudError
from skyiac.cluster import accounts, buckets, ownership, spending
from skyiac.cluster.cache import Cache
from skyiac.cluster.records import may_exist, read_cluster, updating
from skyiac.core.errors import BusyError, ClusterNotFoundError, DeclinedError, EngineError, SkyiacError
from skyiac.core.events import Confirm, Notice, OnEvent, Working
from skyiac.core.model import NO_HOOKS, Cluster
from skyiac.core.text import listing
from skyiac.core.workspace import Workspace
from skyiac.engine.stack import Stack, open_stack
from skyiac.engine.state import State


def take_down(
    workspace: Workspace, name: str, purge: bool, runs_hooks: bool, confirm: Confirm | None, on_event: OnEvent
) -> None:
    cache = Cache(workspace)
    if not may_exist(workspace, name):
        raise ClusterNotFoundError(name)
    with cache.lock(name), open_stack(workspace, name, on_event) as stack:
        listed = cache.get(name, with_key=False)
        cluster = read_cluster(workspace, stack)
        if cluster:
            deletes = get_cloud(cluster.spec.cloud).down_deletes
            ownership.refuse_if_moving(cluster)
            if cluster.writes_to_buckets:
                _warn_of_stopped_nodes(_as_it_is_now(workspace, stack, cluster), on_event)
            confirm = ownership.asking_by_name(workspace, cluster, confirm, on_event)
            question = f"Take down {name}? This ends its jobs and deletes {deletes}."
            if confirm and not confirm(question + buckets.loss_in_words(cluster)):
                raise DeclinedError
            destroy(workspace, stack, cluster, on_event, purge=purge, runs_hooks=runs_hooks)
        elif stack.state is not None:
            _remove_stack_without_record(stack)
        elif not listed:
            raise ClusterNotFoundError(name)


def give_up(workspace: Workspace, name: str, ending: str, on_event: OnEvent, *, is_abrupt: bool) -> float:
    """For a controller: the cluster goes if there is one, and its buckets stay. Returns what it has cost."""
    with Cache(workspace).lock(name), open_stack(workspace, name, on_event) as stack:
        cluster = read_cluster(workspace, stack)
        if cluster is None:
            if stack.state is not None:
                _remove_stack_without_record(stack)
            return 0
        ownership.refuse_if_moving(cluster)
        metered = _as_it_is_now(workspace, stack, cluster) if cluster.spec.placement else cluster
        destroy(
            *(workspace, stack, cluster, on_event),
            ending=ending,
            runs_hooks=not is_abrupt,
            flushes=not is_abrupt,
            keeps_buckets=True,
        )
        return metered.spend_by(time.time())


def destroy(
    workspace: Workspace,
    stack: Stack,
    cluster: Cluster,
    on_event: OnEvent,
    *,
    purge: bool = False,
    ending: str = "taken down",
    runs_hooks: bool = True,
    flushes: bool = True,
    keeps_buckets: bool = False,  # also those with `persistent: false`, for the cluster that takes its place
) -> None:
    if runs_hooks and cluster.hooks != NO_HOOKS:
        from skyiac.cluster import hooks

        hooks.run(workspace, _as_it_is_now(workspace, stack, cluster), "down", on_event)
    if flushes and (cluster.buckets or cluster.spec.volumes):
        from skyiac.cluster import mounting

        mounting.flush(workspace, _as_it_is_now(workspace, stack, cluster), "down", on_event)
    on_event(Working(f"Taking down {cluster.name}"))
    with updating(workspace, stack, cluster):
        failure: SkyiacError | None = None
        try:
            if cluster.spec.placement:
                _prepare_rented(workspace, stack, cluster, ending, on_event)
            stack.destroy()
        except BusyError:
            raise
        except SkyiacError as error:
            failure = error
        state = stack.read()
        if state and (failure or state.real_resources):
            left = _what_is_left(state, state.cluster(cluster.name) or cluster)
            cause = failure or SkyiacError("Resources are still in the state.")
            if not purge:
                raise EngineError(
                    f"{cluster.name} is not down, and stays listed: {left}.\n{cause.message}",
                    f"{cause.hint} `skyiac down {cluster.name} --purge` forgets it anyway.".strip(),
                ) from failure
            finds = " `skyiac leaks` finds it." * bool(cluster.spec.placement)
            text = f"{cause.message}\n{cluster.name} is forgotten, not removed: {left}.{finds}"
            on_event(Notice(text, is_warning=True))
        if state:
            stack.remove(force=purge)
        Cache(workspace).forget(cluster.name)
    if not keeps_buckets:
        buckets.release(workspace, cluster, on_event)


def _as_it_is_now(workspace: Workspace, stack: Stack, cluster: Cluster) -> Cluster:
    with contextlib.suppress(SkyiacError):
        return accounts.as_it_is_now(workspace, stack.state or State(), cluster)
    return cluster


def _warn_of_stopped_nodes(cluster: Cluster, on_event: OnEvent) -> None:
    if any(node.power == "stopped" for node in cluster.nodes):
        text = (
            f"A stopped node cannot be asked for writes that its buckets did not take. If {cluster.name} "
            f"has any, they go with it, unless `skyiac start {cluster.name}` uploads them first."
        )
        on_event(Notice(text, is_warning=True))


def _prepare_rented(
    workspace: Workspace, stack: Stack, cluster: Cluster, ending: str, on_event: OnEvent
) -> None:
    if unseen := accounts.unseen_machine(workspace, stack, cluster):
        raise SkyiacError(unseen, "Try again in a minute.")
    # First, since a leftover machine would keep its firewall and network from being deleted.
    # If this fails, the machines still go, and the record's deletion searches again.
    with contextlib.suppress(CloudError):
        accounts.sweep(workspace, stack, cluster, on_event)
        cluster = accounts.as_it_is_now(workspace, stack.state or State(), cluster)
    if cluster.hourly_cost or cluster.spend:
        try:
            spending.record_end(workspace, cluster, ending, on_event)
        except SkyiacError as error:  # no reason to leave the machines running
            on_event(Notice(f"What {cluster.name} has cost could not be recorded. {error.message}", True))
    living = {node.machine_id for node in cluster.nodes}
    machines = (stack.state or State()).machine_ids(cluster.spec)
    if RENTED[cluster.spec.cloud].cannot_delete_what_is_gone and not living.issuperset(machines):
        with contextlib.suppress(EngineError):  # the others must still go
            stack.refresh()


def _what_is_left(state: State, cluster: Cluster) -> str:
    if not cluster.spec.placement:
        hosts = [node.route.address for node in cluster.nodes]
        return f"something is left on {', '.join(hosts)}" if hosts else "something is left"
    where = f"in {cluster.spec.infra}"
    if machines := state.machine_ids(cluster.spec):
        return f"{listing(machines)} {where} may still cost ${cluster.hourly_cost:.2f} an hour"
    if cluster.hourly_cost:
        return f"a machine that was being made {where} may cost ${cluster.hourly_cost:.2f} an hour"
    kinds = sorted(
        {r.type.rpartition(":")[2] for r in state.real_resources if not r.type.startswith("skyiac:")}
    )
    return (
        f"no machine is left {where}, only {listing(kinds)}"
        if kinds
        else f"its state has nothing {where} any more, but the last search there did not come out clear"
    )


def _remove_stack_without_record(stack: Stack) -> None:
    """It was emptied by `pulumi destroy`, or its `up` was killed before the record was written."""
    if stack.state and any(not r.type.startswith("skyiac:") for r in stack.state.real_resources):
        raise SkyiacError(f"Stack {stack.name} was not made by skyiac.", "Remove it with `pulumi destroy`.")
    stack.destroy()
    stack.remove()
