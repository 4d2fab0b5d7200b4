"""The scheduler's targets, on `local` nodes. `python -m benchmarks.scheduler drain log` runs some of them."""

import argparse
import contextlib
import os
import shutil
import sqlite3
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.measure import HEADING, bound, conclude, ratio, seconds
from skyiac.agent import layout
from skyiac.agent.allocation import WHOLE
from skyiac.cluster import jobs
from tests.rig.nodes import Nodes
from tests.rig.user import SYSTEM_PATH, User, processes_in, shared_engine
from tests.rig.waiting import wait_until

NOW = "echo $EPOCHREALTIME"
IDLE_SECONDS = 1.5  # by then the node has let its last supervisor go
MB = 10**6
JOBS_OWN = ("bash", "yes", "head")


def bench_start(folder, scale):
    with _nodes(folder) as nodes:
        delays = []
        for _ in range(22):
            time.sleep(IDLE_SECONDS)
            submitted_at = time.time()
            delays.append(float(nodes.output(NOW)) - submitted_at)
    bound("submission to first instruction", statistics.median(delays[1:]) * 1000, 30, "ms")


def bench_drain(folder, scale):
    count = int(1000 * scale)
    with _nodes(folder) as nodes:
        plan = _plan_of(nodes, "true")
        slots = plan["offers"][0]["slots"] // WHOLE
        rounds = [
            (
                _drain(nodes, plan, count),
                _xargs(nodes, count, "bash", "-c", "true"),
                _xargs(nodes, count, f"-P{slots}", "bash", "-lic", "true"),
            )
            for _ in range(3)
        ]
        ours, bare, alike = map(statistics.median, zip(*rounds, strict=True))
        ratio(f"{count:,} queued no-op jobs, against bare shells in turn", ours, bare, 8)
        ratio(f"the same, against login shells, {slots} at a time", ours, alike, 8)
        ratio(f"{count * 10:,} jobs, against {count:,}", _drain(nodes, plan, count * 10), ours, 12)


def bench_idle(folder, scale):
    count = int(100_000 * scale)
    with _nodes(folder, 2) as nodes:
        nodes.output("true", num_nodes=2)
        _give_history(nodes, count)
        nodes.output("true", num_nodes=2)
        assert len(jobs.list_jobs(nodes.session, unfinished=False)) == count + 2
        nodes.session.close()
        time.sleep(IDLE_SECONDS)
        agent = [process for process, _ in processes_in(nodes.agent_folder())]
        assert nodes.daemon() in agent
        before = _cpu_ms(agent)
        time.sleep(20)
        bound(f"idle agent after {count:,} jobs, CPU in 20 s", _cpu_ms(agent) - before, 1, "ms")
        memory = [process.memory_full_info() for process in agent]
        bound("idle agent, resident memory", sum(one.rss for one in memory) / MB, 25, "MB")
        bound("the same, without pages that others share", sum(one.uss for one in memory) / MB, 25, "MB")


def bench_log(folder, scale):
    size = int(1000 * MB * scale)
    writers = {
        "`head`": f"head -c {size} /dev/zero",
        "Python's lines": f"python3 -c \"for n in range({size // 1000}): print('x' * 999)\"",
    }
    with _nodes(folder) as nodes:
        for name, writer in writers.items():
            rounds = [(_job_seconds(nodes, writer), _job_seconds(nodes, f"{writer} > out")) for _ in range(8)]
            ours, floor = map(statistics.median, zip(*rounds[1:], strict=True))
            ratio(f"{size / MB:,.0f} MB of log from {name}", ours, floor, 1.5)


def bench_follow(folder, scale):
    size = int(1000 * MB * scale)
    with contextlib.closing(User(folder, shared_engine())) as user:
        user("up", "-c", "c", "--infra", "local", "-y", "--", "true")
        small, large = (_peak_while_following(user, amount) / MB for amount in (size // 10, size))
        ratio(f"memory to follow {size / MB:,.0f} MB, against a tenth of it", large, small, 1.1, "MB")
        user("down", "c", "-y")


def bench_gang(folder, scale):
    count = max(2, int(16 * scale))
    with _nodes(folder, count) as nodes:
        spreads = []
        for _ in range(5):
            time.sleep(IDLE_SECONDS)
            starts = [float(word) for word in nodes.output(NOW, num_nodes=count).split()]
            assert len(starts) == count
            spreads.append(max(starts) - min(starts))
    bound(f"first to last rank of {count}, the worst of 5 gangs", max(spreads) * 1000, 500, "ms")


PARTS = {
    bench.__name__.removeprefix("bench_"): bench
    for bench in (bench_start, bench_drain, bench_idle, bench_log, bench_follow, bench_gang)
}


def bench_scheduler(names=tuple(PARTS), scale=1):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder), scale)


