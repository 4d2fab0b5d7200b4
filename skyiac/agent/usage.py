"""What a node has and uses of CPUs, memory and disk. A container's limits count, where it has any."""

from __future__ import annotations

import contextlib
import os
import time

from . import gpus, hardware, layout, wire

_CGROUP = "/sys/fs/cgroup"
_KNOWN = "hardware.json"
_SAMPLE_SECONDS = 0.2
_GB = 2**30


def capacity(refresh: bool) -> wire.Message:
    """The GPUs are remembered until the next boot, since their tools are slow."""
    key = [1, _read("/proc/sys/kernel/random/boot_id"), layout.read_json(layout.HALTED_AT)]
    known = None if refresh else layout.read_json(_KNOWN)
    if not known or known["key"] != key:
        known = {"key": key, "gpus": hardware.with_nominal_memory(gpus.find_allowed())}
        with contextlib.suppress(OSError):
            layout.write_json(_KNOWN, known)
    return {"cpus": _cpus(), "memory_gb": _memory_bytes() / _GB, "gpus": known["gpus"]}


def measure() -> wire.Message:
    began, before = time.monotonic(), _cpu_seconds()
    time.sleep(_SAMPLE_SECONDS)
    busy = (_cpu_seconds() - before) / (time.monotonic() - began)
    disk = os.statvfs(os.environ["HOME"])
    return {
        "cpus": _cpus(),
        "cpus_used": min(busy, _cpus()),
        "memory_gb": _memory_bytes() / _GB,
        "memory_used_gb": _memory_used_bytes() / _GB,
        "disk_gb": (disk.f_blocks - disk.f_bfree + disk.f_bavail) * disk.f_frsize / _GB,
        "disk_used_gb": (disk.f_blocks - disk.f_bfree) * disk.f_frsize / _GB,
        "gpus": gpus.find_allowed(with_use=True),
    }


def room() -> tuple[float, float]:
    """The CPUs, and the GB of memory that are free."""
    return _cpus(), (_memory_bytes() - _memory_used_bytes()) / _GB


def _cpus() -> float:
    return min(len(os.sched_getaffinity(0)), _cpu_limit() or float("inf"))


def _cpu_limit() -> float | None:
    older = _read(f"{_CGROUP}/cpu/cpu.cfs_quota_us"), _read(f"{_CGROUP}/cpu/cpu.cfs_period_us")
    quota, period = _read(f"{_CGROUP}/cpu.max").split() or older
    return int(quota) / int(period) if quota.isdigit() else None


def _cpu_seconds() -> float:
    own = _table(f"{_CGROUP}/cpu.stat") if _cpu_limit() else {}
    if "usage_usec" in own:
        return own["usage_usec"] / 1e6
    user, nice, system, _, _, irq, softirq = map(int, _read("/proc/stat").split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def _memory_bytes() -> int:
    limit = _read(f"{_CGROUP}/memory.max") or _read(f"{_CGROUP}/memory/memory.limit_in_bytes")
    whole = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(whole, int(limit)) if limit.isdigit() else whole


def _memory_used_bytes() -> int:
    if _read(f"{_CGROUP}/memory.max").isdigit():
        return int(_read(f"{_CGROUP}/memory.current")) - _table(f"{_CGROUP}/memory.stat")["inactive_file"]
    machine = _table("/proc/meminfo")
    return min(_memory_bytes(), (machine["MemTotal:"] - machine["MemAvailable:"]) * 1024)


def _table(path: str) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, _read(path).splitlines())}


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""
