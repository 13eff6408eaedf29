"""The cohort as `export` sees it: the results of a check, the decisions, and the user's tables."""

from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qa_node.cohort import splits
from qa_node.cohort.audit import site_pseudonym
from qa_node.cohort.duplicates import find_duplicates
from qa_node.cohort.labels import Labels, read_labels
from qa_node.cohort.leaks import find_leaks, read_splits
from qa_node.cohort.outcomes import CaseNumbers
from qa_node.cohort.patients import (
    MAX_STUDIES_OF_A_PATIENT,
    groups_of,
    joined,
    merged_patients,
    patients_in_table,
    patients_of,
)
from qa_node.cohort.splits import Placement, Unit
from qa_node.cohort.store import EMBEDDINGS, TEXTURES, AuditStore, StudyRecord
from qa_node.imaging.volume_files import stem_of
from qa_node.node.worklist import Worklist
from qa_node.pipeline.descriptors import Descriptors
from qa_node.pipeline.details import StudyDetails
from qa_node.reports.output import PAGE
from qa_node.results import Assessment
from qa_node.review.decision_log import Histories
from qa_node.review.fates import ExportDecision, export_decisions
from qa_node.review.html import read_page_data
from qa_node.runtime.user_tables import Row
from qa_node.workflows.key_table import case_numbers
from qa_node.workflows.results_folder import report_path, settings_used


class ExportCohort:
    """The studies of the results in `folder`. All its mappings are by study id.

    Attributes:
        studies: Each study as results.json has it.
        split_rows: The rows of the user's table of splits. There are none if the user has given no table.
        duplicates: The sets of studies that show one scan.
    """

    def __init__(self, folder: Path, store: AuditStore, histories: Histories, results: Mapping[str, Any]) -> None:
        self.folder, self.store, self.histories, self.results = folder, store, histories, results
        self.settings = settings_used(folder)
        self.studies: dict[str, dict[str, Any]] = {study["id"]: study for study in results["studies"]}
        self.sites = {name: study["site"] for name, study in self.studies.items()}
        with closing(self._open_checked_store()) as checked_store:
            stored = checked_store.records()
        self.records = {name: stored.get(name) or _without_details(study) for name, study in self.studies.items()}
        self.duplicates: list[list[str]] = results["duplicates"]
        self.split_rows: dict[str, list[Row]] = {
            name: study["splits"] for name, study in self.studies.items() if study.get("splits")
        }
        self.labels = Labels()
        self._same_patient: list[list[str]] = []

    def _open_checked_store(self) -> AuditStore:
        """A node keeps the records of its studies in its own folder, and not with its report."""
        data = Path(self.settings.get("data", self.folder))
        return AuditStore(data if data.is_dir() else self.folder)

    def read_tables(self, split: Path | None, labels: Path | None, label_columns: Collection[str]) -> None:
        """Reads the tables that were given to `export`. Its `split` replaces the one that was given to `check`."""
        records = list(self.records.values())
        if split:
            self.split_rows = read_splits(split).match(records)
            self._same_patient += patients_in_table(self.split_rows, self.sites)
        if labels:
            identities = {
                name: self.numbers[name].identity or [stem_of(Path(study["source"]))]
                for name, study in self.studies.items()
            }
            self.labels = read_labels(labels, label_columns, records, identities)
            self._same_patient += patients_in_table(self.labels.rows, self.sites)

    def compare_repaired(self, descriptors: Mapping[str, Descriptors]) -> None:
        """Finds the duplicates that show only once their copies have been repaired."""
        with closing(self._open_checked_store()) as store:
            found = find_duplicates(_ArraysAfterRepair(store, descriptors), list(self.studies))
        self.duplicates = [group for group in joined(self.studies, [*self.duplicates, *found]) if len(group) > 1]

    def patients(self) -> dict[str, str]:
        """Returns the pseudonym of each study's patient. Results before format 3 have none, so the IDs give them."""
        checked = {name: study.get("patient") for name, study in self.studies.items()}
        known = checked if all(checked.values()) else patients_of(list(self.records.values()), None)
        return merged_patients(known, [*self.duplicates, *self._same_patient])  # type: ignore[arg-type]

    def decide(
        self, repaired: Mapping[str, Mapping[str, Any]], *, reviewed_only: bool, by_breast: bool
    ) -> dict[str, ExportDecision]:
        """Returns what to do with each study. Those in `repaired` are judged by their assessment after the repair."""
        leaks = self.results["leaks"]
        if self.split_rows:
            leaks = [leak._asdict() for leak in find_leaks(self.split_rows, self.duplicates, self.patients())]
        studies = [study | dict(repaired.get(name, {})) for name, study in self.studies.items()]
        with_masks = {name for name, record in self.records.items() if record.details.has_mask}
        return export_decisions(
            studies,
            self.duplicates,
            leaks,
            self.histories,
            reviewed_only=reviewed_only,
            by_breast=by_breast,
            annotated=[with_masks, self.labels.values],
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
        units = []
        for members in joined(self.studies, groups):
            if studies := sorted(name for name in members if name in kept):
                site_of_patient = {patients[name]: self.sites[name] for name in studies}
                has_mask = any(self.records[name].details.has_mask for name in studies)
                units.append(Unit(studies, sorted(site_of_patient.values()), has_mask))
        return units

    @cached_property
    def numbers(self) -> dict[str, CaseNumbers]:
        """What each study's hospital knows it by."""
        reports: dict[str, Path | None] = {name: report_path(self.folder, name) for name in self.studies}
        if "data" in self.settings and Path(self.settings["data"]).is_dir():
            with Worklist(Path(self.settings["data"])) as worklist:
                reports |= {status.id: status.report for status in worklist.studies()}
        return {name: case_numbers(reports[name]) for name in self.studies}

    @cached_property
    def _page(self) -> dict[str, Any]:
        """The data of the report page. It has the forms of names that may be shared."""
        with suppress(OSError, ValueError):
            return read_page_data(self.folder / PAGE)
        return {}

    @property
    def profile_name(self) -> str:
        """The name of the profile that the studies were checked with."""
        return self._page.get("settings", {}).get("profile", "not recorded")

    def shared_sites(self) -> dict[str, str]:
        """Returns each study's site as the report page names it. If the page does not tell, it gets a pseudonym."""
        shown = {study["id"]: study["site"] for study in self._page.get("studies", ())}
        return {name: shown.get(name) or site_pseudonym(site) for name, site in self.sites.items()}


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
