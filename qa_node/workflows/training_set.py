"""Turn a user's scans, which need not be clean, into the inputs that detectors learn from."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from qa_node.dataset.fates import fates
from qa_node.detectors import screening
from qa_node.detectors.base import DetectorInput, Lazy, Need
from qa_node.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, Split, split_patients
from qa_node.detectors.ensemble import Ensemble
from qa_node.errors import ProcessingError, UsageError
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.details import fingerprint
from qa_node.pipeline.study import failed_assessment, has_failed
from qa_node.results import Assessment, Verdict
from qa_node.review.decision_log import Histories
from qa_node.review.decisions import ACCEPT
from qa_node.review.standing import review_of
from qa_node.runtime.array_file import ArrayFile
from qa_node.runtime.failures import attempt
from qa_node.runtime.parallel import ParallelMap, map_serially
from qa_node.settings import Settings
from qa_node.taxonomy import Code, Finding, Side
from qa_node.workflows.loaded_models import assess_built_in

_Breast = tuple[Side | None, DetectorInput]


class _Candidate(NamedTuple):
    """A study to be read. `may_be_accepted` if any reviewer has ever accepted it."""

    study_ref: StudyRef
    may_be_accepted: bool

    @property
    def id(self) -> str:
        return self.study_ref.id


class _PreparedStudy(NamedTuple):
    assessment: Assessment
    patient: str = ""
    fingerprint: str = ""


class _StoredBreast(NamedTuple):
    """`accepted` means that a reviewer has accepted these very images."""

    study: _PreparedStudy
    side: Side | None
    load: Callable[[], DetectorInput]
    accepted: bool = False


@dataclass
class TrainingSet:
    """The breasts to learn from, by patient; the studies that did not pass; and how many a curator had rejected."""

    kept: defaultdict[str, list[_StoredBreast]] = field(default_factory=lambda: defaultdict(list))
    left_out: list[Assessment] = field(default_factory=list)
    rejected: int = 0

    @property
    def failed(self) -> int:
        """How many of the studies that were left out met a fault of the machine or of qa-node."""
        return sum(map(has_failed, self.left_out))

    def inputs(self, *patients: str) -> Lazy[DetectorInput]:
        """Returns the inputs of these patients' breasts. Each is read from disk when it is used."""
        return Lazy([breast.load for patient in patients for breast in self.kept[patient]])

    def screen(self, seed: int, device: str) -> None:
        """Leaves out each study with a breast that is unlike the others, unless the curator has accepted it."""
        if len(self.kept) < screening.MIN_PATIENTS:
            return
        finding = Finding(Code.UNEXPLAINED, "It looks unlike the other scans, and no check finds the cause.")
        outliers = screening.find_outliers({patient: self.inputs(patient) for patient in self.kept}, seed, device)
        for patient, indices in outliers.items():
            breasts = self.kept.pop(patient)
            assessments = [breasts[index].study.assessment for index in indices if not breasts[index].accepted]
            odd = {assessment.id: assessment for assessment in assessments}
            self.left_out += [replace(assessment, findings=(finding,)) for assessment in odd.values()]
            if rest := [breast for breast in breasts if breast.study.assessment.id not in odd]:
                self.kept[patient] = rest


@contextmanager
def prepare_training_set(
    study_refs: Sequence[StudyRef],
    settings: Settings,
    needs: Need,
    parallel_map: ParallelMap = map_serially,
    decisions: Histories | None = None,
) -> Iterator[TrainingSet]:
    """Gives the breasts of the studies that pass the checks or were accepted. They last until the block ends."""
    decisions = decisions or {}
    candidates = [
        _Candidate(study_ref, any(each.decision == ACCEPT for each in decisions.get(study_ref.id, ())))
        for study_ref in study_refs
    ]
    studies: list[_PreparedStudy] = []
    stored: list[_StoredBreast] = []

    with closing(ArrayFile()) as scratch:

        def keep(candidate: _Candidate, result: tuple[_PreparedStudy, list[_Breast]] | None) -> None:
            study, breasts = result or (_PreparedStudy(failed_assessment(candidate.study_ref)), [])
            studies.append(study)
            stored.extend(_StoredBreast(study, side, _store(scratch, breast)) for side, breast in breasts)

        parallel_map("Preparing", partial(attempt, partial(_prepare, settings=settings, needs=needs)), candidates, keep)
        training_set = _select(studies, stored, decisions)
        if not training_set.kept and training_set.failed:
            raise ProcessingError(training_set.failed)
        if not training_set.kept:
            codes = ", ".join(sorted({code for assessment in training_set.left_out for code in assessment.codes}))
            raise UsageError(f"no study passes the built-in checks ({codes}), so there is nothing to learn from")
        yield training_set


def _prepare(candidate: _Candidate, settings: Settings, needs: Need) -> tuple[_PreparedStudy, list[_Breast]]:
    """Returns a study with its breasts. It has none unless it passes the built-in checks or may be accepted."""
    assessed = assess_built_in(candidate.study_ref, settings)
    study = _PreparedStudy(assessed.assessment, assessed.study.patient, fingerprint(assessed))
    if not candidate.may_be_accepted and assessed.assessment.verdict is not Verdict.PASS:
        return study, []
    sides = [breast.side for breast in assessed.scoring.breasts]
    return study, list(zip(sides, assessed.scoring.detector_inputs(needs), strict=True))


def _store(scratch: ArrayFile, breast: DetectorInput) -> Callable[[], DetectorInput]:
    """Moves an input to the disk, and returns a function that reads it. No other process can open that file."""
    read = scratch.add(np.frombuffer(pickle.dumps(breast), np.uint8))
    return lambda: pickle.loads(read().data)


def _select(studies: Sequence[_PreparedStudy], breasts: Sequence[_StoredBreast], decisions: Histories) -> TrainingSet:
    """Keeps the breasts that `export` would keep."""
    results = [study.assessment.to_json() | {"fingerprint": study.fingerprint} for study in studies]
    choices = fates(results, [], [], review_of(results, decisions), by_breast=False, repaired={})
    training_set = TrainingSet()
    # The images alone decide the order, so that one seed gives one model wherever the files lie.
    for breast in sorted(breasts, key=lambda breast: breast.study.fingerprint):
        choice = choices[breast.study.assessment.id]
        if choice.kept and (choice.sides is None or breast.side in choice.sides):
            training_set.kept[breast.study.patient].append(breast._replace(accepted=choice.accepted))
    with_breasts = {breast.study.assessment.id for breast in breasts}
    for assessment in (study.assessment for study in studies):
        choice = choices[assessment.id]
        if not choice.kept and choice.reason != assessment.verdict and not has_failed(assessment):
            training_set.rejected += 1
        elif not choice.kept or assessment.id not in with_breasts:
            training_set.left_out.append(assessment)
    return training_set


def fit_ensemble(ensemble: Ensemble, training_set: TrainingSet, false_alarm_rate: float | None, seed: int = 0) -> Split:
    """Trains and calibrates `ensemble` in place. Returns which patients were used for what."""
    ensemble.false_alarm_rate = false_alarm_rate or DEFAULT_FALSE_ALARM_RATE
    split = split_patients(list(training_set.kept), ensemble.false_alarm_rate, seed)
    calibration = [training_set.inputs(patient) for patient in split.calibration]
    ensemble.fit(training_set.inputs(*split.train), training_set.inputs(*split.validation), calibration)
    return split
