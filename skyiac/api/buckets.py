from collections.abc import Sequence
from typing import NamedTuple

from skyiac.cluster import buckets
from skyiac.core.assets import Asset
from skyiac.core.buckets import Bucket, Location
from skyiac.core.errors import DeclinedError, InputError
from skyiac.core.events import Confirm, Notice, OnEvent, Working, ignore
from skyiac.core.text import listing, plural, shorten, suggest
from skyiac.core.workspace import Workspace
from skyiac.storage import bucket_stacks, claims, contents, stacks


class OwnBucket(NamedTuple):
    bucket: Bucket
    status: str  # READY, or INIT while it is not wholly made or deleted
    region: str | None
    is_persistent: bool
    owner: str
    created_at: float
    used_by: Sequence[str]


def list_buckets(
    workspace: Workspace, on_event: OnEvent = ignore, *, with_users: bool = True
) -> list[OwnBucket]:
    """Those that skyiac has made in this backend. No store is asked."""
    assets = stacks.read_all(workspace, "bucket", on_event)
    users = buckets.users(workspace, on_event) if assets and with_users else {}
    return [_described(asset, users.get(bucket_stacks.bucket_of(asset), [])) for asset in assets]


def find_bucket(listed: Sequence[OwnBucket], text: str) -> Bucket:
    """By its name or its URL."""
    url = Location.parse(text)
    if url and url.path:
        raise InputError(f"{shorten(text)} is a path in a bucket.", "Only a whole bucket can be deleted.")
    found = [one.bucket for one in listed if one.bucket.name == text or (url and one.bucket == url.bucket)]
    if len(found) > 1:
        raise InputError(f"{listing(list(map(str, found)))} have that name.", "Give the URL of one.")
    if not found:
        raise InputError(
            f"skyiac has made no bucket `{shorten(text)}`{suggest(text, (o.bucket.name for o in listed))}",
            "It deletes only its own, which `skyiac storage ls` lists.",
        )
    return found[0]


def delete_bucket(
    workspace: Workspace, bucket: Bucket, *, confirm: Confirm | None = None, on_event: OnEvent = ignore
) -> None:
    """With all that is in it."""
    with bucket_stacks.changing(workspace, bucket, on_event) as stack:
        if stack.asset is None:
            raise InputError(f"skyiac has not made {bucket}.", "It deletes only its own buckets.")
        _refuse_if_used(workspace, bucket, on_event)
        if not stack.holds_bucket():
            claims.drop_all(workspace, bucket, on_event)
            stack.forget()
            if stack.exists():
                raise InputError(
                    f"{bucket} may not be the bucket that skyiac made, so it stays, with its data.",
                    "skyiac no longer lists it. Delete it with the store's own tools.",
                )
            on_event(Notice(f"{bucket} is gone, and no longer listed."))
            return
        on_event(Working(f"Counting what is in {bucket}"))
        count, size = contents.size(workspace, bucket)
        whose = f", which belongs to {stack.asset.owner}," * (stack.asset.owner != workspace.user)
        what = f"{bucket}{whose} with {plural(count, 'object')} ({_in_units(size)})"
        if claims.is_claimed(workspace, bucket, on_event):
            on_event(Notice(f"A managed job has {bucket}, unless its launch or controller was lost.", True))
        if confirm and not confirm(f"Delete {what}? This cannot be undone."):
            raise DeclinedError
        if confirm:  # the question may have waited for long
            _refuse_if_used(workspace, bucket, on_event)
        claims.drop_all(workspace, bucket, on_event)
        stack.delete()
    on_event(Notice(f"Deleted {what}."))


def _refuse_if_used(workspace: Workspace, bucket: Bucket, on_event: OnEvent) -> None:
    if names := buckets.users(workspace, on_event).get(bucket):
        raise InputError(
            f"{bucket} is used by {listing(names)}.", f"Run `skyiac down {' '.join(names)}` first."
        )


def _described(asset: Asset, users: Sequence[str]) -> OwnBucket:
    return OwnBucket(
        bucket_stacks.bucket_of(asset),
        "INIT" if asset.facts is None else "READY",
        asset.record["lookups"].get("region") or None,
        not bucket_stacks.is_temporary(asset),
        asset.owner,
        asset.created_at,
        users,
    )


def _in_units(size: int) -> str:
    for power, unit in (12, "TB"), (9, "GB"), (6, "MB"), (3, "kB"):
        if size >= 10**power:
            return f"{size / 10**power:.1f} {unit}"
    return plural(size, "byte")
