"""AUROCs with bootstrap intervals, and error rates at thresholds that are chosen on the validation split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from qa_node.benchmark.groups import CALIBRATED, CONTROL, EXTERNAL, NORMAL, PAPER_GROUPING, UNFORESEEN, Grouping

RESAMPLES = 500
PERCENTILES = (90, 95, 99)
# The columns of the sensitivities, and the false-alarm rate of each.
SENSITIVITIES = {"sensitivity_at_1_percent": 0.01, "sensitivity_at_5_percent": 0.05}
CONTROL_TOLERANCE = 0.1  # of its AUROC, around 0.5


class Evaluation(NamedTuple):
    """The benchmark's tables. Each is written as the CSV file of its name (docs/benchmark.md)."""

    metrics: pd.DataFrame  # detector, seed, group, auroc, low, high, samples, SENSITIVITIES; NaN for an absent group
    summary: pd.DataFrame  # the same columns, for means, categories, grades, external normals and the control
    thresholds: pd.DataFrame


class _Auroc(NamedTuple):
    """An AUROC, its value in each bootstrap resample, the number of anomalous crops, and the SENSITIVITIES."""

    value: float
    resampled: np.ndarray
    samples: int
    sensitivities: np.ndarray

    def row(self) -> dict[str, float]:
        """Returns the table's columns. `low` and `high` bound the 95 % interval."""
        known = self.resampled[~np.isnan(self.resampled)]
        low, high = np.percentile(known, [2.5, 97.5]) if known.size else (np.nan, np.nan)
        sensitivities = dict(zip(SENSITIVITIES, self.sensitivities, strict=True))
        return {"auroc": self.value, "low": low, "high": high, "samples": self.samples} | sensitivities


_ABSENT = _Auroc(np.nan, np.array([]), 0, np.full(len(SENSITIVITIES), np.nan))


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
        # To flag an anomalous crop, a threshold must also flag each normal crop that scores at least as high.
        false_alarms = (wins < 1).mean(axis=0)
        sensitivities = np.array([(false_alarms <= rate).mean() for rate in SENSITIVITIES.values()])
        return _Auroc(float(wins.mean()), resampled, int(anomalous.sum()), sensitivities)

    def mean_auroc(self, *groups: str) -> _Auroc:
        """Averages the groups' own AUROCs. Each group that has data counts the same."""
        return self._over_groups("mean", groups)

    def _over_groups(self, statistic: Literal["mean", "min"], groups: Sequence[str]) -> _Auroc:
        present = [auroc for auroc in map(self.auroc, groups) if auroc.samples]
        if not present:
            return _ABSENT
        values = pd.DataFrame([[auroc.value, *auroc.resampled] for auroc in present])
        value, *resampled = getattr(values, statistic)()
        sensitivities = getattr(np, statistic)([auroc.sensitivities for auroc in present], axis=0)
        return _Auroc(value, np.array(resampled), sum(auroc.samples for auroc in present), sensitivities)

    def summary(self, grouping: Grouping) -> Iterator[tuple[str, _Auroc]]:
        """Yields the name and the AUROC of each row of summary.csv."""
        yield "group_weighted", self.mean_auroc(*grouping.groups)
        yield "sample_weighted", self.auroc(*grouping.groups)
        yield "worst_group", self._over_groups("min", grouping.groups)
        yield EXTERNAL, self.auroc(EXTERNAL)
        if CALIBRATED in self.groups:
            yield CALIBRATED, self.auroc(CALIBRATED)
        yield CONTROL, self.auroc(CONTROL)
        if any(group in UNFORESEEN and group not in grouping.groups for group in self.groups):
            yield "unforeseen", self.mean_auroc(*UNFORESEEN)
        for name, groups in {**grouping.categories, **grouping.other_means}.items():
            yield name, self.mean_auroc(*groups)


def evaluate(scores: pd.DataFrame, grouping: Grouping = PAPER_GROUPING) -> Evaluation:
    """`scores` has the columns detector, seed, fold, part, patient, group and score. The folds are pooled."""
    without_fault = (NORMAL, EXTERNAL, CALIBRATED, CONTROL)
    groups = [group for group in dict.fromkeys([*grouping.groups, *scores.group]) if group not in without_fault]
    by_group, summary, thresholds = [], [], []
    for (detector, seed), run in scores.groupby(["detector", "seed"], sort=False):
        labels = {"detector": detector, "seed": seed}
        bootstrap = _Bootstrap(run[run.part == "test"])
        by_group += [labels | {"group": group} | bootstrap.auroc(group).row() for group in groups]
        summary += [labels | {"group": name} | auroc.row() for name, auroc in bootstrap.summary(grouping)]
        thresholds += [labels | rates for rates in _error_rates(run, grouping.groups)]
    return Evaluation(pd.DataFrame(by_group), pd.DataFrame(summary), pd.DataFrame(thresholds))


def failed_controls(summary: pd.DataFrame) -> list[str]:
    """Returns the detectors that tell the control from the normal crops. `summary` is `Evaluation.summary`.

    A detector does so if its mean AUROC lies beyond the tolerance, and its interval does not include 0.5.
    """
    control = summary[summary.group == CONTROL].groupby("detector", sort=False)[["auroc", "low", "high"]].mean()
    is_far = (control.auroc - 0.5).abs() > CONTROL_TOLERANCE
    return list(control.index[is_far & ((control.low > 0.5) | (control.high < 0.5))])


def _error_rates(scores: pd.DataFrame, faults: Sequence[str]) -> Iterator[dict[str, object]]:
    """Yields a row for each kind of threshold. Each fold's test crops are flagged by that fold's own threshold."""
    flagged_folds: defaultdict[str, list[pd.DataFrame]] = defaultdict(list)
    for _, fold in scores.groupby("fold"):
        test = fold[fold.part == "test"]
        for name, threshold in _thresholds(fold[fold.part == "validation"], faults).items():
            flagged_folds[name].append(test.assign(flagged=test.score > threshold))
    for name, tests in flagged_folds.items():
        test = pd.concat(tests)
        yield {
            "threshold": name,
            "sensitivity": test[test.group.isin(faults)].flagged.mean(),
            "specificity": 1 - test[test.group == NORMAL].flagged.mean(),
            "external_specificity": 1 - test[test.group == EXTERNAL].flagged.mean(),
        }


def _thresholds(validation: pd.DataFrame, faults: Sequence[str]) -> dict[str, float]:
    """Returns percentiles of the normal scores and, if there are faults, the best threshold on the ROC curve."""
    is_normal, is_faulty = validation.group == NORMAL, validation.group.isin(faults)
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
