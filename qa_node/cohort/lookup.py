"""Match the rows of a user's table to studies, by whichever identifier the table has."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from qa_node.cohort.store import StudyRecord
from qa_node.errors import UsageError
from qa_node.imaging.file_names import split_side
from qa_node.imaging.volume_files import SUFFIX
from qa_node.runtime.identifiers import current_id, opaque_id
from qa_node.runtime.user_tables import Name, Row, folded, read_table

# The columns that can name a study, each with its other accepted headers.
IDENTIFIERS = {
    "study_uid": ("StudyInstanceUID",),
    "id": ("uid", "study", "study_id", "case", "case_id", "name", "folder", "source", "path", "file", "filename"),
    "accession": ("AccessionNumber",),
    "patient_id": ("patient", "subject", "subject_id"),
}
SITE = {"site": ("centre", "center", "institution", "hospital")}

_RowsByName = defaultdict[tuple[str, str], list[Row]]  # by a column, and a name in it


class NoMatchError(UsageError):
    """No row of a table names a study."""


class _StudyName(NamedTuple):
    """A name that a study may have in a `column`.

    `folder` is the folder that has this name, if it lies above the study. `is_unique` says that no other site has it.
    """

    column: str
    name: Name
    folder: Path | None = None
    is_unique: bool = False


@dataclass(frozen=True)
class StudyTable:
    """A user's table that gives a value, such as a site or a split, for each study or patient."""

    path: Path
    rows: list[Row]

    @classmethod
    def read(cls, path: Path, column: str, other_names: Sequence[str], optional: Sequence[str] = ()) -> Self:
        """Reads the rows that have a value in `column`, whose header may also be one of `other_names`."""
        columns = {**IDENTIFIERS, **SITE, column: other_names, **dict.fromkeys(optional, ())}
        optional = [*optional, *(name for name in SITE if name != column)]
        return cls(path, [row for row in read_table(path, columns, optional, one_of=list(IDENTIFIERS)) if row[column]])

    def match(
        self,
        records: Sequence[StudyRecord],
        sites: Mapping[str, str] | None = None,
        patients: Mapping[str, str] | None = None,
        without: str = "",
    ) -> dict[str, list[Row]]:
        """Returns the rows of each study that has any, by study id. The column `without` is not used.

        The study's most specific name counts. A name matches exactly or, failing that, without its leading zeros.
        With the studies' `sites`, a row that states a site is only for that one. With their `patients`, a row that fits
        two patients is refused, unless it names one folder that holds them both.
        """
        names_of = {record.id: [each for each in _names(record) if each.column != without] for record in records}
        exact, loose = self._rows_by_name({each.name.exact for names in names_of.values() for each in names})
        places = {record.id: _places(record, sites[record.id]) if sites else set() for record in records}
        # A column that names no site of the cohort cannot tell its studies apart. It may be the site of the tumour.
        sites_count = not set().union(*places.values()).isdisjoint(map(site_of, self.rows))
        header_ids = {record.details.patient_id.loose for record in records if record.details.patient_id}
        has_header_ids = any(_keyed_patient_id(row) in header_ids for row in self.rows)
        found: dict[str, list[Row]] = {}
        fitting: defaultdict[int, list[tuple[StudyRecord, Path | None]]] = defaultdict(list)
        for record in records:
            for column, name, folder, is_unique in names_of[record.id]:
                rows = exact.get((column, name.exact)) or loose.get((column, name.loose)) or []
                if sites_count and not is_unique:
                    rows = [row for row in rows if not site_of(row) or site_of(row) in places[record.id]]
                if rows:
                    if column == "id" and has_header_ids:
                        self._refuse_row_numbers(rows, record)
                    found[record.id] = rows
                    for row in rows if not is_unique else ():
                        fitting[id(row)].append((record, folder))
                    break
        if not found:
            raise NoMatchError(f"no row of {self.path} names a study; {_advice_on_names(records)}")
        for studies in fitting.values() if patients else ():
            self._refuse_two_patients(studies, patients or {})
        return found

    def _rows_by_name(self, known: set[str]) -> tuple[_RowsByName, _RowsByName]:
        """Returns the rows by their exact names, and by their loose ones. `known` are the studies' exact names."""
        exact: _RowsByName = defaultdict(list)
        loose: _RowsByName = defaultdict(list)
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
        return exact, loose

    def _refuse_row_numbers(self, rows: Sequence[Row], record: StudyRecord) -> None:
        """A column `id` may only count the rows. Its numbers then equal other patients' IDs or folders by chance."""
        own = record.details.patient_id
        for row in rows:
            if own and row["id"].isdecimal() and _keyed_patient_id(row) not in ("", own.loose):
                raise UsageError(
                    f"a row of {self.path} names one patient by its patient ID, and another by the number "
                    f"{row['id']} in a column such as `id`. Rename or remove the column that does not name the study"
                )

    def _refuse_two_patients(
        self, studies: Sequence[tuple[StudyRecord, Path | None]], patients: Mapping[str, str]
    ) -> None:
        """Takes the studies that one row fits, each with the folder above it that the row names, if any."""
        records, folders = zip(*studies, strict=True)
        if len(set(folders)) == 1 and folders[0]:
            return
        by_patient = {patients[each.id]: each for each in records}
        by_birth = {each.details.birth: each for each in records if each.details.birth}
        for different in (by_patient, by_birth):
            if len(different) > 1:
                first, second, *_ = (each.assessment.source for each in different.values())
                raise UsageError(
                    f"a row of {self.path} fits two patients, {first} and {second}. Give it a column `site` with the "
                    "sites of the results, or name the studies by their study UIDs or by longer paths"
                )


