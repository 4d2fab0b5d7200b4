"""What a target looked like after its last sync, so that an unchanged tree is not even listed again.

It is only a short cut: without it, a sync compares every entry with the ledger.
"""

from __future__ import annotations

import hashlib
import os
import stat

from . import layout, ledger, wire


def signature(path: str) -> str:
    """A folder's times change with whatever a job writes in it, so only its mode counts."""
    status = os.lstat(path)
    return str(status.st_mode) if stat.S_ISDIR(status.st_mode) else ledger.stamp(status)


def remember(target: str, listing_digest: str, place: str, signatures: dict[str, str]) -> None:
    last = {
        "listing": listing_digest,
        "place": place,
        "real": os.path.realpath(place),
        "signatures": signatures,
    }
    layout.write_json(_path(target), last)


def intact_listing(target: str) -> str | None:
    """The digest of the listing that was last synced, if nothing in it has changed here since."""
    last = layout.read_json(_path(target))
    if not last or os.path.realpath(last["place"]) != last["real"]:
        return None
    try:
        intact = all(signature(path) == known for path, known in last["signatures"].items())
    except OSError:
        return None
    return last["listing"] if intact else None


def _path(target: str) -> str:
    return f"last-sync-v1-{hashlib.sha256(wire.to_bytes(target)).hexdigest()[:16]}.json"
