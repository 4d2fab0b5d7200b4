"""Managed jobs: the controller at scale, `jobs queue`, and the time that a recovery takes."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil

from benchmarks.measure import bound, compare, ratio, seconds, typer_help
from skyiac.controller import process
from skyiac.controller.results import Seen
from skyiac.core.files import locked
from skyiac.core.workspace import Workspace
from skyiac.jobs.actions import RealClusters
from skyiac.jobs.finding import folder_here
from skyiac.jobs.loop import Loop
from skyiac.jobs.model import Order, Rules
from skyiac.jobs.store import Store
from tests.rig import managed
from tests.rig.simulated_clusters import SimulatedClusters
from tests.rig.user import CHECKOUT
from tests.rig.waiting import wait_until

WATCH_SECONDS = 60  # four rounds of looks, and one of saving every job


def launch(folder, count):
    """The real loop, in a thread that never ends, with real logs. Each job is an order of its own."""
    clusters = SimulatedClusters(lambda job: Seen("RUNNING"))
    clusters.tell = RealClusters(folder, SimpleNamespace(ask_cloud=None)).tell
    Store(folder).add([Order(f"{n:016x}", f"job-{n}", "ada", time.time(), (Rules(),)) for n in range(count)])
    threading.Thread(target=lambda: Loop(Store(folder), clusters, lambda: 4).run(), daemon=True).start()
    wait_until(lambda: clusters.steps["watch"] >= count == len(clusters.starts), "the launches", 1800, 0.5)
    return clusters


def watch(folder, count):
    """In a process of its own, with all that the real one imports."""
    clusters = launch(folder, count)
    input("launched\n")
    time.sleep(15)
    before, looks = time.process_time(), clusters.steps["watch"]
    time.sleep(WATCH_SECONDS)
    cpu, looks = time.process_time() - before, clusters.steps["watch"] - looks
    assert looks >= 3 * count and {job.status for job in Store(folder).unfinished()} == {"RUNNING"}
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    print(json.dumps({"cpu": cpu, "mb": int(peak.split()[1]) / 1024}), flush=True)
    os._exit(0)


def watch_together(counts_by_folder):
    """In the same minute, since a machine's speed changes from one to the next."""
    with contextlib.ExitStack() as made:
        controllers = []
        for folder, count in counts_by_folder.items():
            command = [sys.executable, "-m", "benchmarks.jobs", folder, str(count)]
            started = subprocess.Popen(command, cwd=CHECKOUT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            controllers.append(made.enter_context(started))
            assert started.stdout.readline() == b"launched\n"
        for controller in controllers:
            os.write(controller.stdin.fileno(), b"\n")
        return [json.load(controller.stdout) for controller in controllers]


def bench_scale(user):
    folder = folder_here(Workspace.open(user.cwd, user.env))
    few, many = watch_together({folder: 2_000, user.folder / "many": 20_000})
    bound("controller, 2,000 running jobs", few["mb"], 500, "MB")
    ratio(f"controller's CPU in {WATCH_SECONDS} s, 20,000 jobs against 2,000", many["cpu"], few["cpu"], 12)
    with locked(folder / "controller.lock"):  # or the command would start a controller for these clusters
        assert process.is_running(folder) and user("jobs", "queue").out.count("RUNNING") == 2_000
        compare(
            "`jobs queue`, 2,000 running jobs", 3, lambda: user("jobs", "queue"), typer_help(user), rounds=15
        )
    return few["mb"]


def bench_connections(user, base_mb):
    """Simulated clusters have no SSH connections, so the memory of one is measured on a real node."""
    from skyiac.cluster.cache import Cache
    from skyiac.cluster.session import Session

    user("up", "-c", "real", "--infra", "local", "-y", "--", "true")
    workspace, sizes = Workspace.open(user.cwd, user.env), []
    cluster = Cache(workspace).get("real")
    with contextlib.ExitStack() as sessions:
        for count in (20, 100):
            for _ in range(count):
                sessions.enter_context(Session(workspace, cluster, print, patience=15)).link(0)
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    each = (sizes[1] - sizes[0]) / 100
    bound(
        f"the same with 2,000 connections of {each * 1024:.0f} KB, computed",
        base_mb + 2_000 * each,
        500,
        "MB",
    )
    user("down", "real", "-y")


def bench_recovery(user):
    def starts():
        return len((user.cwd / "starts").read_text())

    def recover():
        before = starts()
        managed.cut_power(user.local_nodes()[0])
        wait_until(lambda: starts() > before, "the job to run again", pause=0.005)

    user.write("starts", "")
    user("jobs", "launch", "--infra", "local", "-y", "-d", "--", f"echo >> '{user.cwd}/starts'; sleep 900")
    times = []
    for _ in range(6):
        managed.await_job(user, status="RUNNING")
        recovery = seconds(recover)
        managed.await_job(user, status="RUNNING")
        times.append(
            (recovery, seconds(lambda: user("up", "-c", "new", "--infra", "local", "-y", "--", "echo hi")))
        )
        user("down", "new", "-y")
    ratio(
        "from a preemption to the job running again", *map(statistics.median, zip(*times[1:], strict=True)), 2
    )
    user("jobs", "cancel", "1", "-y")


def bench_jobs(new_user):
    bench_connections(new_user("connections"), bench_scale(new_user("scale")))
    bench_recovery(new_user("recovery"))


if __name__ == "__main__":
    watch(Path(sys.argv[1]), int(sys.argv[2]))
