"""Claims on temporary buckets. A managed job needs its own also between two clusters, when no stack says so.

They are in the backend's history, where every machine sees them. One that is left over only keeps a bucket.
"""

import hashlib
from collections.abc import Sequence

from skyiac.core.buckets import Bucket
from skyiac.core.events import OnEvent
from skyiac.core.workspace import Workspace
from skyiac.engine.history import open_history


def take(workspace: Workspace, buckets: Sequence[Bucket], token: str, on_event: OnEvent) -> None:
    for bucket in buckets:
        with open_history(workspace, on_event) as history:
            history.mark(_prefix(bucket) + token)


def drop(workspace: Workspace, buckets: Sequence[Bucket], token: str, on_event: OnEvent) -> None:
    for bucket in buckets:
        with open_history(workspace, on_event) as history:
            history.remove_entry(_prefix(bucket) + token)


def drop_all(workspace: Workspace, bucket: Bucket, on_event: OnEvent) -> None:
    """Else one that a killed launch left would keep every later bucket of that name."""
    with open_history(workspace, on_event) as history:
        for token in history.names(_prefix(bucket)):
            history.remove_entry(_prefix(bucket) + token)


def is_claimed(workspace: Workspace, bucket: Bucket, on_event: OnEvent) -> bool:
    with open_history(workspace, on_event) as history:
        return bool(history.names(_prefix(bucket)))


def _prefix(bucket: Bucket) -> str:
    return f"claim-{hashlib.sha256(str(bucket).encode()).hexdigest()[:16]}-"
