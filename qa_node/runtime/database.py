"""A versioned SQLite file, and its transactions."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qa_node.errors import UsageError
from qa_node.runtime.formats import refuse_later_format


class Database:
    """The base of a class that stores its data in one SQLite file. Threads and processes may share the file.

    A new file gets the tables of `schema`, and the format `version`. A file of a later format is refused.
    """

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
        """Closes the file."""
        self._db.close()

    def run(self, sql: str, *values: object) -> list[sqlite3.Row]:
        """Runs one statement, with `values` for its question marks, and returns all its rows."""
        with self._lock:
            return self._db.execute(sql, values).fetchall()

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Makes the block one transaction. A `durable` one survives a power cut, and is slower."""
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

    _run, _transaction = run, transaction
