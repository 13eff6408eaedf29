"""The ledger: one SQLite file that alone decides what is pending. The node's processes and commands share it."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.node.ledger.alerts import Alerts
from qa_node.node.ledger.intake import Intake
from qa_node.node.ledger.reports import Reports
from qa_node.node.ledger.routings import Routings
from qa_node.node.ledger.schema import FORMAT, SCHEMA
from qa_node.node.ledger.studies import Studies
from qa_node.runtime.database import DamagedDatabaseError, Database


class Ledger(Database):
    """The ledger in the file `path`, which is made if it is absent. Its parts are attributes, such as `studies`.

    `monotonic` returns seconds that never jump, and are the same in all processes of the machine.
    """

    recovery = (
        "Restore it from a backup. Or move it away, with its -wal and -shm files, and start the node: it then builds a "
        "new one from the spools, and sends nothing of them by itself"
    )
    damage: DamagedDatabaseError | None = None  # the first sign of damage that any thread has met

    def __init__(self, path: Path, monotonic: Callable[[], float] = time.monotonic) -> None:
        def upgrade(version: int, connection: sqlite3.Connection) -> None:
            from qa_node.node.upgrade import upgrade  # it needs pydicom, which would slow `status`

            upgrade(DataFolder(path.parent), version, connection)

        super().__init__(path, SCHEMA, FORMAT, {version: partial(upgrade, version) for version in range(1, FORMAT)})
        self.run("PRAGMA secure_delete = ON")  # so that retention leaves no accession number in a free page
        self._inode = path.stat().st_ino
        self._monotonic = monotonic
        self._clock_offset = self.recall("clock_offset") or 0.0
        self.intake = Intake(self, self.clock)
        self.studies = Studies(self, self.clock)
        self.reports = Reports(self, self.clock)
        self.routings = Routings(self, self.clock)
        self.alerts = Alerts(self, self.clock)

    def damaged(self, cause: object) -> DamagedDatabaseError:
        """Returns the error to raise if the file is damaged, and keeps it as `damage`."""
        self.damage = self.damage or super().damaged(cause)
        return self.damage

    def has_lost_its_file(self) -> bool:
        """Returns whether the file has been deleted, emptied or replaced. SQLite would go on without noticing."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return True
        return status.st_ino != self._inode or not status.st_size

    def clock(self) -> float:
        """Returns the node's time: the seconds for which it has run, over all its starts.

        All waiting and all retention use this clock, so a wrong system clock can neither purge nor stall a study.
        """
        return self._monotonic() + self._clock_offset

    def start_clock(self) -> None:
        """Lets the node's time go on from where it stopped. Call it when the node starts, before its worker does."""
        ((last_change,),) = self.run("SELECT coalesce(max(changed), 0) FROM studies")
        self._clock_offset = max(self.recall("clock") or 0, last_change) - self._monotonic()
        self.remember("clock_offset", self._clock_offset)

    def save_clock(self) -> None:
        """Stores the node's time for its next start."""
        self.remember("clock", self.clock())

    def remember(self, name: str, value: float | str) -> None:
        """Stores a fact about the node itself, for its other processes and commands."""
        self.run("INSERT OR REPLACE INTO node VALUES (?, ?)", name, value)

    def recall(self, name: str) -> Any:
        """Returns what `remember` has stored under this name, or None."""
        rows = self.run("SELECT value FROM node WHERE name = ?", name)
        return rows[0][0] if rows else None

    @contextmanager
    def early_work(self, study_id: str) -> Iterator[None]:
        """Records that the worker is at this study. If it ends inside the block, the next worker avoids the study."""
        self.remember("early_study", study_id)
        self.remember("early_since", self.clock())
        try:
            yield
        finally:
            self.run("DELETE FROM node WHERE name IN ('early_study', 'early_since')")

    def seconds_on_one_study(self) -> float:
        """Returns for how long the worker has been at its present study, or 0."""
        ((since,),) = self.run(
            "SELECT coalesce((SELECT min(changed) FROM studies WHERE state = 'assessing'), "
            "(SELECT value FROM node WHERE name = 'early_since'))"
        )
        return 0 if since is None else self.clock() - since

    def note_worker_ended(self, reason: str) -> None:
        """Queues the worker's study again, and forgets what only a running worker can vouch for."""
        self.studies.requeue_unfinished(reason)
        self.run("UPDATE studies SET ended_a_worker = 1 WHERE id = ?", self.recall("early_study"))
        self.run("DELETE FROM node WHERE name IN ('early_study', 'early_since', 'prefect_answers')")

    def hurry_deliveries(self) -> None:
        """Makes every report, routing and alert that waits for its next attempt due now."""
        self.run("UPDATE reports SET next_attempt = 0 WHERE delivery = 'pending'")
        for table in ("routings", "alerts"):
            self.run(f"UPDATE {table} SET next_attempt = 0 WHERE state = 'pending'")

    def count_by(self, table: str, column: str) -> dict[str, int]:
        """Returns how many rows of a table have each value of a column."""
        return dict(map(tuple, self.run(f"SELECT {column}, count(*) FROM {table} GROUP BY 1")))


def open_ledger(data: Path) -> Ledger:
    """Opens the ledger of the node whose data folder is `data`. Raises UsageError if there is none."""
    folder = DataFolder(data)
    if folder.ledger.is_file() and folder.ledger.stat().st_size:
        return Ledger(folder.ledger)
    if folder.spools.exists():
        raise UsageError(
            f"the ledger {folder.ledger} is missing; restore it, or start the node, which builds a new one"
        )
    raise UsageError(f"no node has run on the data folder {data}")
