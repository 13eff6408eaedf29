"""The cohort as `export` sees it: the stored records of a check, the review, and the user's tables."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qa_node.cohort.audit import Audit
from qa_node.cohort.duplicates import find_duplicates
from qa_node.cohort.leaks import find_leaks, read_splits
from qa_node.cohort.patients import MAX_STUDIES_OF_A_PATIENT, groups_of, joined, merged_patients, with_table
from qa_node.cohort.store import EMBEDDINGS, TEXTURES, AuditStore, StudyRecord
from qa_node.dataset import splits
from qa_node.dataset.fates import Fate, Review, fates
from qa_node.dataset.labels import Labels, read_labels
from qa_node.dataset.outcomes import CaseNumbers
from qa_node.dataset.splits import Placement, Unit
from qa_node.imaging.study_refs import StudyRef
from qa_node.imaging.volume_files import SUFFIX, stem_of
from qa_node.pipeline.descriptors import Descriptors

_MAX_VISITS = 8  # a folder with more cases is taken for a collection, and not for one patient's


class Cohort:
    """The studies of the results in `folder`. All its mappings are by study id.

    Attributes:
        has_source_files: Whether the results are those of `check`. A node's hold after it has deleted their images.
        has_stamps: Whether the stored stamps can show that a study's files are untouched.
        studies: Each study as results.json has it.
        shared_sites: Each study's site, or a pseudonym if its name may be that of a patient's folder.
        review: What the reviewers have decided.
        numbers: What each study's hospital knows it by.
        split_rows: The rows of the user's table of splits. There are none if the user has given no table.
        duplicates: The sets of studies that show one scan.
    """

    def __init__(
        self, folder: Path, audit: Audit, store: AuditStore, *, has_source_files: bool, has_stamps: bool
    ) -> None:
        self.folder, self.audit, self._store = folder, audit, store
        self.has_source_files, self.has_stamps = has_source_files, has_stamps
        entries = {entry.assessment.id: entry for entry in audit.entries}
        self.studies = {name: entry.to_json() for name, entry in entries.items()}
        self.records = {name: StudyRecord(entry.assessment, entry.details) for name, entry in entries.items()}
        self.sites = {name: entry.site for name, entry in entries.items()}
        self.shared_sites = {entry.assessment.id: entry.site for entry in audit.for_sharing().entries}
        self.split_rows = {name: list(entry.splits) for name, entry in entries.items() if entry.splits}
        self._patients = {name: entry.patient for name, entry in entries.items()}
        self.numbers = {name: CaseNumbers(study_date=entry.details.date) for name, entry in entries.items()}
        self.duplicates, self.labels, self.review = audit.duplicates, Labels(), Review()

    def is_untouched(self, source: StudyRef) -> bool:
        """Returns whether a study's files are as they were at its check."""
        return bool((record := self._store.record(source.id)) and record.is_about(source))

    def read_tables(self, split: Path | None, labels: Path | None, label_columns: Collection[str]) -> None:
        """Reads the tables that were given to `export`. Its `split` replaces the one that was given to `check`."""
        records = list(self.records.values())
        if split:
            self.split_rows = read_splits(split).match(records, self.sites, self.patients())
            self._patients = with_table(self._patients, records, self.split_rows, self.sites)
        if labels:
            identities = {
                name: self.numbers[name].identity or [stem_of(Path(study["source"]))]
                for name, study in self.studies.items()
            }
            self.labels = read_labels(labels, label_columns, records, self.sites, self.patients(), identities)
            self._patients = with_table(self._patients, records, self.labels.rows, self.sites)

    def compare_repaired(self, descriptors: Mapping[str, Descriptors]) -> None:
        """Finds the duplicates that show only once their copies have been repaired."""
        found = find_duplicates(_ArraysAfterRepair(self._store, descriptors), list(self.studies))
        self.duplicates = [group for group in joined(self.studies, [*self.duplicates, *found]) if len(group) > 1]

    def patients(self) -> dict[str, str]:
        """Returns the pseudonym of each study's patient."""
        return merged_patients(self._patients, self.duplicates)

    def fates(self, **options: Any) -> dict[str, Fate]:
        """Returns what to do with each study. The `options` are those of the function `fates`."""
        leaks = find_leaks(self.split_rows, self.duplicates, self.patients()) if self.split_rows else self.audit.leaks
        options["with_masks"] = {name for name, record in self.records.items() if record.details.has_mask}
        options["with_labels"] = self.labels.values
        return fates(list(self.studies.values()), self.duplicates, leaks, self.review, **options)

    def place(self, kept: Collection[str], earlier: Mapping[str, Placement], test_percent: int) -> dict[str, Placement]:
        """Returns the split of each kept study: the user's if there is one, and otherwise a new one."""
        patients = self.patients()
        units = self._units(patients, kept)
        if not self.split_rows:
            return splits.new_split(units, earlier, test_percent)
        carried = splits.carried_split(self.split_rows, groups_of(patients), kept)
        return splits.with_validation_folds(carried, units, earlier)

    def _units(self, patients: Mapping[str, str], kept: Collection[str]) -> list[Unit]:
        """Two patients who have one ID at two sites stay together. That costs nothing, and they may be one."""
        same_id = groups_of({name: record.details.patient for name, record in self.records.items()})
        groups = [*groups_of(patients), *(group for group in same_id if len(group) <= MAX_STUDIES_OF_A_PATIENT)]
        groups += self._cases_in_small_folders()
        units = []
        for members in joined(self.studies, groups):
            if studies := sorted(name for name in members if name in kept):
                site_of_patient = {patients[name]: self.sites[name] for name in studies}
                has_mask = any(self.records[name].details.has_mask for name in studies)
                units.append(Unit(studies, sorted(site_of_patient.values()), has_mask))
        return units

    def _cases_in_small_folders(self) -> list[list[str]]:
        """Volume files name no patient. Where their cases lie in several small folders, each may be one patient's."""
        folders = {}
        for name, study in self.studies.items():
            source = Path(study["source"])
            folder = source.parent.parent if SUFFIX.search(source.name) else source.parent
            if not study["study_uid"] and folder.name.casefold() != self.sites[name].casefold():
                folders[name] = folder
        groups = groups_of(folders)
        return [group for group in groups if len(group) <= _MAX_VISITS] if len(groups) > 1 else []


class _ArraysAfterRepair(NamedTuple):
    """The stored textures and embeddings, with those of the repaired studies in the place of their earlier ones."""

    store: AuditStore
    repaired: Mapping[str, Descriptors]

    def array(self, study_id: str, kind: str) -> np.ndarray:
        if descriptors := self.repaired.get(study_id):
            return {TEXTURES: descriptors.textures, EMBEDDINGS: descriptors.embeddings}[kind]
        return self.store.array(study_id, kind)
