"""A cluster's nodes as OpenSSH configuration, for `ssh`, `scp`, rsync and VS Code."""

import re
from pathlib import Path

from skyiac.core.errors import SkyiacError
from skyiac.core.model import Cluster, Route


def host_alias(cluster_name: str, rank: int) -> str:
    return f"{cluster_name}-worker{rank}" if rank else cluster_name


def render(cluster: Cluster, key_file: Path, known_hosts_file: Path) -> tuple[str, str]:
    """The config, and the known_hosts file that it refers to."""
    blocks, known_hosts = [], []
    for node in cluster.nodes:
        alias = host_alias(cluster.name, node.rank)
        pin = f"skyiac-{cluster.node_id(node.rank)}"
        route: Route | None = node.route
        own_keys = [str(key_file)]
        while route:
            lines = _host_block(alias, pin, route, [*own_keys, *route.identity_files], known_hosts_file)
            blocks.append("\n  ".join(lines) + "\n")
            known_hosts += [f"{pin} {key}\n" for key in route.host_keys]
            alias, pin, route, own_keys = f"{alias}-jump", f"{pin}-jump", route.jump, []
    return "\n".join(blocks), "".join(known_hosts)


def _host_block(
    alias: str, pin: str, route: Route, key_files: list[str], known_hosts_file: Path
) -> list[str]:
    lines = [
        f"Host {alias}",
        f"HostName {_quote(route.host)}",
        f"Port {route.port}",
        f"User {_quote(route.user)}",
        *(f"IdentityFile {_quote(file)}" for file in key_files),
        *([] if route.use_agent else ["IdentitiesOnly yes"]),
        f"HostKeyAlias {pin}",
        f"UserKnownHostsFile {_quote(str(known_hosts_file))}",
        "StrictHostKeyChecking yes",
        "CheckHostIP no",
        "UpdateHostKeys no",
    ]
    # Always one of these, so that a `Host *` of the user's does not send a node through a proxy.
    if route.jump:
        lines.append(f"ProxyJump {alias}-jump")
    else:
        lines.append(f"ProxyCommand {(route.proxy_command or 'none').replace('%', '%%')}")
    if any(re.search(r"[\r\n]", line) for line in lines):
        raise SkyiacError(f"A setting of {alias} has a line break, which OpenSSH cannot read.")
    return lines


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
