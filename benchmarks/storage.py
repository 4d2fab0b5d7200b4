"""Uploads to SeaweedFS. `python -m benchmarks.storage --scale 0.01` is a quick try."""

import argparse
import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measure import HEADING, compare, conclude
from skyiac.core.buckets import Bucket
from skyiac.core.events import ignore
from skyiac.core.workspace import Workspace
from skyiac.storage import contents
from skyiac.storage.transfers import COPYING
from tests.rig.storage.seaweed import Seaweed
from tests.rig.user import User

_MB = 2**20


def bench_storage(new_user, scale=1.0):
    user = new_user("storage")
    megabytes, count = max(round(1024 * scale), 1), max(round(10_000 * scale), 1)
    with open(user.write("large/data.bin", ""), "wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(_MB))
    for number in range(count):
        user.write(f"small/folder{number // 100}/file{number}", os.urandom(2048).hex())
    _compare(user, f"upload of a {megabytes:,} MB file", "large", 1)
    _compare(user, f"upload of {count:,} files of 4 KB", "small", count)


def _compare(user, what, folder, count):
    """Both get an empty bucket each time, and rclone gets as many transfers at once as skyiac gives it."""
    with (
        tempfile.TemporaryDirectory() as disk,
        contextlib.closing(Seaweed(Path(disk))) as server,
    ):
        env = {**user.env, **server.environ, "PATH": f"{server.rclone.parent}:{user.env['PATH']}"}
        remote = f":s3,provider=Other,env_auth,no_check_bucket,endpoint='{server.url}'"
        buckets = [server.new_bucket(), server.new_bucket()]

        def ours():
            user("storage", "cp", folder, f"s3://{buckets[0]}", env=env)

        def floor():
            command = [server.rclone, "copy", *COPYING, folder, f"{remote}:{buckets[1]}"]
            subprocess.run(command, env=env, cwd=user.cwd, check=True, capture_output=True)

        def renew():
            for bucket in buckets:
                assert len(server.keys(bucket)) == count
                contents.empty(Workspace.open(user.cwd, env), Bucket("s3", bucket), ignore)
                server.s3.delete_bucket(Bucket=bucket)
            buckets[:] = server.new_bucket(), server.new_bucket()

        compare(what, 1.3, ours, floor, 3, renew)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the full sizes")
    scale = parser.parse_args().scale
    print(HEADING)
    with tempfile.TemporaryDirectory() as scratch:
        bench_storage(lambda name: User(Path(scratch, name)), scale)
    conclude()
