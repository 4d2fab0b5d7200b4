"""The detached process that runs one script on one node, owns its log and records how it ended.

It does not depend on the daemon that forked it. A daemon finds it again through the socket in the step's
folder, never by pid: the supervisor sends the result there, and ends everything that the script started when
it reads a byte.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import time

from . import forks, layout, libc, memory, mount_namespace, processes, shell, wire

_PR_SET_CHILD_SUBREAPER = 36
_F_SETPIPE_SZ = 1031
_PIPE_BYTES = 1 << 20
_FLUSH_SECONDS = 0.3  # for helpers such as `tee`, which outlive a script by a moment
_RESULT_BYTES = 2048
_SAVE_AGAIN_SECONDS = 5
_SESSION_VARIABLES = ("SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY", "SSH_AUTH_SOCK", "OLDPWD")


def socket_path(folder: str) -> str:
    return os.path.join(folder, "supervisor.sock")


def result_path(folder: str) -> str:
    """Made, blank, before the script starts, so that a disk that fills up still has room for the result."""
    return os.path.join(folder, "exit.json")


def survivors_path(folder: str) -> str:
    """Lists the processes that even SIGKILL did not end."""
    return os.path.join(folder, "survivors.json")


def serve(channel: socket.socket) -> None:
    """Run the steps that the daemon sends, for as long as each leaves nothing behind."""
    signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    inherited = {name: value for name, value in os.environ.items() if name not in _SESSION_VARIABLES}
    node = os.getcwd()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            listener, order = _receive(channel)
            with contextlib.closing(_Step(order["folder"], listener, signals, channel)) as step:
                step.run(order, inherited)
            if not step.leaves_it_free:
                return
            os.chdir(node)


def _receive(channel: socket.socket) -> tuple[socket.socket, wire.Message]:
    _, (listener,) = forks.receive_sockets(channel, 1)
    return listener, wire.read_frame(channel.recv)[0]


class _Step:
    def __init__(self, folder: str, listener: socket.socket, signals: int, channel: socket.socket) -> None:
        self.folder = os.path.abspath(folder)
        self.node = os.getcwd()
        self.listener = listener
        self.signals = signals
        self.channel = channel
        self.watchers: list[socket.socket] = []
        self.output: int | None = None
        self.log: int | None = None
        self.script_pid = 0
        self.code: int | None = None
        self.exited_at: float | None = None  # if the script ended by itself
        self.problem: str | None = None
        self.result: wire.Message | None = None
        self.told_to_end = False
        self.has_children = True
        self.has_survivors = False
        self.has_own_mounts = True  # until it is known to have none
        self.leaves_it_free = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "told_to_end", True))

    def close(self) -> None:
        for connection in (self.listener, *self.watchers):
            connection.close()
        for descriptor in (self.output, self.log):
            if descriptor is not None:
                os.close(descriptor)

    def run(self, order: wire.Message, inherited: dict[str, str]) -> None:
        memory_watch = memory.Watch(order["number"])
        try:
            self._start(order, inherited, memory_watch.mark)
        except OSError as error:
            self.problem = f"could not be started ({error})"
        while self.code is None and not self.told_to_end and not self.problem:
            self._wait(None)
        if self.code is not None and not self.told_to_end and not shell.reached_script(self.folder):
            self.problem = (
                "never started, because ~/.bashrc or a profile ran `exit` or `exec`; "
                "guard that line with `[ -t 0 ]`"
            )
        flushed_by = time.monotonic() + _FLUSH_SECONDS
        while self.has_children and self.code is not None and time.monotonic() < flushed_by:
            self._wait(0.05)
        out_of_memory = bool(self.code and not self.told_to_end and memory_watch.explains(self.code))
        if self.code != 0 or self.problem:
            self._end_tree()
        is_saved = self._publish(out_of_memory)
        while not is_saved and not self.told_to_end:  # even overwriting takes space on some file systems
            self._wait(_SAVE_AGAIN_SECONDS)
            is_saved = self._save_result()
        # What a successful script left in the background stays under this process until it is ended.
        while self.has_children:
            if self.has_survivors:  # stay, so that they can be found, but keep nobody waiting for them
                self.told_to_end = False
                while self.watchers:
                    self.watchers.pop().close()
            while self.has_children and not self.told_to_end:
                self._wait(None)
            self._end_tree()

    def _start(self, order: wire.Message, inherited: dict[str, str], oom_mark: int) -> None:
        is_helper = bool(order.get("is_helper"))  # it works on the node itself, and its orphans serve mounts
        libc.call("prctl", _PR_SET_CHILD_SUBREAPER, int(not is_helper), 0, 0, 0)  # orphans stay in this tree
        layout.create_file(result_path(self.folder), b" " * _RESULT_BYTES)
        self.log = os.open(order["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        workdir = os.getcwd() if is_helper else os.path.join(os.environ["HOME"], layout.WORKDIR)
        if not os.path.isdir(workdir):
            os.makedirs(workdir, exist_ok=True)
        command = shell.prepare(
            self.folder, order["script"], order["variables"], workdir, 0 if is_helper else oom_mark
        )
        self.has_own_mounts = not is_helper and mount_namespace.enter_if_needed()
        os.chdir(os.environ["HOME"])
        # A pipe, not the file itself: `echo > /dev/stderr` would truncate a file.
        self.output, script_output = os.pipe()
        os.set_blocking(self.output, False)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self.output, _F_SETPIPE_SZ, _PIPE_BYTES)
        self.script_pid = os.posix_spawnp(
            command[0],
            command,
            {**inherited, layout.STEP_MARKER: self.folder},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, script_output, 1),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),  # "no job control in this shell"
            ],
            setpgroup=0,  # `kill 0` in a script must not reach the supervisor
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        os.close(script_output)

    def _wait(self, timeout: float | None) -> None:
        sources: list[int | socket.socket] = [self.signals, self.listener, *self.watchers]
        if self.output is not None:
            sources.append(self.output)
        for source in select.select(sources, [], [], timeout)[0]:
            if source is self.listener:
                self.watchers.append(self.listener.accept()[0])
                self._send_result(self.watchers[-1])
            elif isinstance(source, socket.socket):
                self._hear(source)
            elif source == self.signals:
                os.read(self.signals, 4096)
                self._reap()
            else:
                self._copy_output()

    def _hear(self, watcher: socket.socket) -> None:
        with contextlib.suppress(ConnectionError):
            if watcher.recv(1):
                self.told_to_end = True
                return
        self.watchers.remove(watcher)
        watcher.close()

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                self.has_children = False
                return
            if pid == 0:
                return
            if pid == self.script_pid:
                self.code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
                self.exited_at = None if self.told_to_end or self.problem else time.time()

    def _copy_output(self) -> None:
        if self.output is None or self.log is None:
            return
        try:
            data = os.read(self.output, _PIPE_BYTES)
            if not data:
                os.close(self.output)
                self.output = None
            while data:
                data = data[os.write(self.log, data) :]
        except BlockingIOError:
            return
        except OSError as error:
            self.problem = f"could not write its log ({error.strerror})"

    def _end_tree(self) -> None:
        self._reap()
        # The shell that reads the startup files ignores TERM, and would go on to start the script.
        is_starting = self.code is None and not shell.reached_script(self.folder)
        grace = 0 if is_starting else processes.grace_on(self.node)
        left = processes.end(self._tree, grace, self._wait) if self.has_children else ()
        self._reap()
        self.has_survivors = bool(left)
        layout.remove_file(survivors_path(self.folder))
        if left:
            with contextlib.suppress(OSError):
                layout.write_json(survivors_path(self.folder), sorted(left))

    def _tree(self) -> set[int]:
        return processes.descendants([os.getpid()])

    def _publish(self, out_of_memory: bool) -> bool:
        """Returns whether the result is on disk too."""
        self._copy_output()  # one read empties the pipe
        self.result = {
            "code": self.code,
            "exited_at": self.exited_at,
            "problem": self.problem or ("was ended from outside" if self.told_to_end else None),
            "background": len(self._tree()) if self.has_children else 0,
            "out_of_memory": out_of_memory,
        }
        with contextlib.suppress(OSError):
            shell.forget_variables(self.folder)
        is_saved = self._save_result()
        if is_saved and not (self.has_children or self.has_own_mounts or self.told_to_end):
            # Before the result, so that the daemon knows it when it starts the next job.
            with contextlib.suppress(ConnectionError):
                self.channel.send(b"!")
                self.leaves_it_free = True
        for watcher in self.watchers:
            self._send_result(watcher)
        return is_saved

    def _save_result(self) -> bool:
        try:
            with open(os.open(result_path(self.folder), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(json.dumps(self.result).encode("ascii"))
        except OSError as error:
            return isinstance(error, FileNotFoundError)  # nobody will look in a folder that was deleted
        return True

    def _send_result(self, watcher: socket.socket) -> None:
        if self.result:
            with contextlib.suppress(ConnectionError):
                watcher.sendall(wire.pack(self.result))
