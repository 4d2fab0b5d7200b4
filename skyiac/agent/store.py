"""The queue and its history, in SQLite. Only the daemon opens it."""

from __future__ import annotations

import os
import sqlite3
import time
from typing import NamedTuple

from . import layout, wire

_FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    token TEXT NOT NULL UNIQUE,  -- the client's id for the submission
    name BLOB,
    num_nodes INTEGER NOT NULL,
    status TEXT NOT NULL,
    verdict TEXT,                -- the final status, once it is decided and while processes are ended
    exit_code INTEGER,
    note BLOB,
    submitted_at REAL NOT NULL,
    started_at REAL,
    ended_at REAL
);
CREATE INDEX unfinished ON jobs (id) WHERE ended_at IS NULL;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""


class Job(NamedTuple):
    id: int
    token: str
    name: bytes | None
    num_nodes: int
    status: str
    verdict: str | None
    exit_code: int | None
    note: bytes | None
    submitted_at: float
    started_at: float | None
    ended_at: float | None

    @property
    def key(self) -> str:
        """Names the job's folder on every node. The id alone repeats if rank 0 is ever replaced."""
        return f"{self.id}-{self.token[:8]}"

    def describe(self) -> wire.Message:
        fields = self._asdict()
        del fields["token"], fields["verdict"]
        return {name: wire.to_text(v) if isinstance(v, bytes) else v for name, v in fields.items()}


class Store:
    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path)
        # With an exclusive lock the write-ahead log needs no shared memory, so it works on NFS too.
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        self._db.execute("PRAGMA journal_mode = WAL")
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found == 0:
            self._db.executescript(_SCHEMA)
        elif found > _FORMAT:
            raise wire.Refusal("version", f"the queue has format {found}, and this agent reads {_FORMAT}")

    def add(self, token: str, name: str | None, num_nodes: int, plan: wire.Message) -> Job:
        """Queue a job, or return the one that this token already queued."""
        known = self._select("WHERE token = ?", token)
        if known:
            return known[0]
        with self._db:
            self._db.execute(
                "INSERT INTO jobs (token, name, num_nodes, status, submitted_at) VALUES (?, ?, ?, "
                "'PENDING', ?)",
                (token, wire.to_bytes(name) if name else None, num_nodes, time.time()),
            )
            (job,) = self._select("WHERE token = ?", token)
            # The plan holds secrets, so it is a file that can be deleted and not a row.
            os.makedirs(layout.job_folder(job.key), exist_ok=True)
            layout.write_json(_plan_path(job), plan)
        return job

    def plan(self, job: Job) -> wire.Message:
        plan: wire.Message = layout.read_json(_plan_path(job), {})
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

    def all(self) -> list[Job]:
        return self._select("ORDER BY id")

    def unfinished(self, limit: int = -1) -> list[Job]:
        return self._select("WHERE ended_at IS NULL ORDER BY id LIMIT ?", limit)

    def begin_phase(self, job: Job, status: str) -> None:
        self._update(job, "status = ?, started_at = coalesce(started_at, ?)", status, time.time())

    def decide(self, job: Job, verdict: str, exit_code: int | None, note: str | None) -> None:
        """Settle how a job ends. The first decision stands."""
        if self.get(job.id).verdict is None:
            text = wire.to_bytes(note) if note else None
            self._update(job, "verdict = ?, exit_code = ?, note = ?", verdict, exit_code, text)

    def add_to_note(self, job: Job, text: str | None) -> None:
        if text:
            parts = filter(None, (self.get(job.id).note, wire.to_bytes(text)))
            self._update(job, "note = ?", b"; ".join(parts))

    def finish(self, job: Job, ended_at: float | None = None) -> None:
        self._update(job, "status = verdict, ended_at = ?", ended_at or time.time())
        peers = self.plan(job).get("peers")
        layout.remove_file(_plan_path(job))
        if peers:  # `cancel` can still end what the job left running on them
            layout.write_json(_plan_path(job), {"peers": peers})

    def fact(self, name: str) -> str | None:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def set_fact(self, name: str, value: str) -> None:
        with self._db:
            self._db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))

    def _select(self, clause: str, *values: object) -> list[Job]:
        return [Job(*row) for row in self._db.execute(f"SELECT * FROM jobs {clause}", values)]

    def _update(self, job: Job, assignments: str, *values: object) -> None:
        with self._db:
            self._db.execute(
                f"UPDATE jobs SET {assignments} WHERE id = ? AND ended_at IS NULL", (*values, job.id)
            )


def _plan_path(job: Job) -> str:
    return os.path.join(layout.job_folder(job.key), "plan.json")
