"""Learn and calibrate a model from a user's scans, which need not be clean."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node.cohort.decisions import ACCEPT, REJECT, Decision, rejected_elsewhere
from qa_node.detectors import screening
from qa_node.detectors.base import LazyCrops
from qa_node.detectors.calibration import Split, split_patients
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.patchcore import PatchCore
from qa_node.errors import UsageError
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.details import fingerprint
from qa_node.pipeline.scoring import Model, detector_input
from qa_node.pipeline.study import assess, assessment_of_lost_study, load_study
from qa_node.results import Assessment, Verdict
from qa_node.runtime.parallel import ParallelMap, map_serially
from qa_node.settings import Rule, Settings
from qa_node.taxonomy import Code, Finding


class _Stored(NamedTuple):
    assessment: Assessment
    path: Path
    accepted: bool
    fingerprint: str


@dataclass
class TrainingSet:
    """The crops of the studies that pass, by patient, and the studies that do not."""

    kept: defaultdict[str, list[_Stored]] = field(default_factory=lambda: defaultdict(list))
    left_out: list[Assessment] = field(default_factory=list)
    rejected: int = 0

    def crops(self, *patients: str) -> LazyCrops:
        return LazyCrops([partial(np.load, each.path) for patient in patients for each in self.kept[patient]])

    def screen(self, detector: PatchCore, seed: int) -> None:
        """Leaves out the studies with a breast that is unlike the others, unless the curator has accepted them."""
        if len(self.kept) < screening.MIN_PATIENTS:
            return
        finding = Finding(Code.UNEXPLAINED, "It looks unlike the other scans, and no check finds the cause.")
        for patient, indices in screening.find_outliers(
            detector, {name: self.crops(name) for name in self.kept}, seed
        ).items():
            own = self.kept.pop(patient)
            odd = {own[index].assessment.id: own[index].assessment for index in indices if not own[index].accepted}
            self.left_out += [replace(assessment, findings=(finding,)) for assessment in odd.values()]
            if rest := [each for each in own if each.assessment.id not in odd]:
                self.kept[patient] = rest


class _Prepared(NamedTuple):
    assessment: Assessment
    patient: str = ""
    crops: Sequence[np.ndarray] = ()
    accepted: bool = False
    fingerprint: str = ""


def _prepare(job: tuple[StudyRef, Decision | None], rules: Sequence[Rule]) -> _Prepared:
    """No crops, unless the study passes the built-in checks or the curator has accepted it as it is."""
    study_ref, decision = job
    examination = load_study(study_ref.read(), rules)
    assessment = assess(examination, Model()).assessment
    images = fingerprint(examination)
    accepted = bool(decision and decision.decision == ACCEPT and decision.holds_for(images))
    breasts = examination.breasts() if accepted or assessment.verdict is Verdict.PASS else []
    crops = [detector_input(each) for _, each in breasts]
    return _Prepared(assessment, examination.study.patient, crops, accepted, images)


@contextmanager
def prepare_training_set(
    study_refs: Sequence[StudyRef],
    settings: Settings,
    spread: ParallelMap = map_serially,
    decisions: Mapping[str, Decision] | None = None,
) -> Iterator[TrainingSet]:
    training_set, stored = TrainingSet(), list[tuple[str, _Stored]]()
    moved = rejected_elsewhere(decisions or {}, {study_ref.id for study_ref in study_refs})
    jobs = [(study_ref, (decisions or {}).get(study_ref.id)) for study_ref in study_refs]
    jobs = [(study_ref, decision) for study_ref, decision in jobs if not decision or decision.decision != REJECT]
    training_set.rejected = len(study_refs) - len(jobs)
    with tempfile.TemporaryDirectory(prefix="qa-node-") as scratch:

        def keep(job: tuple[StudyRef, Decision | None], prepared: _Prepared | None) -> None:
            assessment, patient, crops, accepted, images = prepared or _Prepared(assessment_of_lost_study(job[0]))
            if images in moved and not (assessment.study_uid or accepted):
                training_set.rejected += 1
                return
            if not crops:
                training_set.left_out.append(assessment)
            for number, crop in enumerate(crops):
                np.save(path := Path(scratch, f"{assessment.id}-{number}.npy"), crop)
                stored.append((patient, _Stored(assessment, path, accepted, images)))

        spread("Preparing", partial(_prepare, rules=settings.rules), jobs, keep)
        # In an order that the images alone decide, so that one seed gives one model wherever the files lie.
        for patient, crop in sorted(stored, key=lambda pair: pair[1].fingerprint):
            training_set.kept[patient].append(crop)
        if not training_set.kept:
            codes = ", ".join(sorted({code for assessment in training_set.left_out for code in assessment.codes}))
            raise UsageError(f"no study passes the built-in checks ({codes}), so there is nothing to learn from")
        yield training_set


def fit_ensemble(ensemble: Ensemble, training_set: TrainingSet, false_alarm_rate: float, seed: int = 0) -> Split:
    split = split_patients(list(training_set.kept), false_alarm_rate, seed)
    calibration = [training_set.crops(patient) for patient in split.calibration]
    ensemble.fit(training_set.crops(*split.train), training_set.crops(*split.validation), calibration)
    return split
