"""Fifty real jobs under seeded preemptions, cancels and kills of their controller."""

import random
import time

import pytest

from tests.rig import managed

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3000)]

JOBS, STEPS, BLOWS = 50, 20, 120
# A second copy would find the lock held. Every tenth job fails by itself, once its work is done.
SCRIPT = f"""
cd "$FOLDER"; n=$SKYIAC_MANAGED_JOB_ID
exec 9> lock-$n; flock -n 9 || echo $n >> doubled
[ -e finished-$n ] && echo $n >> repeated
echo started >> starts-$n; touch steps-$n
while [ $(wc -l < steps-$n) -lt {STEPS} ]; do sleep 0.5; echo step >> steps-$n; done
touch finished-$n; exit $((n % 10 ? 0 : 7))
"""


def test_each_job_ends_in_the_right_status_and_nothing_is_left(user):
    chance, blows = random.Random(9), dict.fromkeys(("preempt", "cut", "cancel", "kill", "reboot"), 0)
    cancelled, disturbed = set(), set()
    sweep = ("--num-jobs", str(JOBS), "--max-parallel", "8", "--env", f"FOLDER={user.cwd}")
    user("jobs", "launch", "--infra", "local", "-y", "-d", *sweep, "--", SCRIPT)

    while unfinished := user.json("jobs", "queue", "--skip-finished"):
        time.sleep(chance.uniform(0, 2))  # it spreads the blows over the steps
        (blow,) = chance.choices(list(blows), (3, 3, 1, 2, 1))
        running = [job for job in unfinished if job["status"] == "RUNNING"]
        if sum(blows.values()) >= BLOWS:
            continue
        if blow == "cancel":
            cancelled.add(job_id := chance.choice(unfinished[:10])["id"])
            user("jobs", "cancel", str(job_id), "-y", "--no-wait")
        elif blow in ("kill", "reboot") and (
            found := managed.controllers(user, with_keeper=blow == "reboot")
        ):
            managed.kill(found)
        elif blow in ("preempt", "cut") and running:
            disturbed.add((job := chance.choice(running))["id"])
            if blow == "preempt":
                user("jobs", "preempt", str(job["id"]), "-y", code=None)
            for node in user.home.glob(f"local/{job['cluster']}-*") if blow == "cut" else ():
                managed.cut_power(node)
        else:
            continue
        blows[blow] += 1

    def lines(name):
        return (user.cwd / name).read_text().split() if (user.cwd / name).exists() else []

    jobs = user.json("jobs", "queue")
    print(blows, {key: sum(job[key] for job in jobs) for key in ("recoveries", "restarts")})
    assert len(jobs) == JOBS and min(blows.values()) >= 3
    for job in jobs:
        number, own = job["id"], "SUCCEEDED" if job["id"] % 10 else "FAILED"
        assert job["status"] in (own, *["CANCELLED"] * (number in cancelled)), job
        assert job["status"] == "CANCELLED" or (user.cwd / f"finished-{number}").exists(), job
        assert len(lines(f"starts-{number}")) <= 1 + job["recoveries"], job
        assert number in disturbed or job["recoveries"] == 0, job
    assert lines("doubled") == [] and set(map(int, lines("repeated"))) <= disturbed
    assert sum(job["status"] == "CANCELLED" for job in jobs) >= 3
    managed.check_nothing_is_left(user)
