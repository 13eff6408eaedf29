"""How far apart sites and periods look, and a map of the cohort."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qa_node.detectors.calibration import auroc

MIN_STUDIES = 8
_REFERENCE, _NEIGHBOURS, _MAX_PERIODS = 400, 3, 16


class Separation(NamedTuple):
    """`z` says in standard deviations how far the AUROC lies above what chance gives."""

    auroc: float
    z: float


class Looks:
    """The studies' `looks`, each feature scaled by its spread among those that are `normal`.

    They must come in a random order, since the first ones stand for a large group.
    """

    def __init__(self, looks: Mapping[str, np.ndarray], normal: Sequence[str], patients: Mapping[str, str]) -> None:
        self._rows, self._patients = {study: row for row, study in enumerate(looks)}, patients
        self.normal = normal
        self._values = np.array(list(looks.values()), float)
        if looks:
            usual = self._of(self.normal if len(self.normal) >= MIN_STUDIES else list(looks))
            self._values = 3 * np.arcsinh((self._values - usual.mean(axis=0)) / (usual.std(axis=0) + 0.02) / 3)

    def _of(self, studies: Sequence[str]) -> np.ndarray:
        return self._values[[self._rows[study] for study in studies]]

    def places(self) -> dict[str, list[float]]:
        """Each study on the first two principal components."""
        if len(self._rows) < 3:
            return {}
        centred = self._values - self._values.mean(axis=0)
        axes = np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
        return dict(zip(self._rows, np.round(centred @ axes, 2).tolist(), strict=True))

    def separation(self, known: Sequence[str], new: Sequence[str]) -> Separation | None:
        """The paper's external AUROC, for a nearest-neighbour detector that knows only the `known` studies.

        No study is compared with one of its own patient.
        """
        if min(len(known), len(new)) < MIN_STUDIES:
            return None
        reference = sorted(known, key=self._rows.__getitem__)[:_REFERENCE]
        own, other = (self._distances(studies, reference) for studies in (reference, new))
        value = auroc(own, other)
        spread = np.sqrt((len(own) + len(other) + 1) / (12 * len(own) * len(other)))
        return Separation(round(value, 3), float((value - 0.5) / spread))

    def _distances(self, studies: Sequence[str], reference: Sequence[str]) -> np.ndarray:
        a, b = self._of(studies), self._of(reference)
        squares = np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T
        patients = [np.array([hash(self._patients[study]) for study in each]) for each in (studies, reference)]
        squares[patients[0][:, None] == patients[1]] = np.inf
        return np.partition(squares, _NEIGHBOURS - 1)[:, :_NEIGHBOURS].mean(axis=1)


def periods(dates: Mapping[str, str]) -> dict[str, str]:
    """Each dated study's month, or its quarter or year if months are too many or too thin. They sort as text."""
    valid = {study: date for study, date in dates.items() if len(date) == 8 and 1 <= int(date[4:6]) <= 12}
    for name in ("{0}-{1:02d}", "{0} Q{2}", "{0}"):
        found = {study: name.format(d[:4], int(d[4:6]), (int(d[4:6]) + 2) // 3) for study, d in valid.items()}
        if len(set(found.values())) <= min(_MAX_PERIODS, max(len(valid) / MIN_STUDIES, 2)):
            break
    return found
