"""Bring the stored records of a cohort up to date, by assessing the studies that are new or have changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from qa_node.cohort.store import PATCH_EMBEDDINGS, AuditStore, StudyRecord
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.scoring import Model
from qa_node.reports.output import picture_path
from qa_node.results import Verdict
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import make_folder
from qa_node.runtime.identifiers import short_hash
from qa_node.runtime.parallel import ParallelMap
from qa_node.settings import Settings
from qa_node.taxonomy import Code
from qa_node.workflows.check_study import CheckedStudy, check_study
from qa_node.workflows.loaded_models import model_for
from qa_node.workflows.results_folder import report_path


@dataclass(frozen=True)
class CheckRun:
    """What the steps of one `check` share. `study_refs` is by study id, and `out` is the results folder."""

    study_refs: Mapping[str, StudyRef]
    out: Path
    settings: Settings
    store: AuditStore
    parallel_map: ParallelMap

    def update_records(self, *, learn: bool) -> tuple[list[StudyRecord], int]:
        """Returns the record of each study, and how many of them were reused from an earlier run."""
        basis = self._basis()
        stamps = {study: short_hash(basis + study_ref.stamp) for study, study_ref in self.study_refs.items()}
        records = {}
        for study, stamp in stamps.items():
            record = self.store.record(study)
            if record and record.stamp == stamp and self._is_complete(record, learn=learn):
                records[study] = record
        reused = len(records)

        def keep(study_ref: StudyRef, checked: CheckedStudy | None) -> None:
            checked = checked or CheckedStudy.lost(study_ref)
            self.write_files(checked)
            record = StudyRecord(checked.assessment, checked.assets.details, stamps[study_ref.id])
            self.store.keep(record, checked.assets.descriptors, checked.patch_embeddings)
            records[record.id] = record

        due = [study_ref for study, study_ref in self.study_refs.items() if study not in records]
        self.parallel_map("Assessing", partial(check_study, settings=self.settings, learn=learn), due, keep)
        return [records[study] for study in self.study_refs], reused

    def write_files(self, checked: CheckedStudy) -> None:
        """Writes a study's Structured Report and picture. If it now has none, the old one is removed."""
        study_id = checked.assessment.id
        contents = {
            report_path(self.out, study_id): checked.report,
            picture_path(self.out, study_id): checked.assets.picture,
        }
        for path, content in contents.items():
            if content:
                make_folder(path.parent)
                replace_file(path, content)
            else:
                path.unlink(missing_ok=True)

    def _basis(self) -> str:
        """Returns a text for all that decides a verdict, apart from the study's own files."""
        digests = [Model().identity.digest, model_for(self.settings).identity.digest]
        return f"{digests} {self.settings.model_dump_json(include={'false_alarm_rate', 'rules'})}"

    def _is_complete(self, record: StudyRecord, *, learn: bool) -> bool:
        """Whether the earlier run left all that this one needs."""
        assessment = record.assessment
        if Code.UNREADABLE in assessment.codes:  # its disk may have been away
            return False
        if assessment.study_uid and not report_path(self.out, record.id).exists():
            return False
        if record.details.has_picture and not picture_path(self.out, record.id).exists():
            return False
        needs_embeddings = learn and assessment.verdict is Verdict.PASS
        return not needs_embeddings or self.store.has_array(record.id, PATCH_EMBEDDINGS)
