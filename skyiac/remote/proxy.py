"""An OpenSSH ProxyCommand as a socket.

Paramiko's own class runs the command without a shell, spins when it ends early, and never reaps it.
"""

import socket
import subprocess


class ProxyProcess:
    def __init__(self, command: str) -> None:
        self.socket, far_end = socket.socketpair()
        with far_end:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", f"exec {command}"],  # the user's own shell line, as OpenSSH runs it
                stdin=far_end.fileno(),
                stdout=far_end.fileno(),
            )

    def close(self) -> None:
        self.socket.close()
        self._process.kill()
        self._process.wait()
