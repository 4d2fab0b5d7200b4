"""The queue and its history, in SQLite. Only the daemon opens it.

A change survives the daemon at once, and a power cut after `flush`.
"""

from __future__ import annotations

import errno
import json
import os
import sqlite3
import time
from typing import Callable, Mapping, NamedTuple, Sequence, TypeVar

from . import headroom, layout, wire
from .allocation import Place

ERRORS = (OSError, sqlite3.OperationalError)
_Result = TypeVar("_Result")

_FORMAT = 2
_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    token TEXT NOT NULL UNIQUE,  -- the client's id for the submission
    name BLOB,
    num_nodes INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    resources TEXT,              -- what it asks for, in words
    status TEXT NOT NULL,
    verdict TEXT,                -- the final status, once it is decided and while processes are ended
    exit_code INTEGER,
    note BLOB,
    submitted_at REAL NOT NULL,
    started_at REAL,
    ended_at REAL,
    placement TEXT,              -- JSON: a Place for each rank
    leftovers TEXT               -- JSON: the nodes on which processes of a job that has ended may live
);
CREATE INDEX unfinished ON jobs (id) WHERE ended_at IS NULL;
CREATE INDEX waiting ON jobs (priority DESC, id) WHERE status = 'PENDING';
CREATE INDEX with_leftovers ON jobs (id) WHERE leftovers IS NOT NULL;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""


class Verdict(NamedTuple):
    status: str
    exit_code: int | None = None
    note: str | None = None


class Job(NamedTuple):
    id: int
    token: str
    name: bytes | None
    num_nodes: int
    priority: int
    resources: str | None
    status: str
    verdict: str | None
    exit_code: int | None
    note: bytes | None
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    placement: str | None
    leftovers: str | None

    @property
    def key(self) -> str:
        """Names the job's folder on every node. The id alone repeats if rank 0 is ever replaced."""
        return f"{self.id}-{self.token[:8]}"

    @property
    def places(self) -> list[Place]:
        return [Place(*place) for place in json.loads(self.placement or "[]")]

    @property
    def decided(self) -> Verdict | None:
        note = wire.to_text(self.note) if self.note else None
        return Verdict(self.verdict, self.exit_code, note) if self.verdict else None

    def describe(self) -> wire.Message:
        fields = {name: wire.to_text(v) if isinstance(v, bytes) else v for name, v in self._asdict().items()}
        del fields["token"], fields["verdict"], fields["placement"], fields["leftovers"]
        return {**fields, "ranks": [{"node": place.node, "gpus": place.gpus} for place in self.places]}


_COLUMNS = ", ".join(Job._fields)


