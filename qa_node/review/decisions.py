"""A reviewer's decision, and the table of decisions that the page exports or a person types (docs/review.md)."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from qa_node.errors import UsageError
from qa_node.pipeline.privacy import WITHHELD
from qa_node.runtime.formats import refuse_later_format
from qa_node.runtime.identifiers import current_id
from qa_node.runtime.user_tables import read_table

FORMAT = 3
FILE = "decisions.csv"

# The values of `Decision.decision`.
ACCEPT = "accept"  # use the images as they are
REPAIR = "repair"  # use the repaired images
REJECT = "reject"
UNDO = "undo"  # the reviewer no longer has a decision
REVERT = "revert"  # cancels the reviewer's rows of one time. `applies_to` has that time.
NOTE_ONLY = ""
# The values of `Decision.applies_to`. For DUPLICATE, ACCEPT means "keep this copy" and REJECT "keep another".
WHOLE_STUDY, LEFT, RIGHT, DUPLICATE = "", "left", "right", "duplicate"
# The page cites this for a study that could not be processed, so that the decision lapses once the study can be.
NO_FINGERPRINT = "none"

# What people type in a column, and what it means.
_DECISION_SPELLINGS = {
    **dict.fromkeys(("accept", "accepted", "keep", "include", "usable", "yes", "y", "a"), ACCEPT),
    **dict.fromkeys(
        ("reject", "rejected", "drop", "exclude", "faulty", "not usable", "unusable", "no", "n", "r"), REJECT
    ),
    **dict.fromkeys(("", "undecided"), NOTE_ONLY),
    **{word: word for word in (REPAIR, UNDO, REVERT)},
}
_APPLIES_TO_SPELLINGS = {
    **dict.fromkeys(("", "study", "both", "bilateral"), WHOLE_STUDY),
    **dict.fromkeys(("left", "l"), LEFT),
    **dict.fromkeys(("right", "r"), RIGHT),
    "duplicate": DUPLICATE,
}
# Each column, with the other names that it may have.
_REQUIRED_COLUMNS = {
    "id": ("study", "study_uid", "accession", "accession_number", "case", "folder"),
    "decision": ("rating", "usable"),
}
_OPTIONAL_COLUMNS = {
    "note": ("comment",),
    "applies_to": ("breast", "side"),
    "reviewer": ("rater",),
    **dict.fromkeys(("settles", "decided_at", "fingerprint", "format"), ()),
}


class Decision(NamedTuple):
    """One step in the review of a study. It is never changed: a change of mind is a later Decision."""

    id: str  # the study's
    decision: str
    note: str
    decided_at: str  # ISO 8601 in UTC, so it sorts as text
    fingerprint: str  # of the images that the reviewer saw; empty in a typed table
    reviewer: str = ""  # empty in format 1, which has no names
    applies_to: str = WHOLE_STUDY
    settles: bool = False  # it ends a disagreement, and so overrules the earlier decisions of other reviewers

    @property
    def person(self) -> str:
        """The reviewer's name in the form in which names are compared."""
        return self.reviewer.casefold()

    def holds_for(self, fingerprint: str) -> bool:
        """Whether the decision applies to the images that have this fingerprint."""
        return self.fingerprint in ("", fingerprint or NO_FINGERPRINT)

    def for_sharing(self) -> "Decision":
        """The decision with its note withheld. A note is free text, so it may name any patient in any spelling."""
        return self._replace(note=WITHHELD) if self.note else self


def from_format_1(study: str, decision: str, note: str, decided_at: str, fingerprint: str) -> Decision:
    """Converts a decision as format 1 stores it. There, an empty decision is one that was taken back."""
    return Decision(current_id(study), decision or UNDO, note, decided_at, fingerprint)


def utc_text(time: datetime) -> str:
    """The time as `Decision.decided_at` holds it."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def read_decisions(path: Path, known: Iterable[Decision] = ()) -> list[Decision]:
    """The rows of the table at `path` that add something to the `known` decisions.

    A row that was typed, or edited after its export, gets the time at which the file was saved.
    """
    rows = read_table(path, _REQUIRED_COLUMNS | _OPTIONAL_COLUMNS, optional=list(_OPTIONAL_COLUMNS))
    saved_at = utc_text(datetime.fromtimestamp(path.stat().st_mtime, UTC))
    known = sorted(known, key=lambda each: each.decided_at)
    stored = set(known)
    unchanged = stored | {each.for_sharing() for each in known}  # a table may come from the shared page
    known_times = {(_subject(each), each.decided_at) for each in known}
    newest = {_subject(each): each for each in known}
    found = []
    for row in rows:
        new = _parse_row(row, path)
        if new in unchanged or not (new.decision or new.note or new.decided_at):
            continue
        without_note = new._replace(note="")
        if new.note == WITHHELD:  # from the shared page, which hides the note that the reviewer wrote
            if not new.decision or without_note in stored:
                continue
            new = without_note
        restores_note = without_note in stored or new.for_sharing() in stored
        is_edited = (_subject(new), new.decided_at) in known_times and not restores_note
        if not new.decided_at or is_edited:
            old = newest.get(_subject(new))
            if old and new._replace(decided_at=old.decided_at) == old:  # the same table, saved again
                continue
            new = new._replace(decided_at=max(saved_at, new.decided_at))
        found.append(new)
    _refuse_contradictions(found, path)
    return found


def _subject(decision: Decision) -> tuple[str, str, str]:
    """Who decided about what. Of the decisions with one subject, the newest counts."""
    return decision.id, decision.applies_to, decision.person


def _refuse_contradictions(decisions: Iterable[Decision], path: Path) -> None:
    seen: dict[object, str] = {}
    for each in decisions:
        if each.decision and seen.setdefault((_subject(each), each.decided_at), each.decision) != each.decision:
            raise UsageError(f"{path} gives two decisions for {each.id}; keep one")


def _parse_row(row: Mapping[str, str], path: Path) -> Decision:
    """`decided_at` is empty if the row has no readable time."""
    if row["format"].isdecimal():
        refuse_later_format(path, int(row["format"]), FORMAT)
    decision = _DECISION_SPELLINGS.get(row["decision"].casefold())
    if decision is None:
        raise UsageError(f"{path}: the decision for {row['id']} is {row['decision']!r}; write accept, reject or repair")
    applies_to = row["applies_to"] if decision == REVERT else _APPLIES_TO_SPELLINGS.get(row["applies_to"].casefold())
    if applies_to is None:
        raise UsageError(f"{path}: the breast of {row['id']} is {row['applies_to']!r}; write left, right or nothing")
    try:
        decided_at = utc_text(datetime.fromisoformat(row["decided_at"]))
    except ValueError:
        decided_at = ""
    name, note, fingerprint = row["id"].casefold(), _unescaped(row["note"]), row["fingerprint"].casefold()
    if row["format"] == "1":
        return from_format_1(name, decision, note, decided_at, fingerprint)
    settles = row["settles"].casefold() in ("true", "yes", "1")
    reviewer = _unescaped(row["reviewer"])
    return Decision(current_id(name), decision, note, decided_at, fingerprint, reviewer, applies_to, settles)


def _unescaped(cell: str) -> str:
    """Removes the apostrophe with which the page keeps a spreadsheet from running a cell as a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell
