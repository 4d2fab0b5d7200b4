"""System calls that Python 3.8 has no function for."""

from __future__ import annotations

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | str | None) -> int:
    converted = [
        os.fsencode(value) if isinstance(value, str) else ctypes.c_ulong(value or 0) for value in arguments
    ]
    result: int = getattr(_LIBC, name)(*converted)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result
