"""Bring the stored records of a cohort up to date, by assessing the studies that are new or have changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from qa_node.cohort.store import FEATURES, AuditStore, StudyRecord
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.details import StudyDetails
from qa_node.pipeline.model import Model
from qa_node.pipeline.result import CheckResult
from qa_node.pipeline.stored_readings import judge_again
from qa_node.pipeline.study import failed_assessment, has_failed
from qa_node.reports.output import picture_path
from qa_node.results import Assessment, ModelIdentity, Verdict
from qa_node.runtime.failures import attempt, log_failure
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import make_folder
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.parallel import ParallelMap
from qa_node.settings import Settings
from qa_node.taxonomy import Code
from qa_node.workflows.check_batched import BatchedModel
from qa_node.workflows.check_study import check_study
from qa_node.workflows.loaded_models import model_for
from qa_node.workflows.results_folder import report_path


class Updated(NamedTuple):
    """The record of each study; how many were `reused` as they were, and how many were judged again by new limits."""

    records: list[StudyRecord]
    reused: int
    judged_again: int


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

    @cached_property
    def model(self) -> Model:
        """The run's model, for its identity and its thresholds. It may lack its detectors."""
        return self.batched.model() if self.batched else model_for(self.settings)

    def update_records(self, stored: Mapping[str, StudyRecord], *, learn: bool) -> Updated:
        """Brings the record of each study up to date. It reuses the `stored` ones as far as it can."""
        basis = self._basis()
        stamps = {study: f"{study_ref.stamp} {basis}" for study, study_ref in self.study_refs.items()}
        records = {}
        with self.store.grouping_writes():
            judged = self._judge_again(stored, stamps)
        for study, stamp in stamps.items():
            record = judged.get(study) or stored.get(study)
            if record and record.stamp == stamp and self._is_complete(record, learn=learn):
                records[study] = record
        judged_again = len(records.keys() & judged.keys())
        reused = len(records) - judged_again

        def keep(study_ref: StudyRef, result: CheckResult | None) -> None:
            if result is None:
                assessment = failed_assessment(study_ref)
                result = CheckResult(assessment, StudyDetails.unknown(assessment))
            self.write_files(study_ref.id, result)
            self.store.keep(result, stamps[study_ref.id])
            records[study_ref.id] = StudyRecord(result.assessment, result.details, stamps[study_ref.id])

        due = [study_ref for study, study_ref in self.study_refs.items() if study not in records]
        work = partial(check_study, settings=self.settings, learn=learn)
        with self.store.grouping_writes():
            if self.batched:
                self.batched.check("Assessing", due, keep, learn=learn)
            else:
                self.parallel_map("Assessing", partial(attempt, work), due, keep)
        return Updated([records[study] for study in self.study_refs], reused, judged_again)

    def _judge_again(self, stored: Mapping[str, StudyRecord], stamps: Mapping[str, str]) -> dict[str, StudyRecord]:
        """Updates and returns the records for which only limits have changed. It reads no image."""
        due = [
            record
            for study, stamp in stamps.items()
            if (record := stored.get(study)) and record.differs_only_in_limits(stamp)
            if not record.learned_stamp and self._is_complete(record, learn=False)
        ]
        if not due:
            return {}
        profile, identity, judged = self.model.profile, self.model.identity, {}
        for record in due:
            assessment = judge_again(record.assessment, self.store.readings(record.id), profile)
            if assessment and self._revise_report(record.assessment, assessment, identity):
                judged[record.id] = record._replace(assessment=assessment, stamp=stamps[record.id])
                self.store.keep_verdict(judged[record.id])
        return judged

    def _revise_report(self, earlier: Assessment, assessment: Assessment, identity: ModelIdentity) -> bool:
        """Writes the study's Structured Report again, if it has one. Returns False if that file is damaged."""
        if not assessment.study_uid:
            return True
        from qa_node.reports.document import encoded
        from qa_node.reports.sr import revised_report

        path = report_path(self.out, assessment.id)
        try:
            report = encoded(revised_report(path.read_bytes(), earlier, assessment, identity))
        except Exception as error:  # pydicom raises errors of many kinds for a damaged file
            log_failure(f"study {assessment.id} is assessed again, since its report cannot be revised", error)
            return False
        replace_file(path, report, private=True)
        return True

    def write_files(self, study_id: str, result: CheckResult | None) -> None:
        """Writes a study's Structured Report and picture. If it now has none, the old one is removed."""
        report, picture = (result.report, result.picture) if result else (None, None)
        _write_or_remove(report_path(self.out, study_id), report, private=True)  # it names the patient
        _write_or_remove(picture_path(self.out, study_id), picture, private=False)

    def _basis(self) -> str:
        """Returns two hashes of all that a record depends on, apart from its files. The second leaves out the limits.

        The model's digest covers the checks and the profile. The hashes are keyed, as the pseudonyms in a record are.
        """
        settings = self.settings.model_dump_json(include={"false_alarm_rate", "rules", "file_names"})
        digest = self.batched.digest if self.batched else self.model.identity.digest  # it may still be loading
        # A fitted model's scores depend on the limits too.
        without_limits = digest if self.settings.model else self.model.digest_without_limits
        return f"{opaque_id(f'{digest} {settings}')} {opaque_id(f'{without_limits} {settings}')}"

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
