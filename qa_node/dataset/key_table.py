"""key.csv in a results folder: who is behind each pseudonym, and the split that each study was given.

It stays outside the data set. Its rows are kept for good, so that pseudonyms and splits outlast changes of the cohort.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from qa_node.dataset.outcomes import CaseNumbers, StudyOutcome
from qa_node.dataset.splits import DEFAULT_TEST_PERCENT, Placement
from qa_node.errors import UsageError
from qa_node.reports.tables import write_rows
from qa_node.runtime.formats import refuse_later_format
from qa_node.runtime.user_tables import Row, read_headers, read_table

FORMAT = 1
FILE = "key.csv"
_COLUMNS = (
    *("patient", "id", "site", "patient_id", "accession", "study_date", "source", "study_uid", "split", "fold"),
    *("test_percent", "format"),
)


class KeyTable:
    """What earlier exports gave each study: those from these results, and the one whose `manifest` is to be replaced.

    `test_percent` is the size of the test set that was last asked for.
    """

    def __init__(self, folder: Path, manifest: Path) -> None:
        self._path = folder / FILE
        self._columns, stored = list(_COLUMNS), []
        if self._path.exists():
            self._columns += read_headers(self._path, dict.fromkeys(_COLUMNS, ()), one_of=["id"])  # the user's own
            stored = read_table(self._path, dict.fromkeys(self._columns, ()))
        for version in {row["format"] for row in stored if row["format"].isdecimal()}:
            refuse_later_format(self._path, int(version), FORMAT)
        self._rows: dict[str, Row] = {row["id"]: row for row in stored}
        sizes = (int(row["test_percent"]) for row in stored if row["test_percent"].isdecimal())
        self.test_percent = next(sizes, DEFAULT_TEST_PERCENT)
        self._earlier = dict(self._rows)
        with suppress(UsageError):  # there is no manifest, or it is from before there were splits
            listed = read_table(manifest, dict.fromkeys(("id", "patient", "split", "fold"), ()))
            self._earlier |= {row["id"]: row for row in listed if row["split"] or row["id"] not in self._rows}

    def numbers(self) -> dict[str, CaseNumbers]:
        """Returns the numbers of each study that has a row, by study id. They outlast its source."""
        return {
            study: CaseNumbers(row["patient_id"], row["accession"], row["study_date"])
            for study, row in self._rows.items()
        }

    def pseudonyms(self) -> dict[str, str]:
        """Returns the earlier pseudonym of each study, by study id."""
        return {study: row["patient"] for study, row in self._earlier.items() if row["patient"]}

    def placements(self, patients: Mapping[str, str]) -> dict[str, Placement]:
        """Returns where each study of `patients`, or else another study of its patient, was placed earlier."""
        placed = {study: row for study, row in self._earlier.items() if row["split"]}
        by_patient = {row["patient"]: row for row in placed.values()}
        rows = {study: placed.get(study) or by_patient.get(patient) for study, patient in patients.items()}
        return {study: Placement(row["split"], row["fold"]) for study, row in rows.items() if row}

    def forget_splits(self, test_percent: int) -> None:
        """Starts again, with a test set of another size."""
        self.test_percent = test_percent
        for row in (*self._rows.values(), *self._earlier.values()):
            row |= {"split": "", "fold": ""}

    def save(self, kept: Iterable[StudyOutcome]) -> None:
        """Writes the table, with a new row for each of these studies."""
        for study in kept:
            cells = {**study.checked, **study.numbers._asdict(), **vars(study.placement), "patient": study.patient}
            self._rows[study.id] = self._rows.get(study.id, {}) | {name: cells.get(name) or "" for name in _COLUMNS}
        shared = {"test_percent": self.test_percent, "format": FORMAT}
        write_rows(self._path, self._columns, ({**row, **shared} for row in self._rows.values()))
