"""One study -> one Assessment, in three steps that the node, `check`, `fit` and `convert` all share."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from qa_node.checks import run_checks
from qa_node.checks.view import View
from qa_node.dce import subtract
from qa_node.dce.breasts import Breast, cut_breasts
from qa_node.dce.pairing import Pairing
from qa_node.dce.plan import PhasePlan, plan_study
from qa_node.dce.scan import Scan
from qa_node.imaging.study import DicomStudy, Study
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.scoring import Model, ScoringResult, score_scans
from qa_node.results import Assessment
from qa_node.settings import Rule
from qa_node.taxonomy import GRADES, Code, Finding, NotAssessable, Note

log = logging.getLogger(__name__)

_MAX_REPEATED_PRES = 2


class Examination:
    """A study on its way to a verdict. No step raises: a problem is kept, and the later steps do nothing."""

    def __init__(self, study: Study, rules: Sequence[Rule] = ()) -> None:
        self.study, self._rules = study, rules
        self.plan: PhasePlan | None = None
        self.scans: list[Scan] = []
        self.problem: Finding | None = None
        self.notes: list[Note] = []
        self.phases: dict | None = None
        self.outcome = ScoringResult()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """The study boundary. Only the kind of an unforeseen error is kept: its text may quote a header."""
        try:
            yield
        except NotAssessable as error:
            self.problem = error.finding
        except Exception as error:
            log.error("study %s: unexpected %s", self.study.id, type(error).__name__)
            message = (
                f"The study could not be processed ({type(error).__name__}). Export it again; if that fails, "
                "report this."
            )
            self.problem = Finding(Code.UNREADABLE, message)

    def plan_phases(self) -> "Examination":
        """From headers and file names alone."""
        with self.guarded():
            if isinstance(self.study, DicomStudy):
                self.plan = plan_study(self.study, self._rules)
                self.problem, self.notes, self.phases = (
                    self.plan.problem,
                    list(self.plan.notes),
                    self.plan.phases_json(),
                )
            elif numbers := subtract.plan_case(self.study):
                self.phases = {
                    role: {"series_number": None, "index": n} for role, n in zip(("pre", "post"), numbers, strict=True)
                }
                if numbers[1] > 1:
                    self.notes.append(
                        Note(
                            "late_first_post", f"The first post-contrast phase is absent; phase {numbers[1]} was used."
                        )
                    )
        return self

    def subtract(self) -> "Examination":
        if self.problem:
            return self
        with self.guarded():
            if self.plan is None:
                assert not isinstance(self.study, DicomStudy)
                self.scans = [subtract.subtract_case(self.study)]
            elif self.plan.subtraction:
                self.scans = [subtract.load_subtraction(self.plan.subtraction)]
            else:
                pairings, scans = zip(*map(self._subtract_at_arrival, self.plan.pairings), strict=True)
                self.plan, self.scans = replace(self.plan, pairings=pairings), list(scans)
                self.phases = self.plan.phases_json()
        return self

    def _subtract_at_arrival(self, pairing: Pairing) -> tuple[Pairing, Scan]:
        """A separate first series may be one of several pre-scans, which headers need not reveal.

        Only then do pixels pick the pair: forwards in time, past phases that show no change. They never swap one.
        """
        self.notes += subtract.scale_notes(pairing.phases)
        scan = first = subtract.subtract_phases(pairing.phases)
        phases = pairing.phases
        for skipped in range(_MAX_REPEATED_PRES + 1):
            may_repeat = not pairing.named and len(phases) > 2 and phases[0].stack is not phases[1].stack
            if not (may_repeat or skipped):
                break
            codes = {item.code for item in run_checks(View(scan)) if item.finding}
            if skipped and not codes & {Code.NO_ENHANCEMENT, Code.REVERSED_SUBTRACTION}:
                message = (
                    f"{pairing.post.label} shows no contrast agent yet, so the pair starts later, at {phases[0].label}."
                )
                self.notes.append(Note("repeated_pre", message))
                return replace(pairing, phases=phases), scan
            if not (may_repeat and codes == {Code.NO_ENHANCEMENT} and scan.subtraction.voxels.any()):
                break
            phases = phases[1:]
            scan = subtract.subtract_phases(phases)
        return pairing, first

    def breasts(self) -> list[tuple[Scan, Breast]]:
        """The detectors' crops, in the order of the assessment's breasts."""
        return [(scan, breast) for scan in self.scans for breast in cut_breasts(scan)]

    def score(self, model: Model) -> Assessment:
        study = self.study
        base = Assessment(study.id, study.source, study.uid, phases=self.phases, notes=tuple(self.notes))
        if not self.problem:
            with self.guarded():
                self.outcome = outcome = score_scans(self.scans, model)
                return replace(
                    base,
                    score=max(breast.score for breast in outcome.breasts),
                    findings=tuple(outcome.findings),
                    breasts=tuple(outcome.breasts),
                    notes=base.notes + tuple(model.notes()),
                )
        assert self.problem
        return replace(base, score=1.0 if self.problem.code in GRADES else None, findings=(self.problem,))


def assessment_of_lost_study(study: StudyRef) -> Assessment:
    """For a study whose worker processes all died."""
    message = "The process that assessed it ended, most likely for lack of memory. Check it alone, on a larger machine."
    return Assessment(study.id, study.source, study.uid, findings=(Finding(Code.UNREADABLE, message),))
