"""The one way to check a study. Every command, the Python API and the node run these steps.

    check = plan_phases(study, rules)   # reads headers and file names
    check = run_steps(check, model)     # reads pixels and subtracts; then measures, and runs the model's detectors

Each step takes a `StudyCheck`, and returns a copy that holds more. A step that cannot use the study stores the reason
as `problem`, and the later steps pass that on. Any other error is a fault of the machine or of qa-node, and not of the
scan. The steps let it propagate, so that the caller can try again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from qa_node.dce import load
from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.plan import plan_study
from qa_node.dce.scan import Scan
from qa_node.imaging.study import Study
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.model import DetectorResult, Model
from qa_node.pipeline.pair_choice import subtract_pair
from qa_node.pipeline.protocol import requirements_of, with_requirements
from qa_node.pipeline.repairable import likely_repairs, repair_is_likely
from qa_node.pipeline.scoring import ScoringResult, score_scans, unexplained_breasts, with_detector_results
from qa_node.quality.heat_maps import hottest_point_mm
from qa_node.results import Assessment
from qa_node.settings import Rule
from qa_node.taxonomy import GRADES, Finding, NotAssessable, Note

PROCESSING_FAILED = "processing_failed"  # the code of a note
_NOT_ASSESSED_YET = Assessment("", "", None)


@dataclass(frozen=True, kw_only=True)
class StudyCheck:
    """A study, and all that the steps have found so far.

    Attributes:
        plan: Which phases to subtract.
        notes: Those of the plan, and of reading the pixels.
        problem: Why the study's images cannot be judged, or None.
        scans: From `load_scans`: one scan, or two if each breast has its own run.
        scoring: From `assess`: the measurements, tissue maps and heat maps behind the verdict.
        assessment: From `assess`: the verdict.
    """

    study: Study
    plan: PhasePlan
    notes: tuple[Note, ...] = ()
    problem: Finding | None = None
    scans: tuple[Scan, ...] = ()
    scoring: ScoringResult = field(default_factory=ScoringResult)
    assessment: Assessment = _NOT_ASSESSED_YET


def plan_phases(study: Study, rules: Sequence[Rule] = ()) -> StudyCheck:
    """Chooses the pre-contrast and the first post-contrast phase, from headers and file names alone."""
    plan = plan_study(study, rules)
    return StudyCheck(study=study, plan=plan, notes=plan.notes, problem=plan.problem)


def load_scans(check: StudyCheck) -> StudyCheck:
    """Reads the planned phases and subtracts them, or reads the stored subtraction if there is no pair."""
    if check.problem:
        return check
    try:
        check = _with_scans(check)
    except NotAssessable as error:
        return replace(check, problem=error.finding)
    if filler := max(scan.filler_fraction for scan in check.scans):
        message = f"{filler:.0%} of the voxels are filler, that is NaN or a constant. They were taken as air."
        return replace(check, notes=(*check.notes, Note("filler", message)))
    return check


def _with_scans(check: StudyCheck) -> StudyCheck:
    plan = check.plan
    if plan.subtraction:
        return replace(check, scans=load.load_scans(plan))
    pairs = [subtract_pair(plan, pairing) for pairing in plan.pairings]
    plan = replace(plan, pairings=tuple(pair.pairing for pair in pairs))
    notes = check.notes + tuple(note for pair in pairs for note in pair.notes)
    return replace(check, plan=plan, notes=notes, scans=tuple(pair.scan for pair in pairs))


def load_study(study: Study, rules: Sequence[Rule] = ()) -> StudyCheck:
    """Plans and reads a study, for a caller that needs its images and no verdict."""
    return load_scans(plan_phases(study, rules))


def assess(check: StudyCheck, model: Model) -> StudyCheck:
    """Judges the scans by the built-in checks, and then by the detectors of `model`. It replaces an earlier verdict."""
    check = _measure(check, model)
    if check.problem or model.ensemble is None:
        return check
    scores = model.ensemble.score_many(check.scoring.detector_inputs(model.ensemble.needs))
    return add_detector_results(check, list(map(model.detector_result, scores)), model.notes())


def _measure(check: StudyCheck, model: Model) -> StudyCheck:
    """Runs the built-in checks. A study with a `problem` gets that as its only finding."""
    study, scoring = check.study, ScoringResult()
    assessment = Assessment(study.id, study.source, study.uid, phases=check.plan.phases_json(), notes=check.notes)
    if check.problem:
        # A problem with grades, such as missing slices, is a fault of the scan. Any other leaves it not assessed.
        assessment = replace(assessment, score=1.0 if check.problem.code in GRADES else None, findings=(check.problem,))
    else:
        try:
            scoring = score_scans(check.scans, model)
        except NotAssessable as error:
            return _measure(replace(check, problem=error.finding), model)
        assessment = replace(
            assessment,
            score=max(breast.score for breast in scoring.breasts),
            findings=tuple(scoring.findings),
            breasts=tuple(scoring.breasts),
            notes=(*check.notes, *scoring.notes),
        )
    assessment = with_requirements(assessment, requirements_of(check.plan, check.scans, model.profile), model.profile)
    repairs = likely_repairs(assessment.findings, partial(repair_is_likely, study, check.scans))
    return replace(check, scoring=scoring, assessment=replace(assessment, repairable=repairs))


def add_detector_results(check: StudyCheck, results: Sequence[DetectorResult], notes: Sequence[Note]) -> StudyCheck:
    """Adds a learned model's `notes`, and its result for each breast. A finding from those gets a heat map and a place.

    The results may have been computed elsewhere: in a batch on a GPU, or by `--learn` from the whole cohort.
    """
    numbers = unexplained_breasts(check.assessment, results)
    heat_maps = {number: check.scoring.detector_heat_map(number, results[number]) for number in numbers}
    places = {number: hottest_point_mm(heat_map.where) for number, heat_map in heat_maps.items()}
    return replace(
        check,
        scoring=replace(check.scoring, heat_maps=[*check.scoring.heat_maps, *heat_maps.values()]),
        assessment=with_detector_results(check.assessment, results, notes, places),
    )


# The steps after the plan, under the names that Prefect shows.
STEPS: dict[str, Callable[[StudyCheck, Model], StudyCheck]] = {
    "convert and subtract": lambda check, _: load_scans(check),
    "score": assess,
}


def run_steps(check: StudyCheck, model: Model) -> StudyCheck:
    """Takes a planned study through all STEPS."""
    for step in STEPS.values():
        check = step(check, model)
    return check


def failed_assessment(study: StudyRef) -> Assessment:
    """Returns the assessment of a study that met a fault of the machine or of qa-node. It has no finding."""
    message = "A fault of this machine or of qa-node stopped the work on it, most often a lack of memory. See the log."
    return Assessment(study.id, study.source, study.uid, notes=(Note(PROCESSING_FAILED, message),))


def has_failed(assessment: Assessment) -> bool:
    """Whether a fault of the machine or of qa-node left the study's results absent or incomplete."""
    return any(note.code == PROCESSING_FAILED for note in assessment.notes)
