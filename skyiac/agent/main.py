"""The zipapp's entry point. Each role imports only what it needs, since every command starts one."""

from __future__ import annotations

import io
import os
import sys


class _LogThatMayBeFull(io.FileIO):
    def write(self, data: bytes) -> int:  # type: ignore[override]
        try:
            return super().write(data)
        except OSError:
            return len(data)


def main() -> None:
    role = sys.argv[1]
    archive = os.path.realpath(sys.argv[0])
    if role == "gateway":
        from . import gateway

        gateway.serve(archive)
    elif role == "daemon":
        _import_asyncio_without_tls()
        from . import daemon, processes

        for inherited in sys.argv[2:]:
            os.set_inheritable(int(inherited), False)
        sys.stderr = io.TextIOWrapper(_LogThatMayBeFull(2, "w"), errors="replace", write_through=True)
        processes.rename_self("skyiac-agent")
        daemon.serve(archive, listener_fd=int(sys.argv[2]), keeper_fd=int(sys.argv[3]))
    elif role in ("start", "revive"):
        from . import keeper

        with keeper.sole_starter():
            keeper.start_unless_running(archive, deaths=int(sys.argv[2]) if role == "revive" else 0)
    elif role == "boot":
        from . import boot

        boot.start_at_boot(archive)
    elif role == "end":
        from . import ending

        ending.end_this_node(way=sys.argv[2])
    elif role.startswith("container-"):
        _serve_container(role, archive)
    elif role == "storage":
        from .storage import work

        sys.exit(work.serve(folder=sys.argv[2]))
    elif role == "storage-watcher":
        from .storage import watcher

        watcher.serve()
    elif role == "host":
        from . import host

        host.serve()
    else:
        sys.exit(f"unknown role {role!r}")


def _import_asyncio_without_tls() -> None:
    """It takes `ssl` only if there is one. The daemon leaves that to `tls_relay`."""
    sys.modules["ssl"] = None  # type: ignore[assignment]
    __import__("asyncio")
    del sys.modules["ssl"]


def _serve_container(role: str, archive: str) -> None:
    folder = sys.argv[2]
    if role == "container-relay":
        from .container import relay

        sys.exit(relay.serve(folder, output_path=sys.argv[3]))
    import json
    import socket

    step = json.load(sys.stdin) if role == "container-run" else None
    if os.fork():  # the daemon waits for this process
        return
    from .container import runner

    if step:
        runner.serve(archive, folder, socket.socket(fileno=int(sys.argv[3])), step)
    else:
        runner.end(folder)
