"""What `check` does with one study, in whichever process gets it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from qa_node.detectors import screening
from qa_node.detectors.stored_inputs import packed
from qa_node.imaging.series import Phase
from qa_node.imaging.study import DicomStudy, Study
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.details import StudyDetails
from qa_node.pipeline.scoring import DetectorResult, Model, with_detector_results
from qa_node.pipeline.study import PROCESSING_FAILED, AssessedStudy, assess, failed_assessment, load_study
from qa_node.quality.score import THRESHOLD
from qa_node.reports.assets import ReportAssets, report_assets
from qa_node.results import Assessment, ModelIdentity, Verdict
from qa_node.runtime.failures import log_failure
from qa_node.settings import Settings
from qa_node.taxonomy import Note
from qa_node.workflows.loaded_models import model_for


class CheckedStudy(NamedTuple):
    """What a worker sends back. `report` is the Structured Report, as the bytes of a DICOM file.

    `features` has the packed features of its breasts, if `--learn` needs them.
    """

    assessment: Assessment
    assets: ReportAssets
    report: bytes | None = None
    features: np.ndarray | None = None

    @classmethod
    def failed(cls, study_ref: StudyRef) -> Self:
        """Stands for a study that met a fault of the machine or of qa-node."""
        assessment = failed_assessment(study_ref)
        return cls(assessment, ReportAssets(StudyDetails.unknown(assessment)))


class LearnedStudy(NamedTuple):
    """A study, and the cohort detector's result for each of its breasts. There are none if it flags nothing."""

    study_ref: StudyRef
    detector_results: Sequence[DetectorResult]

    @property
    def id(self) -> str:
        """The study's id."""
        return self.study_ref.id


def check_study(
    study_ref: StudyRef, settings: Settings, *, learn: bool = False, model: Model | None = None
) -> CheckedStudy:
    """Reads and assesses one study, by default with the model that the settings name."""
    model = model or model_for(settings)
    assessed = assess(load_study(study_ref.read(), settings.rules), model)
    checked = without_report(assessed, learn=learn)
    return with_report(checked, assessed.study, assessed.plan.used, model.identity)


def without_report(assessed: AssessedStudy, *, learn: bool) -> CheckedStudy:
    """Makes all that needs the study's images. With `learn`, a study that passes also gets its features."""
    checked = CheckedStudy(assessed.assessment, report_assets(assessed))
    if not learn or checked.assessment.verdict is not Verdict.PASS:
        return checked
    return checked._replace(features=packed(assessed.scoring.detector_inputs(screening.NEEDS)))


def check_with_learned(learned: LearnedStudy, settings: Settings, identity: ModelIdentity) -> CheckedStudy:
    """Assesses a study again, so that its report and picture show the result of the cohort detector.

    `identity` names the model together with that detector.
    """
    model = model_for(settings)
    assessed = assess(load_study(learned.study_ref.read(), settings.rules), model)
    if not learned.detector_results or assessed.assessment.verdict is not Verdict.PASS:
        return _with_report(assessed, model.identity)
    heat_maps = [
        assessed.scoring.detector_heat_map(number, result)
        for number, result in enumerate(learned.detector_results)
        if result.strength >= THRESHOLD
    ]
    scoring = replace(assessed.scoring, heat_maps=heat_maps)
    assessment = with_detector_results(assessed.assessment, learned.detector_results)
    return _with_report(replace(assessed, assessment=assessment, scoring=scoring), identity)


def _with_report(assessed: AssessedStudy, model: ModelIdentity) -> CheckedStudy:
    checked = CheckedStudy(assessed.assessment, report_assets(assessed))
    return with_report(checked, assessed.study, assessed.plan.used, model)


def with_report(checked: CheckedStudy, study: Study, used: Sequence[Phase], model: ModelIdentity) -> CheckedStudy:
    """Adds the Structured Report, which cites the phases `used`. The verdict stands even if that cannot be made."""
    assessment, report, notes = checked.assessment, None, []
    if not checked.assets.details.fingerprint:
        message = "A fault of qa-node left it without a picture, and it was not compared with others. See the log."
        notes.append(Note(PROCESSING_FAILED, message))
    if isinstance(study, DicomStudy):
        from qa_node.reports.document import encoded
        from qa_node.reports.sr import build_report, can_report

        try:
            if can_report(study):
                report = encoded(build_report(study, used, assessment, model))
        except (ValueError, TypeError, AttributeError) as error:  # highdicom refuses some headers in these ways
            log_failure(f"study {study.id} gets no Structured Report", error)
            message = f"No Structured Report could be written for this study ({type(error).__name__})."
            notes.append(Note("no_report", message))
    return checked._replace(assessment=replace(assessment, notes=(*assessment.notes, *notes)), report=report)
