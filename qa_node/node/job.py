"""What the worker does with one claimed study. The flow only wires these steps together."""

import io
import logging
from dataclasses import asdict
from typing import Any

import pydicom

from qa_node.assess import Examination
from qa_node.imaging.headers import Instance, read_instance
from qa_node.imaging.sources import Stretch
from qa_node.imaging.study import DicomStudy
from qa_node.node.folder import DataFolder, write_durably
from qa_node.node.ledger import Claim, Ledger, Report
from qa_node.node.outbox import deliver_due
from qa_node.reports.sr import build_report, can_report
from qa_node.results import FORMAT, Assessment
from qa_node.scoring import Model
from qa_node.settings import Settings
from qa_node.taxonomy import Code

log = logging.getLogger(__name__)


class Job:
    def __init__(self, claim: Claim, settings: Settings, ledger: Ledger, model: Model) -> None:
        self.claim, self._settings, self._ledger, self._model = claim, settings, ledger, model
        self._folder = DataFolder(settings.data_folder())
        instances = [self._instance(row["sop_uid"], row["offset"], row["length"]) for row in ledger.instances(claim)]
        self._study = DicomStudy(claim.id, f"spool/{claim.id}.spool", claim.study_uid, instances, claim.sender)
        self._examination = Examination(self._study, settings.rules)
        self.assessment: Assessment | None = None

    def _instance(self, sop_uid: str, offset: int, length: int) -> Instance:
        source = Stretch(self._folder.spool(self.claim.id), offset, length, sop_uid)
        return read_instance(source) or Instance(source, damage="it is not an object of a study")

    def wait_for_pair(self) -> bool:
        """Sets the study aside if the rest of its dynamic run may yet come."""
        if self._ledger.clock() >= self.claim.last_received + self._settings.pair_wait_seconds:
            return False
        self.plan_phases()
        if not (self._examination.plan and self._examination.plan.lacks_pair):
            return False
        self._ledger.settle(self.claim, "waiting", "it has no DCE pair yet")
        log.info("study %s: waiting for its DCE pair", self.claim.id)
        return True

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
        assert self.assessment
        if not can_report(self._study):
            self._ledger.settle(self.claim, "failed", "none of its objects can be read")
            return
        result = self.assessment.to_json() | {"format": FORMAT, "model": asdict(self._model.identity)}
        latest = self._ledger.latest_report(self.claim.id)
        if latest and _essence(latest.result) == _essence(result):
            self._ledger.settle(self.claim, "done")
            return
        previous = pydicom.dcmread(self._folder.report(self.claim.id, latest.version)) if latest else None
        plan = self._examination.plan
        document = build_report(self._study, plan.used if plan else [], self.assessment, self._model.identity, previous)
        report = Report(self.claim.id, latest.version + 1 if latest else 1, result)
        content = io.BytesIO()
        document.save_as(content, enforce_file_format=True)
        path = self._folder.report(self.claim.id, report.version)
        write_durably(path, content.getvalue())
        if not self._ledger.add_report(self.claim, report, document.SOPInstanceUID, forward=self._is_to_be_sent()):
            path.unlink()

    def _is_to_be_sent(self) -> bool:
        """Never with two identities in one study: the report could land in the wrong patient's chart."""
        assert self.assessment
        codes, plan = set(self.assessment.codes), self._examination.plan
        if not self._settings.forward or Code.CONFLICTING_IDENTITY in codes:
            return False
        return self._settings.forward_scope == "all" or (plan is not None and plan.is_breast_mr)

    def deliver(self) -> None:
        deliver_due(self._settings, self._folder, self._ledger, self.claim.id)


def _essence(result: dict[str, Any]) -> object:
    findings = [(finding["code"], finding["side"]) for finding in result["findings"]]
    return (
        result["verdict"],
        result["phases"],
        findings,
        [(breast["side"], breast["grades"]) for breast in result["breasts"]],
    )
