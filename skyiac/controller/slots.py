"""How many runs of the engine this machine can take at once."""

import math
import os

from skyiac.agent import usage

# The engine, its language host and skyiac's provider, with room for a cloud's provider.
_GB_A_RUN = 0.8
_RUNS_A_CORE = 2  # a run mostly waits for the cloud


def engine_slots() -> int:
    """From what is free now, so ask while none is running."""
    try:
        cores, free_gb = usage.room()
    except (AttributeError, KeyError):  # not Linux, so half of the memory is taken to be free
        cores, free_gb = os.cpu_count() or 1, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**31
    return slots_for(cores, free_gb)


def slots_for(cores: float, free_gb: float) -> int:
    """One run's memory is left over, since a teardown does not wait for a launch."""
    return max(1, min(math.floor(cores * _RUNS_A_CORE), math.floor(free_gb / _GB_A_RUN) - 1))
