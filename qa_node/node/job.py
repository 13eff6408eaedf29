"""What the worker does with one study: decide whether to assess it, and hand its report and routing over."""

import logging
from contextlib import closing
from functools import partial

from qa_node.cohort.store import AuditStore
from qa_node.node.alerts import queue_alerts
from qa_node.node.assessing import AssessedStudy, LoadedModels
from qa_node.node.folder import DataFolder
from qa_node.node.gate import CONFLICT, Gate
from qa_node.node.identity import accession_of
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import Origin, Priority
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.reporting import write_next_report
from qa_node.node.runs import faults_of
from qa_node.node.spooled_study import ReceivedStudy, dicom_study, has_conflict
from qa_node.node.study_run import StudyRun
from qa_node.reports.sr import can_report
from qa_node.runtime.database import DamagedDatabaseError
from qa_node.runtime.files import replace_file

log = logging.getLogger(__name__)

_NOT_SENT = "it was found after the ledger was lost, so nothing is sent; `qa-node retry` reports and routes it"
_WAITS_AFTER = {"transfer_aborted": "its sender aborted the transfer", "images_refused": "objects of it were refused"}


class StudyJob:
    """The work on one study. It may be read and assessed while it arrives; `complete` then reuses what still holds.

    A fault of the machine or of the code raises an error. The caller then has the study tried again.
    """

    def __init__(self, run: StudyRun, ledger: Ledger, models: LoadedModels) -> None:
        self.run, self._ledger, self._models, self._settings = run, ledger, models, models.settings
        self._folder = DataFolder(self._settings.data_folder())
        self.received: ReceivedStudy | None = None
        self._assessed: AssessedStudy | None = None

    def read(self, row: StudyRow, *, verify_all: bool = False) -> ReceivedStudy:
        """Reads the headers of the objects that are new to this job."""
        objects = self._ledger.intake.objects(row.id)
        self.received = ReceivedStudy(row, objects, self._settings, self.received, verify_all=verify_all)
        return self.received

    def has_assessed(self, received: ReceivedStudy) -> bool:
        """Returns whether `assess` would have nothing to do."""
        return self._assessed is not None and self._assessed.covers(received)

    def assess(self, received: ReceivedStudy) -> AssessedStudy:
        """Returns the verdict on `received`. It changes nothing in the ledger."""
        if self._assessed is None or not self._assessed.covers(received):
            assessed = AssessedStudy(received, self._models, self.run)
            if self._folder.spool_bytes(received.row.id) < received.spool_bytes:  # the scan must not get the blame
                raise OSError("the spool was deleted or cut short during the assessment")
            self._assessed = assessed
        return self._assessed

    def complete(self, claim: StudyRow) -> None:
        """Does all that is left for a study that the worker has claimed, and gives it its next state."""
        received = self.read(claim, verify_all=True)
        if received.purged and not received.lost and self._replaces_purged_study(received):
            self._ledger.intake.forget_purged(claim.id)
            received = self.read(claim)
        if outcome := self._without_assessment(received):
            state, reason = outcome
            if self._ledger.studies.settle(claim, state, reason) and reason:
                level = logging.ERROR if state == "failed" else logging.INFO
                log.log(level, "study %s is %s: %s", claim.id, state, reason)
            return
        if claim.is_released or self._settings.shadow:  # this stands only if the assessment fails
            self._decide_unassessed(received)
        assessed = self.assess(received)
        if self.run.step("write and queue the report", partial(self._hand_over, received, assessed)):
            self.run.assessment = assessment = assessed.check.assessment
            log.info("study %s: %s", claim.id, " ".join([assessment.verdict, *assessment.codes]))
            self.run.step("store the pictures", partial(self._store, received, assessed))

    def _without_assessment(self, received: ReceivedStudy) -> tuple[str, str | None] | None:
        """Returns the study's next state and the reason for it, or None if the study is to be assessed now."""
        claim = received.row
        if received.lost:
            return "failed", f"{received.lost} of its objects are damaged on disk or gone; send the whole study again"
        if not can_report(dicom_study(received.planned)):
            return "failed", "none of its objects can be read"
        if received.purged and self._is_corrected(received):
            return "held", "a part of it came again under another identity; send it whole"
        if received.purged:
            return "done", "objects came after its images were purged; to assess them, send it whole"
        if claim.assessed_objects == received.content_hash:
            if claim.is_released:
                self._decide_unassessed(received)
            self._ledger.routings.keep_decisions(claim)
            return _end_state(received)
        has_waited = self._ledger.clock() >= claim.last_received + self._settings.pair_wait_seconds
        reason = None if claim.forced or has_waited else reason_to_wait(received)
        return ("waiting", reason) if reason else None

    def _is_corrected(self, received: ReceivedStudy) -> bool:
        """Returns whether the study has images, and they name another patient than its last report does."""
        reports = self._ledger.reports.of(received.row.id)
        has_images = any(instance.frames for instance in dicom_study(received.planned).instances)
        return has_images and bool(reports) and reports[-1].identity not in (None, received.patient)

    def _replaces_purged_study(self, received: ReceivedStudy) -> bool:
        """Returns whether a study that retention had deleted has come again whole, corrected and under new UIDs."""
        purged_uids = {stored.sop_uid for stored in received.objects if stored.offset is None}
        return self._is_corrected(received) and len(dicom_study(received.planned).instances) >= len(purged_uids)

    def _decide_unassessed(self, received: ReceivedStudy) -> None:
        """Decides without a new assessment. A release has named all faults that are known."""
        claim, gate = received.row, Gate(received, received.planned, self._ledger, self._settings.shadow)
        with self._ledger.transaction(durable=True):
            for route in self._settings.route:
                faults = [] if claim.is_released else gate.circumstances(route, fingerprint=None)
                self._ledger.routings.decide(claim, gate.decide(route, faults))

    def _hand_over(self, received: ReceivedStudy, assessed: AssessedStudy) -> bool:
        """Enters the report, the routing and the alerts in one transaction. Returns False if more has arrived."""
        claim, check, ledger = received.row, assessed.check, self._ledger
        report = write_next_report(claim, assessed, ledger.reports.of(claim.id), self._settings)
        gate, decisions = Gate(received, check, ledger, self._settings.shadow), []
        all_faults = faults_of(check.assessment.findings, check)
        for route in self._settings.route:
            findings = [*check.assessment.findings, *assessed.route_findings.get(route.label, ())]
            faults = faults_of(findings, check) + gate.circumstances(route, assessed.fingerprint)
            decisions.append(gate.decide(route, faults))
            all_faults += faults
        with ledger.transaction(durable=True):
            if not ledger.studies.conclude(claim, all_faults):
                for path in report.files(self._folder) if report else ():
                    path.unlink(missing_ok=True)
                return False
            if report:
                ledger.reports.add(report)
            if has_conflict(check):
                ledger.routings.hold_all(claim.id, CONFLICT)
            for decision in decisions:
                ledger.routings.decide(claim, decision)
            queue_alerts(claim, assessed, check.assessment.findings, self._settings, ledger)
        return True

    def _store(self, received: ReceivedStudy, assessed: AssessedStudy) -> None:
        """Stores what `qa-node report` needs, since that may run after the images have been deleted."""
        claim, result, studies = received.row, assessed.result, self._ledger.studies
        if result.picture:
            replace_file(self._folder.picture(claim.id), result.picture, private=True)
        try:
            with closing(AuditStore(self._folder.root)) as store:
                store.keep(result)
        except DamagedDatabaseError as error:  # no report or route depends on it
            log.error("%s", error)
        with self._ledger.transaction():
            if studies.settle(claim, *_end_state(received)):
                accession = accession_of(received.header)
                studies.keep_assessed(
                    claim.id, received.content_hash, assessed.fingerprint, received.scanner, accession
                )


def reason_to_wait(received: ReceivedStudy) -> str | None:
    """Returns why more of the study is expected, or None if it seems to be whole."""
    row, plan = received.row, received.planned.plan
    if has_conflict(received.planned):
        return None
    if plan.lacks_pair:
        return "it has no DCE pair yet"
    if plan.is_incomplete:
        return "its dynamic run is not complete yet"
    return next(map(_WAITS_AFTER.get, row.gaps), None) if row.priority >= Priority.MAYBE_BREAST_MR else None


def _end_state(received: ReceivedStudy) -> tuple[str, str | None]:
    if has_conflict(received.planned):
        return "held", None
    return "done", _NOT_SENT if received.row.origin == Origin.RECOVERED else None
