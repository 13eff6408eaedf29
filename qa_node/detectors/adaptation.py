"""Adapt a fitted ensemble to another site, from a few of that site's normal patients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qa_node.detectors.base import Inputs, Score
from qa_node.detectors.calibration import Scale, auroc
from qa_node.detectors.ensemble import Ensemble

MIN_PATIENTS = 4
_FOLDS = 5


class Adapted(NamedTuple):
    """The adapted ensemble, and the external AUROC before and after adapting.

    The external AUROC compares the new site's normal breasts with those of the first site. At 0.5 the model cannot
    tell them apart.
    """

    ensemble: Ensemble
    before: float
    after: float


def adapt(ensemble: Ensemble, patients: Sequence[Inputs]) -> Adapted:
    """Returns a copy of `ensemble` that is adapted to the patients. `patients` holds the breasts of each.

    The AUROC is cross-validated: each patient is scored by a model that was adapted without her.
    """
    folds = [fold.tolist() for fold in np.array_split(np.arange(len(patients)), min(_FOLDS, len(patients)))]
    scores_by_fold = []
    for fold in folds:
        others = [breasts for index, breasts in enumerate(patients) if index not in fold]
        extended = _extended(ensemble, others)
        scores_by_fold.append(extended.detector_scores([breast for index in fold for breast in patients[index]]))

    before = [score.fused for breasts in patients for score in ensemble.score_many(breasts)]
    after = []
    for held_out in scores_by_fold:
        other_scores = [scores for fold in scores_by_fold if fold is not held_out for scores in fold]
        rescaled = _with_new_scales(ensemble, other_scores)
        after += [rescaled.fuse(scores).fused for scores in held_out]

    all_scores = [scores for fold in scores_by_fold for scores in fold]
    adapted = _with_new_scales(_extended(ensemble, patients), all_scores)
    adapted.adapted_patients += len(patients)
    return Adapted(adapted, auroc(ensemble.reference, before), auroc(ensemble.reference, after))


def _extended(ensemble: Ensemble, patients: Sequence[Inputs]) -> Ensemble:
    """Gives the patients to each detector. Networks are not trained again."""
    breasts = [breast for patient in patients for breast in patient]
    detectors = {each.name: ensemble.detectors[each.name].extended(each.parts_of(breasts)) for each in ensemble.recipes}
    return replace(ensemble, detectors=detectors)


def _with_new_scales(ensemble: Ensemble, scores: Sequence[dict[str, Score]]) -> Ensemble:
    """Sets each detector's scale so that the median fused score lies where that of the first site did.

    The spread may grow but never shrinks, because a few patients are too few to show that it is smaller.
    """
    scales = {}
    for name, old in ensemble.scales.items():
        new = Scale.of([each[name].value for each in scores])
        scales[name] = Scale(new.centre, max(new.spread, old.spread))
    centred = replace(ensemble, scales=scales)
    excess = float(np.median([centred.fuse(each).fused for each in scores]) - np.median(ensemble.reference))
    shifted = {name: scale._replace(centre=scale.centre + excess * scale.spread) for name, scale in scales.items()}
    return replace(ensemble, scales=shifted)
