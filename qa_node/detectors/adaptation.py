"""Adapt a fitted ensemble to another site, from a few of its normal patients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qa_node.detectors.base import Crops, Score
from qa_node.detectors.calibration import Scale, auroc
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.patchcore import PatchCore

MIN_PATIENTS = 4
_FOLDS = 5


class Adapted(NamedTuple):
    """The AUROCs of the new site's normals against the original site's: 0.5 means that they cannot be told apart."""

    ensemble: Ensemble
    before: float
    after: float


def _extended(ensemble: Ensemble, patients: Sequence[Crops]) -> Ensemble:
    """A memory bank takes the new patches in. A network stays as it is."""
    crops = [crop for patient in patients for crop in patient]
    detectors = {
        name: each.extended(crops) if isinstance(each, PatchCore) else each for name, each in ensemble.detectors.items()
    }
    return replace(ensemble, detectors=detectors)


def _recentred(ensemble: Ensemble, scores: Sequence[dict[str, Score]]) -> Ensemble:
    """So few patients can show that the spread is wider, and not that it is narrower."""
    middle, scales = float(np.median(ensemble.reference)), {}
    for name, old in ensemble.scales.items():
        new = Scale.of([each[name].value for each in scores])
        spread = max(new.spread, old.spread)
        scales[name] = Scale(new.centre - middle * spread, spread)
    return replace(ensemble, scales=scales)


def adapt(ensemble: Ensemble, patients: Sequence[Crops]) -> Adapted:
    """Each patient is judged by a model that was adapted without her; the result then learns from all."""
    folds = [fold.tolist() for fold in np.array_split(np.arange(len(patients)), min(_FOLDS, len(patients)))]
    scores = []
    for fold in folds:
        without = _extended(ensemble, [each for index, each in enumerate(patients) if index not in fold])
        scores.append([without.scores(crop) for index in fold for crop in patients[index]])
    after = []
    for held_out in scores:
        judge = _recentred(ensemble, [each for fold in scores if fold is not held_out for each in fold])
        after += [judge.fuse(each).fused for each in held_out]
    before = [ensemble.judge(crop).fused for patient in patients for crop in patient]
    result = _recentred(_extended(ensemble, patients), [each for fold in scores for each in fold])
    result.adapted_patients += len(patients)
    return Adapted(result, auroc(ensemble.reference, before), auroc(ensemble.reference, after))
