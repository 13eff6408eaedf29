"""Look for lasting shifts at the node's scanners, for /metrics and for an alert."""

import json
from collections.abc import Sequence
from contextlib import closing
from datetime import date

from qa_node.cohort.store import AuditStore
from qa_node.cohort.trends import Point, Scanner, Trend, scanner_of, timelines, trends_of
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.alerts import NO_STUDY, Alert
from qa_node.node.ledger.intake import Origin
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.notifier import target_of
from qa_node.runtime.failures import log_failure
from qa_node.settings import Settings

# One fault of a scanner shifts several measurements, and they are found one after the other. So shifts that begin
# within this time of one that has been told raise no further alert.
_ONE_FAULT_DAYS = 60


class TrendWatch:
    """Keeps the ledger's facts "trends" and "told_trends" up to date. Both are JSON lists of Trend objects."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self._points: dict[str, tuple[Scanner, Point]] = {}  # by study id
        self._timelines: dict[Scanner, list[Point]] = {}
        self._trends: dict[Scanner, list[Trend]] = {}
        self._live: set[str] = set()  # the studies since the last update that may raise an alert
        self._is_due = True

    def note(self, study: StudyRow) -> None:
        """Call it after the work on a study."""
        self._points.pop(study.id, None)
        self._is_due = True
        if study.origin == Origin.LIVE:
            self._live.add(study.id)

    def update(self) -> None:
        """Does nothing unless a study has been noted. An error is logged, since no report or route depends on this."""
        if not self._is_due:
            return
        self._is_due = False
        try:
            self._find_trends()
            self._publish()
        except Exception as error:
            log_failure("the search for trends", error)

    def _find_trends(self) -> None:
        finished = self._ledger.studies.finished()
        self._points = {study: point for study, point in self._points.items() if study in finished}
        with closing(AuditStore(self._settings.data_folder())) as store:
            for study in finished.keys() - self._points.keys():
                if record := store.record(study):
                    sender, scanner = finished[study]
                    site = self._settings.site_of(sender, scanner).label or scanner or sender
                    self._points[study] = scanner_of(record, site), Point.of(record)
        earlier, current = self._timelines, timelines(self._points.values())
        self._trends = {
            scanner: self._trends[scanner] if points == earlier.get(scanner) else list(trends_of(scanner, points))
            for scanner, points in current.items()
        }
        self._timelines = current

    def _publish(self) -> None:
        settings, ledger = self._settings, self._ledger
        lasting = [trend for trends in self._trends.values() for trend in trends if trend.is_current and trend.is_worse]
        told = [Trend(**each) for each in json.loads(ledger.recall("told_trends") or "[]")]
        live = {self._points[study][0] for study in self._live if study in self._points}
        with ledger.transaction():
            for scanner in live if settings.notify and not settings.shadow else ():
                own = [trend for trend in lasting if trend.place == scanner]
                if new := [trend for trend in own if not any(self._has_one_cause(trend, each) for each in told)]:
                    ledger.alerts.add([_alert(scanner, new)], [target_of(url) for url in settings.notify])
                    told += new
            for name, trends in (("trends", lasting), ("told_trends", told)):
                ledger.remember(name, json.dumps([trend._asdict() for trend in trends]))
        self._live.clear()

    def _has_one_cause(self, trend: Trend, told: Trend) -> bool:
        """Whether `trend` began near one that has been `told`, and before that one was undone."""
        days = abs(date.fromisoformat(trend.since) - date.fromisoformat(told.since)).days
        was_undone = any(
            (each.measurement, each.side) == (told.measurement, told.side) and told.since < each.since <= trend.since
            for each in self._trends[trend.place]
            if not each.is_worse
        )
        return trend.place == told.place and days <= _ONE_FAULT_DAYS and not was_undone


def _alert(scanner: Scanner, trends: Sequence[Trend]) -> Alert:
    lines = [
        f"Scanner: {scanner}",
        *(f"Trend: {trend.text()}." for trend in trends),
        "What to do: Ask the physicist to test the scanner and the coil. `qa-node report` has the charts.",
        "This is technical QA, and not diagnostic.",
    ]
    return Alert(NO_STUDY, "trend", f"Breast MRI on {scanner}: a lasting shift", "\n".join(lines))
