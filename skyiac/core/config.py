"""The user's `config.yaml`."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from skyiac.core.errors import InputError
from skyiac.core.text import suggest

if TYPE_CHECKING:
    from skyiac.core.document import Value

_FORMAT = 1
_LOGIN_KEYS = ("user", "port", "identity_file", "jump_host")
_DESTINATION = re.compile(
    r"(?:(?P<user>\w[\w.@\\$-]*)@)?(?P<host>\[[0-9a-fA-F:.]+\]|\w[\w.-]*)(?::(?P<port>\d+))?"
)


@dataclass(frozen=True)
class PoolHost:
    """What is None here comes from ~/.ssh/config."""

    host: str
    user: str | None = None
    port: int | None = None
    identity_file: str | None = None
    jump_host: "PoolHost | None" = None
    internal_ip: str | None = None


@dataclass(frozen=True)
class Config:
    path: Path
    backend: str | None = None
    passphrase_file: str | None = None
    pools: Mapping[str, tuple[PoolHost, ...]] = field(default_factory=dict)

    def pool(self, name: str) -> tuple[PoolHost, ...]:
        if name not in self.pools:
            raise InputError(
                f"There is no SSH pool named {name}{suggest(name, self.pools)}",
                f"List its hosts under `ssh.pools.{name}.hosts` in {self.path}.",
            )
        return self.pools[name]


def load_config(home: Path) -> Config:
    path = home / "config.yaml"
    if not path.exists():
        return Config(path)
    from skyiac.core.document import read_document

    top = read_document(path).fields(("version", "state", "ssh"))
    if "version" in top and top["version"].integer(1, 10**6) > _FORMAT:
        raise top["version"].error(f"this skyiac reads versions up to {_FORMAT}.", "Upgrade skyiac.")
    state = top["state"].fields(("backend", "passphrase_file")) if "state" in top else {}
    ssh = top["ssh"].fields(("pools",)) if "ssh" in top else {}
    pools = ssh["pools"].entries() if "pools" in ssh else {}
    return Config(
        path,
        backend=state["backend"].text() if "backend" in state else None,
        passphrase_file=_path(state["passphrase_file"], home) if "passphrase_file" in state else None,
        pools={name: _pool(name, pool, home) for name, pool in pools.items()},
    )


def parse_destination(text: str) -> PoolHost:
    """`[USER@]HOST[:PORT]`, as in OpenSSH's ProxyJump."""
    match = _DESTINATION.fullmatch(f"[{text}]" if text.count(":") > 1 and "[" not in text else text)
    if not match or not 0 < int(match["port"] or 22) < 65536:
        raise ValueError("expected [USER@]HOST[:PORT]")
    return PoolHost(match["host"].strip("[]"), match["user"], int(match["port"]) if match["port"] else None)


def _pool(name: str, pool: "Value", home: Path) -> tuple[PoolHost, ...]:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
        raise pool.error("a pool's name may hold letters, digits, `-`, `_` and `.`.")
    shared = pool.fields(("hosts", *_LOGIN_KEYS))
    listed = shared.pop("hosts").items() if "hosts" in shared else []
    if not listed:
        raise pool.error("the pool has no hosts.", "List them under `hosts`.")
    return tuple(_host(entry, shared, home) for entry in listed)


def _host(entry: "Value", shared: Mapping[str, "Value"], home: Path) -> PoolHost:
    is_map = isinstance(entry.content, dict)
    own = entry.fields(("host", "ip", "internal_ip", *_LOGIN_KEYS)) if is_map else {"host": entry}
    address = own.get("host") or own.get("ip")
    if address is None:
        raise entry.error("the entry has no `host`.")
    host, settings = address.parse(parse_destination), {**shared, **own}
    if "user" in settings and not host.user:
        host = replace(host, user=settings["user"].parse(_user))
    if "port" in settings and not host.port:
        host = replace(host, port=settings["port"].integer(1, 65535))
    if "identity_file" in settings:
        host = replace(host, identity_file=_path(settings["identity_file"], home))
    if "jump_host" in settings:
        host = replace(host, jump_host=_host(settings["jump_host"], {}, home))
    if "internal_ip" in settings:
        host = replace(host, internal_ip=settings["internal_ip"].parse(_ip_address))
    return host


def _path(value: "Value", home: Path) -> str:
    """A relative path starts at the config's folder. `~` is left for the machine that uses it."""
    return value.text() if value.text().startswith("~") else str(home / value.text())


def _user(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@\\$-]*", text):
        raise ValueError("expected a login name")
    return text


def _ip_address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        raise ValueError("expected an IP address") from None
