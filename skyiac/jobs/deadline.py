"""Uniform Progress: when a job with a deadline takes spot, pays for on-demand, or waits.

The policy is that of "Can't Be Late" (Wu et al., NSDI 2024).
"""

from typing import Literal, NamedTuple

Mode = Literal["idle", "spot", "on-demand"]


class Pace(NamedTuple):
    """All in one unit of time, counted from the job's start."""

    work: float
    deadline: float
    changeover: float  # what each start of a machine takes, with no progress

    def slack(self, now: float, done: float) -> float:
        return (self.deadline - now) - max(0, self.work - done)

    def expected(self, now: float) -> float:
        return now * self.work / self.deadline if self.deadline > 0 else self.work


def choose(pace: Pace, now: float, done: float, mode: Mode, has_spot: bool) -> Mode:
    """Ask at least once in each changeover. A job that has outrun its estimate is never made to wait."""
    if mode == "spot":
        return mode
    # One changeover pays for trying spot, and the other for falling back.
    if pace.slack(now, done) < 2 * pace.changeover:
        return "on-demand"
    is_overdue = done >= pace.work
    if mode == "on-demand" and (is_overdue or done < pace.expected(now + 2 * pace.changeover)):
        return mode
    if has_spot:
        return "spot"
    return "on-demand" if is_overdue or done < pace.expected(now) else "idle"


def longest_wait(pace: Pace, now: float, done: float) -> float:
    """For a job that is idle: until it must be asked again."""
    return max(0, min(pace.changeover, pace.slack(now, done) - 2 * pace.changeover))
