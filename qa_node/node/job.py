"""What the worker does with one claimed study. The flow only wires these steps together."""

import logging
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from typing import Any

import pydicom

from qa_node.cohort.store import AuditStore, StudyRecord
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Claim, Ledger, Report
from qa_node.node.outbox import deliver_due
from qa_node.node.spooled_study import spooled_study
from qa_node.pipeline.scoring import Model
from qa_node.pipeline.study import AssessedStudy, LoadedStudy, PlannedStudy, assess, load_scans, plan_phases
from qa_node.reports.assets import report_assets
from qa_node.reports.capture import build_capture
from qa_node.reports.output import shown_settings
from qa_node.reports.sr import build_report, can_report, encoded
from qa_node.results import FORMAT, Assessment
from qa_node.runtime.files import replace_file
from qa_node.runtime.identifiers import short_hash
from qa_node.settings import Settings
from qa_node.taxonomy import Code

log = logging.getLogger(__name__)


class Job:
    """The steps for one claimed study. If `is_due`, call the other public methods in their order here."""

    def __init__(self, claim: Claim, settings: Settings, ledger: Ledger, model: Model) -> None:
        self.claim, self._settings, self._ledger, self._model = claim, settings, ledger, model
        self._folder, self._rows = DataFolder(settings.data_folder()), ledger.instances(claim)
        self._study = spooled_study(self._folder, claim, self._rows).read()
        self._loaded: LoadedStudy
        self._assessed: AssessedStudy
        self._latest = ledger.latest_report(claim.id)
        self.assessment: Assessment | None = None

    def is_due(self) -> bool:
        """Returns whether to assess the study now. If not, the ledger already has the study's next state."""
        claim, present = self.claim, {row["sop_uid"] for row in self._rows if row["offset"]}
        if any(row["sop_uid"] not in present for row in self._rows):
            self._ledger.settle(
                claim, "done", "objects came after its images were purged; to assess them, send it whole"
            )
            return False
        if claim.forced:
            return True
        if self._latest and self._latest.result["objects"] == self._objects():
            self._ledger.settle(claim, _end_state(self._latest.result))
            return False
        may_wait = self._ledger.clock() < claim.last_received + self._settings.pair_wait_seconds
        if may_wait and self._planned.plan and self._planned.plan.lacks_pair:
            self._ledger.settle(claim, "waiting", "it has no DCE pair yet")
            log.info("study %s: waiting for its DCE pair", claim.id)
            return False
        return True

    def _objects(self) -> str:
        """A fingerprint of all that has been received."""
        return short_hash(str(sorted((row["sop_uid"], row["checksum"]) for row in self._rows)))

    @cached_property
    def _planned(self) -> PlannedStudy:
        return plan_phases(self._study, self._settings.rules)

    def plan_phases(self) -> PlannedStudy:
        """Chooses the phases from the headers."""
        return self._planned

    def subtract(self) -> None:
        """Reads the phases and subtracts them."""
        self._loaded = load_scans(self._planned)

    def score(self) -> None:
        """Assesses the study."""
        self._assessed = assess(self._loaded, self._model)
        self.assessment = self._assessed.assessment
        log.info("study %s: %s", self.claim.id, " ".join([self.assessment.verdict, *self.assessment.codes]))

    def report(self) -> None:
        """Writes the report. A study that has one gets a new one only if its phases or its result changed."""
        assessment, latest, folder, study_id = self.assessment, self._latest, self._folder, self.claim.id
        assert assessment
        if not can_report(self._study):
            self._ledger.settle(self.claim, "failed", "none of its objects can be read")
            return
        about = {"format": FORMAT, "model": asdict(self._model.identity), "objects": self._objects()}
        result = assessment.to_json() | about | {"site": self._settings.site_of(self.claim.sender).label}
        result["settings"] = shown_settings(self._settings, self._model)
        self._keep_assets(assessment)
        if latest and _conclusions(latest.result) == _conclusions(result):
            self._ledger.settle(self.claim, _end_state(result))
            return
        version, plan = latest.version + 1 if latest else 1, self._assessed.plan
        previous = pydicom.dcmread(folder.report(study_id, latest.version)) if latest else None
        document = build_report(self._study, plan.used if plan else [], assessment, self._model.identity, previous)
        capture = build_capture(document, assessment) if self._settings.secondary_capture else None
        files = {folder.report(study_id, version): encoded(document)}
        if capture:
            files[folder.capture(study_id, version)] = encoded(capture)
        for path, content in files.items():
            replace_file(path, content, durable=True)
        uids = document.SOPInstanceUID, capture.SOPInstanceUID if capture else None
        if not self._ledger.add_report(
            self.claim, _end_state(result), Report(study_id, version, result), uids, forward=self._is_to_be_sent()
        ):
            for path in files:
                path.unlink()

    def _keep_assets(self, assessment: Assessment) -> None:
        """Stores what `qa-node report` needs, since that may run after the images have been deleted."""
        details, descriptors, picture, overlays = report_assets(self._assessed)
        if picture:
            self._folder.picture(assessment.id).write_bytes(picture)
        with closing(AuditStore(self._folder.root)) as store:
            store.keep(StudyRecord(assessment, details), descriptors, overlays=overlays)

    def _is_to_be_sent(self) -> bool:
        """Returns whether the report goes to the PACS. With two identities it could reach the wrong patient's chart."""
        assert self.assessment
        codes, plan = self.assessment.codes, self._assessed.plan
        if (
            not (self._settings.forward and self._ledger.may_forward(self.claim.id))
            or Code.CONFLICTING_IDENTITY in codes
        ):
            return False
        looks_like_one = (
            plan is not None and plan.may_be_breast_mr and not {Code.WRONG_ANATOMY, Code.WRONG_MODALITY} & set(codes)
        )
        return self._settings.forward_scope == "all" or looks_like_one or (plan is not None and plan.names_breast)

    def deliver(self) -> None:
        """Tries once to send the report. After a failure, the main process goes on trying."""
        deliver_due(self._settings, self._ledger, self.claim.id)


def _end_state(result: dict[str, Any]) -> str:
    return "held" if any(finding["code"] == Code.CONFLICTING_IDENTITY for finding in result["findings"]) else "done"


def _conclusions(result: dict[str, Any]) -> object:
    """Returns the parts of a result whose change calls for a new report."""
    findings = [(finding["code"], finding["side"]) for finding in result["findings"]]
    return (
        result["verdict"],
        result["phases"],
        findings,
        [(breast["side"], breast["grades"]) for breast in result["breasts"]],
    )
