"""Bring the stored records of a cohort up to date, by assessing the studies that are new or have changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from qa_node.cohort.store import FEATURES, AuditStore, StudyRecord
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.scoring import Model
from qa_node.pipeline.study import has_failed
from qa_node.reports.output import picture_path
from qa_node.results import Verdict
from qa_node.runtime.failures import attempt
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import make_folder
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.parallel import ParallelMap
from qa_node.settings import Settings
from qa_node.taxonomy import Code
from qa_node.workflows.check_batched import BatchedModel
from qa_node.workflows.check_study import CheckedStudy, check_study
from qa_node.workflows.loaded_models import model_for
from qa_node.workflows.results_folder import report_path


@dataclass(frozen=True)
class CheckRun:
    """What the steps of one `check` share. `study_refs` is by study id, and `out` is the results folder.

    With `batched`, that holds the model, and assesses the studies in place of `parallel_map`.
    """

    study_refs: Mapping[str, StudyRef]
    out: Path
    settings: Settings
    store: AuditStore
    parallel_map: ParallelMap
    batched: BatchedModel | None = None

    def model(self) -> Model:
        """Returns the run's model, for its identity and its thresholds. It may lack its detectors."""
        return self.batched.model() if self.batched else model_for(self.settings)

    def update_records(self, stored: Mapping[str, StudyRecord], *, learn: bool) -> tuple[list[StudyRecord], int]:
        """Returns the record of each study, and how many of the `stored` ones could be reused."""
        basis = self._basis()
        stamps = {study: f"{study_ref.stamp} {basis}" for study, study_ref in self.study_refs.items()}
        records = {}
        for study, stamp in stamps.items():
            record = stored.get(study)
            if record and record.stamp == stamp and self._is_complete(record, learn=learn):
                records[study] = record
        reused = len(records)

        def keep(study_ref: StudyRef, checked: CheckedStudy | None) -> None:
            checked = checked or CheckedStudy.failed(study_ref)
            self.write_files(checked)
            record = StudyRecord(checked.assessment, checked.assets.details, stamps[study_ref.id])
            self.store.keep(record, checked.assets.descriptors, checked.features, overlays=checked.assets.overlays)
            records[record.id] = record

        due = [study_ref for study, study_ref in self.study_refs.items() if study not in records]
        work = partial(check_study, settings=self.settings, learn=learn)
        with self.store.grouping_writes():
            if self.batched:
                self.batched.check("Assessing", due, keep, learn=learn)
            else:
                self.parallel_map("Assessing", partial(attempt, work), due, keep)
        return [records[study] for study in self.study_refs], reused

    def write_files(self, checked: CheckedStudy) -> None:
        """Writes a study's Structured Report and picture. If it now has none, the old one is removed."""
        study_id = checked.assessment.id
        _write_or_remove(report_path(self.out, study_id), checked.report, private=True)  # it names the patient
        _write_or_remove(picture_path(self.out, study_id), checked.assets.picture, private=False)

    def _basis(self) -> str:
        """Returns a hash of all that a record depends on, apart from the study's files.

        The model's digest covers the checks and the profile. The hash is keyed, as the pseudonyms in a record are.
        """
        settings = self.settings.model_dump_json(include={"false_alarm_rate", "rules", "file_names"})
        digest = self.batched.digest if self.batched else self.model().identity.digest  # it may still be loading
        return opaque_id(f"{digest} {settings}")

    def _is_complete(self, record: StudyRecord, *, learn: bool) -> bool:
        """Whether the earlier run left all that this one needs."""
        assessment = record.assessment
        if has_failed(assessment) or Code.UNREADABLE in assessment.codes:  # its disk may have been away
            return False
        if assessment.study_uid and not report_path(self.out, record.id).exists():
            return False
        if record.details.has_picture and not picture_path(self.out, record.id).exists():
            return False
        needs_features = learn and assessment.verdict is Verdict.PASS
        return not needs_features or self.store.has_array(record.id, FEATURES)


def _write_or_remove(path: Path, content: bytes | None, *, private: bool) -> None:
    if content:
        make_folder(path.parent, private=private)
        replace_file(path, content, private=private)
    else:
        path.unlink(missing_ok=True)
