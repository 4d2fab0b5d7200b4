"""Short names from hashes. `hashlib` would keep OpenSSL's 4 MB in the daemon, so Python's own comes first."""

from __future__ import annotations

import contextlib
import importlib


def sha256(data: bytes) -> str:
    for name in ("_sha2", "_sha256"):  # from Python 3.12 on, and before
        with contextlib.suppress(ImportError):
            return str(importlib.import_module(name).sha256(data).hexdigest())
    import hashlib

    return hashlib.sha256(data).hexdigest()
