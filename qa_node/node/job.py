"""What the worker does with one claimed study. The flow only wires these steps together."""

import logging
from contextlib import closing
from dataclasses import asdict
from typing import Any

import pydicom

from qa_node.cohort.store import AuditStore, Record
from qa_node.node.folder import DataFolder, write_durably
from qa_node.node.ledger import Claim, Ledger, Report
from qa_node.node.outbox import deliver_due
from qa_node.node.received import received
from qa_node.pipeline.scoring import Model
from qa_node.pipeline.study import Examination
from qa_node.reports.capture import build_capture
from qa_node.reports.output import shown_settings
from qa_node.reports.sr import build_report, can_report, encoded
from qa_node.results import FORMAT, Assessment
from qa_node.runtime.identifiers import opaque_id
from qa_node.settings import Settings
from qa_node.taxonomy import Code
from qa_node.workflows.check_study import report_assets

log = logging.getLogger(__name__)


class Job:
    def __init__(self, claim: Claim, settings: Settings, ledger: Ledger, model: Model) -> None:
        self.claim, self._settings, self._ledger, self._model = claim, settings, ledger, model
        self._folder, self._rows = DataFolder(settings.data_folder()), ledger.instances(claim)
        self._study = received(self._folder, claim, self._rows).read()
        self._examination = Examination(self._study, settings.rules)
        self._latest = ledger.latest_report(claim.id)
        self.assessment: Assessment | None = None

    def is_due(self) -> bool:
        """If not, the study has been set aside: it is a remnant, holds nothing new, or may yet get its pair."""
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
        if self._ledger.clock() < claim.last_received + self._settings.pair_wait_seconds:
            self.plan_phases()
            if self._examination.plan and self._examination.plan.lacks_pair:
                self._ledger.settle(claim, "waiting", "it has no DCE pair yet")
                log.info("study %s: waiting for its DCE pair", claim.id)
                return False
        return True

    def _objects(self) -> str:
        """A fingerprint of all that has been received."""
        return opaque_id(str(sorted((row["sop_uid"], row["checksum"]) for row in self._rows)))

    def plan_phases(self) -> None:
        if self._examination.plan is None:
            self._examination.plan_phases()

    def subtract(self) -> None:
        self._examination.subtract()

    def score(self) -> None:
        self.assessment = self._examination.score(self._model)
        log.info("study %s: %s", self.claim.id, " ".join([self.assessment.verdict, *self.assessment.codes]))

    def report(self) -> None:
        """A study that grew gets a new report only if its phases or its result changed."""
        assessment, latest, folder, study_id = self.assessment, self._latest, self._folder, self.claim.id
        assert assessment
        if not can_report(self._study):
            self._ledger.settle(self.claim, "failed", "none of its objects can be read")
            return
        about = {"format": FORMAT, "model": asdict(self._model.identity), "objects": self._objects()}
        result = assessment.to_json() | about | {"site": self._settings.site_of(self.claim.sender).label}
        result["settings"] = shown_settings(self._settings, self._model)
        self._keep_portrait(assessment)
        if latest and _essence(latest.result) == _essence(result):
            self._ledger.settle(self.claim, _end_state(result))
            return
        version, plan = latest.version + 1 if latest else 1, self._examination.plan
        previous = pydicom.dcmread(folder.report(study_id, latest.version)) if latest else None
        document = build_report(self._study, plan.used if plan else [], assessment, self._model.identity, previous)
        capture = build_capture(document, assessment) if self._settings.secondary_capture else None
        files = {folder.report(study_id, version): encoded(document)}
        if capture:
            files[folder.capture(study_id, version)] = encoded(capture)
        for path, content in files.items():
            write_durably(path, content)
        uids = document.SOPInstanceUID, capture.SOPInstanceUID if capture else None
        if not self._ledger.add_report(
            self.claim, _end_state(result), Report(study_id, version, result), uids, forward=self._is_to_be_sent()
        ):
            for path in files:
                path.unlink()

    def _keep_portrait(self, assessment: Assessment) -> None:
        """For `qa-node report`, which may be run when the images have long been purged."""
        details, sketch, picture = report_assets(self._examination, assessment)
        if picture:
            self._folder.picture(assessment.id).write_bytes(picture)
        with closing(AuditStore(self._folder.root)) as store:
            store.keep(Record(assessment, details), sketch)

    def _is_to_be_sent(self) -> bool:
        """Never with two identities in one study: the report could land in the wrong patient's chart."""
        assert self.assessment
        codes, plan = self.assessment.codes, self._examination.plan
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
        deliver_due(self._settings, self._ledger, self.claim.id)


def _end_state(result: dict[str, Any]) -> str:
    return "held" if any(finding["code"] == Code.CONFLICTING_IDENTITY for finding in result["findings"]) else "done"


def _essence(result: dict[str, Any]) -> object:
    findings = [(finding["code"], finding["side"]) for finding in result["findings"]]
    return (
        result["verdict"],
        result["phases"],
        findings,
        [(breast["side"], breast["grades"]) for breast in result["breasts"]],
    )
