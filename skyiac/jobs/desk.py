"""What a client asks of the controller, on the controller's machine.

Arguments and answers are JSON, since they may cross SSH, and may only gain fields.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from skyiac.agent.wire import Message, to_text
from skyiac.controller import process
from skyiac.core.errors import JobNotFoundError, SkyiacError
from skyiac.core.events import Notice, OnEvent
from skyiac.core.workspace import Workspace
from skyiac.jobs.model import Order, Record, listed
from skyiac.jobs.store import FILE, Store

MODULE = "skyiac.jobs.main"


class Desk(Protocol):
    def ask(self, op: str, **fields: Any) -> Message: ...


class FrontDesk:
    def __init__(
        self, folder: Path, workspace: Callable[[], Workspace], environ: Mapping[str, str], on_event: OnEvent
    ) -> None:
        """`workspace` is the one that the client's jobs are to run in, and `environ` the process's."""
        self._folder, self._workspace, self._environ = folder, workspace, environ
        self._on_event, self._looked_at = on_event, 0.0
        self._told: str | None = None

    def ask(self, op: str, **fields: Any) -> Message:
        if not hasattr(self, f"_on_{op}"):
            raise SkyiacError(f"The controller does not know the request {op}.", "Upgrade skyiac.")
        answer: Message = getattr(self, f"_on_{op}")(**fields)
        return answer

    def _on_submit(self, orders: Sequence[Message]) -> Message:
        from skyiac.jobs.order_folder import OrderFolder

        for order in orders:
            OrderFolder(self._folder, order["token"]).write_context(self._workspace())
        os.sync()  # a job that was accepted must find its files after a power cut
        with contextlib.closing(Store(self._folder)) as store:
            ids = store.add([Order.from_data(order) for order in orders])
        process.ensure_running(self._folder, MODULE, self._environ)
        return {"ids": ids}

    def _on_list(self, finished: int | None = None, ids: Sequence[int] | None = None) -> Message:
        with self._store() as store:
            if ids is not None:
                jobs = [_job(store, job_id) for job_id in ids]
            else:
                jobs = store.newest(finished) if store else []
            now = time.time()
            return {
                "jobs": [listed(job, store.order_of(job), now)._asdict() for job in jobs] if store else []
            }

    def _on_request(self, ids: Sequence[int], kind: str) -> Message:
        with self._store() as store:
            unfinished = [job_id for job_id in ids if _job(store, job_id).step != "done"]
            if store and unfinished:
                store.request(unfinished, kind)
                process.ensure_running(self._folder, MODULE, self._environ)
        return {}

    def _on_in_trouble(self, owner: str) -> Message:
        with self._store() as store:
            jobs = store.unfinished() if store else []
            return {
                "ids": [j.id for j in jobs if j.is_in_trouble and store and store.order_of(j).owner == owner]
            }

    def _on_renew(self, ids: Sequence[int]) -> Message:
        """These jobs get the client's credentials, and try again what has failed."""
        from skyiac.jobs.order_folder import OrderFolder

        with self._store() as store:
            for token in {_job(store, job_id).order for job_id in ids}:
                if (kept := OrderFolder(self._folder, token)).path.exists():
                    kept.write_context(self._workspace())
        return self._on_request(ids, "retry")

    def _on_log(self, id: int, offsets: Mapping[str, int] | None, tail: int, of_controller: bool) -> Message:
        from skyiac.jobs.logs import Logs

        (job,) = self._on_list(ids=[id])["jobs"]  # first, so that the log of one that has ended is whole
        logs = Logs(self._folder, id)
        if offsets is None:
            offsets = logs.tail(tail, of_controller=of_controller) if tail else {}
        pieces = logs.read(offsets, of_controller=of_controller)
        return {
            "job": job,
            "offsets": {**offsets, **{piece.file: piece.start + len(piece.data) for piece in pieces}},
            "pieces": [{**piece._asdict(), "data": to_text(piece.data)} for piece in pieces],
        }

    def _on_check(self, clouds: Mapping[str, Any], pools: Sequence[str]) -> Message:
        from skyiac.jobs.checking import unusable

        return {"unusable": unusable(self._workspace(), clouds, pools)}

    @contextlib.contextmanager
    def _store(self) -> Iterator[Store | None]:
        """Any command starts a controller that a reboot has ended."""
        if not (self._folder / FILE).exists():
            yield None
            return
        with contextlib.closing(Store(self._folder)) as store:
            if (
                time.time() - self._looked_at > 5
                and not process.is_running(self._folder)
                and store.has_work()
            ):
                self._looked_at, crash = time.time(), process.last_crash(self._folder)
                if crash and crash != self._told:
                    self._on_event(Notice(f"The controller has failed, and is started again: {crash}", True))
                self._told = crash
                process.ensure_running(self._folder, MODULE, self._environ)
            yield store


def _job(store: Store | None, job_id: int) -> Record:
    if store is None or (job := store.get(job_id)) is None:
        raise JobNotFoundError(f"There is no managed job {job_id}.", "`skyiac jobs queue` lists them.")
    return job
