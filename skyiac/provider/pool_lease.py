"""One host of an SSH pool, leased to one node. `skyiac.agent.lease` is the half that runs on the host."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from skyiac.agent import layout, wire
from skyiac.clouds.ssh import NO_HOST
from skyiac.core.config import PoolHost, load_config
from skyiac.core.errors import AgentError, NodeError, SkyiacError, UnreachableError
from skyiac.core.model import Accelerator, Route
from skyiac.provider.resource import PartlyCreatedError, Properties, ResourceType
from skyiac.provider.retired_key import confirm_refused

if TYPE_CHECKING:
    from skyiac.remote.connection import Connection


class PoolLease(ResourceType):
    token = "skyiac:index:PoolLease"
    secret_keys = ("privateKey", "nextPrivateKey")
    replaced_by = ("clusterId", "rank", "pool")

    def identify(self, outputs: Properties) -> str:
        return layout.node_id(outputs["clusterId"], outputs["rank"])

    def create(self, inputs: Properties) -> Properties:
        hosts = load_config(self.home).pool(inputs["pool"])
        start = inputs["rank"] % len(hosts)  # ranks are created at once, so each starts at a host of its own
        failures: list[SkyiacError] = []
        for host in (*hosts[start:], *hosts[:start]):
            try:
                with self._first_contact(host) as connection:
                    return _take_first(connection, host, inputs)
            except PartlyCreatedError:
                raise
            except AgentError as error:
                failures.append(
                    SkyiacError(
                        f"{host.host} is {error}." if error.code == "taken" else f"{host.host}: {error}."
                    )
                )
            except SkyiacError as error:
                failures.append(error)
        reasons = "".join(f"\n  {failure.message}" for failure in sorted(failures, key=str))
        hint = next((f.hint for f in failures if f.hint), "Take a cluster down, or add hosts to the pool.")
        raise SkyiacError(f"Pool {inputs['pool']} {NO_HOST}:{reasons}", hint)

    def read(self, outputs: Properties) -> Properties:
        with _reconnect(outputs) as connection:
            lease = _ask(connection, "inspect", outputs)
        return {
            **outputs,
            "power": "lost" if not lease["held"] else "stopped" if lease["halted"] else "running",
        }

    def update(self, outputs: Properties, inputs: Properties) -> Properties:
        with _reconnect(outputs) as connection:
            address = _take(connection, inputs)
        node = {**outputs, **inputs, "internalIp": outputs["internalIp"] or address}
        confirm_refused(outputs, node)
        return node

    def delete(self, outputs: Properties) -> None:
        with _reconnect(outputs) as connection:
            _ask(connection, "release", outputs)

    def remove_leftover(self, inputs: Properties) -> None:
        for host in load_config(self.home).pool(inputs["pool"]):
            try:
                with self._first_contact(host) as connection:
                    _ask(connection, "release", inputs)
            except NodeError as error:
                raise NodeError(
                    f"An interrupted command may have leased {host.host}, which cannot be checked. "
                    f"{error.message}",
                    "Try again when it is back, or take it out of the pool.",
                ) from error

    def _first_contact(self, host: PoolHost) -> contextlib.closing["Connection"]:
        from skyiac.remote.connection import Connection
        from skyiac.remote.user_ssh import resolve

        return contextlib.closing(Connection(resolve(host, self.environ), first_contact=True))


def _take_first(connection: "Connection", host: PoolHost, inputs: Properties) -> Properties:
    outputs = {
        **inputs,
        "host": host.host,
        "route": connection.route.to_data(),
        "internalIp": host.internal_ip or "",
    }
    try:
        address = _take(connection, inputs)
    except (UnreachableError, AgentError) as error:
        if isinstance(error, AgentError) and error.code != "system":
            raise
        raise PartlyCreatedError(error, outputs) from error  # the host may have taken the lease
    return {**outputs, "internalIp": host.internal_ip or address}


def _take(connection: "Connection", inputs: Properties) -> str:
    wanted = map(Accelerator.parse, inputs["accelerators"])
    lease = _ask(
        connection,
        "take",
        inputs,
        cluster_name=inputs["cluster"],
        public_key=inputs["publicKey"],
        next_public_key=inputs.get("nextPublicKey"),
        retired_keys=inputs.get("retiredKeys", []),
        power=inputs["power"],
        accelerators=[(accelerator.name, accelerator.count) for accelerator in wanted],
    )
    return str(lease["address"])


def _ask(connection: "Connection", op: str, node: Properties, **fields: object) -> wire.Message:
    from skyiac.remote.agent_link import ask_host

    return ask_host(connection, op, cluster_id=node["clusterId"], rank=node["rank"], **fields)


@contextlib.contextmanager
def _reconnect(outputs: Properties) -> Iterator["Connection"]:
    from skyiac.remote.connection import Connection

    # The next key is on the host once the state has it here, and the other may be gone by now.
    key = outputs.get("nextPrivateKey") or outputs["privateKey"]
    with contextlib.closing(Connection(Route.from_data(outputs["route"]), key)) as connection:
        try:
            yield connection
        except AgentError as error:
            raise SkyiacError(
                f"{outputs['host']}: {error}.", "Put that right on the host, then try again."
            ) from error
