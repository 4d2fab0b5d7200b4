"""A cluster of hosts leased from an SSH pool."""

from typing import Any

from .base import ClusterComponent


class Cluster(ClusterComponent):
    def add_node(self, rank: int) -> dict[str, Any]:
        return self.add_own_node(
            "PoolLease",
            rank,
            pool=self.spec.region,
            accelerators=[str(accelerator) for accelerator in self.spec.accelerators],
            privateKey=self.key.output("privateKey"),  # so that anyone with the state can release the host
        )
