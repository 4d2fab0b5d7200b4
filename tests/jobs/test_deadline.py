import itertools
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import replay
from skyiac.jobs.deadline import Pace, choose

PACE = Pace(work=48, deadline=60, changeover=0.2)


@pytest.mark.parametrize(
    ("now", "done", "mode", "has_spot", "chosen"),
    [
        (59, 1, "spot", True, "spot"),
        (11.7, 0, "idle", True, "on-demand"),  # too late to try spot
        (11.5, 0, "idle", True, "spot"),
        (10, 8.2, "on-demand", True, "on-demand"),  # ahead, but by less than two changeovers
        (10, 8.4, "on-demand", True, "spot"),
        (10, 8.4, "on-demand", False, "idle"),
        (10, 7.9, "idle", False, "on-demand"),
        (50, 49, "idle", False, "on-demand"),  # it takes longer than was said
        (50, 49, "on-demand", True, "on-demand"),
    ],
)
def test_each_rule(now, done, mode, has_spot, chosen):
    assert choose(PACE, now, done, mode, has_spot) == chosen


@settings(max_examples=300)
@given(
    st.lists(st.booleans(), min_size=1),
    st.integers(1, 60),
    st.integers(1, 5),
    st.integers(0, 40),
    st.integers(1, 9),
)
def test_no_trace_makes_it_miss_a_deadline_that_can_be_met(pattern, work, changeover, spare, stretch):
    pace = Pace(work, work + changeover + spare, changeover)
    spot = [pattern[now // stretch % len(pattern)] for now in range(pace.deadline)]
    run = replay.replay(choose, pace, spot)
    assert run.end <= pace.deadline and replay.best(pace, [spot])[0].cost <= run.cost + 1e-6


@settings(max_examples=15)
@given(st.lists(st.booleans(), min_size=7, max_size=7), st.integers(1, 5))
def test_the_best_schedule_is_the_cheapest_of_all(spot, work):
    def cost(modes):
        starts = sum(bool(mode) for mode, _ in itertools.groupby(modes))
        is_valid = all(has or mode != 1 for has, mode in zip(spot, modes, strict=True))
        return sum(modes) if is_valid and sum(map(bool, modes)) - starts >= work else 99

    cheapest = min(map(cost, itertools.product((0, 1, 3), repeat=7)))
    assert replay.best(Pace(work, 7, 1), [spot], price=3)[0].cost == cheapest


def test_on_real_traces_it_misses_nothing_and_does_more_on_spot_than_greedy():
    if not os.environ.get("SKYIAC_TEST_TRACES"):
        pytest.skip("SKYIAC_TEST_TRACES names no folder of spot traces")
    paths = Path(os.environ["SKYIAC_TEST_TRACES"]).glob(f"{replay.TABLE_3}/*.json")
    found = replay.compare_policies(paths, replay.in_ticks(48, 60, 0.2), 10)
    assert [missed for _, _, missed in found.values()] == [0] * 4
    assert found["greedy"][1] < found["Uniform Progress"][1] < found["best"][1]
