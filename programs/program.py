"""From a stack's config to its resources."""

import importlib

import pulumi

from skyiac.clouds import get_cloud
from skyiac.core.errors import SkyiacError
from skyiac.core.model import ClusterSpec

from .base import ClusterComponent


def main() -> None:
    config = pulumi.Config("skyiac")
    try:
        spec = ClusterSpec.from_data(config.require_object("cluster"))
        module = importlib.import_module(f".{get_cloud(spec.cloud).name}", __package__)
    except SkyiacError as error:
        raise pulumi.RunError(f"{error.message} {error.hint}") from None
    # `record` is in no stack file. skyiac sets it for one update, to change the record's power, say.
    cluster: ClusterComponent = module.Cluster(pulumi.get_stack(), spec, record=config.get_object("record"))
    pulumi.export("nodes", cluster.nodes)
