"""The SQLite ledger, which alone decides what is pending.

A study goes receiving -> queued -> assessing -> done, or to waiting while it lacks its DCE pair, or to failed.
Any new instance takes it back to receiving.
"""

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from qa_node.errors import UsageError
from qa_node.node.spool import Label, Record

FORMAT = 1
MAX_ATTEMPTS = 3

_SCHEMA = f"""
BEGIN;
CREATE TABLE studies (
    id TEXT PRIMARY KEY, study_uid TEXT NOT NULL, sender TEXT NOT NULL, state TEXT NOT NULL, reason TEXT,
    last_received REAL NOT NULL, spooled_bytes INTEGER NOT NULL, attempts INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX studies_by_state ON studies (state, last_received);
CREATE TABLE instances (
    study_id TEXT NOT NULL, sop_uid TEXT NOT NULL, checksum TEXT NOT NULL,
    offset INTEGER NOT NULL, length INTEGER NOT NULL, PRIMARY KEY (study_id, sop_uid, checksum)
) WITHOUT ROWID;
CREATE TABLE reports (
    study_id TEXT NOT NULL, version INTEGER NOT NULL, sop_uid TEXT NOT NULL UNIQUE, created REAL NOT NULL,
    verdict TEXT NOT NULL, result TEXT NOT NULL, delivery TEXT NOT NULL, delivery_error TEXT,
    attempts INTEGER NOT NULL DEFAULT 0, next_attempt REAL NOT NULL DEFAULT 0, PRIMARY KEY (study_id, version)
);
CREATE INDEX reports_by_delivery ON reports (delivery, next_attempt);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Claim(NamedTuple):
    """A study taken for assessment, as it was at that moment."""

    id: str
    study_uid: str
    sender: str
    last_received: float
    spooled_bytes: int


class Report(NamedTuple):
    study_id: str
    version: int
    result: dict[str, Any]


class Ledger:
    """Safe across threads and processes. `clock` is replaced in tests."""

    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self._lock = threading.RLock()
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT:
            raise UsageError(f"{path} has format {version}; this qa-node reads up to {FORMAT}")
        if not version:
            self._db.executescript("PRAGMA journal_mode = WAL;" + _SCHEMA)
        self._db.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self._db.close()

    def _run(self, sql: str, *values: object) -> list[sqlite3.Row]:
        with self._lock:
            return self._db.execute(sql, values).fetchall()

    @contextmanager
    def _transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Only what the spool cannot restore after a power cut needs to be `durable`."""
        with self._lock:
            if durable:
                self._db.execute("PRAGMA synchronous = FULL")
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    yield
            finally:
                if durable:
                    self._db.execute("PRAGMA synchronous = NORMAL")

    def has(self, study_id: str, label: Label) -> bool:
        """Whether this is an identical resend, or one of the node's own reports coming back."""
        resend = "SELECT 1 FROM instances WHERE study_id = ? AND sop_uid = ? AND checksum = ?"
        return bool(
            self._run(
                f"{resend} UNION SELECT 1 FROM reports WHERE sop_uid = ?",
                study_id,
                label.sop_uid,
                label.checksum,
                label.sop_uid,
            )
        )

    def add(self, study_id: str, record: Record) -> None:
        label = record.label
        with self._transaction():
            self._run(
                "INSERT OR IGNORE INTO instances VALUES (?, ?, ?, ?, ?)",
                study_id,
                label.sop_uid,
                label.checksum,
                record.offset,
                record.length,
            )
            self._run(
                "INSERT INTO studies (id, study_uid, sender, state, last_received, spooled_bytes) "
                "VALUES (?, ?, ?, 'receiving', ?, ?) ON CONFLICT DO UPDATE SET state = 'receiving', reason = NULL, "
                "attempts = 0, last_received = excluded.last_received, spooled_bytes = excluded.spooled_bytes",
                *(study_id, label.study_uid, label.sender, self.clock(), record.end),
            )

    def spooled_bytes(self) -> dict[str, int]:
        return dict(map(tuple, self._run("SELECT id, spooled_bytes FROM studies")))

    def instances(self, claim: Claim) -> list[sqlite3.Row]:
        return self._run(
            "SELECT * FROM instances WHERE study_id = ? AND offset < ? ORDER BY offset", claim.id, claim.spooled_bytes
        )

    def queue_quiet(self, idle_seconds: float, pair_wait_seconds: float, sending: Collection[str]) -> None:
        """Queues the studies that have been quiet for long enough, unless a sender is still at them."""
        for state, seconds in (("receiving", idle_seconds), ("waiting", pair_wait_seconds)):
            self._run(
                "UPDATE studies SET state = 'queued', reason = NULL WHERE state = ? AND last_received <= ? "
                "AND id NOT IN (SELECT value FROM json_each(?))",
                *(state, self.clock() - seconds, json.dumps(list(sending))),
            )

    def claim(self) -> Claim | None:
        rows = self._run(
            "UPDATE studies SET state = 'assessing', attempts = attempts + 1 WHERE id = "
            "(SELECT id FROM studies WHERE state = 'queued' ORDER BY attempts, last_received LIMIT 1) "
            f"RETURNING {', '.join(Claim._fields)}"
        )
        return Claim(*rows[0]) if rows else None

    def settle(self, claim: Claim, state: str, reason: str | None = None) -> bool:
        """False, and no change, if more of the study has arrived since the claim."""
        return bool(
            self._run(
                "UPDATE studies SET state = ?, reason = ?, attempts = 0 "
                "WHERE id = ? AND state = 'assessing' AND spooled_bytes = ? RETURNING id",
                *(state, reason, claim.id, claim.spooled_bytes),
            )
        )

    def requeue_unfinished(self, reason: str) -> None:
        self._run(
            "UPDATE studies SET state = CASE WHEN attempts < ? THEN 'queued' ELSE 'failed' END, "
            "reason = ? || ' (attempt ' || attempts || ' of ' || ? || ')' WHERE state = 'assessing'",
            *(MAX_ATTEMPTS, reason, MAX_ATTEMPTS),
        )

    def latest_report(self, study_id: str) -> Report | None:
        rows = self._run(
            "SELECT version, result FROM reports WHERE study_id = ? ORDER BY version DESC LIMIT 1", study_id
        )
        return Report(study_id, rows[0]["version"], json.loads(rows[0]["result"])) if rows else None

    def add_report(self, claim: Claim, report: Report, sop_uid: str, *, forward: bool) -> bool:
        """Finishes the study. False, and no report, if more of it has arrived since the claim."""
        with self._transaction(durable=True):
            if not self.settle(claim, "done"):
                return False
            self._run(
                "UPDATE reports SET delivery = 'superseded' WHERE study_id = ? AND delivery = 'pending'", claim.id
            )
            self._run(
                "INSERT INTO reports (study_id, version, sop_uid, created, verdict, result, "
                "delivery) VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(claim.id, report.version, sop_uid, self.clock(), report.result["verdict"], json.dumps(report.result)),
                "pending" if forward else "kept",
            )
        return True

    def claim_delivery(self, lease_seconds: float, study_id: str | None = None) -> sqlite3.Row | None:
        """The next report that is due. No one else is given it until the lease ends."""
        now = self.clock()
        rows = self._run(
            "UPDATE reports SET next_attempt = ?, attempts = attempts + 1 WHERE rowid = (SELECT rowid FROM reports "
            "WHERE delivery = 'pending' AND next_attempt <= ? AND study_id = coalesce(?, study_id) "
            "ORDER BY next_attempt LIMIT 1) RETURNING study_id, version, sop_uid, attempts",
            *(now + lease_seconds, now, study_id),
        )
        return rows[0] if rows else None

    def delivered(self, sop_uid: str) -> None:
        self._run("UPDATE reports SET delivery = 'sent', delivery_error = NULL WHERE sop_uid = ?", sop_uid)

    def delivery_failed(self, sop_uid: str, error: str, retry_seconds: float) -> None:
        self._run(
            "UPDATE reports SET delivery_error = ?, next_attempt = ? WHERE sop_uid = ?",
            error,
            self.clock() + retry_seconds,
            sop_uid,
        )

    def overview(self) -> list[dict[str, Any]]:
        """Each study, oldest first. Its verdict is shown only while it covers all that has been received."""
        rows = self._run(
            "SELECT id, study_uid, state, reason, result, version, delivery, delivery_error, "
            "(SELECT count(DISTINCT sop_uid) FROM instances WHERE instances.study_id = id) AS instances, "
            "CASE WHEN state = 'done' THEN verdict END AS verdict FROM studies LEFT JOIN reports ON study_id = id "
            "AND version = (SELECT max(version) FROM reports WHERE study_id = id) ORDER BY last_received"
        )
        studies = [dict(row) for row in rows]
        for study in studies:
            result = study.pop("result")
            study["findings"] = (
                [finding["code"] for finding in json.loads(result)["findings"]] if study["verdict"] else []
            )
        return studies