class Store:
    def __init__(self, path: str) -> None:
        self._path = path
        self._is_flushed = False
        self._db = sqlite3.connect(path)
        self._change(self._open)

    def _open(self) -> None:
        # With an exclusive lock the write-ahead log needs no shared memory, so it works on NFS too.
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute("PRAGMA wal_autocheckpoint = 256")  # the log is reused, and so needs no new space
        self._db.execute("PRAGMA cache_size = -512")
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found == 0:
            self._db.executescript(_SCHEMA)
        elif found == 1:
            from . import migration

            migration.from_format_1(self._db)
        elif found > _FORMAT:
            raise wire.Refusal("version", f"the queue has format {found}, and this agent reads {_FORMAT}")

    def flush(self) -> None:
        """Comes before a client is told anything, so that a run of short jobs needs no sync for each."""
        if not self._is_flushed:
            with open(f"{self._path}-wal", "ab") as log:
                os.fsync(log.fileno())
            self._is_flushed = True

    def add(self, token: str, name: str | None, plan: wire.Message) -> Job:
        num_nodes = max(phase["num_nodes"] for phase in plan["phases"].values())

        def insert() -> Job:
            self._db.execute(
                "INSERT INTO jobs (token, name, num_nodes, priority, resources, status, submitted_at) "
                "VALUES (?, ?, ?, ?, ?, 'PENDING', ?)",
                (token, _blob(name), num_nodes, plan["priority"], plan.get("resources"), time.time()),
            )
            (job,) = self._select("WHERE token = ?", token)
            # The plan holds secrets, so it is a file that can be deleted and not a row.
            os.makedirs(layout.job_folder(job.key), exist_ok=True)
            layout.write_json(layout.plan_path(job.key), plan)
            written.append(job)
            return job

        written: list[Job] = []
        headroom.refill()
        try:
            return self._change(insert)
        except ERRORS:
            for job in written:
                layout.remove_file(layout.plan_path(job.key))
            raise

    def plan(self, job: Job) -> wire.Message:
        plan: wire.Message = layout.read_json(layout.plan_path(job.key), {})
        return plan

    def get(self, job_id: int | None) -> Job:
        """The job with this id, or the newest."""
        if job_id is None:
            found = self._select("ORDER BY id DESC LIMIT 1")
        else:
            found = self._select("WHERE id = ?", job_id) if 0 < job_id < 2**63 else []
        if not found:
            raise wire.Refusal("no_job", "has no jobs" if job_id is None else f"has no job {job_id}")
        return found[0]

    def with_token(self, token: str) -> Job | None:
        return next(iter(self._select("WHERE token = ?", token)), None)

    def page(self, after: int, size: int, unfinished: bool) -> list[Job]:
        condition = "ended_at IS NULL AND id > ?" if unfinished else "id > ?"
        return self._select(f"WHERE {condition} ORDER BY id LIMIT ?", after, size)

    def unfinished(self, limit: int = -1) -> list[Job]:
        return self._select("WHERE ended_at IS NULL ORDER BY id LIMIT ?", limit)

    def first_waiting(self) -> Job | None:
        return next(iter(self._select("WHERE status = 'PENDING' ORDER BY priority DESC, id LIMIT 1")), None)

    def started(self) -> list[Job]:
        return self._select("WHERE ended_at IS NULL AND started_at IS NOT NULL ORDER BY id")

    def with_leftovers(self) -> list[Job]:
        return self._select("WHERE leftovers IS NOT NULL ORDER BY id")

    def start(self, job: Job, status: str, places: Sequence[Place]) -> Job:
        now, placement = time.time(), json.dumps(places, separators=(",", ":"))
        self._update(job, "status = ?, started_at = ?, placement = ?", status, now, placement)
        return job._replace(status=status, started_at=now, placement=placement)

    def set_status(self, job: Job, status: str) -> None:
        self._update(job, "status = ?", status)

    def decide(self, job: Job, verdict: Verdict) -> None:
        assignments = "verdict = ?, exit_code = ?, note = ?"
        self._update(job, assignments, verdict.status, verdict.exit_code, _blob(verdict.note))

    def finish(self, job: Job, verdict: Verdict, leftovers: Mapping[int, str], ended_at: float = 0) -> None:
        """A job that has ended stays as it is."""
        self._update(
            job,
            "status = ?, verdict = ?, exit_code = ?, note = ?, ended_at = ?, leftovers = ?",
            *(verdict.status, verdict.status, verdict.exit_code, _blob(verdict.note)),
            *(ended_at or time.time(), _pairs(leftovers)),
        )
        layout.remove_file(layout.plan_path(job.key))

    def set_note(self, job: Job, note: str) -> None:
        self._write("UPDATE jobs SET note = ? WHERE id = ?", _blob(note), job.id)

    def set_leftovers(self, job: Job, leftovers: Mapping[int, str]) -> None:
        self._write("UPDATE jobs SET leftovers = ? WHERE id = ?", _pairs(leftovers), job.id)

    def fact(self, name: str) -> str | None:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def set_fact(self, name: str, value: str) -> None:
        if self.fact(name) != value:
            self._write("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, value)

    def _select(self, clause: str, *values: object) -> list[Job]:
        return [Job(*row) for row in self._db.execute(f"SELECT {_COLUMNS} FROM jobs {clause}", values)]

    def _update(self, job: Job, assignments: str, *values: object) -> None:
        self._write(f"UPDATE jobs SET {assignments} WHERE id = ? AND ended_at IS NULL", *values, job.id)

    def _write(self, statement: str, *values: object) -> None:
        self._change(lambda: self._db.execute(statement, values))

    def _change(self, action: Callable[[], _Result]) -> _Result:
        self._is_flushed = False
        while True:
            try:
                with self._db:
                    return action()
            except ERRORS as error:
                if not (_may_be_full(error) and headroom.give_a_piece()):
                    raise


def _may_be_full(error: Exception) -> bool:
    """SQLite reports a used-up quota as an I/O error."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return "disk" in str(error)


def _blob(text: str | None) -> bytes | None:
    return wire.to_bytes(text) if text else None


def _pairs(leftovers: Mapping[int, str]) -> str | None:
    return json.dumps(list(leftovers.items())) if leftovers else None
