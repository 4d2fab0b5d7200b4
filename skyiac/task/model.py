"""A task as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from skyiac.core.model import Accelerator


@dataclass(frozen=True)
class Resources:
    cloud: str | None = None
    region: str | None = None
    zone: str | None = None
    accelerators: tuple[Accelerator, ...] = ()  # any one of them will do
    cpus: float | None = None
    memory_gb: float | None = None
    memory_gb_per_cpu: float | None = None
    instance_type: str | None = None
    use_spot: bool = False
    disk_size_gb: float | None = None
    disk_tier: str | None = None
    image_id: str | None = None
    ports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str  # `~`, `~/...` or absolute


@dataclass(frozen=True)
class Task:
    name: str | None = None
    resources: Resources = Resources()
    num_nodes: int | None = None
    workdir: Path | None = None
    file_mounts: tuple[Mount, ...] = ()
    envs: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    setup: str | None = None
    run: str | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Overrides:
    """What the command line changes in a task. Values are text, as typed."""

    name: str | None = None
    num_nodes: str | None = None
    workdir: str | None = None
    resources: Mapping[str, str] = field(default_factory=dict)  # by the key's name in a task file
    envs: tuple[str, ...] = ()  # each `NAME=VALUE`, or `NAME` for its value in the environment
    env_files: tuple[str, ...] = ()
    secrets: tuple[str, ...] = field(default=(), repr=False)
    secret_files: tuple[str, ...] = ()
