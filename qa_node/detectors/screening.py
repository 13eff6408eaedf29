"""Find the odd ones among scans that nobody has vouched for."""

from collections.abc import Mapping

import numpy as np

from qa_node.detectors.base import Crops, LazyCrops
from qa_node.detectors.calibration import Scale
from qa_node.detectors.patchcore import PatchCore

MIN_PATIENTS = 12
_PANELS, _PANEL_PATIENTS = 6, 4
_ODD_ABOVE = 4.0  # robust standard deviations


def odd_ones(detector: PatchCore, patients: Mapping[str, LazyCrops], seed: int) -> dict[str, list[int]]:
    """For each patient, the indices of her crops that stand out.

    Faults of one kind vouch for each other in a large memory bank. So each crop is scored against several small
    panels of other patients, most of which are clean, and the median counts.
    """
    names = [str(name) for name in np.random.default_rng(seed).permutation(sorted(patients))]
    members = [names[i : _PANELS * _PANEL_PATIENTS : _PANELS] for i in range(_PANELS)]
    panels: list[Crops] = [
        LazyCrops([load for name in panel for load in patients[name].loaders[:2]]) for panel in members
    ]
    owners = [(name, index) for name in names for index in range(len(patients[name]))]
    scores = detector.scores_against(panels, LazyCrops([patients[name].loaders[index] for name, index in owners]))
    scores[[[name in panel for panel in members] for name, _ in owners]] = np.nan
    typical = np.nanmedian(scores / np.nanmedian(scores, axis=0), axis=1)
    scale, odd = Scale.of(typical.tolist()), dict[str, list[int]]()
    for (name, index), value in zip(owners, typical, strict=True):
        if scale.standardise(value) > _ODD_ABOVE:
            odd.setdefault(name, []).append(index)
    return odd
