"""A user with an empty home, who runs the installed `skyiac` command."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from skyiac.agent.storage import table
from skyiac.core.events import ignore
from skyiac.core.workspace import Workspace
from skyiac.engine.install import find_engine

CHECKOUT = Path(__file__).parents[2]
SKYIAC = Path(sys.executable).with_name("skyiac")
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def shared_engine():
    """The folder of an engine that is installed once for all tests."""
    environ = {**os.environ, "SKYIAC_HOME": str(Path(sys.prefix) / "test-home")}
    return find_engine(Workspace.open(Path("/"), environ), ignore).parent


def processes_in(folder):
    """The living processes that work in `folder` or name it in their environment, with their commands."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if any(str(folder) in text for text in (process.cwd(), *process.environ().values())):
                found.append((process, process.cmdline()))
    return found


@dataclass
class Result:
    code: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode(errors="replace")

    @property
    def lines(self):
        return sorted(self.out.splitlines())


class User:
    def __init__(self, folder, engine=None):
        self.folder = folder
        self.cwd = folder / "work"
        self.home = folder / "my home" / ".skyiac"
        self.cwd.mkdir(parents=True)
        self.home.parent.mkdir()
        self.program = SKYIAC
        self.env = {
            "HOME": str(self.home.parent),
            "PATH": f"{engine}:{SYSTEM_PATH}" if engine else SYSTEM_PATH,
            "LANG": "C.UTF-8",
            "SKYIAC_OFFLINE": "1",
            "SKYIAC_AT_BOOT": "0",  # the crontab is this machine's
        }
        self.timeout = 200
        self._started = []

    def __call__(self, *arguments, code=0, env=None, cwd=None):
        return self.finish(self.start(*arguments, env=env, cwd=cwd), code)

    def start(self, *arguments, env=None, cwd=None):
        process = subprocess.Popen(
            [self.program, *arguments],
            env={**self.env, **(env or {})},
            cwd=cwd or self.cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's `&` ignores it
        )
        self._started.append(process)
        return process

    def finish(self, process, code=0):
        out, err = process.communicate(timeout=self.timeout)
        result = Result(process.returncode, out, err.decode(errors="replace"))
        assert code is None or result.code == code, f"{process.args}\n{result.out[-2000:]}\n{result.err}"
        assert "Traceback" not in result.err or "--debug" in process.args, result.err
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").out)

    def statuses(self, *arguments):
        return {cluster["name"]: cluster["status"] for cluster in self.json("status", *arguments)}

    def job(self, cluster, job_id=None):
        jobs = self.json("queue", cluster)
        return jobs[-1] if job_id is None else next(job for job in jobs if job["id"] == job_id)

    def task(self, file="task.yaml", **keys):
        (self.cwd / file).write_text(yaml.safe_dump(keys))
        return file

    def write(self, name, content):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(content))
        return path

    def configure(self, **settings):
        self.home.mkdir(exist_ok=True)
        (self.home / "config.yaml").write_text(yaml.safe_dump(settings))

    def use_pool(self, hosts, **settings):
        login = {"user": "tester", "identity_file": str(hosts[0].network.key)}
        self.configure(ssh={"pools": {"lab": {**login, "hosts": [h.address for h in hosts], **settings}}})

    def join_backend_of(self, other):
        self.env["PULUMI_BACKEND_URL"] = f"file://{other.home / 'state'}"
        self.env["PULUMI_CONFIG_PASSPHRASE"] = (other.home / "passphrase").read_text().strip()

    def pulumi(self, *arguments, cwd):
        """The plain engine, in the environment that `skyiac env` prints."""
        script = 'eval "$("$0" env)" && exec pulumi --non-interactive "$@"'
        done = subprocess.run(
            ["sh", "-c", script, self.program, *arguments],
            env=self.env,
            cwd=cwd,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def stacks(self):
        return sorted(path.stem for path in self.home.glob("state/.pulumi/stacks/skyiac/*.json"))

    def local_nodes(self):
        return sorted(self.home.glob("local/*"))

    def close(self):
        """Ends what a test left running, whether it passed or not."""
        for process in self._started:
            if process.poll() is None:
                process.kill()
                process.communicate()
        for process, _ in processes_in(self.home):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for entry in table.entries():
            if entry.point.startswith(f"{self.home}/"):
                table.unmount(entry.point)
