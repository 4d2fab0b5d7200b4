"""What the tests of managed jobs do to a user's jobs and controller."""

import contextlib
import json
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil

from tests.rig.user import CHECKOUT, SYSTEM_PATH, processes_in
from tests.rig.waiting import wait_until

EXAMPLE = CHECKOUT / "examples/checkpoints"
# The first three attempts are slow enough to be caught.
TRAINING = """
mkdir -p ~/ckpt/attempts; n=$(ls ~/ckpt/attempts | wc -l); echo $n > ~/ckpt/attempts/$n
echo "attempt $n of $SKYPILOT_TASK_ID"
EPOCHS=600 PAUSE_SECONDS=$([ $n -lt 3 ] && echo 0.4 || echo 0) python3 train.py ~/ckpt/model
"""


def write_training(user, bucket, mounts=(), **task):
    shutil.copytree(EXAMPLE, user.cwd / "code")
    mounts = {"~/ckpt": bucket, **dict(mounts)}
    return user.task(name="train", workdir="code", file_mounts=mounts, run=TRAINING, **task)


def undisturbed_model(folder):
    """With the nodes' Python, since `sum` rounds differently from 3.12 on."""
    command = [shutil.which("python3", path=SYSTEM_PATH), EXAMPLE / "train.py", folder / "undisturbed"]
    return subprocess.check_output(command, env={"EPOCHS": "600"}, text=True).splitlines()[-1]


def await_checkpoints(user, attempt, job_id=1):
    """Until that attempt, from 0, has saved three times, by when its first is in the bucket."""

    def has_saved():
        log = user("jobs", "logs", str(job_id), "--no-follow", code=101).out
        return log.partition(f"attempt {attempt} of")[2].count("saved epoch") >= 3

    wait_until(has_saved, f"the checkpoints of attempt {attempt}", seconds=600, pause=1)


def check_training(user, folder, job_id=1):
    """It went on from its checkpoints, as one job, to the model of an undisturbed run."""
    log = user("jobs", "logs", str(job_id)).out
    starts = [int(epoch) for epoch in re.findall(r"starting after epoch (\d+)", log)]
    assert len(starts) == 4 and starts[0] == 0 and sorted(set(starts)) == starts, starts
    assert len(set(re.findall(r"attempt \d of (sky-managed-\S+)", log))) == 1
    assert re.findall("model .*", log) == [undisturbed_model(folder)]
    ended = job(user, job_id)
    assert (ended["status"], ended["recoveries"], ended["restarts"]) == ("SUCCEEDED", 3, 0)
    return log


def job(user, job_id=1):
    return next(one for one in user.json("jobs", "queue") if one["id"] == job_id)


def await_job(user, job_id=1, seconds=200, **wanted):
    """Each value is what the key must be, or a function that says whether it will do."""
    seen = {}

    def matches():
        seen.update(job(user, job_id))
        return all(want(seen[key]) if callable(want) else seen[key] == want for key, want in wanted.items())

    try:
        wait_until(matches, f"job {job_id}", seconds, pause=0.4)
    except AssertionError:
        log = user("jobs", "logs", str(job_id), "--controller", "--no-follow", code=None).out
        raise AssertionError(f"{wanted} is not {seen}\n{log}") from None
    return seen


def await_output(user, text, job_id=1, times=1):
    def has_it():
        log = user("jobs", "logs", str(job_id), "--no-follow", code=None)
        assert log.out.count(text) >= times or log.code == 101, log
        return log.out.count(text) >= times

    wait_until(has_it, f"{text} in the log", seconds=300, pause=0.4)


def controllers(user, *, with_keeper=False):
    ends = ("skyiac.jobs.main", *["/start"] * with_keeper)
    return [process for process, command in processes_in(user.home) if "".join(command[-1:]).endswith(ends)]


def kill(processes):
    """All stand still first, so that none starts another."""
    assert processes
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                act(process)


def cut_power(folder):
    """Of a local node, behind skyiac's back."""
    while found := [process for process, _ in processes_in(folder)]:
        kill(found)


def check_nothing_is_left(user):
    wait_until(lambda: not processes_in(user.home), "the controller and the nodes to end")
    assert user.stacks() == [] and user.local_nodes() == []
    assert [*user.home.glob("jobs/*/orders/*"), *user.home.glob("state/.pulumi/stacks/*/claim-*.json")] == []
    (log,) = user.home.glob("jobs/*/controller.log")
    assert set(log.read_text().split()) <= {"Killed"}, log.read_text()


class Webhook(HTTPServer):
    """It answers with each of `codes` in turn, and then with 200."""

    def __init__(self, codes=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.codes, self.bodies = f"http://127.0.0.1:{self.server_port}/t0ken", list(codes), []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.codes.pop(0) if self.server.codes else 200)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass
