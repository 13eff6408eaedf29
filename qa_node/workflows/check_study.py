"""What `check` does with one study, in whichever process gets it."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from qa_node.detectors.base import DetectorContext
from qa_node.detectors.ensemble import MANIFEST
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.imaging.study import DicomStudy
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.scoring import DetectorResult, Model, detector_heat_map, detector_input, with_detector_results
from qa_node.pipeline.study import AssessedStudy, Examination, assess, load_study
from qa_node.reports import assets
from qa_node.reports.assets import ReportAssets
from qa_node.results import Assessment, ModelIdentity, Verdict
from qa_node.settings import Settings
from qa_node.taxonomy import Note

if TYPE_CHECKING:
    from qa_node.detectors.patchcore import PatchCore

log = logging.getLogger(__name__)

_loading = threading.Lock()


class Checked(NamedTuple):
    """`appearance` is each breast's, as the cohort's detector sees it."""

    assessment: Assessment
    assets: ReportAssets
    report: bytes | None = None
    appearance: np.ndarray | None = None


@lru_cache(maxsize=1)
def _model(settings_json: str, _digest: str | None) -> Model:
    settings = Settings.model_validate_json(settings_json)
    return Model.load(settings.model, settings)


def model_for(settings: Settings) -> Model:
    """Loaded once in each process, and again only if the bundle has changed."""
    manifest = settings.model / MANIFEST if settings.model else None
    with _loading:
        return _model(settings.model_dump_json(), manifest.read_text() if manifest and manifest.is_file() else None)


@cache
def cohort_detector(device: str) -> "PatchCore":
    from qa_node.detectors.devices import choose_device

    with _loading:
        return cast("PatchCore", load_recipes([DEFAULT])[0].build(DetectorContext(choose_device(device))))


def report_assets(examination: Examination, assessment: Assessment) -> ReportAssets:
    """Replaced by reports.assets.report_assets; it goes once the node has moved."""
    return assets.report_assets(examination.value)


def check_study(study_ref: StudyRef, settings: Settings, *, learn: bool = False) -> Checked:
    model = model_for(settings)
    examination = assess(load_study(study_ref.read(), settings.rules), model)
    checked = _reported(examination, model.identity)
    if not learn or checked.assessment.verdict is not Verdict.PASS:
        return checked
    detector = cohort_detector(settings.device)
    appearance = [detector.appearance(detector_input(breast)).cpu().numpy() for _, breast in examination.breasts()]
    return checked._replace(appearance=np.array(appearance, np.float16))


def check_again(job: tuple[StudyRef, Sequence[DetectorResult]], settings: Settings, learned: ModelIdentity) -> Checked:
    """For a report and a picture that show the cohort's opinion too, if there is one."""
    (study_ref, detector_results), model = job, model_for(settings)
    examination = assess(load_study(study_ref.read(), settings.rules), model)
    assessment = examination.assessment
    if not detector_results or assessment.verdict is not Verdict.PASS:
        return _reported(examination, model.identity)
    (scan, breast), detector_result = max(
        zip(examination.breasts(), detector_results, strict=True), key=lambda pair: pair[1].strength
    )
    scoring = replace(examination.scoring, heat=detector_heat_map(scan, breast, detector_result))
    assessment = with_detector_results(assessment, detector_results)
    return _reported(replace(examination, assessment=assessment, scoring=scoring), learned)


def _reported(examination: AssessedStudy, model: ModelIdentity) -> Checked:
    assessment = examination.assessment
    study, checked = examination.study, Checked(assessment, assets.report_assets(examination))
    if not isinstance(study, DicomStudy):
        return checked
    from qa_node.reports.sr import build_report, can_report, encoded

    if not can_report(study):
        return checked
    try:
        used = examination.plan.used if examination.plan else []
        return checked._replace(report=encoded(build_report(study, used, assessment, model)))
    except Exception as error:  # the study boundary
        note = Note("no_report", f"No Structured Report could be written for this study ({type(error).__name__}).")
        return checked._replace(assessment=replace(assessment, notes=(*assessment.notes, note)))
