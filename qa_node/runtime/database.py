"""A versioned SQLite file, and its transactions."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qa_node.errors import UsageError
from qa_node.runtime.formats import refuse_later_format


class Database:
    """Safe across threads and processes."""

    def __init__(self, path: Path, schema: str, version: int) -> None:
        self._lock = threading.RLock()
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        try:
            found = self._db.execute("PRAGMA user_version").fetchone()[0]
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise UsageError(f"{path} is damaged: {error}") from None
        refuse_later_format(path, found, version)
        if not found:
            self._db.executescript(
                f"PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {schema} PRAGMA user_version = {version}; COMMIT;"
            )
        self._db.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self._db.close()

    def _run(self, sql: str, *values: object) -> list[sqlite3.Row]:
        with self._lock:
            return self._db.execute(sql, values).fetchall()

    @contextmanager
    def _transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Only what cannot be made again after a power cut needs to be `durable`."""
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
