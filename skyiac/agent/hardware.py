"""What a machine has, and whether that is what a task asks for."""

from __future__ import annotations

import os
import re
from typing import Sequence

from . import wire


def describe(with_gpus: bool) -> wire.Message:
    return {
        "cpus": len(os.sched_getaffinity(0)),
        "memory_gb": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30,
        "gpus": gpu_names() if with_gpus else [],
    }


def gpu_names() -> list[str]:
    import subprocess

    try:
        listing = subprocess.run(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=30,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.strip() for line in listing.stdout.splitlines() if line.strip()]


def has_gpus(present: Sequence[str], name: str, count: float) -> bool:
    return sum(_is_model(gpu, name) for gpu in present) >= count


def summarize_gpus(present: Sequence[str]) -> str:
    return ", ".join(f"{present.count(name)} x {name}" for name in sorted(set(present))) or "no NVIDIA GPU"


def _is_model(product: str, name: str) -> bool:
    """Match whole words, so that `A100-80GB` is an `NVIDIA A100-SXM4-80GB` and `A10` is not."""
    words = re.findall(r"[a-z0-9]+", product.lower())
    runs = {"".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)}
    return all(part in runs for part in name.lower().split("-"))
