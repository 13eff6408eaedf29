"""Learn and calibrate a model from a user's scans."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node.assess import Examination
from qa_node.dce.breasts import cut_breasts
from qa_node.detectors.base import LazyCrops
from qa_node.detectors.calibration import Split, split_patients
from qa_node.detectors.ensemble import Ensemble
from qa_node.errors import UsageError
from qa_node.imaging.study import Study
from qa_node.results import Assessment, Verdict
from qa_node.scoring import Model, detector_input
from qa_node.settings import Settings


class FitReport(NamedTuple):
    split: Split
    left_out: list[Assessment]


def fit_ensemble(ensemble: Ensemble, studies: Iterable[Study], settings: Settings, seed: int = 0) -> FitReport:
    """Studies that do not pass the built-in checks are left out."""
    crops: defaultdict[str, list[Callable[[], np.ndarray]]] = defaultdict(list)
    left_out = []
    with tempfile.TemporaryDirectory(prefix="qa-node-") as scratch:
        for study in studies:
            examination = Examination(study, settings.rules).plan_phases().subtract()
            assessment = examination.score(Model())
            if assessment.verdict is not Verdict.PASS:
                left_out.append(assessment)
                continue
            for number, breast in enumerate(breast for scan in examination.scans for breast in cut_breasts(scan)):
                np.save(path := Path(scratch, f"{study.id}-{number}.npy"), detector_input(breast))
                crops[study.patient].append(partial(np.load, path))
        if not crops:
            codes = ", ".join(sorted({code for assessment in left_out for code in assessment.codes}))
            raise UsageError(f"no study passes the built-in checks ({codes}), so there is nothing to learn from")
        split = split_patients(list(crops), settings.false_alarm_rate, seed)
        train, validation = (LazyCrops([load for patient in part for load in crops[patient]]) for part in split[:2])
        ensemble.fit(train, validation, [LazyCrops(crops[patient]) for patient in split.calibration])
    return FitReport(split, left_out)
