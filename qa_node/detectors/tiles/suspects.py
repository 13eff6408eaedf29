"""A quick, rough ranking of unreviewed scans, to keep faulty ones out of a detector's training.

A detector that learns from three scans with the same fault takes that fault for normal. The methods here are weaker
than the detector, but they use only medians and means, which a few faulty scans hardly move.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from qa_node.detectors.features import BreastFeatures, CopyFeatures
from qa_node.detectors.tiles.signals import of_worst_tiles, scales_of, standardised
from qa_node.detectors.tiles.statistics import LEAST_SPREAD

_SUSPECT_SHARE = 0.3
_WORST_FEATURES = 10


def suspects(patients: Mapping[str, Sequence[BreastFeatures]]) -> set[str]:
    """Returns the 30 % of the patients who rank highest by any of three methods. Most of them will be normal."""
    owners = [patient for patient, breasts in patients.items() for _ in breasts]
    breasts = [breast for each in patients.values() for breast in each]
    tiles = [each.tiles.widened().summary() for each in breasts]
    scales = scales_of([each.values for each in breasts])
    by_method = [
        _by_features(tiles),
        _by_corruptions(tiles, [each.copies for each in breasts if each.copies]),
        np.array([max(standardised(each.values, scales).values(), default=0) for each in breasts]),
    ]
    ranks = np.max([np.searchsorted(np.sort(scores), scores) for scores in by_method], axis=0)
    worst_first = list(dict.fromkeys(owners[index] for index in np.argsort(-ranks, kind="stable")))
    return set(worst_first[: int(_SUSPECT_SHARE * len(patients))])


def _by_features(tiles: Sequence[np.ndarray]) -> np.ndarray:
    """Returns, for each breast, how unusual its most unusual features are."""
    z_scores = np.abs(_z_scores(np.array([each.mean(axis=0) for each in tiles])))
    return np.sort(z_scores, axis=1)[:, -_WORST_FEATURES:].mean(axis=1)


def _by_corruptions(tiles: Sequence[np.ndarray], copies: Sequence[CopyFeatures]) -> np.ndarray:
    """Returns, for each breast, how far it lies in any direction in which a corruption moves the features."""
    features = np.ma.masked_invalid(np.concatenate([each.tiles.widened().summary() for each in copies]))
    kinds = np.concatenate([each.kinds for each in copies])
    harmless = features[kinds == 0]
    centre, spread = harmless.mean(axis=0), harmless.std(axis=0) + LEAST_SPREAD
    moves = np.ma.stack([features[kinds == kind].mean(axis=0) - centre for kind in np.unique(kinds[kinds > 0])])
    directions = (moves / spread).filled(0).T
    pooled = []
    for each in tiles:
        along = ((np.ma.masked_invalid(each) - centre) / spread).filled(0) @ directions
        pooled.append([*along.mean(axis=0), *of_worst_tiles(along)])
    return _z_scores(np.array(pooled)).max(axis=1)


def _z_scores(values: np.ndarray) -> np.ndarray:
    """Standardises each column by its median and its median deviation. A missing value becomes 0."""
    known = np.ma.masked_invalid(values)
    deviations = known - np.ma.median(known, axis=0)
    return (deviations / (np.ma.median(np.abs(deviations), axis=0) + LEAST_SPREAD)).filled(0)
