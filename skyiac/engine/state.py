"""A stack's exported state, and the cluster that it describes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from skyiac.clouds import get_cloud
from skyiac.core.model import Cluster, ClusterSpec, ClusterStatus, Node, check_format
from skyiac.provider import record, ssh_key, values


@dataclass(frozen=True)
class Resource:
    urn: str
    type: str
    is_custom: bool
    is_incomplete: bool
    inputs: Mapping[str, Any] = field(repr=False)
    outputs: Mapping[str, Any] = field(repr=False)

    @property
    def name(self) -> str:
        return self.urn.rpartition("::")[2]


@dataclass(frozen=True)
class State:
    resources: tuple[Resource, ...] = ()
    pending_creates: tuple[Resource, ...] = ()
    is_interrupted: bool = False  # or is being updated right now
    secrets_settings: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_export(cls, export: Mapping[str, Any]) -> "State":
        deployment = export.get("deployment") or {}
        pending = deployment.get("pending_operations") or []
        provider = (deployment.get("secrets_providers") or {}).get("state") or {}
        names = {"salt": "encryptionsalt", "encryptedkey": "encryptedkey"}
        settings = {names[key]: value for key, value in provider.items() if key in names}
        if "encryptedkey" in settings:
            settings["secretsprovider"] = provider["url"]
        return cls(
            resources=tuple(map(_resource, deployment.get("resources") or [])),
            pending_creates=tuple(_resource(op["resource"]) for op in pending if op["type"] == "creating"),
            is_interrupted=bool(pending),
            secrets_settings=settings,
        )

    @property
    def real_resources(self) -> list[Resource]:
        """Those that exist somewhere, or may."""
        candidates = (*self.resources, *self.pending_creates)
        return [r for r in candidates if r.is_custom and not r.type.startswith("pulumi:")]

    def cluster(self, name: str) -> Cluster | None:
        """Taken from the resources, since outputs are stale after a refresh and absent after a failure."""
        facts = self._outputs(record.TOKEN)
        if not facts:
            return None
        check_format(f"The record of cluster {name}", facts[0].get("version"), record.FORMAT)
        spec = ClusterSpec.from_data(facts[0]["spec"])
        cloud = get_cloud(spec.cloud)
        found = map(cloud.read_node, self._outputs(cloud.node_type))
        nodes = tuple(sorted((node for node in found if node.power != "lost"), key=lambda node: node.rank))
        return Cluster(
            name=name,
            id=facts[0]["clusterId"],
            spec=spec,
            status=self._status(spec, nodes, facts[0]["power"]),
            owner=facts[0]["owner"],
            created_at=facts[0]["createdAt"],
            nodes=nodes,
            private_key=next((key["privateKey"] for key in self._outputs(ssh_key.TOKEN)), ""),
        )

    def _outputs(self, token: str) -> list[Mapping[str, Any]]:
        return [resource.outputs for resource in self.resources if resource.type == token]

    def _status(self, spec: ClusterSpec, nodes: tuple[Node, ...], wanted_power: str) -> ClusterStatus:
        unfinished = self.is_interrupted or any(resource.is_incomplete for resource in self.resources)
        if unfinished or [node.rank for node in nodes] != list(range(spec.num_nodes)):
            return "INIT"
        powers = {node.power for node in nodes}
        if powers == {"stopped"}:
            return "STOPPED"
        return "UP" if powers == {"running"} and wanted_power == "running" else "INIT"


def _resource(data: Mapping[str, Any]) -> Resource:
    return Resource(
        urn=data["urn"],
        type=data["type"],
        is_custom=data.get("custom", False),
        is_incomplete=bool(data.get("initErrors")),
        inputs=values.plain(data.get("inputs") or {}),
        outputs=values.plain(data.get("outputs") or {}),
    )
