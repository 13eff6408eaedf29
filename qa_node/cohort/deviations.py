"""Each protocol deviation as the page tells it: its own studies, from what to what, and since when."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qa_node.cohort.audit import Entry
from qa_node.cohort.protocol import settings_of
from qa_node.pipeline.protocol import Value

# One setting has replaced another if it is the later one in at least this share of all pairs of their studies.
_MIN_SHARE_IN_ORDER = 0.95
_MIN_STUDIES_OF_A_CHANGE = 2  # a single study is an exception


class Deviation(NamedTuple):
    """The studies of a site whose `parameter` is about `value`, where most have `usual`. Months are as "2024-05"."""

    key: str  # names it in the page's address
    site: str
    parameter: str
    value: Value
    usual: Value
    studies: list[str]
    first: str | None  # the months of its first and last study
    last: str | None
    order: str | None  # "earlier" or "later", if its studies came before or after those with the usual value
    since: str | None  # with an `order`: the month in which the newer setting began


def deviations_of(entries: Sequence[Entry]) -> Iterator[Deviation]:
    """The same deviations as in `sites` of results.json."""
    by_site: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.details.date):
        by_site[entry.site].append(entry)
    dates = {entry.assessment.id: entry.details.date for entry in entries if len(entry.details.date) == 8}
    for site, site_entries in by_site.items():
        for usual, others in settings_of({entry.assessment.id: entry.details.protocol for entry in site_entries}):
            usual_dates = sorted(dates[study] for study in usual.studies if study in dates)
            for other in others:
                own_dates = sorted(dates[study] for study in other.studies if study in dates)
                first, last = (_month(own_dates[0]), _month(own_dates[-1])) if own_dates else (None, None)
                order, since = _change(own_dates, usual_dates)
                key = f"{other.parameter}-{min(other.studies)}"
                yield Deviation(
                    key, site, other.parameter, other.value, usual.value, other.studies, first, last, order, since
                )


def _change(deviating: Sequence[str], usual: Sequence[str]) -> tuple[str | None, str | None]:
    """`order` and `since` of a Deviation, from the sorted dates of its studies and of the usual ones."""
    if min(len(deviating), len(usual)) >= _MIN_STUDIES_OF_A_CHANGE:
        enough = _MIN_SHARE_IN_ORDER * len(deviating) * len(usual)
        if sum(bisect_left(usual, date) for date in deviating) >= enough:
            return "later", _month(deviating[0])
        if sum(len(usual) - bisect_right(usual, date) for date in deviating) >= enough:
            return "earlier", _month(usual[0])
    return None, None


def _month(date: str) -> str:
    return f"{date[:4]}-{date[4:6]}"
