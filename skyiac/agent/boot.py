"""Starting the agent with no client: when the machine boots, and when a stopped node is started."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import subprocess

from . import keeper, layout, wire
from .sudo import as_root

_FORMAT = 1
_UNITS = "/etc/systemd/system"
_SYSTEMD_RUNS = "/run/systemd/system"
_CRON_RUNS = ("/run/crond.pid", "/run/cron.pid")
# With no main process, the service lasts as long as any of its processes, so a keeper can do its work.
# A first boot has its own host keys by the time that sshd starts.
_UNIT = """\
[Unit]
Description=skyiac agent of node {node_id}
Wants=network-online.target
After=network-online.target remote-fs.target nss-user-lookup.target autofs.service ssh.service sshd.service

[Service]
Type=forking
GuessMainPID=no
User={uid}
ExecStart=/bin/sh -c '{command}'

[Install]
WantedBy=multi-user.target
"""
_ADD_UNIT = 'umask 022 && printf %s "$0" > "$1" && mkdir -p "${2%/*}" && ln -sfn "$1" "$2" && sync "$1"'
_REMOVE_UNIT = 'rm -f "$1" "$0" && { systemctl daemon-reload || :; }'


def install(folder: str) -> None:
    """Have systemd start the agent at boot, or else cron. It can be repeated."""
    node_id, path = os.path.basename(folder), os.path.join(folder, layout.BOOT)
    record = {"version": _FORMAT, "by": None, **layout.read_json(path, {}), "host_keys": _host_keys()}
    uses_cron = cron_runs()
    if uses_cron:
        record.setdefault("had_crontab", _read_crontab() is not None)
    layout.write_json(path, record)
    if record["by"] != "cron" and os.path.isdir(_SYSTEMD_RUNS) and _add_unit(node_id):
        record["by"] = "systemd"
    else:
        record["by"] = "cron" if uses_cron and add_cron_line(_cron_line(node_id)) else None
    layout.write_json(path, record)


def remove(folder: str) -> None:
    node_id = os.path.basename(folder)
    paths = _unit_paths(node_id)
    if any(map(os.path.lexists, paths)) and not _run_as_root(_REMOVE_UNIT, *paths):
        raise wire.Refusal("system", f"sudo did not remove {paths[0]}; delete it and {paths[1]}")
    had_crontab = layout.read_json(os.path.join(folder, layout.BOOT), {}).get("had_crontab")
    if not remove_cron_line(_cron_line(node_id), had_crontab):
        raise wire.Refusal("system", "crontab refused a change; take skyiac's line out with `crontab -e`")


def start_now(folder: str) -> None:
    """If the node has had an agent, whose autostop must not wait for a client."""
    if os.path.exists(os.path.join(folder, layout.AGENT)):
        command, nothing = ["./python", *layout.PYTHON_FLAGS, layout.AGENT, "start"], subprocess.DEVNULL
        with contextlib.suppress(FileNotFoundError):  # its Python is gone, and the next client finds another
            subprocess.run(command, cwd=folder, stdin=nothing, stdout=nothing, stderr=nothing)


def start_at_boot(archive: str) -> None:
    """Not on a copy of the disk, whose agent would stop or delete what is not its own."""
    known = layout.read_json(layout.BOOT, {}).get("host_keys")
    if not known or set(known) & set(_host_keys()):
        with keeper.sole_starter():
            if keeper.start_unless_running(archive):
                layout.write_file(layout.NO_LOGIN, b"")


def unit_text(node_id: str) -> str:
    return _UNIT.format(node_id=node_id, uid=os.getuid(), command=_command(node_id))


def _command(node_id: str) -> str:
    agent = f"./python {' '.join(layout.PYTHON_FLAGS)} {layout.AGENT} boot"
    return f"cd ~/{layout.NODES_FOLDER}/{node_id} && test -e {layout.AGENT} || exit 0; exec {agent}"


def _unit_paths(node_id: str) -> tuple[str, str]:
    name = f"skyiac-{node_id}.service"
    return f"{_UNITS}/{name}", f"{_UNITS}/multi-user.target.wants/{name}"


def _add_unit(node_id: str) -> bool:
    unit, link = _unit_paths(node_id)
    with contextlib.suppress(OSError), open(link) as installed:
        if installed.read() == unit_text(node_id):
            return True
    return _run_as_root(_ADD_UNIT, unit_text(node_id), unit, link)


def _run_as_root(script: str, *arguments: str) -> bool:
    command = ("sh", "-c", script, *arguments)
    if os.getuid() != 0:
        return as_root(*command)
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def _cron_line(node_id: str) -> bytes:
    return f"@reboot /bin/sh -c '{_command(node_id)}' >/dev/null 2>&1\n".encode()


def cron_runs() -> bool:
    return bool(shutil.which("crontab")) and any(map(os.path.exists, _CRON_RUNS))


def add_cron_line(line: bytes) -> bool:
    table = _read_crontab()
    if table is None:
        return _has_no_crontab() and _crontab("-", line) is not None
    return line in table or _crontab("-", line + table) is not None


def remove_cron_line(line: bytes, had_crontab: bool) -> bool:
    table = _read_crontab() or b""
    if line not in table:
        return True
    rest = table.replace(line, b"")
    return (_crontab("-", rest) if rest or had_crontab else _crontab("-r")) is not None


def _read_crontab() -> bytes | None:
    return _crontab("-l") if shutil.which("crontab") else None


def _has_no_crontab() -> bool:
    """A table that could not be read for another reason must not be overwritten."""
    done = subprocess.run(["crontab", "-l"], env={**os.environ, "LC_ALL": "C"}, capture_output=True)
    return b"no crontab for" in done.stderr


def _crontab(option: str, table: bytes = b"") -> bytes | None:
    done = subprocess.run(["crontab", option], input=table, capture_output=True)
    return done.stdout if done.returncode == 0 else None


def _host_keys() -> list[str]:
    """A node keeps them for life, and a machine made from its image gets new ones."""
    keys = []
    for path in sorted(glob.glob("/etc/ssh/ssh_host_*_key.pub")):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            keys += file.read().split()[1:2]
    return keys
