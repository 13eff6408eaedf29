"""Send finished reports to the PACS, again and again until it takes them."""

import io
import logging
from collections.abc import Sequence

import pydicom
from pydicom.dataset import Dataset
from pydicom.uid import ComprehensiveSRStorage, EnhancedSRStorage, SecondaryCaptureImageStorage
from pynetdicom.association import Association

from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.reports import Report, checksum
from qa_node.node.peers import PeerError, calling, failure_in_words, refusal_in
from qa_node.settings import Settings

log = logging.getLogger(__name__)

# In order of preference. The report's content is valid in both.
SR_CLASSES = (ComprehensiveSRStorage, EnhancedSRStorage)


def deliver_due(settings: Settings, ledger: Ledger) -> None:
    """Sends each report that is due. One that fails is tried again later, and does not stop the others."""
    folder = DataFolder(settings.data_folder())
    while settings.forward and (report := ledger.reports.next_due()):
        try:
            contents = [path.read_bytes() for path in report.files(folder)]
        except OSError:
            contents = []
        if not contents or checksum(contents) != report.checksum:
            log.error("study %s: its report file is damaged or gone; a new report will be written", report.study_id)
            with ledger.transaction():
                ledger.reports.set_delivery(report, "damaged", "its report file was damaged or gone")
                ledger.studies.queue_after_damage(report.study_id)
            continue
        try:
            documents = [pydicom.dcmread(io.BytesIO(content)) for content in contents]
            _deliver(report, documents, settings.forward, settings, ledger)
        except Exception as error:  # no report may end the outbox
            why = failure_in_words(f"study {report.study_id}: sending its report", error)
            pause = ledger.reports.attempt_failed(report, why)
            log.warning(
                "study %s: report not sent to %s (%s); next try in %d s", report.study_id, settings.forward, why, pause
            )


def _deliver(report: Report, documents: Sequence[Dataset], pacs: str, settings: Settings, ledger: Ledger) -> None:
    """Sends the Structured Report and its Secondary Capture, if it has one: as much of them as the PACS accepts."""
    structured_report, *captures = documents
    with calling(pacs, settings, [*SR_CLASSES, *(each.SOPClassUID for each in captures)]) as association:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        sr_class = next((each for each in SR_CLASSES if each in accepted), None)
        if not ledger.reports.offer(report, sr_class or report.sop_class):
            return
        remark = None
        if sr_class:
            structured_report.SOPClassUID = sr_class
            if refusal := _store(association, structured_report):
                ledger.reports.offer(report, report.sop_class)  # as before this attempt
                raise PeerError(refusal)
        else:
            remark = "the PACS takes no Structured Report, and has only the Secondary Capture"
        for capture in captures:
            if SecondaryCaptureImageStorage not in accepted:
                remark = "the PACS takes no Secondary Capture, and has only the Structured Report"
            elif refusal := _store(association, capture):
                raise PeerError(refusal)
        ledger.reports.set_delivery(report, "sent", remark)
    log.info("study %s: report sent to %s%s", report.study_id, settings.forward, f" ({remark})" if remark else "")


def _store(association: Association, document: Dataset) -> str | None:
    """Returns None if the PACS has stored the document, or its status if it has not. No answer raises PeerError."""
    status = association.send_c_store(document).get("Status")
    if status is None:
        raise PeerError("no answer")
    return refusal_in(status)
