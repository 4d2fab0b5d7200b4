"""The controller's process, which runs in its folder."""

import contextlib
import importlib
import os
import resource
import sys
import threading
import time
import traceback
from pathlib import Path

from skyiac.controller import process
from skyiac.controller.forking import Forker
from skyiac.controller.slots import engine_slots
from skyiac.jobs.actions import RealClusters
from skyiac.jobs.loop import Loop
from skyiac.jobs.order_folder import ORDERS, OrderFolder
from skyiac.jobs.store import Store

_ABANDONED_SECONDS = 86400
_MOST_FILES = 2**16
# Commands import these late. Here that would be once for each step.
_USED_BY_MOST_STEPS = ("cluster.provision", "provider.registry", "remote.sync", "task.load")


def main() -> None:
    folder = Path.cwd()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # each node that is watched has a socket
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(most, _MOST_FILES) if most > 0 else _MOST_FILES, most)
        )
    for module in _USED_BY_MOST_STEPS:
        importlib.import_module(f"skyiac.{module}")
    forker, store = Forker(), Store(folder)

    def work() -> None:
        try:
            _remove_abandoned_orders(folder, store)
            Loop(Store(folder), RealClusters(folder, forker), engine_slots).run()
        except BaseException:  # with the lock held, so that no thread acts beside the next process
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)

    threading.Thread(target=_leave_if_deleted, args=(folder,), daemon=True).start()
    process.serve(folder, os.environ, store.has_work, work)


def _remove_abandoned_orders(folder: Path, store: Store) -> None:
    """A `jobs launch` that was killed leaves its copy of the files."""
    for path in (folder / ORDERS).glob("*"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS and store.order(path.name) is None:
                OrderFolder(folder, path.name).remove()


def _leave_if_deleted(folder: Path) -> None:
    """With its database gone, another controller could start beside it."""
    while os.stat(".").st_nlink and folder.exists():
        time.sleep(1)
    os._exit(0)


if __name__ == "__main__":
    main()
