"""What the rest of skyiac may ask of a cloud."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from skyiac.core.config import Config
from skyiac.core.errors import InputError
from skyiac.core.model import ClusterSpec, Node, Route
from skyiac.task.model import Resources, Task


class ContainerHost(NamedTuple):
    """What running a `docker:` image may do to a node's machine."""

    may_install: bool  # Docker and the NVIDIA container toolkit, and with that to use sudo
    is_dedicated: bool  # nobody else depends on how its Docker is set up
    options: tuple[str, ...] = ()  # of `docker run`


class LoginScript(NamedTuple):
    script: str  # Python 3.8 with no packages, which prints USER:PASSWORD on a node
    arguments: tuple[str, ...]


class Cloud(ABC):
    name: str
    node_type: str  # the Pulumi type of a node
    down_deletes: str  # completes "This deletes ..."
    # The nodes are the user's own machine: nothing is written outside their folders.
    is_this_machine = False

    @abstractmethod
    def review(self, resources: Resources) -> list[str]:
        """Refuse what would give a wrong result here, and return warnings for what has no effect."""

    def container_host(self, spec: ClusterSpec) -> ContainerHost | None:
        """None if a node is itself a container of the task's image."""
        return ContainerHost(may_install=not self.is_this_machine, is_dedicated=bool(spec.placement))

    def why_no_fuse(self, spec: ClusterSpec) -> str | None:
        """If that is known before there is a node."""
        return None

    def registry_login(self, spec: ClusterSpec, registry: str) -> LoginScript | None:
        """How a node logs in with its own identity, if this is a registry of the cloud's."""
        return None

    def is_full(self, error: str) -> bool:
        """Whether a failed creation, where there is no other place to try, is worth repeating later."""
        return False

    def read_node(self, outputs: Mapping[str, Any]) -> Node:
        route = Route.from_data(outputs["route"])
        return Node(outputs["rank"], route, outputs["internalIp"], outputs["power"], outputs.get("machineId"))


class OwnMachines(Cloud):
    """Machines that the user already has. They cost nothing, and their hardware and system are given."""

    autodown_way: str  # how a node ends itself for good: one of the agent's ways

    @abstractmethod
    def is_set_up(self, config: Config) -> bool:
        """Whether a task that names no cloud may be put here."""

    @abstractmethod
    def readiness(self, config: Config) -> str:
        """What can be used here, in a few words. If nothing, an error that says what to do."""

    @abstractmethod
    def choose_region(self, wanted: str | None, config: Config) -> str | None: ...

    @abstractmethod
    def check_capacity(self, spec: ClusterSpec, task: Task, config: Config) -> None:
        """Refuse, before anything is created, what cannot be built."""

    def review(self, resources: Resources) -> list[str]:
        regions = [region for region, _ in resources.image_id.by_region] if resources.image_id else []
        has_machine_image = any(map(resources.image_in, ["", *regions]))
        if has_machine_image and not resources.docker_image_in(""):
            raise InputError(
                f"{self.name} uses machines as they are, and takes only a `docker:` image as `image_id`.",
                "Pass `--image-id none` to run the task without it.",
            )
        asked = {
            "zone": resources.zone,
            "instance_type": resources.instance_type,
            "use_spot": resources.use_spot,
            "disk_size": resources.disk_size,
            "disk_tier": resources.disk_tier,
            "network_tier": resources.network_tier,
            "local_disk": resources.local_disk,
            "accelerator_args": resources.accelerator_args,
            "labels": resources.labels,
        }
        ignored = [f"`{key}`" for key, value in asked.items() if value]
        ignored += ["the machine's image in `image_id`"] * has_machine_image
        warnings = (
            [f"{self.name} uses machines as they are, and ignores {', '.join(ignored)}."] if ignored else []
        )
        if resources.ports:
            warnings.append(f"{self.name} has no firewall of skyiac's, so `ports` opens and closes nothing.")
        return warnings
