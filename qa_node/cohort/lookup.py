"""Match the rows of a user's table to studies, by whichever identifier the table has."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from qa_node.cohort.store import StudyRecord
from qa_node.errors import UsageError
from qa_node.imaging.cases import split_side
from qa_node.imaging.volume_files import SUFFIX
from qa_node.runtime.user_tables import Row, key, read_table

# The columns that can name a study, each with its other accepted headers.
_IDENTIFIERS = {
    "study_uid": ("StudyInstanceUID",),
    "id": ("uid", "study", "study_id", "case", "case_id", "name", "folder", "source", "path", "file", "filename"),
    "accession": ("AccessionNumber",),
    "patient_id": ("patient", "subject", "subject_id"),
}


class Table:
    """A user's table that gives a value, such as a site or a split, for each study or patient.

    The value is in `column`, whose header may also be one of `other_names`. The file is read at once, so a mistake in
    it shows before any study is assessed.
    """

    def __init__(self, path: Path, column: str, other_names: Sequence[str], optional: Sequence[str] = ()) -> None:
        columns = {**_IDENTIFIERS, column: other_names, **dict.fromkeys(optional, ())}
        self.path = path
        self._rows = [row for row in read_table(path, columns, optional, one_of=list(_IDENTIFIERS)) if row[column]]

    def match(self, records: Sequence[StudyRecord]) -> dict[str, list[Row]]:
        """Returns the rows of each study that has any, by study id.

        The study's most specific name counts. A name matches exactly or, failing that, without its leading zeros.
        """
        names_of = {record.id: list(_names(record)) for record in records}
        known = {name.casefold() for groups in names_of.values() for _, names in groups for name in names}
        exact: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
        loose: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in self._rows:
            for column in filter(row.get, _IDENTIFIERS):
                name = row[column].lstrip("'").replace("\\", "/").rstrip("/").casefold()
                exact[column, name].append(row)
                if name not in known:  # a row for patient "7" must not also count for patient "007"
                    loose[column, key(name)].append(row)

        found = {}
        for study, groups in names_of.items():
            for column, names in groups:
                rows = []
                for name in filter(None, names):
                    rows += exact[column, name.casefold()] or loose[column, key(name)]
                if rows:
                    found[study] = rows
                    break
        if not found:
            raise UsageError(
                f"no row of {self.path} names a study; use its id, study UID, accession number, patient ID or folder"
            )
        return found


def _names(record: StudyRecord) -> Iterator[tuple[str, list[str]]]:
    """Yields a column, and names that the study may have in it. The most specific names come first."""
    assessment, details = record.assessment, record.details
    source, uid = Path(assessment.source), assessment.study_uid or ""
    path_endings = [Path(*source.parts[start:]).as_posix() for start in range(len(source.parts))]
    stem = re.sub(r"_0000$|\.zip$", "", SUFFIX.sub("", source.name))
    stems = [stem, split_side(stem)[0]]
    parents = [parent.name for parent in source.parents[:3]]

    yield "study_uid", [uid]
    for name in (assessment.id, uid, *path_endings, *stems, details.patient_id, details.accession):
        yield "id", [name]
    if details.stored_twice:  # its copies lie in several folders below its source
        yield "id", sorted({part for place in details.places for part in Path(place).parts[len(source.parts) :][:2]})
    for name in parents:
        yield "id", [name]
    yield "accession", [details.accession]
    for name in (details.patient_id, *stems, *parents):
        yield "patient_id", [name]
