"""Lasting shifts of a scanner's measurements. All measurements here are made up, with the spread of real patients."""

import json

import numpy as np
import pytest

from qa_node.cohort.control_chart import alarms, lasting_shifts
from qa_node.cohort.trends import Point, Scanner, by_month, min_size, trends_of
from tests.support.phantoms import rows_of
from tests.support.review import write_results
from tests.support.timelines import SIDE_RATIO_SPREAD, day, scanner_studies

SMALLEST = min_size("side_signal_ratio")


def points_of(left_signal, seed=0):
    return [Point.of(record) for _, record in scanner_studies(left_signal, seed=seed)]


def ratios(rng, levels):
    return (np.array(levels) * np.exp(SIDE_RATIO_SPREAD * rng.standard_normal(len(levels)))).tolist()


@pytest.mark.parametrize("earlier", [20, 200])
def test_a_fall_of_one_side_to_70_percent_is_found_within_ten_studies(earlier):
    rng = np.random.default_rng(earlier)
    found = [lasting_shifts(ratios(rng, [1] * earlier + [0.7] * 10), SMALLEST) for _ in range(300)]
    errors = [shifts[-1].start - earlier for shifts in found if shifts and shifts[-1].after < 0.85]
    assert len(errors) >= 0.98 * len(found) and np.median(np.abs(errors)) == 0


def test_a_stable_scanner_raises_under_one_alarm_in_a_thousand_studies():
    """Every alarm counts here, also one that later studies would take back. Each year starts a new chart."""
    years, count = 20, 0
    for seed in range(years):
        points = points_of([1] * 1000, seed)
        for chart in points[0].values:
            count += len(list(alarms([point.values[chart] for point in points], min_size(chart[0]))))
    assert count / years < 1


def test_a_slow_fall_is_one_shift_and_a_repair_is_another():
    levels = [*np.linspace(1, 0.7, 200), *[0.7] * 50, *[1] * 50]
    trends = trends_of(Scanner("Cork", "", ""), points_of(levels))
    fall, repair = (each for each in trends if each.measurement == "side_signal_ratio")
    assert (fall.side, fall.is_worse, fall.is_current, fall.after) == (
        "left",
        True,
        False,
        pytest.approx(0.72, abs=0.05),
    )
    assert (repair.side, repair.is_worse, repair.is_current) == ("left", False, True)
    assert str(day(247)) <= repair.since <= str(day(253))


def test_a_few_extreme_patients_and_a_tiny_change_are_no_shift():
    values = ratios(np.random.default_rng(0), [1] * 50 + [0.01] * 2 + [1] * 50)
    assert lasting_shifts(values, SMALLEST) == []
    assert lasting_shifts([1.0] * 50 + [0.99] * 50, SMALLEST) == []


def test_months_with_few_studies_are_joined():
    points = points_of([1] * 120)
    months = by_month([*points[:3], *points[31:40], *points[60:70], *points[118:]])
    assert [(each["first"], each["last"], each["studies"]) for each in months] == [
        ("2025-01", "2025-02", 12),
        ("2025-03", "2025-04", 12),
    ]
    assert by_month(points[:4]) == []


def test_results_name_the_coil_that_failed_and_only_private_files_have_dates(tmp_path):
    failing = scanner_studies([1] * 40 + [0.7] * 12)
    other_coil = scanner_studies([1] * 52, seed=1, first=100, coil="Breast 8")
    other_scanner = scanner_studies([0.7] * 52, seed=2, first=200, station="MR2")
    out = write_results(tmp_path / "out", [*other_coil, *reversed(failing), *other_scanner])
    (trend,) = json.loads((out / "results.json").read_text())["trends"]
    left = [record.assessment.breasts[0].measurements["side_signal_ratio"] for _, record in failing]
    assert trend == {
        **{"site": "Cork", "scanner": "Acme Tesla MR1", "coil": "Breast 16", "is_current": True},
        **{"measurement": "side_signal_ratio", "side": "left", "since": str(day(40))},
        **{"before": pytest.approx(np.median(left[:40]), 0.01), "after": pytest.approx(np.median(left[40:]), 0.01)},
    }
    row = rows_of(out / "results.csv")[0]
    assert (row["date"], row["scanner"], row["coil"]) == ("2025-01-01", "Acme Tesla MR1", "Breast 8")
    page = (out / "report.html").read_text()
    assert not any(str(day(n)) in page or f"{day(n):%Y%m%d}" in page for n in range(52))


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([1] * 60 + [0.7] * 60, []),
        ([1] * 90 + [0.7] * 30, [True]),
        ([1] * 30 + [0.7] * 90, [True]),
        ([1] * 30 + [0.7] * 30 + [1] * 60, [False]),
    ],
    ids=["only the method changed", "a fault after it", "a fault before it", "a repair at the same time"],
)
def test_a_new_way_of_measuring_is_no_shift_and_hides_no_other(levels, expected):
    studies = scanner_studies(levels, method="old")[:60] + scanner_studies(levels, method="new")[60:]
    trends = trends_of(Scanner("Cork", "", ""), [Point.of(record) for _, record in studies])
    assert [each.is_current for each in trends if each.measurement == "side_signal_ratio"] == expected
