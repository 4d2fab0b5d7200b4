"""What a change to a volume is, in words, and whether it can be made. Nothing here has an effect."""

from collections.abc import Sequence

from skyiac.clouds.market import HOURS_A_MONTH
from skyiac.clouds.volumes import volumes_on
from skyiac.core.difference import Difference
from skyiac.core.errors import InputError
from skyiac.core.text import listing
from skyiac.core.volumes import IN_USE, VolumeSpec

_FIXED = ("cloud", "region", "zone", "existing", "access_mode", "storage_class", "namespace")


def describe(spec: VolumeSpec) -> str:
    kind = volumes_on(spec.cloud).type
    if spec.existing:
        return f"the existing {kind} {spec.existing} on {spec.infra}"
    disk = f" ({', '.join(filter(None, (spec.tier, spec.disk_type)))})" * bool(spec.disk_type)
    return f"{f'{spec.size_gb} GB ' * bool(spec.size_gb)}{kind}{disk} on {spec.infra}"


def describe_with_cost(spec: VolumeSpec) -> str:
    return describe(spec) + f", ${spec.hourly_cost * HOURS_A_MONTH:,.2f} a month" * bool(spec.hourly_cost)


def differences(before: VolumeSpec | None, after: VolumeSpec) -> tuple[Difference, ...]:
    old, new = _facts(before) if before else {}, _facts(after)
    changed = (what for what in new if old.get(what, "") != new[what])
    return tuple(Difference(what, old.get(what) or None, new[what] or None) for what in changed)


def require_harmless(before: VolumeSpec, after: VolumeSpec) -> None:
    """No consent makes skyiac replace a volume."""
    name = before.name
    keys = (*_FIXED, *volumes_on(before.cloud).fixed_keys)
    fixed = [key.replace("_", " ") for key in keys if getattr(before, key) != getattr(after, key)]
    hint = "Leave it as it is, or make a volume of another name and copy the data."
    if fixed:
        what = listing(["`use_existing`" if word == "existing" else word for word in fixed])
        raise InputError(
            f"{name} is {describe(before)}. Changing its {what} would take another volume, without the data.",
            hint,
        )
    if after.size_gb < before.size_gb:
        raise InputError(
            f"{name} has {before.size_gb} GB, and shrinking it to {after.size_gb} would lose data.", hint
        )


def loss(spec: VolumeSpec) -> str:
    if spec.existing:
        return f"skyiac forgets the volume {spec.name}. {spec.existing} itself stays, with its data."
    return f"Deleting the volume {spec.name} loses all data on it: {describe(spec)}."


def in_use(name: str, holders: Sequence[object]) -> str:
    return f"The volume {name} {IN_USE} {listing(list(dict.fromkeys(map(str, holders))))}."


def _facts(spec: VolumeSpec) -> dict[str, str]:
    iops = f", {spec.iops} IOPS" * bool(spec.iops) + f", {spec.vpus} VPU" * bool(spec.vpus)
    return {
        "place": spec.infra,
        "existing": spec.existing,
        "size": f"{spec.size_gb} GB" * bool(spec.size_gb),
        "disk": f"{spec.tier} ({spec.disk_type}{iops})".strip() if spec.disk_type else spec.tier,
        "access mode": spec.access_mode,
        "storage class": spec.storage_class,
        "namespace": spec.namespace,
        "labels": ", ".join(spec.labels),
    }
