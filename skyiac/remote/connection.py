"""One Fabric connection to one node, with its host key pinned."""

import contextlib
import io
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import fabric
import paramiko

from skyiac.core.errors import HostKeyError, KeyRefusedError, NodeError, TurnedAwayError, UnreachableError
from skyiac.core.model import Route
from skyiac.core.text import shorten
from skyiac.remote.proxy import ProxyProcess

# Paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

CONNECT_SECONDS = 15
BROKEN = (OSError, EOFError, paramiko.SSHException)
_KEEPALIVE_SECONDS = 15
# The socket is opened here, so the name only selects the pinned keys: a node keeps them at any address.
_PINNED_NAME = "node"


class Connection:
    def __init__(
        self,
        route: Route,
        private_key: str = "",
        *,
        first_contact: bool = False,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        """With `first_contact`, a server that has no pinned key is trusted, and `self.route` has its key."""
        self.route = route
        self._environ = environ  # of a proxy command
        self._cleanup = contextlib.ExitStack()
        self._proxy: ProxyProcess | None = None
        self._fabric = fabric.Connection(
            _PINNED_NAME,
            user=route.user,
            config=fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig()),  # the route is already resolved
            connect_timeout=CONNECT_SECONDS,
        )
        try:
            self._open(private_key, first_contact)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._cleanup.close()

    @property
    def is_open(self) -> bool:
        return bool(self._fabric.is_connected)

    def start(self, command: str) -> paramiko.Channel:
        """Start a command whose input and output are bytes. Fabric's own `run` decodes them as text."""
        with self.reporting_loss():
            channel = self._transport.open_session(timeout=CONNECT_SECONDS)
            channel.exec_command(command)
            return channel

    def doze(self) -> None:
        """Paramiko wakes ten times a second, which thousands of idle connections cannot afford."""
        self._transport.sock.settimeout(_KEEPALIVE_SECONDS)

    def open_tunnel(self, host: str, port: int) -> paramiko.Channel:
        return self._transport.open_channel("direct-tcpip", (host, port), ("", 0), timeout=CONNECT_SECONDS)

    @contextlib.contextmanager
    def reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except BROKEN as error:
            raise UnreachableError(
                f"The connection to {self.route.address} was lost ({_cause(error)}).",
                "Check the machine and the network, then try again. Jobs that were accepted keep running.",
            ) from error

    @property
    def _transport(self) -> paramiko.Transport:
        transport: paramiko.Transport = self._fabric.transport
        return transport

    def _open(self, private_key: str, first_contact: bool) -> None:
        route, client = self.route, self._fabric.client
        for line in route.host_keys:
            entry = paramiko.hostkeys.HostKeyEntry.from_line(f"{_PINNED_NAME} {line}")
            if entry:
                client.get_host_keys().add(_PINNED_NAME, entry.key.get_name(), entry.key)
        client.set_missing_host_key_policy(_UnknownKey(trust=first_contact and not route.host_keys))
        try:
            self._fabric.connect_kwargs = {
                "sock": self._dial(first_contact),
                "pkey": paramiko.Ed25519Key.from_private_key(io.StringIO(private_key))
                if private_key
                else None,
                "key_filename": [
                    p for p in map(os.path.expanduser, route.identity_files) if os.path.isfile(p)
                ],
                "allow_agent": route.use_agent,
                "look_for_keys": False,
                "banner_timeout": CONNECT_SECONDS,
            }
            self._cleanup.callback(client.close)
            self._fabric.open()
        except paramiko.BadHostKeyException as error:
            raise HostKeyError(
                f"The host key of {route.address} has changed (it is now {error.key.fingerprint}), "
                "so nothing was sent to it.",
                "Find out why: this may be another machine. If it was reinstalled, "
                "correct ~/.ssh/known_hosts, "
                "and give up a cluster that was on it with `skyiac down NAME --purge`.",
            ) from error
        except (*BROKEN, ValueError) as error:
            raise self._explain(error) from error
        self._transport.set_keepalive(_KEEPALIVE_SECONDS)
        if not route.host_keys:
            key = self._transport.get_remote_server_key()
            self.route = replace(self.route, host_keys=(f"{key.get_name()} {key.get_base64()}",))

    def _dial(self, first_contact: bool) -> Any:
        route = self.route
        if route.jump:
            jump = self._cleanup.enter_context(
                contextlib.closing(Connection(route.jump, first_contact=first_contact, environ=self._environ))
            )
            self.route = replace(route, jump=jump.route)
            return jump.open_tunnel(route.host, route.port)
        if route.proxy_command:
            self._proxy = self._cleanup.enter_context(
                contextlib.closing(ProxyProcess(route.proxy_command, self._environ))
            )
            return self._proxy.socket
        stream = self._cleanup.enter_context(
            socket.create_connection((route.host, route.port), CONNECT_SECONDS)
        )
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # saves 40 ms on every request
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # an unanswered keepalive ends the connection in a minute
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 60_000)
        return stream

    def _explain(self, error: Exception) -> NodeError:
        route, transport = self.route, self._fabric.client.get_transport()
        # Paramiko raises whatever its last try at a key raised, so the stage says more than the error.
        refused = transport and transport.initial_kex_done and transport.is_active()
        if refused or isinstance(error, paramiko.AuthenticationException):
            return KeyRefusedError(
                f"{route.address} accepted none of the SSH keys for user {route.user}.",
                "Check the user and `identity_file`. A key with a passphrase must be in ssh-agent.",
            )
        if self._proxy and (complaint := self._proxy.complaint()):
            return UnreachableError(
                f"Cannot reach {route.host}. {complaint}", "Put that right, then try again."
            )
        via = f" through {route.jump.address}" if route.jump else ""
        if route.proxy_command:
            via = f" through `{shorten(route.proxy_command)}`"
        is_silent = transport and not transport.remote_version and not self._proxy
        hung_up = is_silent and isinstance(error.__context__, EOFError | ConnectionResetError)
        return (TurnedAwayError if hung_up else UnreachableError)(
            f"Cannot reach {route.address}{via} over SSH ({_cause(error)}).",
            "Check that the machine is on and that the address and port are right.",
        )


class _UnknownKey(paramiko.MissingHostKeyPolicy):
    def __init__(self, trust: bool) -> None:
        self.trust = trust

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if not self.trust:
            raise paramiko.BadHostKeyException(hostname, key, key)


def _cause(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or "it was closed"
