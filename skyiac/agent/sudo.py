"""Doing what the login user may not, where sudo needs no password."""

from __future__ import annotations


def as_root(*command: str) -> bool:
    import subprocess

    try:
        done = subprocess.run(["sudo", "-n", *command], stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        return False
    return done.returncode == 0
