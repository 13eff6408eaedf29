"""Read the curator's decisions from a table, which the report page exported or a person typed."""

from collections.abc import Container, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from qa_node.errors import UsageError
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.user_tables import read_table

FORMAT = 1
FILE = "decisions.csv"
ACCEPT, REJECT, UNDECIDED = "accept", "reject", ""

# What people type in the column `decision`, and what it means.
_SPELLINGS = {
    **dict.fromkeys(("accept", "accepted", "keep", "include", "yes", "y", "a"), ACCEPT),
    **dict.fromkeys(("reject", "rejected", "drop", "exclude", "no", "n", "r"), REJECT),
    **dict.fromkeys(("", "undecided"), UNDECIDED),
}
# Each column, with the other names that it may have.
_REQUIRED_COLUMNS = {"id": ("study", "study_uid"), "decision": ()}
_OPTIONAL_COLUMNS = {"note": ("comment",), "decided_at": (), "fingerprint": (), "format": ()}


class Decision(NamedTuple):
    """What the curator decided about one study."""

    id: str  # the study's
    decision: str  # ACCEPT, REJECT, or UNDECIDED if a decision was taken back
    note: str
    decided_at: str  # ISO 8601 in UTC, so it sorts as text
    fingerprint: str  # of the images that the curator saw; empty in a typed table

    def holds_for(self, fingerprint: str) -> bool:
        """Whether the decision applies to the images that have this fingerprint."""
        return self.fingerprint in ("", fingerprint)


def rejected_elsewhere(decisions: Mapping[str, Decision], studies: Container[str]) -> set[str]:
    """The fingerprints of the rejected studies whose ids are not in `studies`.

    A volume file gets a new id when it moves. Its fingerprint shows that it is still the rejected study.
    """
    absent = (each for each in decisions.values() if each.id not in studies)
    return {each.fingerprint for each in absent if each.decision == REJECT and each.fingerprint}


def read_decisions(path: Path, earlier: Mapping[str, Decision] | None = None) -> dict[str, Decision]:
    """The newest decision on each study in the table at `path`, by study id.

    Decisions that are older than the `earlier` ones, or equal to them, are left out. A row that was typed or edited
    by hand gets the time at which the file was saved.
    """
    rows = read_table(path, _REQUIRED_COLUMNS | _OPTIONAL_COLUMNS, optional=list(_OPTIONAL_COLUMNS))
    saved_at = _utc_text(datetime.fromtimestamp(path.stat().st_mtime, UTC))
    newest: dict[str, Decision] = {}
    for row in rows:
        new = _parse_row(row, path, saved_at)
        other = newest.get(new.id)
        if other and other.decided_at == new.decided_at and other.decision != new.decision:
            raise UsageError(f"{path} gives two decisions for {row['id']}; keep one")
        is_blank = not new.decision and not new.note and new.decided_at == saved_at
        if not is_blank and (other is None or other.decided_at <= new.decided_at):
            newest[new.id] = new
    return _changes(newest, earlier or {}, saved_at)


def _changes(found: Mapping[str, Decision], earlier: Mapping[str, Decision], saved_at: str) -> dict[str, Decision]:
    """Those of `found` that replace an `earlier` decision, or that have none."""
    changes = {}
    for study_id, new in found.items():
        old = earlier.get(study_id)
        if old is None or new.decided_at > old.decided_at:
            changes[study_id] = new
        elif new.decided_at == old.decided_at and new != old:  # an exported row that was then edited
            changes[study_id] = new._replace(decided_at=max(saved_at, old.decided_at))
    return changes


def _parse_row(row: Mapping[str, str], path: Path, saved_at: str) -> Decision:
    if row["format"] not in ("", str(FORMAT)):
        raise UsageError(f"{path} has format {row['format']}; this qa-node reads up to {FORMAT}")
    decision = _SPELLINGS.get(row["decision"].casefold())
    if decision is None:
        raise UsageError(f"{path}: the decision for {row['id']} is {row['decision']!r}; write accept or reject")
    name = row["id"].casefold()
    is_study_uid = "." in name
    try:
        decided_at = _utc_text(datetime.fromisoformat(row["decided_at"]))
    except ValueError:
        decided_at = saved_at
    study_id = opaque_id(name) if is_study_uid else name
    return Decision(study_id, decision, _unescaped(row["note"]), decided_at, row["fingerprint"].casefold())


def _unescaped(cell: str) -> str:
    """Removes the apostrophe with which the page keeps a spreadsheet from running a cell as a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _utc_text(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