def _nodes(folder, count=1):
    """With the machine's own Python, as a user's nodes have."""
    return contextlib.closing(Nodes(folder, count, python=shutil.which("python3", path=SYSTEM_PATH)))


def _plan_of(nodes, script):
    """What a client sends for this script, so that a queue can be filled with no more than that."""
    job_id = nodes.submit(script, setup="until [ -e ~/read ]; do sleep 0.05; done")
    (path,) = nodes.agent_folder().glob(f"jobs/{job_id}-*/plan.json")
    plan = layout.read_json(path)
    (nodes.home() / "read").touch()
    nodes.follow(job_id)
    del plan["phases"]["setup"]
    return plan


def _drain(nodes, plan, count):
    """The jobs wait behind a setup. The time is from its end to the end of the last of them."""
    gate = nodes.home() / "gate"
    os.mkfifo(gate)
    first = nodes.submit(None, setup="read -r _ < ~/gate")
    for _ in range(count):
        nodes.session.link(0).call("submit", token=os.urandom(16).hex(), name=None, plan=plan)
    opened_at = time.time()
    gate.write_text("\n")
    nodes.follow(first + count)
    wait_until(lambda: not jobs.list_jobs(nodes.session, unfinished=True), "the last jobs")
    drained = [job for job in jobs.list_jobs(nodes.session, unfinished=False) if job.id > first]
    assert [job.status for job in drained] == ["SUCCEEDED"] * count
    assert min(job.started_at for job in drained) > opened_at
    gate.unlink()
    return max(job.ended_at for job in drained) - opened_at


def _xargs(nodes, count, *words):
    return seconds(
        lambda: subprocess.run(
            ["xargs", "-n1", *words],
            input=b"x\n" * count,
            env={"HOME": nodes.home(), "PATH": SYSTEM_PATH},
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # or an interactive shell would take the terminal
            check=True,
        )
    )


def _give_history(nodes, count):
    """Copies of the one finished job's row, written while no daemon has the queue open."""
    nodes.session.close()
    node = nodes.outputs[0]
    stopped = nodes.provider.update(node, {**node, "power": "stopped"})
    with contextlib.closing(sqlite3.connect(nodes.agent_folder() / "jobs.db")) as queue, queue:
        columns = ", ".join(row[1] for row in queue.execute("PRAGMA table_info(jobs)").fetchall()[2:])
        copy = f"INSERT INTO jobs (token, {columns}) SELECT ?, {columns} FROM jobs WHERE id = 1"
        queue.executemany(copy, ((os.urandom(16).hex(),) for _ in range(count)))
    nodes.provider.update(stopped, node)


def _cpu_ms(processes):
    return sum(int(Path(f"/proc/{p.pid}/schedstat").read_text().split()[0]) for p in processes) / 1e6


def _job_seconds(nodes, script):
    """With nobody following it."""
    job_id = nodes.submit(script)
    while (job := jobs.get(nodes.session, job_id)).ended_at is None:
        time.sleep(0.25)
    assert job.status == "SUCCEEDED"
    for written in (*nodes.agent_folder().glob("jobs/*/*.log"), *nodes.home().glob(f"{layout.WORKDIR}/out")):
        written.unlink()
    return job.ended_at - job.started_at


def _peak_while_following(user, size):
    """Of the command, the node's SSH server, the gateway, the daemon and the supervisor together."""
    follow = [user.program, "exec", "c", "--", f"yes {'x' * 99} | head -c {size}"]
    client = subprocess.Popen(
        follow, env=user.env, cwd=user.cwd, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    counter = subprocess.Popen(["wc", "-c"], stdin=client.stdout, stdout=subprocess.PIPE)
    client.stdout.close()
    peak = 0
    while client.poll() is None:
        involved = {psutil.Process(client.pid), *(process for process, _ in processes_in(user.home))}
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(p.memory_info().rss for p in involved if p.name() not in JOBS_OWN))
        time.sleep(0.1)
    assert (client.returncode, int(counter.communicate()[0])) == (0, size)
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--scale", type=float, default=1, help="the share of the full sizes to run")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {unknown.pop()}; there are {', '.join(PARTS)}")
    print(HEADING)
    bench_scheduler(options.parts or PARTS, options.scale)
    conclude()


if __name__ == "__main__":
    main()
