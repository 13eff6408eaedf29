"""Summarise one site: its verdicts, its usual protocol, and its distance from other sites."""

from collections.abc import Mapping, Sequence
from operator import countOf
from typing import Any, NamedTuple

from qa_node.cohort import protocol
from qa_node.cohort.shift import MIN_STUDIES, FeatureSpace
from qa_node.cohort.store import StudyRecord
from qa_node.results import Verdict
from qa_node.runtime.groups import grouped
from qa_node.taxonomy import Note

_MAX_PERIODS = 16


class SiteSummary(NamedTuple):
    """`json` is the site's entry in results.json. `notes` has a study id and a note for each protocol deviation."""

    json: dict[str, Any]
    notes: list[tuple[str, Note]]


def summarise_site(name: str, records: Sequence[StudyRecord], space: FeatureSpace) -> SiteSummary:
    """Summarises the site whose studies are `records`. `space` holds the studies of all sites."""
    studies = {record.id: record for record in sorted(records, key=lambda record: record.details.date)}
    period_of = _periods({study: record.details.date for study, record in studies.items()})

    usual_values, deviations, notes = {}, [], []
    for usual, others in protocol.settings_of({study: record.details.protocol for study, record in studies.items()}):
        usual_values[usual.parameter] = usual.value
        for other in others:
            periods = [period_of[study] for study in other.studies if study in period_of]
            deviation = {"parameter": other.parameter, "value": other.value, "usual": usual.value}
            extent = {"first": min(periods, default=None), "last": max(periods, default=None)}
            deviations.append(deviation | {"studies": len(other.studies)} | extent)
            notes += [(study, _deviation_note(studies[study], usual.parameter, usual.value)) for study in other.studies]

    verdicts = {record.id: record.assessment.verdict for record in records}
    entry = {
        "site": name,
        "studies": len(studies),
        **{verdict.value: countOf(verdicts.values(), verdict) for verdict in Verdict},
        "external_auroc": space.separation(space.normal_outside(studies), space.normal_among(studies)),
        "protocol": usual_values,
        "deviations": deviations,
        "periods": [
            {"period": period, "studies": len(own), "pass": sum(verdicts[study] is Verdict.PASS for study in own)}
            for period, own in sorted(grouped(period_of, period_of.__getitem__).items())
        ],
    }
    return SiteSummary(entry, notes)


def _deviation_note(record: StudyRecord, name: str, usual: float | str) -> Note:
    parameter = protocol.PARAMETERS[name]
    value = parameter.text(record.details.protocol[name])
    message = f"{parameter.label}: {value}, where this site's usual is {parameter.text(usual)}."
    return Note("protocol_deviation", message)


def _periods(dates: Mapping[str, str]) -> dict[str, str]:
    """Returns the month of each study with a date (YYYYMMDD), as a name that sorts in time order.

    If there are too many months, or too few studies in each, it returns quarters or years instead.
    """
    months = {study: (date[:4], int(date[4:6])) for study, date in dates.items() if len(date) == 8}
    months = {study: (year, month) for study, (year, month) in months.items() if 1 <= month <= 12}
    by_month = {study: f"{year}-{month:02d}" for study, (year, month) in months.items()}
    by_quarter = {study: f"{year} Q{(month + 2) // 3}" for study, (year, month) in months.items()}
    most = min(_MAX_PERIODS, max(len(months) / MIN_STUDIES, 2))
    for periods in (by_month, by_quarter):
        if len(set(periods.values())) <= most:
            return periods
    return {study: year for study, (year, _) in months.items()}
