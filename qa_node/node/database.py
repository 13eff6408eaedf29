"""The ledger's SQLite file: its schema, its version and its transactions."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qa_node.errors import UsageError

FORMAT = 1

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS studies (
    id TEXT PRIMARY KEY,
    study_uid TEXT NOT NULL,
    sender TEXT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT,
    last_received REAL NOT NULL,
    changed REAL NOT NULL,                -- when it was claimed or finished
    spooled_bytes INTEGER NOT NULL,       -- 0 once its images are purged
    attempts INTEGER NOT NULL DEFAULT 0,
    forced INTEGER NOT NULL DEFAULT 0     -- an administrator asked for it: wait for nothing, and assess it anew
);
CREATE INDEX IF NOT EXISTS studies_by_state ON studies (state, last_received);
CREATE INDEX IF NOT EXISTS studies_with_images ON studies (state, changed) WHERE spooled_bytes > 0;
CREATE TABLE IF NOT EXISTS instances (
    study_id TEXT NOT NULL,
    sop_uid TEXT NOT NULL,
    checksum TEXT NOT NULL,
    offset INTEGER,                       -- in the study's spool; NULL once purged
    length INTEGER NOT NULL,
    PRIMARY KEY (study_id, sop_uid, checksum)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS reports (
    study_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    sop_uid TEXT NOT NULL UNIQUE,
    capture_uid TEXT UNIQUE,
    created REAL NOT NULL,
    verdict TEXT NOT NULL,
    result TEXT NOT NULL,                 -- JSON: a study of results.json, with its model
    delivery TEXT NOT NULL,               -- kept, pending, sent or superseded
    delivery_error TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    next_attempt REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (study_id, version)
);
CREATE INDEX IF NOT EXISTS reports_by_delivery ON reports (delivery, next_attempt);
CREATE TABLE IF NOT EXISTS pulls (study_id TEXT PRIMARY KEY, forward INTEGER NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    """Safe across threads and processes."""

    def __init__(self, path: Path) -> None:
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
