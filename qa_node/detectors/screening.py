"""Find the outliers among scans that nobody has reviewed. `check --learn` and `fit` both use this."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special
from tqdm import tqdm

from qa_node.detectors.base import DetectorContext, DetectorInput, Inputs, Need
from qa_node.detectors.calibration import Scale
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.detectors.tiles.detector import TileDetector
from qa_node.detectors.tiles.signals import Signals, by_part, joined, scales_of, standardised
from qa_node.detectors.tiles.suspects import suspects

NEEDS = Need.FEATURES | Need.COPIES | Need.SLICES
MIN_PATIENTS = 12
PANEL_PATIENTS = 120
_FOLDS = 3
_BREASTS_PER_PATIENT = 2
_PATCHES = "patches/distance"  # PatchCore's signal

# The share of the scans that `fit` leaves out which may be normal. It is low, because a model that lacks normal scans
# raises more false alarms.
_TRAINING_FALSE_DISCOVERY_RATE = 0.05
_MIN_STUDIES_FOR_SITE_SCALES = 8
_DEGREES_OF_FREEDOM = 4  # of the t distribution: real normal scans have far heavier tails than a Gaussian


class HeldOut(NamedTuple):
    """The result for one breast, from a detector that has not learned from its patient.

    `form` says whether it was judged as a pair or as a lone subtraction. `heat` and `affine` are as in `Score`.
    """

    z_scores: Signals
    form: str
    heat: np.ndarray
    affine: np.ndarray | None


class CrossFitted:
    """Several default ensembles. Each learns from a panel of patients, without a different part of it.

    A detector takes every scan that it learns from for normal. So no patient is scored by one that has seen her, and
    none learns from the patients whom `suspects` names.
    """

    def __init__(
        self, patients: Sequence[str], inputs_of: Callable[[str], Inputs], seed: int = 0, device: str = "cpu"
    ) -> None:
        """The first PANEL_PATIENTS of `patients` are the panel. `inputs_of` gives a patient's breasts, with NEEDS."""
        self._folds = {patient: number % _FOLDS for number, patient in enumerate(patients[:PANEL_PATIENTS])}
        recipes = load_recipes([DEFAULT])
        breasts = {patient: list(islice(inputs_of(patient), _BREASTS_PER_PATIENT)) for patient in self._folds}
        left_out = suspects({patient: recipes[0].parts_of(each) for patient, each in breasts.items()})
        self._detectors, distances = [], []
        for fold in tqdm(range(_FOLDS), "Training", disable=None, leave=False):
            own = [patient for patient, own_fold in self._folds.items() if own_fold == fold]
            train = [each for patient in breasts if patient not in {*own, *left_out} for each in breasts[patient]]
            tiles, patchcore = (recipe.build(DetectorContext(device, seed)) for recipe in recipes)
            for recipe, detector in zip(recipes, (tiles, patchcore), strict=True):
                detector.fit(recipe.parts_of(train), [])
            self._detectors.append((tiles, patchcore))
            distances += [patchcore.score(breasts[patient][0].slices).value for patient in own]
        self._distance_scale = Scale.of(distances)

    def held_out(self, patient: str, breast: DetectorInput) -> HeldOut:
        """Scores one of the patient's breasts. PatchCore's score joins the signals of `tiles`."""
        tiles, patchcore = self._detectors[self._folds.get(patient, 0)]
        assert isinstance(tiles, TileDetector) and breast.features
        z_scores, heat = tiles.z_scores(breast.features)
        patches = patchcore.score(breast.slices)
        distance = self._distance_scale.standardise(patches.value)
        heat_map = (
            (patches.heat, patches.affine) if distance > max(z_scores.values()) else (heat, breast.features.affine)
        )
        return HeldOut({**z_scores, _PATCHES: distance}, tiles.form_of(breast.features), *heat_map)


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


def screen(
    studies: Mapping[str, Sequence[HeldOut]], sites: Mapping[str, str], false_discovery_rate: float
) -> Screening:
    """Finds the outliers, assuming that most studies are normal. Both mappings are by study."""
    z_scores = _z_scores(studies, sites)
    study_p_values = [len(breasts) * _p_values(breasts).min() for breasts in z_scores.values()]
    return Screening(z_scores, _benjamini_hochberg_limit(study_p_values, false_discovery_rate))


def _z_scores(studies: Mapping[str, Sequence[HeldOut]], sites: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Compares each breast's signals with the cohort's, and joins them. Each site has its own scales."""
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for study, breasts in studies.items():
        groups[sites[study], breasts[0].form].append(study)
    of_cohort = scales_of([breast.z_scores for breasts in studies.values() for breast in breasts])
    parts: dict[str, list[dict[str, float]]] = {}
    for members in groups.values():
        scales = of_cohort
        if len(members) >= _MIN_STUDIES_FOR_SITE_SCALES:
            scales = scales_of([breast.z_scores for study in members for breast in studies[study]])
        parts |= {study: [by_part(standardised(each.z_scores, scales)) for each in studies[study]] for study in members}
    part_scales = scales_of([each for breasts in parts.values() for each in breasts])
    scores = {study: np.array([joined(each, part_scales) for each in parts[study]]) for study in studies}
    scale = scales_of([{"score": score} for breasts in scores.values() for score in breasts])["score"]
    return {study: (breasts - scale.centre) / scale.spread for study, breasts in scores.items()}


def _p_values(z_scores: np.ndarray) -> np.ndarray:
    return special.stdtr(_DEGREES_OF_FREEDOM, -z_scores)


def _benjamini_hochberg_limit(p_values: Sequence[float], false_discovery_rate: float) -> float:
    """Returns the limit up to which a p-value is a discovery."""
    limit_by_rank = false_discovery_rate * np.arange(1, len(p_values) + 1) / len(p_values)
    limits_met = limit_by_rank[np.sort(p_values) <= limit_by_rank]
    return float(max(limits_met, default=limit_by_rank[0]))


def find_outliers(patients: Mapping[str, Inputs], seed: int, device: str) -> dict[str, list[int]]:
    """Returns, for each patient who has any, the indices of her breasts that are unlike the other patients'."""
    shuffled = [str(patient) for patient in np.random.default_rng(seed).permutation(list(patients))]
    detectors = CrossFitted(shuffled, patients.__getitem__, seed, device)
    progress = tqdm(shuffled, "Screening", disable=None, leave=False)
    held_out = {patient: [detectors.held_out(patient, each) for each in patients[patient]] for patient in progress}
    screening = screen(held_out, dict.fromkeys(patients, "one site"), _TRAINING_FALSE_DISCOVERY_RATE)
    outliers = {patient: np.flatnonzero(screening.is_outlier(patient)).tolist() for patient in patients}
    return {patient: indices for patient, indices in outliers.items() if indices}
