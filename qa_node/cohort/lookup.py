"""Match the rows of a user's table to studies, by whichever identifier the table has."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from qa_node.cohort.store import StudyRecord
from qa_node.errors import UsageError
from qa_node.imaging.file_names import split_side
from qa_node.imaging.volume_files import SUFFIX
from qa_node.runtime.identifiers import current_id
from qa_node.runtime.user_tables import Name, Row, read_table

# The columns that can name a study, each with its other accepted headers.
IDENTIFIERS = {
    "study_uid": ("StudyInstanceUID",),
    "id": ("uid", "study", "study_id", "case", "case_id", "name", "folder", "source", "path", "file", "filename"),
    "accession": ("AccessionNumber",),
    "patient_id": ("patient", "subject", "subject_id"),
}


class NoMatchError(UsageError):
    """No row of a table names a study."""


@dataclass(frozen=True)
class Table:
    """A user's table that gives a value, such as a site or a split, for each study or patient."""

    path: Path
    rows: list[Row]

    @classmethod
    def read(cls, path: Path, column: str, other_names: Sequence[str], optional: Sequence[str] = ()) -> Self:
        """Reads the rows that have a value in `column`, whose header may also be one of `other_names`."""
        columns = {**IDENTIFIERS, column: other_names, **dict.fromkeys(optional, ())}
        return cls(path, [row for row in read_table(path, columns, optional, one_of=list(IDENTIFIERS)) if row[column]])

    def match(self, records: Sequence[StudyRecord], without: str = "") -> dict[str, list[Row]]:
        """Returns the rows of each study that has any, by study id. The column `without` is not used.

        The study's most specific name counts. A name matches exactly or, failing that, without its leading zeros.
        """
        names_of = {
            record.id: [(column, name) for column, name in _names(record) if name and column != without]
            for record in records
        }
        known = {name.exact for names in names_of.values() for _, name in names}
        exact: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
        loose: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in self.rows:
            for column in filter(row.get, IDENTIFIERS):
                plain = Name.of(row[column].lstrip("'").replace("\\", "/").rstrip("/"))
                keyed = plain.keyed()  # patient IDs and accession numbers are stored in this form
                spellings = {plain.exact, keyed.exact, current_id(plain.exact)}
                for spelling in spellings:
                    exact[column, spelling].append(row)
                if not spellings & known:  # a row for patient "7" must not also count for patient "007"
                    loose[column, plain.loose].append(row)
                    loose[column, keyed.loose].append(row)

        found = {}
        for study, names in names_of.items():
            for column, name in names:
                if rows := exact.get((column, name.exact)) or loose.get((column, name.loose)):
                    found[study] = rows
                    break
        if not found:
            raise NoMatchError(
                f"no row of {self.path} names a study; use its id, study UID, accession number, patient ID or folder"
            )
        return found


def _names(record: StudyRecord) -> Iterator[tuple[str, Name | None]]:
    """Yields a column, and a name that the study may have in it. The most specific names come first."""
    assessment, details = record.assessment, record.details
    source = Path(assessment.source)
    uid = Name.of(assessment.study_uid) if assessment.study_uid else None
    path_endings = [Name.of(Path(*source.parts[start:]).as_posix()) for start in range(len(source.parts))]
    stem = re.sub(r"_0000$|\.zip$", "", SUFFIX.sub("", source.name))
    stems = [Name.of(name) for name in (stem, split_side(stem)[0]) if name]
    parents = [Name.of(parent.name) for parent in source.parents[:3] if parent.name]

    yield "study_uid", uid
    for name in (Name.of(record.id), uid, *path_endings, *stems, details.patient_id, details.accession, *parents):
        yield "id", name
    yield "accession", details.accession
    for name in (details.patient_id, *stems, *parents):
        yield "patient_id", name
