"""`make bench`: each speed target as a ratio to its floor, measured in turns in one run."""

import contextlib
import os
import platform
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.balancer import bench_balancer
from benchmarks.dashboard import bench_dashboard
from benchmarks.hedging import bench_hedging
from benchmarks.jobs import bench_jobs
from benchmarks.measure import HEADING, compare, conclude, program, typer_help
from benchmarks.prices import bench_prices
from benchmarks.replay import bench_replay
from benchmarks.review import bench_review
from benchmarks.scheduler import bench_scheduler
from benchmarks.storage import bench_storage
from skyiac.cluster.cache import Cache
from skyiac.core.workspace import Workspace
from tests.rig import hosts
from tests.rig.user import User, shared_engine

FABRIC_TRUE = """
import sys, fabric
fabric.Connection("warm", config=fabric.Config(runtime_ssh_path=sys.argv[1])).run("true", in_stream=False)
"""


def cache_of(user):
    return Cache(Workspace.open(user.cwd, user.env))


def bench_startup(user):
    compare("`--help`", 1.5, lambda: user("--help"), typer_help(user), rounds=15)
    user("up", "-c", "real", "--infra", "local", "-y", "--", "true")
    user("status")
    cache = cache_of(user)
    for number in range(199):
        cache.put(replace(cache.get("real"), name=f"copy-{number}"))
    assert len(user.json("status")) == 200
    compare("`status`, 200 clusters", 2, lambda: user("status"), typer_help(user), rounds=15)


def bench_creation(user):
    def up(name, nodes):
        return lambda: user("up", "-c", name, "--infra", "local", "--num-nodes", nodes, "-y", "--", "echo hi")

    def down():
        user("down", "--all", "-y")

    user.write("empty/Pulumi.yaml", "name: empty\nruntime: python\n")
    user.write("empty/__main__.py", "")
    env = {**user.env, **user.json("env")}

    def pulumi(*arguments):
        subprocess.run(
            ["pulumi", *arguments], env=env, cwd=user.cwd / "empty", check=True, capture_output=True
        )

    pulumi("stack", "init", "floor")
    compare("`up`, new cluster", 4, up("one", "1"), lambda: pulumi("up", "--yes", "--skip-preview"), 5, down)
    compare("`up`, 8 nodes", 2.5, up("eight", "8"), up("one", "1"), 3, down)


def bench_warm_cluster(user, infra):
    def up():
        user("up", "-c", "warm", "--infra", infra, "-y", "--", "echo hi")

    up()
    config = cache_of(user).ssh_files("warm").config
    fabric = program(user, sys.executable, "-c", FABRIC_TRUE, config)
    compare(f"`up`, nothing changed, on {infra}", 2.5, up, fabric, rounds=15)
    compare(
        f"`exec` of `echo`, on {infra}", 2, lambda: user("exec", "warm", "--", "echo hi"), fabric, rounds=15
    )
    for number in range(10_000):
        user.write(f"tree/package{number // 100}/module{number}.py", f"value = {number}\n")
    task = user.task(workdir="tree")
    rsync = program(user, "rsync", "-a", "-e", f"ssh -F '{config}'", "tree/", "warm:rsynced")
    compare(
        f"sync of 10,000 unchanged files, on {infra}", 3, lambda: user("exec", "warm", task), rsync, rounds=9
    )
    user("down", "warm", "-y")


def main():
    engine = shared_engine()
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print(HEADING)
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        no_pool = hosts.why_unavailable()
        network = None if no_pool else cleanup.enter_context(contextlib.closing(hosts.Network(folder)))

        def new_user(name):
            return cleanup.enter_context(contextlib.closing(User(folder / name, engine)))

        bench_startup(new_user("startup"))
        bench_prices(new_user)
        bench_review(new_user)
        bench_scheduler()
        bench_storage(new_user)
        bench_jobs(new_user)
        bench_balancer()
        bench_dashboard(new_user)
        bench_creation(new_user("creation"))
        bench_warm_cluster(new_user("local"), "local")
        if network:
            user = new_user("pool")
            user.use_pool([network.add_host()])
            bench_warm_cluster(user, "ssh")
        else:
            print(f"\nNot measured on ssh: {no_pool}.")
    bench_replay()
    bench_hedging()
    conclude()


if __name__ == "__main__":
    main()
