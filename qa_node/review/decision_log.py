"""decisions.sqlite: every decision that was made about the studies of a results folder.

Decisions cannot be computed again, so they have a file of their own. Rows are only ever added.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from qa_node.cohort import store
from qa_node.cohort.upgrade import decisions_of_format_1
from qa_node.errors import UsageError
from qa_node.review import decisions as table
from qa_node.review.decisions import Decision, from_format_1, read_decisions
from qa_node.runtime.database import Database, Migration
from qa_node.runtime.groups import grouped

FORMAT = 2  # format 1 has the same table, but no decisions REPAIR and REVERT
FILE = "decisions.sqlite"
_COLUMNS = ", ".join(Decision._fields)
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS decisions (
    number INTEGER PRIMARY KEY,
    id TEXT, decision TEXT, note TEXT, decided_at TEXT, fingerprint TEXT, reviewer TEXT, applies_to TEXT,
    settles INTEGER,
    UNIQUE ({_COLUMNS})
);
"""

Histories = Mapping[str, Sequence[Decision]]  # each study's decisions, oldest first, by its id


class DecisionLog(Database):
    """The decisions of one results folder. Several processes may use it at once."""

    recovery = "Restore it from a backup, or move it away and give an exported decisions.csv with --decisions."

    def __init__(self, folder: Path) -> None:
        path = folder / FILE
        if path.exists() and not path.stat().st_size:  # SQLite would take it for a new file
            raise UsageError(f"{path} is damaged (it is empty). {self.recovery}")
        super().__init__(path, _SCHEMA, FORMAT, wal=False)  # the folder may be on a network share

    def _migrate(self, migrations: Mapping[int, Migration], version: int) -> None:
        """Does nothing, so that a read-only file of format 1 opens. `add` raises the format."""

    def add(self, decisions: Iterable[Decision]) -> None:
        """Returns once they are on the disk. Adding a decision a second time changes nothing."""
        with self.transaction(durable=True):
            for decision in decisions:
                self.run(f"INSERT OR IGNORE INTO decisions ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *decision)
                self.run(f"PRAGMA user_version = {FORMAT}")

    def read(self) -> list[Decision]:
        """The decisions, in the order in which they were added."""
        rows = self.run(f"SELECT {_COLUMNS} FROM decisions ORDER BY number")
        return [Decision(*row)._replace(settles=bool(row["settles"])) for row in rows]


def by_study(decisions: Iterable[Decision]) -> dict[str, list[Decision]]:
    """Groups decisions into histories."""
    return dict(grouped(sorted(decisions, key=lambda each: each.decided_at), lambda each: each.id))


def take_decisions(folder: Path, given: Path | None = None) -> Histories:
    """Returns all decisions of a results folder, after storing those in its decisions.csv and in `given`."""
    with closing(DecisionLog(folder)) as log:
        log.add(_added_by_tables(log.read(), folder, given))
        return by_study(log.read())


def stored_decisions(folder: Path, given: Path | None = None) -> Histories:
    """Returns the same as `take_decisions`, but stores nothing. So the folder may be read-only."""
    logged = load_decisions(folder) if (folder / FILE).exists() else []
    return by_study([*logged, *_added_by_tables(logged, folder, given)])


def _added_by_tables(logged: Sequence[Decision], folder: Path, given: Path | None) -> list[Decision]:
    """What the folder's decisions.csv, and then `given`, add to the `logged` decisions."""
    known = dict.fromkeys([*logged, *(from_format_1(*row) for row in decisions_of_format_1(folder / store.FILE))])
    own = folder / table.FILE
    for path in filter(None, (own if own.exists() else None, given)):
        known |= dict.fromkeys(load_decisions(path, known))
    return list(known)[len(logged) :]


def load_decisions(path: Path, known: Iterable[Decision] = ()) -> list[Decision]:
    """Reads what `--decisions` names: a table, or a results folder that was reviewed."""
    if not path.is_dir():
        return read_decisions(path, known)
    if not (path / FILE).exists():
        raise UsageError(f"{path} holds no decisions; name a table, or a results folder that was reviewed")
    with closing(DecisionLog(path)) as log:
        return log.read()
