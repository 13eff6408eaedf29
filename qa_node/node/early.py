"""Assess a study before it is complete: for an early alert, and so that its report is ready when the wait ends.

The report and the routing wait for the complete study. They use this assessment only if nothing has come since.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from qa_node.node.alerts import queue_alerts
from qa_node.node.job import StudyJob, reason_to_wait
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.spooled_study import ReceivedStudy
from qa_node.quality.requirements import NEED_WHOLE_STUDY
from qa_node.runtime.failures import log_failure
from qa_node.settings import Settings

log = logging.getLogger(__name__)

# Slices may arrive in any order, so that half of each phase can look like a whole pair. A pair that has not changed
# for this long, nor while it was assessed, is taken as whole.
SETTLE_SECONDS = 1.5
# After this share of `idle_seconds`, a quiet study is probably complete. An earlier start would often be in vain.
_QUIET_SHARE = 0.25
_LOOK_SECONDS = 0.1


@dataclass
class _Arriving:
    """One arriving study. `pair` holds the UIDs of its first two phases, once those are whole."""

    job: StudyJob
    pair: frozenset[str] = frozenset()
    pair_since: float = 0
    told_pair: frozenset[str] = frozenset()  # the last one that was assessed for an alert


class EarlyAssessor:
    """Follows the live studies that are arriving. It keeps the job of each until the worker takes that."""

    def __init__(self, settings: Settings, ledger: Ledger, new_job: Callable[[StudyRow], StudyJob]) -> None:
        self._settings, self._ledger, self._new_job = settings, ledger, new_job
        self._wants_alerts = bool(settings.notify) and not settings.shadow
        self._arriving: dict[str, _Arriving] = {}
        self._next_look = 0.0

    def take_job(self, claim: StudyRow) -> StudyJob:
        """Returns the job for a claimed study: the one that has begun with it, or else a new one."""
        arriving = self._arriving.pop(claim.id, None)
        return arriving.job if arriving and not arriving.job.run.failure else self._new_job(claim)

    def keep_only(self, rows: list[StudyRow]) -> None:
        """Ends the jobs of all other studies."""
        for study_id in self._arriving.keys() - {row.id for row in rows}:
            self._arriving.pop(study_id).job.run.end()

    def assess_due(self) -> None:
        """Assesses each study whose pair has just become whole, if alerts are wanted, and each that has gone quiet."""
        if self._ledger.clock() < self._next_look:
            return
        rows, idle = self._ledger.studies.unfinished(for_worker=True), self._settings.idle_seconds
        self.keep_only(rows)
        has_time = not any(row.state == "queued" for row in rows)
        for row in rows:
            if row.id not in self._arriving:
                self._arriving[row.id] = _Arriving(self._new_job(row))
            arriving, quiet_seconds = self._arriving[row.id], self._ledger.clock() - row.last_received
            is_quiet = has_time and max(_QUIET_SHARE * idle, _LOOK_SECONDS) <= quiet_seconds < idle
            # Reading the headers slows a fast transfer by an eighth. So it waits too, unless an alert may be due.
            if row.state == "queued" or arriving.job.run.failure or not (is_quiet or self._wants_alerts):
                continue
            try:
                self._work_on(row, arriving, is_quiet)
            except Exception as error:  # the complete study gets its own attempts
                log_failure(f"study {row.id}: early assessment", error)
                arriving.job.run.failure = type(error).__name__
                arriving.job.run.end()
        self._next_look = self._ledger.clock() + _LOOK_SECONDS

    def _work_on(self, row: StudyRow, arriving: _Arriving, is_quiet: bool) -> None:
        job, received = arriving.job, self._read(row, arriving)
        has_settled = self._ledger.clock() >= arriving.pair_since + SETTLE_SECONDS
        may_alert = self._wants_alerts and has_settled and arriving.pair not in (frozenset(), arriving.told_pair)
        is_whole = not (received.lost or received.purged or reason_to_wait(received))
        is_new = not job.has_assessed(received)
        if not (may_alert or (is_quiet and is_whole and is_new)):
            return
        with self._ledger.early_work(row.id):
            pair, assessed = arriving.pair, job.assess(received)
        self._read(self._ledger.studies.get(row.id) or row, arriving)
        if may_alert and arriving.pair == pair:
            arriving.told_pair, check = pair, assessed.check
            findings = [each for each in check.assessment.findings if each.measurement not in NEED_WHOLE_STUDY]
            log.info("study %s: so far it shows %s", row.id, " ".join(each.code for each in findings) or "no fault")
            if findings and not check.problem:
                with self._ledger.transaction():
                    queue_alerts(row, assessed, findings, self._settings, self._ledger, is_early=True)
        if is_new:
            with self._ledger.early_work(row.id):
                job.run.step("draw the pictures", lambda: assessed.result)

    def _read(self, row: StudyRow, arriving: _Arriving) -> ReceivedStudy:
        """Returns what the study has now, and notes when its pair has changed."""
        received = arriving.job.received
        if received and (received.row.revision, received.row.gaps) == (row.revision, row.gaps):
            return received
        with self._ledger.early_work(row.id):
            received = arriving.job.read(row)
            plan = received.planned.plan
        is_whole = plan.pair_is_whole and not (received.lost or received.purged)
        pair = frozenset(frame.source.name for phase in plan.used for frame in phase.frames if is_whole)
        if pair != arriving.pair:
            arriving.pair, arriving.pair_since = pair, self._ledger.clock()
        return received
