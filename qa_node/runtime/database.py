"""A versioned SQLite file, and its transactions."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from qa_node.errors import UsageError
from qa_node.runtime.files import make_private
from qa_node.runtime.formats import refuse_later_format

Migration = Callable[[sqlite3.Connection], None]

_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class DamagedDatabaseError(UsageError):
    """The file is not a database, or some of its content is wrong."""


class Database:
    """The base of a class that stores its data in one SQLite file. Threads and processes may share the file.

    A new file gets the tables of `schema`, and the format `version`. A file of a later format is refused. For each
    earlier format, `migrations` has the function that turns it into the next one. Only the file's owner can read it.

    With `wal`, SQLite uses a write-ahead log. That is faster, but does not work on a network share.
    """

    recovery = ""  # what the user can do if the file is damaged

    def __init__(
        self,
        path: Path,
        schema: str,
        version: int,
        migrations: Mapping[int, Migration] | None = None,
        *,
        wal: bool = True,
    ) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        try:
            for suffix in ("", "-wal", "-shm"):
                make_private(path.with_name(path.name + suffix))
            found = self._version()
            refuse_later_format(path, found, version)
            self.run(f"PRAGMA journal_mode = {'WAL' if wal else 'DELETE'}")
            if not found:
                self._db.executescript(f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {version}; COMMIT;")
            elif found < version:
                self._migrate(migrations or {}, version)
            self.run("PRAGMA synchronous = NORMAL")
        except BaseException:
            self._db.close()
            raise

    def _version(self) -> int:
        return self.run("PRAGMA user_version")[0][0]

    def _migrate(self, migrations: Mapping[int, Migration], version: int) -> None:
        with self.transaction(durable=True):
            for found in range(self._version(), version):  # read again: another process may have been first
                migrations[found](self._db)
            self.run(f"PRAGMA user_version = {version}")
        self.run("VACUUM")  # what a migration has removed must not stay in the file's free pages

    def close(self) -> None:
        """Closes the file."""
        self._db.close()

    def damaged(self, cause: object) -> DamagedDatabaseError:
        """Returns the error to raise if the file is damaged."""
        return DamagedDatabaseError(f"{self.path} is damaged ({cause}). {self.recovery}".rstrip())

    @contextmanager
    def _access(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
                    raise self.damaged(error) from None
                raise

    def run(self, sql: str, *values: object) -> list[sqlite3.Row]:
        """Runs one statement, with `values` for its question marks, and returns all its rows."""
        with self._access():
            return self._db.execute(sql, values).fetchall()

    def change(self, sql: str, *values: object) -> bool:
        """Runs one statement as `run` does, and returns whether it has changed a row."""
        with self._access():
            return self._db.execute(sql, values).rowcount > 0

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Makes the block one transaction. A `durable` one survives a power cut, and is slower."""
        with self._access():
            if durable:
                self._db.execute("PRAGMA synchronous = FULL")
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    yield
            finally:
                if durable:
                    self._db.execute("PRAGMA synchronous = NORMAL")
