"""What `check` does with one study, in whichever process gets it: the pipeline's steps, and a Structured Report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qa_node.dce.phase_plan import PhasePlan
from qa_node.detectors import screening
from qa_node.detectors.stored_inputs import packed
from qa_node.imaging.study import DicomStudy
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.model import DetectorResult
from qa_node.pipeline.result import CheckResult, result_of
from qa_node.pipeline.study import PROCESSING_FAILED, StudyCheck, add_detector_results, plan_phases, run_steps
from qa_node.results import Assessment, ModelIdentity, Verdict
from qa_node.runtime.failures import log_failure
from qa_node.settings import Settings
from qa_node.taxonomy import Note
from qa_node.workflows.loaded_models import assess_built_in, model_for


class LateResults(NamedTuple):
    """Detector results that came after a study's images had gone from memory: from a batch, or from `--learn`.

    `assessment` is the study's without them. `model` and `notes` are those of the model with these detectors.
    """

    study_ref: StudyRef
    assessment: Assessment
    results: Sequence[DetectorResult]
    model: ModelIdentity
    notes: Sequence[Note] = ()

    @property
    def id(self) -> str:
        """The study's id."""
        return self.study_ref.id


def check_study(study_ref: StudyRef, settings: Settings, *, learn: bool = False) -> CheckResult:
    """Reads one study, and checks it with the model that the settings name."""
    model = model_for(settings)
    check = run_steps(plan_phases(study_ref.read(), settings.rules), model)
    return with_report(with_features(check, learn=learn), check.plan, model.identity)


def show_late_results(late: LateResults, settings: Settings) -> CheckResult:
    """Reads a study again, so that its picture, its heat maps and its report show the late results."""
    check = replace(assess_built_in(late.study_ref, settings), assessment=late.assessment)
    if late.results:
        check = add_detector_results(check, late.results, late.notes)
    return with_report(result_of(check), check.plan, late.model)


def with_features(check: StudyCheck, *, learn: bool) -> CheckResult:
    """Returns the result of a check. With `learn`, that of a study which passes holds the features to learn from."""
    result = result_of(check)
    if not learn or check.assessment.verdict is not Verdict.PASS:
        return result
    return result._replace(features=packed(check.scoring.detector_inputs(screening.NEEDS)))


def with_report(result: CheckResult, plan: PhasePlan, model: ModelIdentity) -> CheckResult:
    """Adds the Structured Report, which cites the plan's phases. The verdict stands even if that cannot be made."""
    study, assessment, report, notes = plan.study, result.assessment, None, []
    if not result.details.fingerprint:
        message = "A fault of qa-node left it without a picture, and it was not compared with others. See the log."
        notes.append(Note(PROCESSING_FAILED, message))
    if isinstance(study, DicomStudy):
        from qa_node.reports.document import encoded
        from qa_node.reports.sr import build_report, can_report

        try:
            if can_report(study):
                report = encoded(build_report(study, plan.used, assessment, model))
        except (ValueError, TypeError, AttributeError) as error:  # highdicom refuses some headers in these ways
            log_failure(f"study {study.id} gets no Structured Report", error)
            message = f"No Structured Report could be written for this study ({type(error).__name__})."
            notes.append(Note("no_report", message))
    return result._replace(assessment=replace(assessment, notes=(*assessment.notes, *notes)), report=report)
