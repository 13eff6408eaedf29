"""Match the rows of a user's table to studies, by whichever identifier the table has."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from qa_node.cohort.store import Record
from qa_node.errors import UsageError
from qa_node.imaging.cases import split_side
from qa_node.imaging.volume_files import SUFFIX
from qa_node.runtime.user_tables import key, read_table

_IDENTIFIERS = {
    "study_uid": ("StudyInstanceUID",),
    "id": ("uid", "study", "study_id", "case", "case_id", "name", "folder", "source", "path", "file", "filename"),
    "accession": ("AccessionNumber",),
    "patient_id": ("patient", "subject", "subject_id"),
}


class Table:
    """Read at once, so that a mistake in it shows before any study is assessed."""

    def __init__(self, path: Path, column: str, other_names: Sequence[str], optional: Sequence[str] = ()) -> None:
        columns = {**_IDENTIFIERS, column: other_names, **dict.fromkeys(optional, ())}
        self.path = path
        self._rows = [row for row in read_table(path, columns, optional, one_of=list(_IDENTIFIERS)) if row[column]]

    def match(self, records: Sequence[Record]) -> dict[str, list[dict[str, str]]]:
        """The rows for each study that has any. The most specific name counts, and an exact one before a loose one."""
        names = [_names(record) for record in records]
        taken = {name.casefold() for each in names for levels in each.values() for level in levels for name in level}
        exact: defaultdict[tuple[str, str], list[dict[str, str]]] = defaultdict(list)
        loose: defaultdict[tuple[str, str], list[dict[str, str]]] = defaultdict(list)
        for row in self._rows:
            for column in filter(row.get, _IDENTIFIERS):
                name = row[column].lstrip("'").replace("\\", "/").rstrip("/").casefold()
                exact[column, name].append(row)
                if name not in taken:
                    loose[column, key(name)].append(row)
        found = {}
        for record, own in zip(records, names, strict=True):
            attempts = (
                [row for name in level for row in exact.get((column, name.casefold())) or loose[column, key(name)]]
                for column, levels in own.items()
                for level in levels
            )
            if rows := next(filter(None, attempts), None):
                found[record.assessment.id] = rows
        if not found:
            raise UsageError(
                f"no row of {self.path} names a study; use its id, study UID, accession number, patient ID or folder"
            )
        return found


def _names(record: Record) -> Mapping[str, list[list[str]]]:
    """For each identifying column, the study's names from the most to the least specific."""
    assessment, details = record.assessment, record.details
    source = Path(assessment.source)
    stem = re.sub(r"_0000$|\.zip$", "", SUFFIX.sub("", source.name))
    paths = [["/".join(source.parts[-n:]).replace("//", "/")] for n in range(len(source.parts), 0, -1)]
    # A study that is stored twice lies in several folders below its source.
    below = sorted({part for place in details.places for part in Path(place).parts[len(source.parts) :][:2]})
    folders = [[stem], [split_side(stem)[0]], *([each.name] for each in source.parents[:3])]
    uid, accession, patient = [assessment.study_uid or ""], [details.accession], [details.patient_id]
    columns = {
        "study_uid": [uid],
        "id": [
            [assessment.id],
            uid,
            *paths,
            *folders[:2],
            patient,
            accession,
            below * details.stored_twice,
            *folders[2:],
        ],
        "accession": [accession],
        "patient_id": [patient, *folders],
    }
    return {column: [list(filter(None, level)) for level in levels] for column, levels in columns.items()}
