"""An OpenSSH ProxyCommand as a socket.

Paramiko's own class runs the command without a shell, spins when it ends early, and never reaps it.
"""

import socket
import subprocess
import tempfile
from collections.abc import Mapping

from skyiac.remote import relay


class ProxyProcess:
    def __init__(self, command: str, environ: Mapping[str, str] | None = None) -> None:
        self.socket, far_end = socket.socketpair()
        # A command of the user's may have to show a prompt. skyiac's own says only why it failed.
        self._errors = tempfile.TemporaryFile() if relay.is_relay(command) else None  # noqa: SIM115
        with far_end:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", f"exec {relay.command_here(command)}"],  # a shell line, as in OpenSSH
                env=environ,
                stdin=far_end.fileno(),
                stdout=far_end.fileno(),
                stderr=self._errors,
            )

    def complaint(self) -> str:
        if not self._errors:
            return ""
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]

    def close(self) -> None:
        self.socket.close()
        self._process.kill()
        self._process.wait()
        if self._errors:
            self._errors.close()
