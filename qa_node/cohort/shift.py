"""Measure the domain shift between one site and the others."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from qa_node.detectors.calibration import auroc

MIN_STUDIES = 8  # in each group that is compared
_MAX_REFERENCE_STUDIES = 400  # keeps the time linear in the size of the cohort
_NEIGHBOURS = 3
_MIN_SPREAD = 0.02  # keeps a feature that hardly varies from being blown up
_COMPRESS_FROM = 3  # standard deviations; larger values grow only logarithmically, so one feature cannot dominate


class FeatureSpace:
    """The site features of a cohort's studies, each standardised by its mean and spread among the normal studies.

    `features` and `patients` are by study id. `features` must be in random order, because its first studies serve as
    the sample of a large group. `normal` lists the ids of the studies that pass, in the same order.
    """

    def __init__(self, features: Mapping[str, np.ndarray], normal: Sequence[str], patients: Mapping[str, str]) -> None:
        self._normal = {study: position for position, study in enumerate(normal)}
        self._patients = patients
        self._row_of = {study: row for row, study in enumerate(features)}
        self._values = np.array(list(features.values()), float)  # (study, feature)
        if features:
            usual = self._of(normal if len(normal) >= MIN_STUDIES else list(features))
            standard = (self._values - usual.mean(axis=0)) / (usual.std(axis=0) + _MIN_SPREAD)
            self._values = _COMPRESS_FROM * np.arcsinh(standard / _COMPRESS_FROM)

    def _of(self, studies: Sequence[str]) -> np.ndarray:
        return self._values[[self._row_of[study] for study in studies]]

    def normal_among(self, studies: Iterable[str]) -> list[str]:
        """Returns the normal ones of these studies, in random order."""
        return sorted(filter(self._normal.__contains__, studies), key=self._normal.__getitem__)

    def normal_outside(self, studies: Container[str]) -> list[str]:
        """Returns a random sample of the other normal studies, as large as `separation` uses."""
        return list(islice((study for study in self._normal if study not in studies), _MAX_REFERENCE_STUDIES))

    def separation(self, known: Sequence[str], new: Sequence[str]) -> float | None:
        """Returns how well a nearest-neighbour detector that knows only the `known` studies finds the `new` ones.

        This is the paper's external AUROC. It is None if either group is too small.
        """
        if min(len(known), len(new)) < MIN_STUDIES:
            return None
        reference = sorted(known, key=self._row_of.__getitem__)[:_MAX_REFERENCE_STUDIES]
        return round(auroc(self._distances(reference, reference), self._distances(new, reference)), 3)

    def _distances(self, studies: Sequence[str], reference: Sequence[str]) -> np.ndarray:
        """Returns each study's mean squared distance to the nearest reference studies of other patients."""
        from scipy.spatial.distance import cdist  # slow to import, and only a large cohort needs it

        squared = cdist(self._of(studies), self._of(reference), "sqeuclidean")
        same_patient = self._patient_numbers(studies)[:, None] == self._patient_numbers(reference)
        squared[same_patient] = np.inf
        return np.partition(squared, _NEIGHBOURS - 1)[:, :_NEIGHBOURS].mean(axis=1)

    def _patient_numbers(self, studies: Sequence[str]) -> np.ndarray:
        return np.array([hash(self._patients[study]) for study in studies])
