"""A volume as plain data: what was asked for, what its stack knows, and what its cloud says."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from skyiac.core.assets import Asset, AssetSpec, stack_name
from skyiac.core.errors import InputError
from skyiac.core.text import shorten

IN_USE = "is in use by"  # of an error that waiting may undo
ONE_WRITER = "ReadWriteOnce"
SHARED_MODES = ("ReadWriteMany", "ReadOnlyMany")
ACCESS_MODES = (ONE_WRITER, "ReadWriteOncePod", *SHARED_MODES)
NAME_PATTERN = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,54}[A-Za-z0-9])?"
NAME_RULE = "up to 56 letters, digits, `-`, `_` and `.`, with a letter or digit at each end"


def check_volume_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(f"`{shorten(name)}` is not a valid name for a volume.", f"Use {NAME_RULE}.")
    return name


class VolumeSpec(NamedTuple):
    name: str
    cloud: str
    region: str = ""
    zone: str = ""
    size_gb: int = 0
    tier: str = ""
    disk_type: str = ""
    iops: int = 0
    throughput: int = 0
    vpus: int = 0
    labels: tuple[str, ...] = ()  # each `KEY=VALUE`
    existing: str = ""  # the cloud's name for one that skyiac did not make, and never deletes
    access_mode: str = ""
    storage_class: str = ""
    namespace: str = ""
    hourly_cost: float = 0

    @property
    def infra(self) -> str:
        return "/".join(filter(None, (self.cloud, self.region, self.zone)))

    @property
    def stack_name(self) -> str:
        return stack_name("volume", self.name)

    def asks_the_same_as(self, other: "VolumeSpec") -> bool:
        """A colleague's config may have another discount."""
        return self._replace(hourly_cost=0) == other._replace(hourly_cost=0)

    def to_asset(self) -> AssetSpec:
        own = {
            key: list(value) if isinstance(value, tuple) else value for key, value in self._asdict().items()
        }
        return AssetSpec("volume", self.name, self.cloud, {key: value for key, value in own.items() if value})

    @classmethod
    def from_details(cls, details: Mapping[str, Any]) -> "VolumeSpec":
        return cls(**{**details, "labels": tuple(details.get("labels", ()))})


@dataclass(frozen=True)
class Volume:
    """With nothing but its spec, it is one that a file declares."""

    spec: VolumeSpec  # as it was last made, whatever has been asked for since
    asset_id: str = ""
    id: str = ""  # the cloud's. Until it has one, it cannot have been attached, and holds no data
    lookups: Mapping[str, Any] = field(default_factory=dict)
    owner: str = ""
    created_at: float = 0
    is_behind: bool = False  # its last change failed
    applied_by: str = ""  # the id of the project whose `apply` owns it

    @classmethod
    def of(cls, asset: Asset) -> "Volume":
        asked, facts, record = asset.spec.details, asset.facts or {}, asset.record
        made = facts.get("made", asked)
        return cls(
            *(VolumeSpec.from_details(made), asset.id, facts.get("id", ""), record["lookups"]),
            *(asset.owner, asset.created_at, made != asked, record.get("appliedBy", "")),
        )

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def region(self) -> str:
        return str(self.lookups.get("region", self.spec.region))

    @property
    def infra(self) -> str:
        return self.spec._replace(region=self.region).infra

    @property
    def disk_type(self) -> str:
        return str(self.lookups.get("diskType", self.spec.disk_type))

    @property
    def is_shared(self) -> bool:
        return self.lookups.get("accessMode", self.spec.access_mode) in SHARED_MODES


class Holder(NamedTuple):
    """A machine that has a volume."""

    machine: str
    cluster: str = ""  # if it is a node of skyiac's, in whichever backend
    cluster_id: str = ""

    def __str__(self) -> str:
        return self.cluster or self.machine


class Sighting(NamedTuple):
    """What the cloud says of a volume now."""

    holders: tuple[Holder, ...] = ()
    size_gb: int = 0
    fault: str = ""  # why it cannot be used
