"""`ssh`: pools of machines that the user already has. A pool is a region."""

from skyiac.clouds.base import OwnMachines
from skyiac.core.config import Config
from skyiac.core.errors import InputError
from skyiac.core.model import ClusterSpec
from skyiac.core.text import plural
from skyiac.task.model import Task

NO_HOST = "has no host to spare"


class SshPools(OwnMachines):
    name = "ssh"
    node_type = "skyiac:index:PoolLease"
    autodown_way = "release"
    down_deletes = (
        "the job logs, the files that skyiac sent, and ~/sky_workdir with all in it if skyiac made it"
    )

    def is_set_up(self, config: Config) -> bool:
        return bool(config.pools)

    def is_full(self, error: str) -> bool:
        """A host that is leased or out of reach may come back. One that is unfit will not."""
        return NO_HOST in error and ("leased to cluster" in error or "Cannot reach" in error)

    def readiness(self, config: Config) -> str:
        if not config.pools:
            raise InputError(
                "No SSH pool is set up.", f"List hosts under `ssh.pools.NAME.hosts` in {config.path}."
            )
        return ", ".join(f"{name} ({plural(len(hosts), 'host')})" for name, hosts in config.pools.items())

    def choose_region(self, wanted: str | None, config: Config) -> str | None:
        if wanted or len(config.pools) == 1:
            return wanted or next(iter(config.pools))
        self.readiness(config)
        raise InputError(
            f"There are several SSH pools: {', '.join(config.pools)}.", "Choose one with `--infra ssh/POOL`."
        )

    def check_capacity(self, spec: ClusterSpec, task: Task, config: Config) -> None:
        hosts = config.pool(spec.region or "")
        if spec.num_nodes > len(hosts):
            raise InputError(
                f"The task needs {spec.num_nodes} nodes, "
                f"and pool {spec.region} has {plural(len(hosts), 'host')}.",
                f"Pass a smaller --num-nodes, or add hosts in {config.path}.",
            )
