"""What a user must know before paying for a cluster. It is said with or without -y."""

from collections.abc import Iterator
from dataclasses import replace

from skyiac.changes.policy_ports import has_public_ssh, live_exposure
from skyiac.clouds import RENTED
from skyiac.clouds.live import LiveCloud
from skyiac.core.events import Event, Notice, OnEvent
from skyiac.core.files import write_private
from skyiac.core.model import ClusterSpec
from skyiac.core.text import listing, plural
from skyiac.core.workspace import Workspace


def report(
    workspace: Workspace, spec: ClusterSpec, dryrun: bool, on_event: OnEvent, *, with_prices: bool = True
) -> None:
    if not spec.placement:
        return
    first, *fallbacks = spec.placements
    priced = [
        placement for placement in spec.placements if not isinstance(RENTED[placement.cloud], LiveCloud)
    ]
    if with_prices and first in priced[:1]:
        parts = first.hourly_compute, first.hourly_disk, first.hourly_address
        compute, disk, address = (f"${cost * spec.num_nodes:.3f}" for cost in parts)
        disks = f"{first.disk_size} GB {first.disk_type}" if first.disk_size else "their disks"
        text = f"An hour costs {compute} for the machines, {disk} for {disks} and {address} for addresses."
        on_event(Notice(text))
    if with_prices and fallbacks:
        regions = plural(len({placement[:2] for placement in fallbacks}), "region")
        most = max(placement.hourly_cost for placement in fallbacks) * spec.num_nodes
        others = plural(len(fallbacks), "other placement")
        on_event(Notice(f"If that cannot be had: {others} in {regions}, at up to ${most:.2f} an hour."))
    for text, is_warning in dict.fromkeys(_exposures(spec)):
        on_event(Notice(text, is_warning))
    if priced:
        _report_ports(replace(spec, cloud=priced[0].cloud, placements=tuple(priced)), on_event)
    told = workspace.clusters_folder / ".told-of-state"
    if workspace.backend_folder == workspace.home / "state" and not told.exists():
        text = (
            f"The state is in {workspace.backend_folder}, so only this machine can take the cluster down. "
            "To share it, set `state.backend` in the config to a bucket or to Pulumi Cloud before "
            "you create one."
        )
        on_event(Notice(text, is_warning=True))
        if not dryrun:
            write_private(told, "")


def warnings_of_exposure(spec: ClusterSpec) -> list[str]:
    """Of a spec with one placement."""
    found: list[Event] = [Notice(*exposure) for exposure in _exposures(spec)]
    if spec.placement and not found:
        _report_ports(spec, found.append)
    return [notice.text for notice in found if isinstance(notice, Notice) and notice.is_warning]


def _exposures(spec: ClusterSpec) -> Iterator[tuple[str, bool]]:
    is_mixed = any(placement.cloud != spec.cloud for placement in spec.placements)
    for placement in spec.placements:
        if isinstance(cloud := RENTED[placement.cloud], LiveCloud):
            text, is_warning = live_exposure(cloud, spec.narrowed(placement.key))
            yield f"On {cloud.name}: " * is_mixed + text, is_warning


def _report_ports(spec: ClusterSpec, on_event: OnEvent) -> None:
    ports = listing(list(dict.fromkeys(["22", *(port for p in spec.placements for port in p.ports)])))
    is_public = any(has_public_ssh(spec.narrowed(placement.key)) for placement in spec.placements)
    if spec.allow_from:
        on_event(Notice(f"Open to {listing(spec.allow_from)}: TCP {ports}."))
    elif not is_public:
        on_event(Notice(f"Open to all that can reach the private network: TCP {ports}."))
    if is_public:
        text = f"Open to the whole internet: TCP {ports}. `network.allow_from` in the config narrows that."
        on_event(Notice(text, is_warning=True))
