"""Learn and calibrate a model from a user's scans, which need not be clean."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node.assess import Examination, lost
from qa_node.dce.breasts import cut_breasts
from qa_node.detectors import screening
from qa_node.detectors.base import LazyCrops
from qa_node.detectors.calibration import Split, split_patients
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.patchcore import PatchCore
from qa_node.errors import UsageError
from qa_node.imaging.study import Study
from qa_node.results import Assessment, Verdict
from qa_node.scoring import Model, detector_input
from qa_node.settings import Rule, Settings
from qa_node.spread import Spread, one_by_one
from qa_node.taxonomy import Code, Finding


class _Stored(NamedTuple):
    assessment: Assessment
    path: Path


@dataclass
class Gathered:
    """The crops of the studies that pass, by patient, and the studies that do not."""

    kept: defaultdict[str, list[_Stored]] = field(default_factory=lambda: defaultdict(list))
    left_out: list[Assessment] = field(default_factory=list)

    def crops(self, *patients: str) -> LazyCrops:
        return LazyCrops([partial(np.load, each.path) for patient in patients for each in self.kept[patient]])

    def screen(self, detector: PatchCore, seed: int) -> None:
        """Leaves out the studies with a breast that is unlike the others."""
        if len(self.kept) < screening.MIN_PATIENTS:
            return
        finding = Finding(Code.UNEXPLAINED, "It looks unlike the other scans, and no check finds the cause.")
        for patient, indices in screening.odd_ones(
            detector, {name: self.crops(name) for name in self.kept}, seed
        ).items():
            own = self.kept.pop(patient)
            odd = {own[index].assessment.id: own[index].assessment for index in indices}
            self.left_out += [replace(assessment, findings=(finding,)) for assessment in odd.values()]
            if rest := [each for each in own if each.assessment.id not in odd]:
                self.kept[patient] = rest


def crops_of(study: Study, rules: Sequence[Rule]) -> tuple[Assessment, list[np.ndarray]]:
    """No crops, if the study does not pass the built-in checks."""
    examination = Examination(study, rules).plan_phases().subtract()
    assessment = examination.score(Model())
    scans = examination.scans if assessment.verdict is Verdict.PASS else []
    return assessment, [detector_input(breast) for scan in scans for breast in cut_breasts(scan)]


@contextmanager
def gathering(studies: Sequence[Study], settings: Settings, spread: Spread = one_by_one) -> Iterator[Gathered]:
    gathered = Gathered()
    with tempfile.TemporaryDirectory(prefix="qa-node-") as scratch:

        def keep(study: Study, result: tuple[Assessment, list[np.ndarray]] | None) -> None:
            assessment, crops = result or (lost(study), [])
            if not crops:
                gathered.left_out.append(assessment)
            for number, crop in enumerate(crops):
                np.save(path := Path(scratch, f"{study.id}-{number}.npy"), crop)
                gathered.kept[study.patient].append(_Stored(assessment, path))

        spread("Preparing", partial(crops_of, rules=settings.rules), studies, keep)
        if not gathered.kept:
            codes = ", ".join(sorted({code for assessment in gathered.left_out for code in assessment.codes}))
            raise UsageError(f"no study passes the built-in checks ({codes}), so there is nothing to learn from")
        yield gathered


def fit_ensemble(ensemble: Ensemble, gathered: Gathered, false_alarm_rate: float, seed: int = 0) -> Split:
    split = split_patients(list(gathered.kept), false_alarm_rate, seed)
    calibration = [gathered.crops(patient) for patient in split.calibration]
    ensemble.fit(gathered.crops(*split.train), gathered.crops(*split.validation), calibration)
    return split
