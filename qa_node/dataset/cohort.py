"""The cohort as `export` sees it: the stored records of a check, the review, and the user's tables."""

from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qa_node.cohort.audit import site_pseudonym
from qa_node.cohort.duplicates import find_duplicates
from qa_node.cohort.leaks import find_leaks, read_splits
from qa_node.cohort.patients import (
    MAX_STUDIES_OF_A_PATIENT,
    groups_of,
    joined,
    merged_patients,
    patients_of,
    with_table,
)
from qa_node.cohort.sites import Sites
from qa_node.cohort.store import EMBEDDINGS, TEXTURES, AuditStore, StudyRecord
from qa_node.dataset import splits
from qa_node.dataset.fates import Fate, Review, fates
from qa_node.dataset.labels import Labels, read_labels
from qa_node.dataset.outcomes import CaseNumbers
from qa_node.dataset.splits import Placement, Unit
from qa_node.imaging.volume_files import SUFFIX, stem_of
from qa_node.pipeline.descriptors import Descriptors
from qa_node.pipeline.details import StudyDetails
from qa_node.results import Assessment
from qa_node.runtime.user_tables import Row

_MAX_VISITS = 8  # a folder with more cases is taken for a collection, and not for one patient's


class Cohort:
    """The studies of the results in `folder`. All its mappings are by study id.

    Attributes:
        results, settings: The contents of results.json and settings.json.
        studies: Each study as results.json has it.
        numbers: What each study's hospital knows it by.
        split_rows: The rows of the user's table of splits. There are none if the user has given no table.
        duplicates: The sets of studies that show one scan.
    """

    def __init__(
        self, folder: Path, results: Mapping[str, Any], settings: Mapping[str, Any], store: AuditStore, review: Review
    ) -> None:
        self.folder, self.results, self.settings, self._store, self.review = folder, results, settings, store, review
        self.studies: dict[str, dict[str, Any]] = {study["id"]: study for study in results["studies"]}
        self.sites = {name: study["site"] for name, study in self.studies.items()}
        stored = store.records()
        self.records = {name: stored.get(name) or _without_details(study) for name, study in self.studies.items()}
        self.numbers = dict.fromkeys(self.studies, CaseNumbers())
        self.duplicates: list[list[str]] = results["duplicates"]
        self.split_rows: dict[str, list[Row]] = {
            name: study["splits"] for name, study in self.studies.items() if study.get("splits")
        }
        self.labels = Labels()
        checked = {name: study.get("patient", "") for name, study in self.studies.items()}
        # Results before format 3 have no pseudonyms, so the patient IDs give them.
        self._patients = checked if all(checked.values()) else patients_of(list(self.records.values()), None)

    @property
    def has_source_files(self) -> bool:
        """Whether the results are those of `check`. A node's results hold after it has deleted their images."""
        return "paths" in self.settings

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
        leaks = self.results["leaks"]
        if self.split_rows:
            leaks = [leak._asdict() for leak in find_leaks(self.split_rows, self.duplicates, self.patients())]
        with_masks = {name for name, record in self.records.items() if record.details.has_mask}
        studies = list(self.studies.values())
        return fates(
            studies,
            self.duplicates,
            leaks,
            self.review,
            with_masks=with_masks,
            with_labels=self.labels.values,
            **options,
        )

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

    @property
    def profile_name(self) -> str:
        """The name of the profile that the studies were checked with. Release 0.2.0 stored only its file."""
        return self.settings.get("profile_name") or Path(self.settings.get("profile", "not recorded")).stem

    @cached_property
    def shared_sites(self) -> dict[str, str]:
        """Each study's site, or a pseudonym if its name may be that of a patient's folder.

        Release 0.2.0 did not store which those are. Its sites are then all judged as if they were folders.
        """
        personal = self.settings.get("personal_sites")
        if personal is None:
            personal = Sites(level=0).possibly_personal(list(self.records.values()), self.sites)
        return {name: site_pseudonym(site) if site in personal else site for name, site in self.sites.items()}


def _without_details(study: dict[str, Any]) -> StudyRecord:
    assessment = Assessment.from_json(study)
    return StudyRecord(assessment, StudyDetails.unknown(assessment))


class _ArraysAfterRepair(NamedTuple):
    """The stored textures and embeddings, with those of the repaired studies in the place of their earlier ones."""

    store: AuditStore
    repaired: Mapping[str, Descriptors]

    def array(self, study_id: str, kind: str) -> np.ndarray:
        if descriptors := self.repaired.get(study_id):
            return {TEXTURES: descriptors.textures, EMBEDDINGS: descriptors.embeddings}[kind]
        return self.store.array(study_id, kind)
