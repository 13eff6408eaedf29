"""AUROCs with bootstrap intervals, and error rates at thresholds that are chosen on the validation split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, roc_curve

from qa_node.benchmark.groups import CONTROL, EXTERNAL, GROUPS, NORMAL, UNFORESEEN
from qa_node.taxonomy import GRADES, Grades

RESAMPLES = 500
PERCENTILES = (90, 95, 99)
CONTROL_TOLERANCE = 0.1  # of its AUROC, around 0.5


class Evaluation(NamedTuple):
    """The benchmark's tables. Each is written as the CSV file of its name (docs/benchmark.md)."""

    metrics: pd.DataFrame  # detector, seed, group, auroc, low, high, samples; an absent group has no auroc
    summary: pd.DataFrame  # the same columns, for means, categories, grades, external normals and the control
    thresholds: pd.DataFrame


class _Auroc(NamedTuple):
    """An AUROC, its value in each bootstrap resample, and the number of anomalous crops behind it."""

    value: float
    resampled: np.ndarray
    samples: int

    def row(self) -> dict[str, float]:
        """Returns the table's columns. `low` and `high` bound the 95 % interval."""
        known = self.resampled[~np.isnan(self.resampled)]
        low, high = np.percentile(known, [2.5, 97.5]) if known.size else (np.nan, np.nan)
        return {"auroc": self.value, "low": low, "high": high, "samples": self.samples}


_ABSENT = _Auroc(np.nan, np.array([]), 0)


class _Bootstrap:
    """The test scores of one detector and seed. A resample draws patients, and takes all crops of each."""

    def __init__(self, scores: pd.DataFrame) -> None:
        self.scores, self.groups = scores.score.to_numpy(), scores.group.to_numpy()
        patient_of_crop, patients = pd.factorize(scores.patient)
        equal_chances = np.full(len(patients), 1 / len(patients))
        times_drawn = np.random.default_rng(0).multinomial(len(patients), equal_chances, RESAMPLES)
        self.weights = times_drawn[:, patient_of_crop].astype(float)  # (resample, crop)

    def auroc(self, *groups: str) -> _Auroc:
        """Compares all crops of these groups with the normal crops."""
        normal, anomalous = self.groups == NORMAL, np.isin(self.groups, groups)
        if not anomalous.any():
            return _ABSENT
        # For each pair of a normal and an anomalous crop: 1 if the anomalous one scores higher, and 0.5 for a tie.
        wins = (np.sign(self.scores[anomalous] - self.scores[normal, None]) + 1) / 2
        normal_weights, anomalous_weights = self.weights[:, normal], self.weights[:, anomalous]
        pairs = normal_weights.sum(axis=1) * anomalous_weights.sum(axis=1)
        with np.errstate(invalid="ignore"):  # a resample may lack one of the two kinds
            resampled = ((normal_weights @ wins) * anomalous_weights).sum(axis=1) / pairs
        value = roc_auc_score(anomalous[normal | anomalous], self.scores[normal | anomalous])
        return _Auroc(float(value), resampled, int(anomalous.sum()))

    def mean_auroc(self, *groups: str) -> _Auroc:
        """Averages the groups' own AUROCs. Each group that has data counts the same."""
        present = [auroc for auroc in map(self.auroc, groups) if auroc.samples]
        if not present:
            return _ABSENT
        value = float(np.mean([auroc.value for auroc in present]))
        resampled = pd.DataFrame([auroc.resampled for auroc in present]).mean().to_numpy()
        return _Auroc(value, resampled, sum(auroc.samples for auroc in present))

    def summary(self) -> Iterator[tuple[str, _Auroc]]:
        """Yields the name and the AUROC of each row of summary.csv."""
        yield "group_weighted", self.mean_auroc(*GROUPS)
        yield "sample_weighted", self.auroc(*GROUPS)
        yield EXTERNAL, self.auroc(EXTERNAL)
        yield CONTROL, self.auroc(CONTROL)
        if set(UNFORESEEN) & set(self.groups):
            yield "unforeseen", self.mean_auroc(*UNFORESEEN)
        grades = {group: GRADES[code] for group, code in GROUPS.items()}
        for category in dict.fromkeys(each.category for each in grades.values()):
            yield str(category), self.mean_auroc(*(group for group in GROUPS if grades[group].category == category))
        for dimension in Grades._fields:
            grade_of = {group: getattr(grades[group], dimension) for group in GROUPS}
            for grade in sorted(set(grade_of.values())):
                yield f"{dimension}={grade}", self.mean_auroc(*(group for group in GROUPS if grade_of[group] == grade))


