"""The curator's decisions, as the report exports them or as typed into a table."""

from collections.abc import Container, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from qa_node.errors import UsageError
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.user_tables import read_table

FORMAT = 1
FILE = "decisions.csv"
ACCEPT, REJECT = "accept", "reject"
_WORDS = {
    **dict.fromkeys(("accept", "accepted", "keep", "include", "yes", "y", "a"), ACCEPT),
    **dict.fromkeys(("reject", "rejected", "drop", "exclude", "no", "n", "r"), REJECT),
    **dict.fromkeys(("", "undecided"), ""),
}
_COLUMNS = {"id": ("study", "study_uid"), "decision": (), "note": ("comment",)}
_COLUMNS |= dict.fromkeys(("decided_at", "fingerprint", "format"), ())


class Decision(NamedTuple):
    """`decision` is empty where one was taken back. `decided_at` is in UTC, and sorts as text."""

    id: str
    decision: str
    note: str
    decided_at: str
    fingerprint: str

    def holds_for(self, fingerprint: str) -> bool:
        return self.fingerprint in ("", fingerprint)


def rejected_elsewhere(decisions: Mapping[str, Decision], studies: Container[str]) -> set[str]:
    """The fingerprints of rejected studies that are absent. Volume files that have moved return under a new id."""
    absent = (each for each in decisions.values() if each.id not in studies)
    return {each.fingerprint for each in absent if each.decision == REJECT and each.fingerprint}


def _utc(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def read_decisions(path: Path, earlier: Mapping[str, Decision] | None = None) -> dict[str, Decision]:
    """Those that are newer than the `earlier` ones. A typed or edited row dates from the file's last change."""
    rows = read_table(path, _COLUMNS, optional=list(_COLUMNS)[2:])
    saved, found = _utc(datetime.fromtimestamp(path.stat().st_mtime, UTC)), dict[str, Decision]()
    for row in rows:
        if row["format"] not in ("", str(FORMAT)):
            raise UsageError(f"{path} has format {row['format']}; this qa-node reads up to {FORMAT}")
        if (word := _WORDS.get(row["decision"].casefold())) is None:
            raise UsageError(f"{path}: the decision for {row['id']} is {row['decision']!r}; write accept or reject")
        name = row["id"].casefold()
        study_id = opaque_id(name) if "." in name else name
        try:
            decided_at = _utc(datetime.fromisoformat(row["decided_at"]))
        except ValueError:
            decided_at = saved
        note = row["note"][1:] if row["note"][:2] in ("'=", "'+", "'-", "'@") else row["note"]
        decision = Decision(study_id, word, note, decided_at, row["fingerprint"].casefold())
        if (other := found.get(study_id)) and other.decided_at == decided_at and other.decision != word:
            raise UsageError(f"{path} gives two decisions for {row['id']}; keep one")
        if (word or note or decided_at != saved) and (not other or other.decided_at <= decided_at):
            found[study_id] = decision
    for study_id, old in (earlier or {}).items():
        if (new := found.pop(study_id, None)) and new.decided_at >= old.decided_at and new != old:
            edited = new.decided_at == old.decided_at
            found[study_id] = new._replace(decided_at=max(saved, old.decided_at)) if edited else new
    return found