def site_of(row: Row) -> str:
    """Returns the site that a row states, in the form in which sites are compared; or ""."""
    return _compared(row.get("site", ""))


def _keyed_patient_id(row: Row) -> str:
    return row["patient_id"] and Name.of(row["patient_id"]).keyed().loose


def _compared(site: str) -> str:
    return " ".join(folded(site).split())


def _places(record: StudyRecord, site: str) -> set[str]:
    """Returns what a table may call the study's site: that of the results, or a folder that the study lies in."""
    return {_compared(name) for name in (site, *Path(record.assessment.source).parent.parts)}


def _advice_on_names(records: Sequence[StudyRecord]) -> str:
    with_uid = [each for each in records if each.assessment.study_uid and each.details.patient_id]
    if with_uid and not any(each.id == opaque_id(each.assessment.study_uid or "") for each in with_uid):
        return (
            "the results were made with another id key, and patient IDs and accession numbers can be matched only with "
            "that one. Set it as id_key, or name the studies by their study UIDs or folders"
        )
    return "use its id, study UID, accession number, patient ID or folder"


def _names(record: StudyRecord) -> Iterator[_StudyName]:
    """Yields the names that the study may have in a table. The most specific ones come first."""
    assessment, details = record.assessment, record.details
    source = Path(assessment.source)
    uids = [Name.of(assessment.study_uid)] if assessment.study_uid else []
    patient_ids, accessions = ([name] if name else [] for name in (details.patient_id, details.accession))
    path_endings = [Name.of(Path(*source.parts[start:]).as_posix()) for start in range(len(source.parts))]
    stem = re.sub(r"_0000$|\.zip$", "", SUFFIX.sub("", source.name))
    stems = [Name.of(name) for name in (stem, split_side(stem)[0]) if name]
    parents = [parent for parent in source.parents[:3] if parent.name]

    yield from (_StudyName("study_uid", name, is_unique=True) for name in uids)
    yield from (_StudyName("id", name, is_unique=True) for name in (Name.of(record.id), *uids))
    yield from (_StudyName("id", name) for name in (*path_endings, *stems, *patient_ids, *accessions))
    yield from (_StudyName("id", Name.of(parent.name), parent) for parent in parents)
    yield from (_StudyName("accession", name) for name in accessions)
    yield from (_StudyName("patient_id", name) for name in (*patient_ids, *stems))
    yield from (_StudyName("patient_id", Name.of(parent.name), parent) for parent in parents)
