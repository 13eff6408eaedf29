import numpy as np
import pandas as pd
import pytest

from qa_node.benchmark.metrics import evaluate


def table(**parts):
    rows = [
        {"part": part, "group": group, "score": score, "patient": f"{part} {group} {index}"}
        for part, groups in parts.items()
        for group, scores in groups.items()
        for index, score in enumerate(scores)
    ]
    return pd.DataFrame(rows).assign(detector="d", seed=0, fold=0)


def test_means_categories_and_thresholds_by_hand():
    test = {"normal": [1, 2, 3, 4], "rotation": [2.5], "liver_mr": [4, 9, 9], "external_normal": [0, 9]}
    results = evaluate(table(validation={"normal": [0, 1, 2], "rotation": [3, 5]}, test=test))
    groups, summary = (each.set_index("group").auroc for each in results[:2])
    assert (groups.rotation, groups.liver_mr) == (0.5, pytest.approx(11.5 / 12))
    assert len(groups) == 17 and np.isnan(groups.implant)
    assert summary.group_weighted == pytest.approx((0.5 + 11.5 / 12) / 2)
    assert summary.sample_weighted == pytest.approx(13.5 / 16)
    assert (summary.external_normal, summary.near_ood, summary["anatomy=2"]) == (0.5, 0.5, groups.liver_mr)
    rates = results.thresholds.set_index("threshold")[["sensitivity", "specificity"]]
    assert rates.loc["roc"].tolist() == [0.75, 0.5] and rates.loc["percentile_95"].tolist() == [1, 0.25]


def test_sensitivity_at_fixed_false_alarm_rates_by_hand():
    test = {"normal": range(100), "rotation": [99.5, 98.5, 98, 94.5, 94], "liver_mr": [200]}
    by_group, summary = (each.set_index("group").filter(like="sensitivity") for each in evaluate(table(test=test))[:2])
    assert by_group.loc["rotation"].tolist() == summary.loc["worst_group"].tolist() == [0.4, 0.8]
    assert summary.loc["group_weighted"].tolist() == pytest.approx([0.7, 0.9])


def test_copies_of_a_patients_crops_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    scores = table(test={"normal": rng.normal(0, 1, 20), "rotation": rng.normal(1, 1, 20)})
    once, repeated = (evaluate(pd.concat([scores] * n)).metrics.set_index("group").loc["rotation"] for n in (1, 4))
    assert once.low < once.auroc < once.high and once.high - once.low > 0.15
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))
