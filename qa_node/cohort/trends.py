"""Follow the measurements of each scanner and coil over time: their lasting shifts, and their medians by month."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from statistics import median
from typing import Any, NamedTuple

from qa_node.cohort.control_chart import MIN_REFERENCE, Shift, lasting_shifts
from qa_node.cohort.store import StudyRecord
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.profile import default_profile
from qa_node.results import Verdict
from qa_node.runtime.groups import grouped
from qa_node.taxonomy import Side

MIN_GROUP = 5  # studies. A figure about fewer would tell too much of one patient.
# What a scanner, its coil or its injector can change. The other measurements describe the patient or the files.
_OF_A_BREAST = (
    *("side_signal_ratio", "snr", "breast_to_muscle_ratio", "signal_loss_percent", "unsuppressed_fat_percent"),
    *("fat_change_percent", "motion_mm", "blur_mm", "wrap_percent", "intensity_scale_ratio", "anomaly_score"),
)
_OF_THE_SCAN = ("ghost_ratio", "stripe_strength_percent", "blood_enhancement_percent")
CHARTED = (*_OF_A_BREAST, *_OF_THE_SCAN)
_MIN_SIZE_SHARE = 0.1  # of the way from a measurement's typical value to its shipped major limit

Chart = tuple[str, Side | None]  # a measurement, and the breast. There is no side for the whole scan.


class Scanner(NamedTuple):
    """One scanner with one coil. `scanner` and `coil` are empty if the headers do not name them."""

    site: str
    scanner: str
    coil: str

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(filter(None, (self.site, self.scanner, self.coil and f"coil {self.coil}"))))


class Point(NamedTuple):
    """What the charts need of one study. `date` is in ISO 8601, and `order` sorts the studies of one day.

    `method` differs between studies that other code or other parameters have measured.
    """

    date: str
    order: tuple[str, str]
    is_flagged: bool
    values: Mapping[Chart, float]
    method: str

    @classmethod
    def of(cls, record: StudyRecord) -> "Point":
        values = {
            (name, breast.side if name in _OF_A_BREAST else None): value
            for breast in record.assessment.breasts
            for name in CHARTED
            if (value := breast.measurements.get(name)) is not None
        }
        details, is_flagged = record.details, record.assessment.verdict is Verdict.FLAG
        return cls(details.iso_date, (details.time, record.id), is_flagged, values, details.method)


class Trend(NamedTuple):
    """A lasting shift, as in results.json. `since` is the date of its first study. `before` and `after` are medians.

    It `is_current` if no later shift of this measurement has followed, and the newest studies still show it.
    """

    site: str
    scanner: str
    coil: str
    measurement: str
    side: Side | None
    since: str
    before: float
    after: float
    is_current: bool

    @property
    def place(self) -> Scanner:
        return Scanner(self.site, self.scanner, self.coil)

    @property
    def is_worse(self) -> bool:
        return (self.after > self.before) == MEASUREMENTS[self.measurement].higher_is_worse

    def text(self) -> str:
        """Says what has shifted. It gives the month and not the day, so that it may be shared."""
        measurement, side = MEASUREMENTS[self.measurement], f" ({self.side} breast)" if self.side else ""
        change = f"{'rose' if self.after > self.before else 'fell'} from {measurement.text(self.before)}"
        return f"{measurement.title}{side} {change} to {measurement.text(self.after)}, starting in {self.since[:7]}"


def scanner_of(record: StudyRecord, site: str) -> Scanner:
    """Returns the scanner and the coil with which a study of this site was made."""
    return Scanner(site, record.details.scanner, record.details.coil)


def timelines(points: Iterable[tuple[Scanner, Point]]) -> dict[Scanner, list[Point]]:
    """Returns the studies of each scanner, oldest first. Those without a date are left out."""
    dated = sorted((pair for pair in points if pair[1].date), key=lambda pair: (pair[0], pair[1].date, pair[1].order))
    return {scanner: [point for _, point in own] for scanner, own in groupby(dated, lambda pair: pair[0])}


def _charts(points: Sequence[Point]) -> Iterator[tuple[Chart, list[Point]]]:
    """Yields each chart that has any value, with the studies that have one."""
    charts = {chart for point in points for chart in point.values}
    for chart in sorted(charts, key=lambda chart: (CHARTED.index(chart[0]), chart[1] or "")):
        yield chart, [point for point in points if chart in point.values]


def min_size(measurement: str) -> float:
    """Returns the smallest shift of a measurement that is reported, in its unit."""
    limit = default_profile().limits[measurement]
    assert limit.major is not None
    return _MIN_SIZE_SHARE * abs(limit.major - limit.typical)


def trends_of(scanner: Scanner, points: Sequence[Point]) -> Iterator[Trend]:
    """Yields the lasting shifts in one scanner's timeline."""
    for (name, side), measured in _charts(points):
        shifts = sorted(_shifts_by_method(measured, (name, side)), key=lambda pair: (pair[0].date, pair[0].order))
        newest = median(point.values[name, side] for point in measured[-MIN_REFERENCE:])
        for first, shift in shifts:
            if name == "side_signal_ratio" and shift.before * shift.after > 1:
                continue  # the two sides' ratios are reciprocal, so only the weaker side is reported
            before, after = _rounded(shift.before), _rounded(shift.after)
            # No chart sees a repair that was made at about the time of a change of the method.
            lasts = first.method == measured[-1].method or abs(newest - shift.after) < abs(newest - shift.before)
            yield Trend(*scanner, name, side, first.date, before, after, shift is shifts[-1][1] and lasts)


def _shifts_by_method(points: Sequence[Point], chart: Chart) -> Iterator[tuple[Point, Shift]]:
    """Yields each shift with its first study. Each method is charted apart, so that an upgrade is no shift."""
    for alike in grouped(points, lambda point: point.method).values():
        for shift in lasting_shifts([point.values[chart] for point in alike], min_size(chart[0])):
            yield alike[shift.start], shift


def by_month(points: Sequence[Point]) -> list[dict[str, Any]]:
    """Returns the counts and the medians of each month of a timeline. Months with few studies are joined."""
    groups: list[list[Point]] = []
    for _, month in groupby(points, key=lambda point: point.date[:7]):
        if not groups or len(groups[-1]) >= MIN_GROUP:
            groups.append([])
        groups[-1] += month
    if len(groups) > 1 and len(groups[-1]) < MIN_GROUP:
        groups[-2:] = [groups[-2] + groups[-1]]
    return [_month(group) for group in groups if len(group) >= MIN_GROUP]


def _month(points: Sequence[Point]) -> dict[str, Any]:
    medians: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for (name, side), measured in _charts(points):
        if len(measured) >= MIN_GROUP:
            medians[name][side or "scan"] = _rounded(median(point.values[name, side] for point in measured))
    return {
        "first": points[0].date[:7],
        "last": points[-1].date[:7],
        "studies": len(points),
        "flag": sum(point.is_flagged for point in points),
        "medians": dict(medians),
    }


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