def evaluate(scores: pd.DataFrame) -> Evaluation:
    """`scores` has the columns detector, seed, fold, part, patient, group and score. The folds are pooled."""
    extra_groups = [group for group in scores.group.unique() if group not in (*GROUPS, NORMAL, EXTERNAL, CONTROL)]
    by_group, summary, thresholds = [], [], []
    for (detector, seed), run in scores.groupby(["detector", "seed"], sort=False):
        labels = {"detector": detector, "seed": seed}
        bootstrap = _Bootstrap(run[run.part == "test"])
        by_group += [labels | {"group": group} | bootstrap.auroc(group).row() for group in [*GROUPS, *extra_groups]]
        summary += [labels | {"group": name} | auroc.row() for name, auroc in bootstrap.summary()]
        thresholds += [labels | rates for rates in _error_rates(run)]
    return Evaluation(pd.DataFrame(by_group), pd.DataFrame(summary), pd.DataFrame(thresholds))


def failed_controls(summary: pd.DataFrame) -> list[str]:
    """Returns the detectors that tell the control from the normal crops. `summary` is `Evaluation.summary`.

    A detector does so if its mean AUROC lies beyond the tolerance, and its interval does not include 0.5.
    """
    control = summary[summary.group == CONTROL].groupby("detector", sort=False)[["auroc", "low", "high"]].mean()
    is_far = (control.auroc - 0.5).abs() > CONTROL_TOLERANCE
    return list(control.index[is_far & ((control.low > 0.5) | (control.high < 0.5))])


def group_weighted_auroc(groups: Sequence[str], scores: Sequence[float]) -> float:
    """Returns the mean of each group's AUROC against the group "normal". Both arguments have one item for each crop."""
    table = pd.DataFrame({"group": groups, "score": scores, "patient": range(len(scores))})
    return _Bootstrap(table).mean_auroc(*(set(groups) - {NORMAL})).value


def _error_rates(scores: pd.DataFrame) -> Iterator[dict[str, object]]:
    """Yields a row for each kind of threshold. Each fold's test crops are flagged by that fold's own threshold."""
    flagged_folds: defaultdict[str, list[pd.DataFrame]] = defaultdict(list)
    for _, fold in scores.groupby("fold"):
        test = fold[fold.part == "test"]
        for name, threshold in _thresholds(fold[fold.part == "validation"]).items():
            flagged_folds[name].append(test.assign(flagged=test.score > threshold))
    for name, tests in flagged_folds.items():
        test = pd.concat(tests)
        yield {
            "threshold": name,
            "sensitivity": test[test.group.isin(GROUPS)].flagged.mean(),
            "specificity": 1 - test[test.group == NORMAL].flagged.mean(),
            "external_specificity": 1 - test[test.group == EXTERNAL].flagged.mean(),
        }


def _thresholds(validation: pd.DataFrame) -> dict[str, float]:
    """Returns percentiles of the normal scores and, if there are faults, the best threshold on the ROC curve."""
    is_normal, is_faulty = validation.group == NORMAL, validation.group.isin(GROUPS)
    if not is_normal.any():
        return {}
    thresholds = {f"percentile_{p}": float(np.percentile(validation.score[is_normal], p)) for p in PERCENTILES}
    if is_faulty.any():
        both = is_normal | is_faulty
        false_rates, true_rates, cuts = roc_curve(is_faulty[both], validation.score[both], drop_intermediate=False)
        best = int(np.argmax(true_rates - false_rates))  # Youden's index
        next_lower = cuts[min(best + 1, len(cuts) - 1)]
        thresholds["roc"] = float((cuts[best] + next_lower) / 2)
    return thresholds
