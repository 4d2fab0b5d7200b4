"""The program under Pulumi's mocks. They are global to a process, so this is run as one of its own.

It reads a JSON list of `{name, spec, lookups}`, and prints the resources of each.
"""

import asyncio
import json
import sys
from importlib import import_module
from typing import Any

import pulumi

from skyiac.clouds import RENTED
from skyiac.core.assets import AssetSpec, is_asset_stack
from skyiac.core.model import ClusterSpec
from skyiac.core.pulumi_values import plain
from skyiac.core.volume_uses import named_attached, write_attached
from skyiac.core.workspace import PROJECT_NAME

from .assets import Asset
from .program import declare

_SECRET = "privateKey"


class Mocks(pulumi.runtime.Mocks):
    def __init__(self, spec: ClusterSpec | AssetSpec, lookups: dict[str, Any]) -> None:
        self.lookups = lookups
        self.attached = "" if isinstance(spec, AssetSpec) else write_attached(named_attached(spec.volumes))
        if isinstance(spec, AssetSpec):
            name = spec.program
        else:
            name = f".{RENTED[spec.cloud].package}" if spec.placement else ""
        module = import_module(name, __package__) if name else None
        # A program that reads a nested output has a function that gives names in place of its values.
        self.named_outputs: Any = getattr(module, "named_outputs", lambda token, name, inputs: {})
        self.resources: list[dict[str, Any]] = []

    def new_resource(self, args: pulumi.runtime.MockResourceArgs) -> tuple[str | None, dict[Any, Any]]:
        inputs = inputs_of(args)
        if args.custom:
            self.resources.append({"type": args.typ, "name": args.name, "inputs": inputs})
        kind = args.typ.rpartition(":")[2]
        made = {
            "Record": {"clusterId": "<cluster id>", "backendId": "<backend id>", "owner": "<owner>"},
            "AssetRecord": {"assetId": "<asset id>", "backendId": "<backend id>", "owner": "<owner>"},
            "SshKey": {"publicKey": "<the cluster's public key>", _SECRET: "[secret]"},
        }.get(kind, {})
        outputs = {
            "volumes": self.attached,
            "folder": f"<the folder of {args.name}>",
            "power": "running",
            "lookups": self.lookups,
            "privateIp": f"<private address of {args.name}>",
            "route": dict.fromkeys(("host", "port", "user"), ""),
            "internalIp": "",
            **inputs,
            **made,
            **self.named_outputs(args.typ, args.name, inputs),
        }
        return f"<id of {kind} {args.name}>", outputs

    def call(self, args: pulumi.runtime.MockCallArgs) -> tuple[dict[Any, Any], list[tuple[str, str]] | None]:
        raise NotImplementedError(f"programs look nothing up, and this one called {args.token}")


def inputs_of(args: pulumi.runtime.MockResourceArgs) -> dict[str, Any]:
    return dict(json.loads(json.dumps(plain(args.inputs), sort_keys=True)))


def run(
    name: str,
    spec: ClusterSpec | AssetSpec,
    mocks: Mocks,
    watch: pulumi.ResourceTransformation | None = None,
    record: dict[str, str] | None = None,
) -> None:
    """`watch` sees each resource's class and options, which the mocks are not given."""
    _ensure_event_loop()
    pulumi.runtime.set_mocks(mocks, PROJECT_NAME, name, preview=False)
    if watch:
        pulumi.runtime.register_stack_transformation(watch)
    if isinstance(spec, AssetSpec):
        pulumi.runtime.test(lambda: Asset(spec, record).facts)()
    else:
        pulumi.runtime.test(lambda: declare(name, spec, record).nodes)()


def _ensure_event_loop() -> None:
    """Pulumi's mocks expect one, and from 3.14 on Python makes none by itself."""
    try:
        asyncio.get_event_loop()
    except RuntimeError:
        asyncio.set_event_loop(asyncio.new_event_loop())


def resources_of(request: dict[str, Any]) -> list[dict[str, Any]]:
    data = request["spec"]
    spec = AssetSpec.from_data(data) if is_asset_stack(request["name"]) else ClusterSpec.from_data(data)
    mocks = Mocks(spec, request["lookups"])
    run(request["name"], spec, mocks, record=request.get("record"))
    return sorted(mocks.resources, key=lambda resource: (resource["type"], resource["name"]))


def main() -> None:
    json.dump([resources_of(request) for request in json.load(sys.stdin)], sys.stdout)


if __name__ == "__main__":
    main()
