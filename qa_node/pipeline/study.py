"""Assess one study in three steps, which the node, `check`, `fit` and `convert` all share.

    planned = plan_phases(study, rules)   # reads headers and file names
    loaded = load_scans(planned)          # reads pixels, and subtracts
    assessed = assess(loaded, model)      # scores the scans

Each step returns a frozen value that also holds all that the earlier steps found. A step that cannot use the study
stores the reason as `problem`, and the later steps pass that on. Any other error is a fault of the machine or of
qa-node, and not of the scan. The steps let it propagate, so that the caller can try again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from qa_node.dce import load
from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.plan import plan_study
from qa_node.dce.scan import Scan
from qa_node.imaging.study import Study
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.pair_choice import subtract_pair
from qa_node.pipeline.protocol import requirements_of, with_requirements
from qa_node.pipeline.repairable import likely_repairs, repair_is_likely
from qa_node.pipeline.scoring import Model, ScoringResult, score_scans
from qa_node.results import Assessment
from qa_node.settings import Rule
from qa_node.taxonomy import GRADES, Finding, NotAssessable, Note

PROCESSING_FAILED = "processing_failed"  # the code of a note


@dataclass(frozen=True, kw_only=True)
class PlannedStudy:
    """A study whose phases have been chosen. `notes` and `problem` are the plan's, and those of the later steps."""

    study: Study
    plan: PhasePlan
    notes: tuple[Note, ...] = ()
    problem: Finding | None = None

    @property
    def phases(self) -> dict[str, Any] | None:
        """The chosen phases, as results.json names them."""
        return self.plan.phases_json()


@dataclass(frozen=True, kw_only=True)
class LoadedStudy(PlannedStudy):
    """A study with its images: one scan, or two if each breast has its own run. With a `problem` there are none."""

    scans: tuple[Scan, ...] = ()


@dataclass(frozen=True, kw_only=True)
class AssessedStudy(LoadedStudy):
    """A study with its verdict. `scoring` holds the images behind the verdict, the tissue maps and heat maps."""

    assessment: Assessment
    scoring: ScoringResult = field(default_factory=ScoringResult)


def plan_phases(study: Study, rules: Sequence[Rule] = ()) -> PlannedStudy:
    """Chooses the pre-contrast and the first post-contrast phase, from headers and file names alone."""
    plan = plan_study(study, rules)
    return PlannedStudy(study=study, plan=plan, notes=plan.notes, problem=plan.problem)


def load_scans(planned: PlannedStudy) -> LoadedStudy:
    """Reads the planned phases and subtracts them, or reads the stored subtraction if there is no pair."""
    without_images = LoadedStudy(**vars(planned))
    if planned.problem:
        return without_images
    try:
        loaded = _with_scans(without_images)
    except NotAssessable as error:
        return replace(without_images, problem=error.finding)
    if filler := max(scan.filler_fraction for scan in loaded.scans):
        message = f"{filler:.0%} of the voxels are filler, that is NaN or a constant. They were taken as air."
        return replace(loaded, notes=(*loaded.notes, Note("filler", message)))
    return loaded


def _with_scans(loaded: LoadedStudy) -> LoadedStudy:
    plan = loaded.plan
    if plan.subtraction:
        return replace(loaded, scans=load.load_scans(plan))
    pairs = [subtract_pair(plan, pairing) for pairing in plan.pairings]
    plan = replace(plan, pairings=tuple(pair.pairing for pair in pairs))
    notes = loaded.notes + tuple(note for pair in pairs for note in pair.notes)
    return replace(loaded, plan=plan, notes=notes, scans=tuple(pair.scan for pair in pairs))


def load_study(study: Study, rules: Sequence[Rule] = ()) -> LoadedStudy:
    """Runs the first two steps."""
    return load_scans(plan_phases(study, rules))


def assess(loaded: LoadedStudy, model: Model) -> AssessedStudy:
    """Scores the scans with `model`. A study with a `problem` gets that as its only finding."""
    study = loaded.study
    unscored = Assessment(study.id, study.source, study.uid, phases=loaded.phases, notes=loaded.notes)
    if loaded.problem:
        # A problem with grades, such as missing slices, is a fault of the scan. Any other leaves it not assessed.
        score = 1.0 if loaded.problem.code in GRADES else None
        assessment = replace(unscored, score=score, findings=(loaded.problem,))
        return AssessedStudy(**vars(loaded), assessment=_completed(assessment, loaded, model))
    try:
        scoring = score_scans(loaded.scans, model)
    except NotAssessable as error:
        return assess(replace(loaded, problem=error.finding), model)
    assessment = replace(
        unscored,
        score=max(breast.score for breast in scoring.breasts),
        findings=tuple(scoring.findings),
        breasts=tuple(scoring.breasts),
        notes=(*loaded.notes, *scoring.notes, *model.notes()),
    )
    return AssessedStudy(**vars(loaded), assessment=_completed(assessment, loaded, model), scoring=scoring)


def _completed(assessment: Assessment, loaded: LoadedStudy, model: Model) -> Assessment:
    """Adds the protocol requirements, and the repairs that will probably make the study pass."""
    assessment = with_requirements(assessment, requirements_of(loaded, model.profile), model.profile)
    return replace(assessment, repairable=likely_repairs(assessment.findings, partial(repair_is_likely, loaded)))


def failed_assessment(study: StudyRef) -> Assessment:
    """Returns the assessment of a study that met a fault of the machine or of qa-node. It has no finding."""
    message = "A fault of this machine or of qa-node stopped the work on it, most often a lack of memory. See the log."
    return Assessment(study.id, study.source, study.uid, notes=(Note(PROCESSING_FAILED, message),))


def has_failed(assessment: Assessment) -> bool:
    """Whether a fault of the machine or of qa-node left the study's results absent or incomplete."""
    return any(note.code == PROCESSING_FAILED for note in assessment.notes)
