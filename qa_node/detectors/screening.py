"""Find the outliers among scans that nobody has reviewed. `check --learn` and `fit` both use this."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from tqdm import tqdm

from qa_node.detectors.base import Lazy, Score
from qa_node.detectors.calibration import Scale
from qa_node.detectors.patchcore import PatchCore

MIN_PATIENTS = 12
_BANKS = 5
_PATIENTS_PER_BANK = 5
_CROPS_PER_PATIENT = 2
PANEL_PATIENTS = _BANKS * _PATIENTS_PER_BANK

# Of the scans that `fit` leaves out. It is low, because a model that lacks normal scans raises more false alarms.
_TRAINING_FALSE_DISCOVERY_RATE = 0.05
_MIN_STUDIES_FOR_SITE_MEDIAN = 8
_DEGREES_OF_FREEDOM = 15  # of the t distribution: normal anatomy has heavier tails than a Gaussian


class BaggedMemoryBanks:
    """Several small PatchCore memory banks, each filled by a panel of a few patients.

    In one large bank, scans with the same fault would match each other and look normal. Most small banks hold no
    faulty scan, so the median score over the banks still shows the fault.
    """

    def __init__(
        self, detector: PatchCore, patients: Sequence[str], embeddings_of: Callable[[str], Sequence[torch.Tensor]]
    ) -> None:
        """The first PANEL_PATIENTS of `patients` fill the banks. `embeddings_of` gives those of a patient's crops."""
        self._panels = [panel.tolist() for panel in np.array_split(patients[:PANEL_PATIENTS], _BANKS)]
        self._banks = []
        for panel in self._panels:
            embeddings = [each for patient in panel for each in embeddings_of(patient)[:_CROPS_PER_PATIENT]]
            self._banks.append(detector.with_memory_bank(embeddings))

    def score(self, patient: str, embeddings: torch.Tensor) -> Score:
        """Returns the median score of one of the patient's crops, over the banks that she is not in."""
        scores = [
            bank.score_embeddings(embeddings)
            for bank, panel in zip(self._banks, self._panels, strict=True)
            if patient not in panel
        ]
        value = float(np.median([score.value for score in scores]))
        return Score(value, np.median([score.heat for score in scores], axis=0))


class Screening(NamedTuple):
    """How far each breast lies from the cohort's normal. `z_scores` holds one value for each breast of a study.

    A study is an outlier if its smallest p-value, multiplied by its number of breasts, is at most `limit`.
    """

    z_scores: dict[str, np.ndarray]
    limit: float

    def p_values(self, study: str) -> np.ndarray:
        """Returns the p-value of each breast."""
        return _p_values(self.z_scores[study])

    def is_outlier(self, study: str) -> np.ndarray:
        """Returns, for each breast, whether it makes its study an outlier."""
        return len(self.z_scores[study]) * self.p_values(study) <= self.limit

    def z_limit(self, study: str) -> float:
        """Returns the z-score from which a breast of this study is an outlier."""
        return float(-special.stdtrit(_DEGREES_OF_FREEDOM, self.limit / len(self.z_scores[study])))


def screen(scores: Mapping[str, np.ndarray], sites: Mapping[str, str], false_discovery_rate: float) -> Screening:
    """Finds the outliers, assuming that most studies are normal.

    `scores` maps each study to the scores of its breasts from `BaggedMemoryBanks`, and `sites` maps it to its site.
    """
    z_scores = _z_scores(scores, sites)
    study_p_values = [len(breasts) * _p_values(breasts).min() for breasts in z_scores.values()]
    return Screening(z_scores, _benjamini_hochberg_limit(study_p_values, false_discovery_rate))


def _z_scores(scores: Mapping[str, np.ndarray], sites: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Standardises the logarithms of the scores. Each site has its own median, so that none is flagged as a whole."""
    logs = {study: np.log(breasts.astype(float) + 1e-9) for study, breasts in scores.items()}
    by_site: defaultdict[str, list[np.ndarray]] = defaultdict(list)
    for study, breasts in logs.items():
        by_site[sites[study]].append(breasts)
    cohort_median = np.median(np.concatenate(list(logs.values())))
    medians = {
        site: np.median(np.concatenate(studies)) if len(studies) >= _MIN_STUDIES_FOR_SITE_MEDIAN else cohort_median
        for site, studies in by_site.items()
    }
    offsets = {study: breasts - medians[sites[study]] for study, breasts in logs.items()}
    # Normal scores reach further above their median than below it, so the spread is that of the upper half.
    all_offsets = np.concatenate(list(offsets.values()))
    upper_half = all_offsets[all_offsets > 0]
    spread = Scale.of([*upper_half, *-upper_half] or [0]).spread
    return {study: breasts / spread for study, breasts in offsets.items()}


def _p_values(z_scores: np.ndarray) -> np.ndarray:
    return special.stdtr(_DEGREES_OF_FREEDOM, -z_scores)


def _benjamini_hochberg_limit(p_values: Sequence[float], false_discovery_rate: float) -> float:
    """Returns the limit up to which a p-value is a discovery."""
    limit_by_rank = false_discovery_rate * np.arange(1, len(p_values) + 1) / len(p_values)
    limits_met = limit_by_rank[np.sort(p_values) <= limit_by_rank]
    return float(max(limits_met, default=limit_by_rank[0]))


def find_outliers(detector: PatchCore, patients: Mapping[str, Lazy[np.ndarray]], seed: int) -> dict[str, list[int]]:
    """Returns, for each patient who has any, the indices of her crops that are unlike the other patients'."""
    shuffled = [str(patient) for patient in np.random.default_rng(seed).permutation(list(patients))]

    def embeddings_of(patient: str) -> list[torch.Tensor]:
        return [detector.patch_embeddings(load()) for load in patients[patient].loaders[:_CROPS_PER_PATIENT]]

    banks = BaggedMemoryBanks(detector, shuffled, embeddings_of)
    owners = [(patient, index) for patient in shuffled for index in range(len(patients[patient]))]
    crops = Lazy([patients[patient].loaders[index] for patient, index in owners])
    embeddings = detector.patch_embeddings_of(crops, range(len(crops)))
    progress = tqdm(embeddings, "Screening", len(crops), disable=None, leave=False)
    scores: defaultdict[str, list[float]] = defaultdict(list)
    for (patient, _), each in zip(owners, progress, strict=True):
        scores[patient].append(banks.score(patient, each).value)
    arrays = {patient: np.array(values) for patient, values in scores.items()}
    screening = screen(arrays, dict.fromkeys(patients, "one site"), _TRAINING_FALSE_DISCOVERY_RATE)
    outliers = {patient: np.flatnonzero(screening.is_outlier(patient)).tolist() for patient in patients}
    return {patient: indices for patient, indices in outliers.items() if indices}
