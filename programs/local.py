"""A cluster of nodes on this machine."""

from typing import Any

from .base import ClusterComponent


class Cluster(ClusterComponent):
    def add_node(self, rank: int) -> dict[str, Any]:
        return self.add_own_node("LocalNode", rank)
