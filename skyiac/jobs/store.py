"""The jobs in SQLite. A client adds orders and requests, and only the controller changes a job."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from skyiac.controller.database import Database
from skyiac.jobs.model import Order, Record

FILE = "jobs.db"
_FORMAT = 1
_SCHEMA = (
    "CREATE TABLE orders (token TEXT PRIMARY KEY, body TEXT NOT NULL)",
    "CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, token TEXT NOT NULL, "
    "is_done INTEGER NOT NULL DEFAULT 0, body TEXT NOT NULL)",
    "CREATE INDEX jobs_of_order ON jobs (token)",
    "CREATE INDEX unfinished ON jobs (id) WHERE NOT is_done",
    "CREATE TABLE requests "
    "(number INTEGER PRIMARY KEY AUTOINCREMENT, job INTEGER NOT NULL, kind TEXT NOT NULL)",
)
_LARGEST_ID = 2**63 - 1


class Store:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / FILE, _SCHEMA, _FORMAT)
        self._orders: dict[str, Order] = {}
        self._seen_changes: int | None = None

    def close(self) -> None:
        self._database.sql.close()

    def add(self, orders: Sequence[Order]) -> list[int]:
        """All or none. An order that is sent twice makes its jobs once."""
        ids: list[int] = []
        with self._database.writing() as sql:
            for order in orders:
                row = order.token, json.dumps(order.to_data())
                if sql.execute("INSERT OR IGNORE INTO orders VALUES (?, ?)", row).rowcount:
                    bodies = ((order.token, json.dumps({"rank": rank})) for rank in range(order.num_jobs))
                    sql.executemany("INSERT INTO jobs (token, body) VALUES (?, ?)", bodies)
                ids += [id for (id,) in sql.execute("SELECT id FROM jobs WHERE token = ?", row[:1])]
        return ids

    def request(self, job_ids: Iterable[int], kind: str) -> None:
        with self._database.writing() as sql:
            sql.executemany("INSERT INTO requests (job, kind) VALUES (?, ?)", ((id, kind) for id in job_ids))

    def requests(self) -> list[tuple[int, int, str]]:
        """Each one's number, job and kind."""
        return self._database.sql.execute("SELECT * FROM requests ORDER BY number").fetchall()

    def save(self, jobs: Iterable[Record], answered: int = 0) -> None:
        """With them, the requests up to the number `answered` are dealt with."""
        rows = ((job.step == "done", json.dumps(job.to_data()), job.id) for job in jobs)
        with self._database.writing() as sql:
            sql.executemany("UPDATE jobs SET is_done = ?, body = ? WHERE id = ?", rows)
            sql.execute("DELETE FROM requests WHERE number <= ?", (answered,))

    def has_news(self) -> bool:
        """Whether a client has written since the last call."""
        before, self._seen_changes = self._seen_changes, self._database.changes_by_others()
        return before != self._seen_changes

    def has_work(self) -> bool:
        return bool(self._select("WHERE NOT is_done LIMIT 1"))

    def unfinished(self, after: int = 0) -> list[Record]:
        return self._select("WHERE NOT is_done AND id > ? ORDER BY id", after)

    def newest(self, finished: int | None) -> list[Record]:
        """Every job that is unfinished, and that many of the others, in order."""
        ended = "SELECT id FROM jobs WHERE is_done ORDER BY id DESC LIMIT ?"
        most = -1 if finished is None else min(finished, _LARGEST_ID)
        return self._select(
            f"WHERE id IN (SELECT id FROM jobs WHERE NOT is_done UNION SELECT * FROM ({ended})) ORDER BY id",
            most,
        )

    def get(self, job_id: int) -> Record | None:
        return next(iter(self._select("WHERE id = ?", job_id)), None) if 0 < job_id <= _LARGEST_ID else None

    def order(self, token: str) -> Order | None:
        if token not in self._orders:
            for (body,) in self._database.sql.execute("SELECT body FROM orders WHERE token = ?", (token,)):
                self._orders[token] = Order.from_data(json.loads(body))
        return self._orders.get(token)

    def order_of(self, job: Record) -> Order:
        return self.order(job.order) or self._orders[job.order]

    def _select(self, clause: str, *values: object) -> list[Record]:
        with self._database.explained():
            rows = self._database.sql.execute(f"SELECT id, token, body FROM jobs {clause}", values).fetchall()
        return [Record.from_data({**json.loads(body), "id": id, "order": token}) for id, token, body in rows]
