"""How well the verdicts agree with people's ratings, and the raters with each other. A faulty study is a positive."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

_DRAWS = 20_000
_JEFFREYS_PRIOR = 0.5  # added to each count
FIGURE_TITLES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "faulty_among_passing": "Passing studies that are faulty",
}


class Estimate(NamedTuple):
    """A share from 0 to 1, with its 95 % interval. `value` is None if the ratings do not give it."""

    value: float | None
    low: float
    high: float


def count_tables(
    strata: Mapping[str, str], is_held: Mapping[str, bool], is_faulty: Mapping[str, bool]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the arguments of `estimates`. The mappings are by study id, and `is_faulty` has only the rated ones."""
    names = sorted(set(strata.values()))
    cohort, rated = np.zeros((len(names), 2)), np.zeros((len(names), 2, 2))
    for study, stratum in strata.items():
        cell = names.index(stratum), int(is_held[study])
        cohort[cell] += 1
        if study in is_faulty:
            rated[*cell, int(is_faulty[study])] += 1
    return cohort, rated


def estimates(cohort: np.ndarray, rated: np.ndarray, draws: int = _DRAWS) -> dict[str, Estimate]:
    """Returns the sensitivity, the specificity, and the share of passing studies that are faulty.

    `cohort` counts all studies by (stratum, did not pass), and `rated` the rated ones by (stratum, did not pass,
    faulty). A rating stands for as many studies as its stratum has for each rated one. The intervals are Jeffreys
    intervals, carried over to strata by drawing from the posterior. They are for further studies of the same kind.
    """
    sizes, numbers_rated = cohort.sum(axis=1), rated.sum(axis=(1, 2))
    values = _shares(np.tensordot(sizes / np.maximum(numbers_rated, 1), rated, 1))

    rng = np.random.default_rng(0)  # the same ratings must give the same sheet
    cells = rng.gamma(rated + _JEFFREYS_PRIOR * (cohort > 0)[..., None], size=(draws, *rated.shape))
    cells *= (rng.dirichlet(sizes, draws) / cells.sum(axis=(2, 3)))[..., None, None]
    found = {}
    for name, drawn in _shares(cells.sum(axis=1)).items():
        value = float(values[name])
        if np.isnan(value) or not numbers_rated.all():
            found[name] = Estimate(None, 0.0, 1.0)
        else:
            low, high = np.quantile(drawn, [0.025, 0.975]).tolist()
            found[name] = Estimate(round(value, 4), round(min(low, value), 4), round(max(high, value), 4))
    return found


def _shares(table: np.ndarray) -> dict[str, np.ndarray]:
    """The last two axes of `table` are (did not pass, faulty). A share of nothing is NaN."""
    with np.errstate(invalid="ignore"):
        return {
            "sensitivity": table[..., 1, 1] / table[..., 1].sum(axis=-1),
            "specificity": table[..., 0, 0] / table[..., 0].sum(axis=-1),
            "faulty_among_passing": table[..., 0, 1] / table[..., 0, :].sum(axis=-1),
        }


def agreement(ratings: Mapping[str, Mapping[str, bool]]) -> Iterator[dict[str, Any]]:
    """Yields Cohen's kappa for each two raters. `ratings` says, by study and rater, whether the study is faulty.

    Kappa is None if both raters gave one and the same answer for all their common studies.
    """
    from sklearn.metrics import cohen_kappa_score

    answers: defaultdict[tuple[str, str], list[tuple[bool, bool]]] = defaultdict(list)
    for by_rater in ratings.values():
        for first, second in combinations(sorted(by_rater), 2):
            answers[first, second].append((by_rater[first], by_rater[second]))
    for raters, pairs in sorted(answers.items()):
        table = np.array(pairs)
        kappa = round(float(cohen_kappa_score(*table.T)), 3) if table.any() and not table.all() else None
        yield {"raters": raters, "studies": len(pairs), "agreed": sum(a == b for a, b in pairs), "kappa": kappa}
