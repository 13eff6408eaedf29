"""What the worker does with one claimed study. Nothing here needs Prefect."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property

from qa_node.cohort.store import AuditStore
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.frames import Instance
from qa_node.imaging.headers import attributes_of
from qa_node.imaging.sources import ByteRange
from qa_node.node import identity, report_files, reporting
from qa_node.node.alerts import is_breast_mr, leading_header, queue_alerts
from qa_node.node.folder import DataFolder
from qa_node.node.gate import CONFLICT, Gate, findings_under, has_conflict
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import Origin, Priority, StoredObject
from qa_node.node.ledger.reports import Report
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.models import Models
from qa_node.node.runs import faults_of
from qa_node.node.spooled_study import dicom_study, instance_of, intact_records, newest_copies, study_of
from qa_node.pipeline.details import fingerprint
from qa_node.pipeline.result import CheckResult, result_of
from qa_node.pipeline.study import StudyCheck, assess, load_scans, plan_phases
from qa_node.reports.output import shown_settings
from qa_node.reports.sr import can_report
from qa_node.results import FORMAT, Assessment
from qa_node.runtime.database import DamagedDatabaseError
from qa_node.runtime.files import replace_file
from qa_node.runtime.identifiers import short_hash
from qa_node.runtime.spool import Record
from qa_node.settings import Settings
from qa_node.taxonomy import Code, Finding

log = logging.getLogger(__name__)

_NOT_SENT = "it was found after the ledger was lost, so nothing is sent; `qa-node retry` reports and routes it"


class Job:
    """The work on one claimed study. Call `is_due` first and then, if it returns True, each of `steps` in turn.

    A fault of the machine or of the code raises an error. The caller then has the study tried again.
    """

    def __init__(self, claim: StudyRow, settings: Settings, ledger: Ledger, models: Models) -> None:
        self.claim, self._settings, self._ledger, self._models = claim, settings, ledger, models
        self._folder = DataFolder(settings.data_folder())
        self._objects = ledger.intake.objects(claim.id)
        self._newest = newest_copies(self._objects)
        self._spool_bytes = self._folder.spool_bytes(claim.id)
        self._reports = ledger.reports.of(claim.id)
        self._latest = self._reports[-1] if self._reports else None
        self._new_report: Report | None = None
        self.assessment: Assessment | None = None

    def steps(self) -> dict[str, Callable[[], None]]:
        """Returns the steps in their order, under the names that Prefect shows."""
        return {
            "choose model": self._choose_model,
            "convert and subtract": self._subtract,
            "score": self._score,
            "report": self._report,
            "queue for sending": self._deliver,
        }

    def is_due(self, already_read: Mapping[StoredObject, Instance] | None = None) -> bool:
        """Reads the headers, and returns whether to assess the study now. If not, the ledger has its next state.

        `already_read` has headers that need not be read again. The checksum of every object is verified in any case.
        """
        intact = intact_records(self._folder.spool(self.claim.id), self._objects)
        if lost := sum(stored.offset is not None and stored not in intact for stored in self._newest):
            reason = f"{lost} of its objects are damaged on disk or gone; send the whole study again"
            return self._set_aside("failed", reason)
        self._planned = self._plan(intact, already_read or {})
        if not can_report(dicom_study(self._planned)):
            return self._set_aside("failed", "none of its objects can be read")
        self._header = leading_header(self._planned) or Attributes([])
        self._patient = identity.patient_hash(self._header)
        if any(stored.offset is None for stored in self._newest) and not self._replaces_purged_study():
            return False
        senders = {record.label.sop_uid: record.label.sender for record in intact.values()}
        patients = self._patients_of_changed_objects()
        self._gate = Gate(self.claim, senders, self._patient, patients, self._ledger, self._settings.shadow)
        is_released = self.claim.released_revision == self.claim.revision
        if self.claim.assessed_objects == self._hash_of_objects():
            if is_released:
                self._decide_unassessed(is_released)
            self._ledger.routings.keep_decisions(self.claim)
            return self._set_aside(*self._end_state())
        if reason_to_wait := self._reason_to_wait():
            return self._set_aside("waiting", reason_to_wait)
        if is_released or self._settings.shadow:  # this stands only if the assessment fails
            self._decide_unassessed(is_released)
        return True

    def _patients_of_changed_objects(self) -> dict[str, str]:
        """Returns the hash of the patient that the newest copy names, for each UID that has several copies."""
        copies, path = Counter(stored.sop_uid for stored in self._objects), self._folder.spool(self.claim.id)
        files = [
            ByteRange(path, stored.offset, stored.length, stored.sop_uid)
            for stored in self._newest
            if copies[stored.sop_uid] > 1 and stored.offset is not None
        ]
        return {file.name: identity.patient_hash(identity.stored_attributes(file)) for file in files}

    def _decide_unassessed(self, is_released: bool) -> None:
        """Decides without a new assessment. A release has named all faults that are known."""
        with self._ledger.transaction(durable=True):
            for route in self._settings.route:
                faults = [] if is_released else self._gate.faults(route, self._planned, (), None)
                self._ledger.routings.decide(self.claim, self._gate.decide(route, self._planned, faults))

    def _set_aside(self, state: str, reason: str | None) -> bool:
        """Ends the job with this state. Returns False, which is the answer of `is_due`."""
        if self._ledger.studies.settle(self.claim, state, reason) and reason:
            level = logging.ERROR if state == "failed" else logging.INFO
            log.log(level, "study %s is %s: %s", self.claim.id, state, reason)
        return False

    def _plan(self, intact: dict[StoredObject, Record], already_read: Mapping[StoredObject, Instance]) -> StudyCheck:
        """Plans the newest copy of each object. An older copy counts only if it contradicts the newer one."""
        path, rules = self._folder.spool(self.claim.id), self._settings.rules
        instances = {stored: already_read.get(stored) or instance_of(path, record) for stored, record in intact.items()}
        newest = [instances[stored] for stored in self._newest if stored in instances]
        planned = plan_phases(study_of(self._folder, self.claim, newest), rules)
        if len(instances) > len(newest):
            current = set(self._newest)  # a name or a birth date may have been corrected
            older = [
                replace(each, patient_name="", birth_date="") for key, each in instances.items() if key not in current
            ]
            all_copies = plan_phases(study_of(self._folder, self.claim, [*older, *newest]), rules)
            if has_conflict(all_copies):
                return all_copies
        if keyword := self._half_corrected_attribute(planned):
            message = f"The images of its dynamic run differ in {keyword}. Correct the study at its source."
            return replace(planned, problem=Finding(Code.CONFLICTING_IDENTITY, message))
        return planned

    def _half_corrected_attribute(self, planned: StudyCheck) -> str | None:
        """If the run's images have come more than once, returns a patient attribute in which they now differ.

        That is so if half of a correction has arrived, or if it came under new UIDs beside the old images.
        """
        used_series = {phase.stack.header.number for phase in planned.plan.used}
        images = [each for each in dicom_study(planned).instances if each.frames and each.series.number in used_series]
        has_surplus_copies = not {each.source for each in images} <= set(planned.plan.run_sources)
        if len(self._objects) == len(self._newest) and not has_surplus_copies:
            return None
        return identity.conflicting_attribute(attributes_of(each.source) for each in images)

    def _replaces_purged_study(self) -> bool:
        """Handles a study that lacks objects which retention has deleted. Returns whether it can be assessed.

        That is so only if it has come again whole, under new UIDs and with a corrected identity.
        """
        instances = dicom_study(self._planned).instances
        has_images = any(instance.frames for instance in instances)
        if not (has_images and self._latest and self._latest.identity not in (None, self._patient)):
            return self._set_aside("done", "objects came after its images were purged; to assess them, send it whole")
        if len(instances) < len({stored.sop_uid for stored in self._objects if stored.offset is None}):
            return self._set_aside("held", "a part of it came again under another identity; send it whole")
        self._ledger.intake.forget_purged(self.claim.id)
        self._newest = [stored for stored in self._newest if stored.offset is not None]
        return True

    def _hash_of_objects(self) -> str:
        return short_hash(str(sorted((stored.sop_uid, stored.checksum) for stored in self._newest)))

    def _reason_to_wait(self) -> str | None:
        claim, plan = self.claim, self._planned.plan
        has_waited = self._ledger.clock() >= claim.last_received + self._settings.pair_wait_seconds
        if claim.forced or has_waited or has_conflict(self._planned):
            return None
        if plan.lacks_pair:
            return "it has no DCE pair yet"
        if plan.is_incomplete:
            return "its dynamic run is not complete yet"
        if claim.aborted_at and claim.priority >= Priority.MAYBE_BREAST_MR:
            return "its sender aborted the transfer"
        return None

    def _end_state(self) -> tuple[str, str | None]:
        if has_conflict(self._planned):
            return "held", None
        return "done", _NOT_SENT if self.claim.origin == Origin.RECOVERED else None

    def _choose_model(self) -> None:
        self._scanner = identity.scanner_name(self._header)
        self._model = self._models.for_study(self.claim.sender, self._scanner)
        if self.claim.aborted_at:
            self._planned = replace(self._planned, notes=(*self._planned.notes, reporting.ABORTED))

    def _subtract(self) -> None:
        self._loaded = load_scans(self._planned)

    def _score(self) -> None:
        self._assessed = assess(self._loaded, self._model)
        if self._folder.spool_bytes(self.claim.id) < self._spool_bytes:  # the scan must not get the blame for that
            raise OSError("the spool was deleted or cut short during the assessment")
        self.assessment = self._assessed.assessment
        log.info("study %s: %s", self.claim.id, " ".join([self.assessment.verdict, *self.assessment.codes]))

    def _report(self) -> None:
        """Writes the report's files, if the study needs a new report."""
        settings, model = self._settings, self._model
        result = self._assessed.assessment.to_json() | {
            "format": FORMAT,
            "model": asdict(model.identity),
            "site": settings.site_of(self.claim.sender, self._scanner).label,
            "settings": shown_settings(settings, model),
        }
        to_send = self._goes_to_pacs()
        if reporting.needs_new_report(self._latest, result, self._patient, to_send=to_send):
            documents = reporting.build_documents(
                self._assessed,
                model.identity,
                self._reports,
                self._assets.picture if settings.secondary_capture else None,
                to_send=to_send,
                with_capture=settings.secondary_capture,
            )
            self._new_report = reporting.write_report(
                self._folder, documents, self._latest, result, self._patient, to_send=to_send
            )

    @cached_property
    def _assets(self) -> CheckResult:
        return result_of(self._assessed)

    def _keep_assets(self, assets: CheckResult) -> None:
        """Stores what `qa-node report` needs, since that may run after the images have been deleted."""
        if assets.picture:
            replace_file(self._folder.picture(self.claim.id), assets.picture, private=True)
        try:
            with closing(AuditStore(self._folder.root)) as store:
                store.keep(assets)
        except DamagedDatabaseError as error:  # no report or route depends on it
            log.error("%s", error)

    def _goes_to_pacs(self) -> bool:
        settings = self._settings
        if not settings.forward or has_conflict(self._assessed):
            return False
        is_wanted = self.claim.origin in (Origin.LIVE, Origin.PULLED_WITH_REPORTS)
        return is_wanted and (settings.forward_scope == "all" or is_breast_mr(self._assessed))

    def _deliver(self) -> None:
        """Hands all that is to be sent to the main process. Only then does it store the pictures, which takes time."""
        claim, studies, pixels = self.claim, self._ledger.studies, fingerprint(self._assessed)
        if not self._hand_over(pixels):  # more of the study has arrived meanwhile
            if self._new_report:
                for path in report_files.paths(self._folder, self._new_report):
                    path.unlink(missing_ok=True)
            return
        self._keep_assets(self._assets)
        with self._ledger.transaction():
            if studies.settle(claim, *self._end_state()):
                accession = identity.accession_of(self._header)
                studies.keep_assessed(claim.id, self._hash_of_objects(), pixels, self._scanner, accession)

    def _hand_over(self, pixels: str) -> bool:
        """Enters the report, the routing and the alerts in one transaction. Returns False if they are out of date."""
        claim, ledger, assessed = self.claim, self._ledger, self._assessed
        all_faults, decisions = faults_of(assessed.assessment.findings, assessed), []
        for route in self._settings.route:
            profile = self._models.route_profiles[route.profile] if route.profile else self._model.profile
            findings = findings_under(profile, self._loaded, assessed, self._model)
            faults = self._gate.faults(route, assessed, findings, pixels)
            decisions.append(self._gate.decide(route, assessed, faults))
            all_faults += faults
        with ledger.transaction(durable=True):
            if not ledger.studies.conclude(claim, all_faults):
                return False
            if self._new_report:
                ledger.reports.add(self._new_report)
            if has_conflict(assessed):
                ledger.routings.hold_all(claim.id, CONFLICT)
            for decision in decisions:
                ledger.routings.decide(claim, decision)
            queue_alerts(claim, assessed, assessed.assessment.findings, self._settings, ledger)
        return True
