"""The ledger: one SQLite file that alone decides what is pending. The node's processes and commands share it."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qa_node.errors import UsageError
from qa_node.node.faults import from_json
from qa_node.node.folder import DataFolder
from qa_node.node.ledger.alerts import Alerts
from qa_node.node.ledger.intake import Intake
from qa_node.node.ledger.reports import Reports
from qa_node.node.ledger.routings import Routings
from qa_node.node.ledger.schema import FORMAT, SCHEMA, migrate_from_version_1, migrate_from_version_2
from qa_node.node.ledger.studies import Studies
from qa_node.runtime.database import DamagedDatabaseError, Database

_OVERVIEW = """
SELECT id, study_uid, sender, scanner, accession, received_at, state, reason, version, delivery, delivery_error,
    instances, faults, studies.attempts, spooled_bytes > 0 AS has_images, json_extract(result, '$.site') AS label,
    CASE WHEN state IN ('done', 'held') THEN verdict END AS verdict,
    (SELECT json_group_array(json_extract(value, '$.code')) FROM json_each(result, '$.findings')
     WHERE state IN ('done', 'held')) AS findings
FROM (SELECT * FROM studies WHERE state != 'expected' AND id = coalesce(?, id)) AS studies
LEFT JOIN reports ON study_id = id AND version = (SELECT max(version) FROM reports WHERE study_id = id)
ORDER BY last_received
"""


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
        folder = DataFolder(path.parent)

        def refuse_running_node() -> None:
            if folder.is_in_use():
                raise UsageError(f"a node of an earlier release is running on {folder.root}; restart it first")

        def from_version_1(connection: sqlite3.Connection) -> None:
            refuse_running_node()
            folder.rename_files_to_current_ids()  # first, since this can be repeated after a crash
            migrate_from_version_1(connection)

        def from_version_2(connection: sqlite3.Connection) -> None:
            refuse_running_node()
            migrate_from_version_2(connection)

        super().__init__(path, SCHEMA, FORMAT, migrations={1: from_version_1, 2: from_version_2})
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

    def overview(self, only: str | None = None) -> list[dict[str, Any]]:
        """Returns each study, oldest first, or `only` the one with this id.

        A verdict and findings are given only while they cover all that the study has received.
        """
        lists: defaultdict[tuple[str, str], list[tuple]] = defaultdict(list)
        for name, query in (
            ("routes", "SELECT study_id, route, state, reason, would_hold FROM routings"),
            ("releases", "SELECT study_id, released_by, reason, released_at, faults FROM releases"),
        ):
            for study_id, *values in self.run(f"{query} WHERE study_id = coalesce(?, study_id)", only):
                lists[name, study_id].append(tuple(values))
        return [
            dict(row)
            | {"findings": json.loads(row["findings"]), "faults": from_json(row["faults"])}
            | {name: lists[name, row["id"]] for name in ("routes", "releases")}
            for row in self.run(_OVERVIEW, only)
        ]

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
