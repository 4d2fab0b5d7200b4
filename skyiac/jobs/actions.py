"""The loop's hands: it looks at jobs from this process, and has every other step done in one of its own."""

import contextlib
import threading
from pathlib import Path

from skyiac.controller.forking import Forker, Step, StepLostError
from skyiac.core.errors import SkyiacError
from skyiac.core.model import Cluster
from skyiac.engine.stack import interrupt_engine
from skyiac.jobs import fate, steps
from skyiac.jobs.logs import Logs
from skyiac.jobs.model import Order, Record, cluster_name
from skyiac.jobs.order_folder import OrderFolder
from skyiac.jobs.results import Done, Failure, Gone, Result, Silent
from skyiac.jobs.watching import Watcher

_CLOUD_QUESTIONS_AT_ONCE = 4


class RealClusters:
    def __init__(self, folder: Path, forker: Forker) -> None:
        self._folder, self._forker = folder, forker
        self._watcher = Watcher(self._ask_cloud)
        self._steps: dict[int, Step] = {}
        self._unwanted: dict[int, int] = {}  # by job, the attempt
        self._finishing = threading.Lock()
        self._asking = threading.Semaphore(_CLOUD_QUESTIONS_AT_ONCE)

    def act(self, job: Record, order: Order, is_last: bool) -> Result:
        kept, name = OrderFolder(self._folder, order.token), cluster_name(job.id, order)
        if job.step in ("watch", "drain"):
            return self._watcher.look(name, job, Logs(self._folder, job.id), kept)
        self._watcher.forget(name)
        if job.step in ("finish", "notify"):
            self._unwanted.pop(job.id, None)
            # With no folder it was done, and the controller was killed before it had stored that.
            if not kept.path.exists() or (job.step == "finish" and not is_last):
                return Done()
        with self._finishing if job.step == "finish" else contextlib.nullcontext():
            return self._do_apart(job, order, kept)

    def interrupt(self, job: Record, order: Order) -> None:
        self._unwanted[job.id] = job.attempt
        if step := self._steps.get(job.id):
            step.interrupt()
        with contextlib.suppress(SkyiacError, OSError):
            interrupt_engine(OrderFolder(self._folder, order.token).workspace(), cluster_name(job.id, order))

    def tell(self, job: Record, text: str) -> None:
        Logs(self._folder, job.id).tell(text)

    def discard(self, order: Order) -> None:
        with contextlib.suppress(OSError):
            OrderFolder(self._folder, order.token).remove()

    def _do_apart(self, job: Record, order: Order, kept: OrderFolder) -> Result:
        with self._forker.start(kept.environ(), steps.do, self._folder, job, order) as step:
            self._steps[job.id] = step
            try:
                if job.step in ("provision", "submit") and self._unwanted.get(job.id) == job.attempt:
                    step.interrupt()
                result: Result = step.result()
                return result
            except StepLostError as error:
                if not str(error):
                    return Failure("lost", "the process that worked on it has died")
                self.tell(job, str(error))
                return Failure("bug", f"Unexpected {str(error).splitlines()[-1]}")
            finally:
                del self._steps[job.id]

    def _ask_cloud(self, kept: OrderFolder, cluster: Cluster, complaint: str) -> Silent | Gone:
        with self._asking, self._forker.start(kept.environ(), _fate, kept, cluster, complaint) as step:
            found: Silent | Gone = step.result()
            return found


def _fate(kept: OrderFolder, cluster: Cluster, complaint: str, interrupted: object) -> Silent | Gone:
    return fate.of(kept.workspace(), cluster, complaint)
