"""Find the odd ones among scans that nobody has vouched for."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from tqdm import tqdm

from qa_node.detectors.base import LazyCrops, Score
from qa_node.detectors.calibration import Scale
from qa_node.detectors.patchcore import PatchCore

MIN_PATIENTS = 12
_PANELS, _PANEL_PATIENTS = 5, 5
JURORS = _PANELS * _PANEL_PATIENTS
_ODD_ABOVE = 4.0  # robust standard deviations


class BaggedMemoryBanks:
    """Faults of one kind vouch for each other in a large memory bank. So each crop is scored against several small
    panels of other patients, most of which are clean, and the median counts.
    """

    def __init__(
        self, detector: PatchCore, patients: Sequence[str], appearances: Callable[[str], Sequence[torch.Tensor]]
    ) -> None:
        """Takes the first JURORS patients; each panel gets a run of them."""
        self._members = [each.tolist() for each in np.array_split(patients[:JURORS], _PANELS)]
        self._panels = [
            detector.with_memory_bank([each for name in panel for each in appearances(name)[:2]])
            for panel in self._members
        ]

    def score(self, patient: str, appearance: torch.Tensor) -> Score:
        """By the panels that the patient is not on."""
        scores = [
            panel.score_appearance(appearance)
            for panel, members in zip(self._panels, self._members, strict=True)
            if patient not in members
        ]
        return Score(float(np.median([each.value for each in scores])), np.median([each.heat for each in scores], 0))


def find_outliers(detector: PatchCore, patients: Mapping[str, LazyCrops], seed: int) -> dict[str, list[int]]:
    """For each patient, the indices of her crops that stand out."""
    names = [str(name) for name in np.random.default_rng(seed).permutation(list(patients))]
    jury = BaggedMemoryBanks(
        detector, names, lambda name: [detector.appearance(load()) for load in patients[name].loaders[:2]]
    )
    owners = [(name, index) for name in names for index in range(len(patients[name]))]
    crops = LazyCrops([patients[name].loaders[index] for name, index in owners])
    looks = tqdm(detector.appearances(crops, range(len(crops))), "Screening", len(crops), disable=None, leave=False)
    scores = [jury.score(name, each).value for (name, _), each in zip(owners, looks, strict=True)]
    scale, odd = Scale.of(scores), dict[str, list[int]]()
    for (name, index), value in zip(owners, scores, strict=True):
        if scale.standardise(value) > _ODD_ABOVE:
            odd.setdefault(name, []).append(index)
    return odd
