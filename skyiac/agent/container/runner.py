"""The detached process that runs one step in the node's container, and ends it there. See steps."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import subprocess
import traceback
from typing import Callable

from .. import layout, processes, shell, wire
from ..storage import in_container
from . import Failed, creation, image, record, say, scripts, steps
from .record import Container
from .relay import LOST


def serve(archive: str, folder: str, listener: socket.socket, step: wire.Message) -> None:
    processes.rename_self("skyiac-runner", command_line=True)
    relay = listener.accept()[0]
    try:
        greeting, _ = wire.read_frame(relay.recv)
    except (EOFError, OSError):  # it is a daemon, which has no use for this runner, and clears up
        return
    output = os.open(os.path.join(steps.shared_folder(folder), "output"), os.O_RDWR)
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    _Runner(folder, listener, relay).run({**step, **greeting}, archive)


def end(folder: str) -> None:
    """End what the step has in the container. While anything is left, the daemon calls this again."""
    known, shared = record.load(), steps.shared_folder(folder)
    if known and os.path.exists(os.path.join(shared, "script.sh")):
        with contextlib.suppress(OSError):  # for a script that is still on its way in
            os.mkdir(os.path.join(shared, "ended"))
        has_exited = layout.read_json(os.path.join(shared, "code")) is not None
        # The shell that reads the startup files ignores TERM, and would go on to start the script.
        grace = processes.grace_on(".") if shell.reached_script(shared) or has_exited else 0
        words = known.bash(scripts.END, steps.mark(folder), str(round(grace)))
        with contextlib.suppress(Failed):
            if known.runtime.ask(*words).returncode:  # a job's `pkill bash` may have hit it
                known.runtime.ask(*words)
    steps.forget_variables(folder)
    if not steps.processes_of(folder):
        steps.clear_up(folder)


class _Runner:
    def __init__(self, folder: str, listener: socket.socket, relay: socket.socket) -> None:
        self.folder = folder
        self.shared = os.path.abspath(steps.shared_folder(folder))
        self.listener = listener
        self.peers = [relay]
        self.told_to_end = False
        self.signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "told_to_end", True))

    def run(self, step: wire.Message, archive: str) -> None:
        code = LOST
        try:
            known = self._prepare(step["container"], archive)
            if known:
                code = self._run_script(known, step)
                if code == 0 and self._outlast_background(known):
                    return
        except (wire.Refusal, OSError) as error:
            say(f"{error}.")
            code = LOST
        end(self.folder)
        self._report(code, background=0)

    def _prepare(self, wanted: wire.Message, archive: str) -> Container | None:
        """In a child, so that a cancel need not wait for a pull."""
        child = os.fork()
        if child == 0:
            for connection in (self.listener, *self.peers):
                connection.close()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os._exit(_try_to_make_ready(wanted, archive))
        statuses = []

        def has_exited() -> bool:
            pid, status = os.waitpid(child, os.WNOHANG)
            statuses.append(status)
            return bool(pid)

        if self._wait(has_exited):
            return None if statuses[-1] else record.load()
        processes.end(lambda: processes.descendants([os.getpid()]), processes.TERM_GRACE_SECONDS)
        image.forget_login(".")
        return None

    def _run_script(self, known: Container, step: wire.Message) -> int:
        inside = f"{scripts.SHARED}/{os.path.relpath(self.shared, layout.CONTAINER)}"
        workdir = f"{known.home}/{layout.WORKDIR}"
        command = shell.prepare(self.shared, step["script"], step["variables"], workdir, step["oom_mark"])
        layout.create_file(os.path.join(self.shared, "code"), b" " * 8)
        words = [word.replace(self.shared, inside) for word in command]
        client = known.runtime.start(*known.bash(scripts.RUN, steps.mark(self.folder), inside, *words))
        if not self._wait(lambda: client.poll() is not None):
            return 128 + signal.SIGTERM
        code = layout.read_json(os.path.join(self.shared, "code"))
        if not isinstance(code, int):  # the client's own code may be 0 after Docker has restarted
            say("the script was ended from outside, or its container was")
            return client.returncode if client.returncode > 0 else LOST
        if not shell.reached_script(self.shared):
            say("the script never started, because the image's ~/.bashrc or a profile ran `exit` or `exec`")
            return LOST
        shell.forget_variables(self.shared)
        if code == 0 and os.path.exists(layout.KEPT_MOUNTS):
            in_container.check_links(known, self.folder)
        return code

    def _outlast_background(self, known: Container) -> bool:
        """Report success, and stay for as long as what the script left. False if that has to be ended."""
        words = known.bash(scripts.WATCH, steps.mark(self.folder))
        watcher = known.runtime.start(*words, stdout=subprocess.PIPE)
        assert watcher.stdout
        count = watcher.stdout.readline().strip()
        if count == b"0":
            steps.clear_up(self.folder)
            self._report(0, background=0)
            return True
        self._report(0, background=1)
        if not self._wait(lambda: watcher.poll() is not None):
            return False
        if watcher.returncode:  # it was killed, so they may still be there
            return self._wait(lambda: False)
        steps.clear_up(self.folder)
        return True

    def _wait(self, is_done: Callable[[], bool]) -> bool:
        """False if the step is to be ended first: a peer has said so, or has gone."""
        while not self.told_to_end:
            if is_done():
                return True
            sources: list[int | socket.socket] = [self.signals, self.listener, *self.peers]
            for source in select.select(sources, [], [])[0]:
                if source is self.listener:
                    self.peers.append(self.listener.accept()[0])
                elif source == self.signals:
                    os.read(self.signals, 4096)
                else:
                    self.told_to_end = True
        return False

    def _report(self, code: int, background: int) -> None:
        for peer in self.peers:
            with contextlib.suppress(OSError):
                peer.send(wire.pack({"code": code, "background": background}))


def _try_to_make_ready(wanted: wire.Message, archive: str) -> int:
    try:
        creation.make_ready(wanted, archive)
    except (wire.Refusal, OSError) as error:
        say(f"{error}.")
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0
