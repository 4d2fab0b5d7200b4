"""Talking to a node's agent over one SSH channel."""

import time
from collections.abc import Callable, Iterable

import paramiko

from skyiac.agent import wire
from skyiac.core.errors import AgentError, NodeError, UnreachableError
from skyiac.core.text import shorten
from skyiac.remote import bundle, commands
from skyiac.remote.connection import Connection

OnFrame = Callable[[wire.Message, bytes], None]

_START_SECONDS = 60
_RETRY_PAUSES = (0.0, 0.0, 0.2, 1.0)


class AgentLink:
    def __init__(self, connection: Connection, node_id: str) -> None:
        """Start the gateway, after pushing the agent if the node does not have this very one."""
        self.connection = connection
        start = commands.start_gateway(node_id, bundle.file_name())
        self._channel = connection.start(start)
        if _await_greeting(connection, self._channel, allowed_exit=commands.NO_AGENT):
            return
        push = connection.start(commands.install_agent(node_id, bundle.file_name(), len(bundle.content())))
        _send_input(connection, push, bundle.content())
        _await_greeting(connection, push, allowed_exit=0)
        self._channel = connection.start(start)
        _await_greeting(connection, self._channel)

    def wait_at_most(self, seconds: float) -> None:
        """For a link that is kept for long, and asked now and then."""
        self._channel.settimeout(seconds)
        self.connection.doze()

    def call(self, op: str, **fields: object) -> wire.Message:
        return self.stream(lambda: wire.request(op, **fields), lambda message, data: None)

    def stream(self, make_request: Callable[[], wire.Message], on_frame: OnFrame) -> wire.Message:
        """Ask again if the daemon ends meanwhile. Every request is safe to repeat."""
        pauses = list(_RETRY_PAUSES)
        while True:
            try:
                self.send(make_request())
                message, data = self.receive()
                while message.get("more"):
                    on_frame(message, data)
                    pauses = list(_RETRY_PAUSES)
                    message, data = self.receive()
                return message
            except AgentError as error:
                if error.code != "retry" or not pauses:
                    raise
                time.sleep(pauses.pop(0))

    def send(self, message: wire.Message, data: bytes = b"") -> None:
        self.send_packed(wire.pack(message, data))

    def send_packed(self, frames: bytes) -> None:
        with self.connection.reporting_loss():
            # `sendall` copies what remains after each packet, which takes quadratic time on a large buffer.
            for start in range(0, len(frames), 2**18):
                self._channel.sendall(frames[start : start + 2**18])

    def receive(self) -> tuple[wire.Message, bytes]:
        return _receive(self.connection, self._channel)


def ask_host(connection: Connection, op: str, **fields: object) -> wire.Message:
    """Make one request of a machine that need not have a node on it."""
    channel = connection.start(commands.run_once(len(bundle.content())))
    _send_input(connection, channel, bundle.content() + wire.pack(wire.request(op, **fields)))
    _await_greeting(connection, channel)
    return _receive(connection, channel)[0]


def run_line(connection: Connection, command: str, given: Iterable[bytes] = ()) -> tuple[int, str]:
    """The exit code, and all that it printed."""
    channel, output = connection.start(command), b""
    with connection.reporting_loss():
        channel.set_combine_stderr(True)
        try:
            for chunk in given:
                channel.sendall(chunk)
            channel.shutdown_write()
        except OSError:
            if not channel.exit_status_ready():
                raise
        while data := channel.recv(2**16):
            output += data
        return channel.recv_exit_status(), output.decode(errors="replace")


class ProgramLink:
    """To another program on a node that speaks the agent's frames."""

    def __init__(self, connection: Connection, command: str) -> None:
        self._connection, self._channel = connection, connection.start(command)
        _await_greeting(connection, self._channel)

    def call(self, message: wire.Message) -> wire.Message:
        with self._connection.reporting_loss():
            self._channel.sendall(wire.pack(message))
        return _receive(self._connection, self._channel)[0]


def _receive(connection: Connection, channel: paramiko.Channel) -> tuple[wire.Message, bytes]:
    with connection.reporting_loss():
        message, data = wire.read_frame(channel.recv)
    if "error" in message:
        raise AgentError(message["error"], message["message"])
    return message, data


def _send_input(connection: Connection, channel: paramiko.Channel, data: bytes) -> None:
    with connection.reporting_loss():
        try:
            channel.sendall(data)
            channel.shutdown_write()
        except OSError:
            if not channel.exit_status_ready():  # else the exit status says why it stopped reading
                raise


def _await_greeting(
    connection: Connection, channel: paramiko.Channel, allowed_exit: int | None = None
) -> bool:
    """True once the agent speaks, and False if the command ends with `allowed_exit` first."""
    recent = b""
    with connection.reporting_loss():
        channel.settimeout(_START_SECONDS)
        while byte := channel.recv(1):
            recent = (recent + byte)[-len(wire.GREETING) :]
            if recent == wire.GREETING:
                channel.settimeout(None)
                return True
        status = channel.recv_exit_status()
        complaint = channel.recv_stderr(65536).decode(errors="replace").strip().rpartition("\n")[2]
    if status != allowed_exit:
        raise _start_failure(connection.route.address, status, complaint)
    return False


def _start_failure(address: str, status: int, complaint: str) -> NodeError:
    if status == -1:
        return UnreachableError(f"The connection to {address} was lost.", "Try again.")
    if status == commands.NO_NODE_FOLDER:
        return NodeError(f"{address} no longer has this cluster's node.", "Run `skyiac status --refresh`.")
    if status == commands.NO_PYTHON:
        return NodeError(
            f"{address} has no Python 3.8 or later with sqlite3 and ssl.", "Install python3 on it."
        )
    return NodeError(
        f"The agent did not start on {address} (exit code {status}): {shorten(complaint)}",
        "Check that the login shell runs commands and that the home has free space.",
    )
