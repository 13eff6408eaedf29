"""AUROCs with bootstrap intervals by patient, and error rates at thresholds chosen on validation data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, roc_curve

from qa_node.benchmark.groups import CONTROL, EXTERNAL, GROUPS, NORMAL, UNFORESEEN
from qa_node.taxonomy import GRADES, Grades

RESAMPLES = 500
PERCENTILES = (90, 95, 99)


class Results(NamedTuple):
    metrics: pd.DataFrame  # detector, seed, group, auroc, low, high, samples; an absent group has no auroc
    summary: pd.DataFrame  # the same columns, for means, categories, grades, external normals and the control
    thresholds: pd.DataFrame


class Auroc(NamedTuple):
    value: float
    resampled: np.ndarray
    samples: int

    def row(self) -> dict[str, float]:
        known = self.resampled[~np.isnan(self.resampled)]
        low, high = np.percentile(known, [2.5, 97.5]) if known.size else (np.nan, np.nan)
        return {"auroc": self.value, "low": low, "high": high, "samples": self.samples}


_ABSENT = Auroc(np.nan, np.array([]), 0)


class Run:
    """One detector's test scores under one seed. A resample draws patients, so that all their crops come together."""

    def __init__(self, scores: pd.DataFrame) -> None:
        self.scores, self.groups = scores.score.to_numpy(), scores.group.to_numpy()
        patients, names = pd.factorize(scores.patient)
        draws = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
        self.weights = draws[:, patients].astype(float)

    def auroc(self, *groups: str) -> Auroc:
        """Of these groups together, against the normals."""
        normal, anomalous = self.groups == NORMAL, np.isin(self.groups, groups)
        if not anomalous.any():
            return _ABSENT
        wins = (np.sign(self.scores[anomalous] - self.scores[normal, None]) + 1) / 2
        low, high = self.weights[:, normal], self.weights[:, anomalous]
        with np.errstate(invalid="ignore"):
            resampled = ((low @ wins) * high).sum(axis=1) / (low.sum(axis=1) * high.sum(axis=1))
        value = roc_auc_score(anomalous[normal | anomalous], self.scores[normal | anomalous])
        return Auroc(float(value), resampled, int(anomalous.sum()))

    def mean(self, *groups: str) -> Auroc:
        """Each group that has data counts the same."""
        each = [auroc for auroc in map(self.auroc, groups) if auroc.samples]
        if not each:
            return _ABSENT
        resampled = pd.DataFrame([auroc.resampled for auroc in each]).mean().to_numpy()
        return Auroc(float(np.mean([auroc.value for auroc in each])), resampled, sum(auroc.samples for auroc in each))

    def summary(self) -> Iterator[tuple[str, Auroc]]:
        yield "group_weighted", self.mean(*GROUPS)
        yield "sample_weighted", self.auroc(*GROUPS)
        yield EXTERNAL, self.auroc(EXTERNAL)
        yield CONTROL, self.auroc(CONTROL)
        if set(UNFORESEEN) & set(self.groups):
            yield "unforeseen", self.mean(*UNFORESEEN)
        grades = {group: GRADES[code] for group, code in GROUPS.items()}
        for category in dict.fromkeys(each.category for each in grades.values()):
            yield str(category), self.mean(*(group for group in GROUPS if grades[group].category == category))
        for index, dimension in enumerate(Grades._fields):
            for value in sorted({each[index] or 0 for each in grades.values()}):
                yield f"{dimension}={value}", self.mean(*(group for group in GROUPS if grades[group][index] == value))


def _thresholds(validation: pd.DataFrame) -> dict[str, float]:
    """A score above one is flagged."""
    normal, faulty = validation[validation.group == NORMAL].score, validation.group.isin(GROUPS)
    chosen = {f"percentile_{p}": float(np.percentile(normal, p)) for p in PERCENTILES} if len(normal) else {}
    if len(normal) and faulty.any():
        both = validation[faulty | (validation.group == NORMAL)]
        false, true, cuts = roc_curve(both.group != NORMAL, both.score, drop_intermediate=False)
        best = int(np.argmax(true - false))  # Youden's index; halfway to the next lower score
        chosen["roc"] = float((cuts[best] + cuts[min(best + 1, len(cuts) - 1)]) / 2)
    return chosen


def _error_rates(scores: pd.DataFrame) -> Iterator[dict[str, object]]:
    flags: dict[str, list[pd.DataFrame]] = {}
    for _, fold in scores.groupby("fold"):
        test = fold[fold.part == "test"]
        for name, threshold in _thresholds(fold[fold.part == "validation"]).items():
            flags.setdefault(name, []).append(test.assign(flagged=test.score > threshold))
    for name, parts in flags.items():
        test = pd.concat(parts)
        yield {
            "threshold": name,
            "sensitivity": test[test.group.isin(GROUPS)].flagged.mean(),
            "specificity": 1 - test[test.group == NORMAL].flagged.mean(),
            "external_specificity": 1 - test[test.group == EXTERNAL].flagged.mean(),
        }


def evaluate(scores: pd.DataFrame) -> Results:
    """`scores` has detector, seed, fold, part, patient, group and score. Folds are pooled."""
    extra = [group for group in scores.group.unique() if group not in (*GROUPS, NORMAL, EXTERNAL, CONTROL)]
    by_group, summary, thresholds = [], [], []
    for (detector, seed), own in scores.groupby(["detector", "seed"], sort=False):
        run, about = Run(own[own.part == "test"]), {"detector": detector, "seed": seed}
        by_group += [about | {"group": group} | run.auroc(group).row() for group in [*GROUPS, *extra]]
        summary += [about | {"group": name} | auroc.row() for name, auroc in run.summary()]
        thresholds += [about | rates for rates in _error_rates(own)]
    return Results(*map(pd.DataFrame, (by_group, summary, thresholds)))
