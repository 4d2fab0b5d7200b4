"""Spot traces replayed through the product's deadline policy, beside greedy and the best in hindsight.

The traces are those of skypilot-org/spot-traces, and the paper is "Can't Be Late" (NSDI 2024).
"""

import json
import math
import os
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measure import misses
from skyiac.jobs import deadline
from skyiac.jobs.deadline import Pace

TABLE_3 = "availability/1-node/aws-10-26-2022"
ON_DEMAND_PRICE = 3.14  # in hours of spot
TICK_SECONDS = 120
# The paper's Table 5, each on the traces of the nearest hardware: the work, the changeover, spot's discount,
# and for each deadline the saving of its live runs.
WORKLOADS = (
    (f"{TABLE_3}/*v100_1", 72, 0.3, 0.67, ((84, "41%"), (100, "48%"))),
    ("preemption/1-node/gcp-04-30-2023/*", 22.5, 0.2, 0.91, ((24, "63%"), (28, "84%"))),
    ("preemption/1-node/aws-04-19-2023/*", 27, 0.2, 0.55, ((30, "27%"), (36, "32%"))),
)


class Run(NamedTuple):
    cost: float
    work_on_spot: int
    end: int = 0


def greedy(pace, now, done, mode, has_spot):
    if mode != "idle":
        return mode
    return "on-demand" if pace.slack(now, done) < 2 * pace.changeover else "spot" if has_spot else "idle"


def on_demand_only(pace, now, done, mode, has_spot):
    return "on-demand"


POLICIES = {"on-demand only": on_demand_only, "greedy": greedy, "Uniform Progress": deadline.choose}


def replay(policy, pace, spot, price=ON_DEMAND_PRICE):
    """It may run past the deadline, and then has no spot."""
    mode, done, starting, cost, on_spot = "idle", 0, 0, 0, 0
    now = 0
    while done < pace.work:
        has_spot = now < len(spot) and spot[now]
        before = "idle" if mode == "spot" and not has_spot else mode
        mode = policy(pace, now, done, before, has_spot)
        starting = pace.changeover if mode != before else starting
        if mode != "idle":
            cost += 1 if mode == "spot" else price
            done, on_spot = done + (not starting), on_spot + (not starting and mode == "spot")
            starting = max(0, starting - 1)
        now += 1
    return Run(cost, on_spot, now)


def best(pace, spots, price=ON_DEMAND_PRICE):
    """The cheapest schedule for each of `spots`: the paper's integer program, solved exactly.

    The state is the mode and the ticks lost so far, to idling and to changeovers. A value holds the cost in
    its high digits, and the work on spot in its low ones.
    """
    spots, spare, digits, never = np.array(spots, dtype=bool), pace.deadline - pace.work, 2**16, 2**60
    idle, on_spot, on_demand = (np.full((len(spots), spare + 1), never) for _ in range(3))
    idle[:, 0] = 0

    def losing(values, ticks):
        shifted = np.full_like(values, never)
        shifted[:, ticks:] = values[:, : max(0, spare + 1 - ticks)]
        return shifted

    for now in range(pace.deadline):
        lowest = np.minimum(np.minimum(idle, on_spot), on_demand)
        idle, started = losing(lowest, 1), losing(lowest, pace.changeover)
        on_demand = np.minimum(on_demand, started) + round(100 * price) * digits
        on_spot = np.minimum(on_spot, started + pace.changeover) + 100 * digits - 1
        on_spot[~spots[:, now]] = never
    values = np.minimum(np.minimum(idle, on_spot), on_demand).min(axis=1).tolist()
    return [Run(-(-value // digits) / 100, -value % digits, pace.deadline) for value in values]


def read_trace(path):
    """Spot counts only where all of a gang's machines were to be had, throughout the tick."""
    trace, nodes = json.loads(path.read_text()), int(path.parts[-3].partition("-")[0])
    gap, counts = trace["metadata"]["gap_seconds"], trace["data"]
    ticks = range(0, (len(counts) * gap // TICK_SECONDS) * TICK_SECONDS, TICK_SECONDS)
    return [min(counts[start // gap : math.ceil((start + TICK_SECONDS) / gap)]) >= nodes for start in ticks]


def windows(paths, pace, count):
    chance = random.Random(0)
    for spot in map(read_trace, sorted(paths)):
        for start in (chance.randrange(len(spot) - pace.deadline) for _ in range(count)):
            yield spot[start : start + pace.deadline]


def in_ticks(*hours):
    return Pace(*(round(one * 3600 / TICK_SECONDS) for one in hours))


def compare_policies(paths, pace, count, price=ON_DEMAND_PRICE):
    """By policy: the saving against on-demand, the hours of work on spot, and the deadlines missed."""
    spots = list(windows(paths, pace, count))
    runs = {name: [replay(policy, pace, spot, price) for spot in spots] for name, policy in POLICIES.items()}
    runs["best"] = [
        run for at in range(0, len(spots), 100) for run in best(pace, spots[at : at + 100], price)
    ]
    full_price = sum(run.cost for run in runs["on-demand only"])
    return {
        name: (
            1 - sum(run.cost for run in own) / full_price,
            sum(run.work_on_spot for run in own) / len(own) * TICK_SECONDS / 3600,
            sum(run.end > pace.deadline for run in own),
        )
        for name, own in runs.items()
    }


def bench_replay():
    if not os.environ.get("SKYIAC_TEST_TRACES"):
        return print("\nNo traces were replayed: SKYIAC_TEST_TRACES names no folder of them.")
    root, usual = Path(os.environ["SKYIAC_TEST_TRACES"]), (48, 60, 0.2)
    rows = [(f"{TABLE_3}/*", usual, ON_DEMAND_PRICE, 300, "17.2, 22.9 and 27.4 h")]
    others = sorted({str(path.parent.relative_to(root)) for path in root.glob("*/*/*/*.json")} - {TABLE_3})
    rows += [
        (f"{name}/*", (16, 20, 0.2) if "gcp" in name else usual, ON_DEMAND_PRICE, 50, "") for name in others
    ]
    for pattern, work, changeover, discount, savings in WORKLOADS:
        rows += [
            (pattern, (work, by, changeover), round(1 / (1 - discount), 2), 50, saved)
            for by, saved in savings
        ]
    print("\n| traces | hours | price | runs | missed | greedy | skyiac | best | paper |")
    print("|---" * 9 + "|")
    for pattern, hours, price, count, paper in rows:
        paths = list(root.glob(f"{pattern}.json"))
        found = compare_policies(paths, in_ticks(*hours), count, price)
        missed = found["Uniform Progress"][2]
        misses.extend([f"deadlines on {pattern}"] * bool(missed))
        cells = [
            f"{found[name][0]:.0%}, {found[name][1]:.1f} h" for name in ("greedy", "Uniform Progress", "best")
        ]
        settings = [
            f"`{pattern.split('/', 2)[2]}`",
            ", ".join(map(str, hours)),
            f"{price:g}",
            count * len(paths),
            missed,
        ]
        print("| " + " | ".join(map(str, [*settings, *cells, paper])) + " |", flush=True)
    return None
