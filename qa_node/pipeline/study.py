"""Assess one study in three steps, which the node, `check`, `fit` and `convert` all share.

    planned = plan_phases(study, rules)   # reads headers and file names
    loaded = load_scans(planned)          # reads pixels, and subtracts
    assessed = assess(loaded, model)      # scores the scans

Each step returns a frozen value that also holds all that the earlier steps found. A step that cannot use the study
stores the reason as `problem`, and the later steps pass that on.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from qa_node.dce import load
from qa_node.dce.breasts import Breast, cut_breasts
from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.plan import plan_study
from qa_node.dce.scan import Scan
from qa_node.imaging.study import Study
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.repeated_pre import subtract_first_enhanced_pair
from qa_node.pipeline.scoring import Model, ScoringResult, score_scans
from qa_node.results import Assessment
from qa_node.settings import Rule
from qa_node.taxonomy import GRADES, Code, Finding, NotAssessable, Note

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PlannedStudy:
    """A study whose phases have been chosen. `phases` names them as results.json does."""

    study: Study
    plan: PhasePlan | None = None
    phases: dict[str, Any] | None = None
    notes: tuple[Note, ...] = ()
    problem: Finding | None = None


@dataclass(frozen=True, kw_only=True)
class LoadedStudy(PlannedStudy):
    """A study with its images: one scan, or two if each breast has its own run. With a `problem` there are none."""

    scans: tuple[Scan, ...] = ()

    def breasts(self) -> list[tuple[Scan, Breast]]:
        """Returns the crop of each breast, with its scan, in the order of the assessment's breasts."""
        return [(scan, breast) for scan in self.scans for breast in cut_breasts(scan)]


@dataclass(frozen=True, kw_only=True)
class AssessedStudy(LoadedStudy):
    """A study with its verdict. `scoring` holds the images behind the verdict, such as the heat map."""

    assessment: Assessment
    scoring: ScoringResult = field(default_factory=ScoringResult)


def plan_phases(study: Study, rules: Sequence[Rule] = ()) -> PlannedStudy:
    """Chooses the pre-contrast and the first post-contrast phase, from headers and file names alone."""
    try:
        plan = plan_study(study, rules)
        return PlannedStudy(study=study, plan=plan, phases=plan.phases_json(), notes=plan.notes, problem=plan.problem)
    except Exception as error:
        return PlannedStudy(study=study, problem=problem_from(error, study.id))


def load_scans(planned: PlannedStudy) -> LoadedStudy:
    """Reads the planned phases and subtracts them, or reads the stored subtraction if there is no pair."""
    without_images = LoadedStudy(**vars(planned))
    if planned.problem:
        return without_images
    try:
        return _with_scans(without_images)
    except Exception as error:
        return replace(without_images, problem=problem_from(error, planned.study.id))


def _with_scans(loaded: LoadedStudy) -> LoadedStudy:
    plan = loaded.plan
    assert plan
    if plan.subtraction:
        return replace(loaded, scans=load.load_scans(plan))
    pairs = [subtract_first_enhanced_pair(plan, pairing) for pairing in plan.pairings]
    plan = replace(plan, pairings=tuple(pair.pairing for pair in pairs))
    notes = loaded.notes + tuple(note for pair in pairs for note in pair.notes)
    return replace(loaded, plan=plan, phases=plan.phases_json(), notes=notes, scans=tuple(pair.scan for pair in pairs))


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
        return AssessedStudy(**vars(loaded), assessment=replace(unscored, score=score, findings=(loaded.problem,)))
    try:
        scoring = score_scans(loaded.scans, model)
    except Exception as error:
        return assess(replace(loaded, problem=problem_from(error, study.id)), model)
    assessment = replace(
        unscored,
        score=max(breast.score for breast in scoring.breasts),
        findings=tuple(scoring.findings),
        breasts=tuple(scoring.breasts),
        notes=loaded.notes + tuple(model.notes()),
    )
    return AssessedStudy(**vars(loaded), assessment=assessment, scoring=scoring)


def problem_from(error: Exception, study_id: str) -> Finding:
    """Turns an error into a finding. The text of an unforeseen error is dropped, since it may quote a header."""
    if isinstance(error, NotAssessable):
        return error.finding
    kind = type(error).__name__
    log.error("study %s: unexpected %s", study_id, kind)
    message = f"The study could not be processed ({kind}). Export it again; if that fails, report this."
    return Finding(Code.UNREADABLE, message)


def assessment_of_lost_study(study: StudyRef) -> Assessment:
    """Returns the assessment of a study whose worker processes all died."""
    message = "The process that assessed it ended, most likely for lack of memory. Check it alone, on a larger machine."
    return Assessment(study.id, study.source, study.uid, findings=(Finding(Code.UNREADABLE, message),))


class Examination:
    """Replaced by the functions above; it goes once its callers have moved."""

    def __init__(self, study: Study, rules: Sequence[Rule] = ()) -> None:
        self._rules = rules
        self.value: Any = LoadedStudy(study=study)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.value, name, ()) if name == "scans" else getattr(self.value, name)

    def plan_phases(self) -> "Examination":
        self.value = plan_phases(self.value.study, self._rules)
        return self

    def subtract(self) -> "Examination":
        self.value = load_scans(self.value)
        return self

    def score(self, model: Model) -> Assessment:
        self.value = assess(self.value, model)
        return self.value.assessment
