"""Each protocol deviation as the page tells it: its own studies, from what to what, and since when."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from qa_node.cohort.audit import AuditEntry
from qa_node.cohort.protocol import PARAMETERS, Setting, settings_of
from qa_node.runtime.groups import grouped

# One setting has replaced another if it is the later one in at least this share of all pairs of their studies.
_MIN_SHARE_IN_ORDER = 0.95
_MIN_STUDIES_OF_A_CHANGE = 2  # a single study is an exception


class Deviation(NamedTuple):
    """The studies of a site that have another setting of one parameter than most. `text` gives no day, only months."""

    key: str  # names it in the page's address
    site: str
    text: str
    studies: list[str]


def deviations_of(entries: Sequence[AuditEntry]) -> Iterator[Deviation]:
    """The same deviations as in `sites` of results.json."""
    by_site = grouped(sorted(entries, key=lambda entry: entry.details.date), lambda entry: entry.site)
    dates = {entry.assessment.id: entry.details.date for entry in entries if len(entry.details.date) == 8}
    for site, site_entries in by_site.items():
        for usual, others in settings_of({entry.assessment.id: entry.details.protocol for entry in site_entries}):
            for own in others:
                text = _in_words(own, usual, [each for each in (usual, *others) if each is not own], dates)
                yield Deviation(f"{own.parameter}-{min(own.studies)}", site, text, own.studies)


def _in_words(own: Setting, usual: Setting, others: Sequence[Setting], dates: Mapping[str, str]) -> str:
    """A setting that came after the usual one is compared with the one before it; an earlier one, with the next."""

    def dates_of(setting: Setting) -> list[str]:
        return sorted(dates[study] for study in setting.studies if study in dates)

    parameter = PARAMETERS[own.parameter]
    label, value, own_dates, usual_dates = parameter.label, parameter.text(own.value), dates_of(own), dates_of(usual)
    lasting = [each for each in others if len(each.studies) >= _MIN_STUDIES_OF_A_CHANGE]
    timeline = sorted((date, parameter.text(each.value)) for each in lasting for date in dates_of(each))
    if _follows(own_dates, usual_dates):
        before = timeline[max(bisect_left(timeline, (own_dates[0],)) - 1, 0)][1]
        return f"{label} changed from {before} to {value} in {_month(own_dates[0])}"
    if _follows(usual_dates, own_dates):
        date, after = next((each for each in timeline if each[0] > own_dates[-1]), timeline[-1])
        return f"{label} was {value} until it changed to {after} in {_month(date)}"
    months = " to ".join(dict.fromkeys(map(_month, own_dates[:1] + own_dates[-1:])))
    return f"{label} {value}{f' in {months}' if months else ''}, usually {parameter.text(usual.value)}"


def _follows(later: Sequence[str], earlier: Sequence[str]) -> bool:
    """Whether one setting has replaced another, by the sorted dates of their studies."""
    in_order = sum(bisect_left(earlier, date) for date in later)
    are_lasting = min(len(later), len(earlier)) >= _MIN_STUDIES_OF_A_CHANGE
    return are_lasting and in_order >= _MIN_SHARE_IN_ORDER * len(later) * len(earlier)


def _month(date: str) -> str:
    return f"{date[:4]}-{date[4:6]}"
