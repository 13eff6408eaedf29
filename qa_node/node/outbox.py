"""Send finished reports to the PACS, again and again until it takes them."""

import logging
from pathlib import Path

import pydicom
from pydicom.uid import ComprehensiveSRStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import evt
from pynetdicom.status import code_to_category

from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.node.receiver import new_ae, send_at_once
from qa_node.settings import Peer, Settings

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 2, 300


def send_report(path: Path, own_title: str, peer: Peer) -> str | None:
    """None once the peer has stored it; else why not."""
    ae = new_ae(own_title)
    ae.connection_timeout = ae.acse_timeout = ae.dimse_timeout = ae.network_timeout = TIMEOUT_SECONDS
    ae.add_requested_context(ComprehensiveSRStorage, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
    try:
        report = pydicom.dcmread(path)
        association = ae.associate(
            peer.host, peer.port, ae_title=peer.ae_title, evt_handlers=[(evt.EVT_CONN_OPEN, send_at_once)]
        )
    except OSError as error:
        return error.strerror or type(error).__name__
    if not association.is_established:
        if association.is_rejected:
            return "the association was rejected; check both AE titles"
        return "it does not take Comprehensive SR" if association.rejected_contexts else "no connection"
    try:
        status = association.send_c_store(report).get("Status")
    except RuntimeError:
        status = None
    finally:
        association.release()
    if status is None:
        return "no answer"
    return None if code_to_category(status) in ("Success", "Warning") else f"status {status:04X}"


def deliver_due(settings: Settings, folder: DataFolder, ledger: Ledger, study_id: str | None = None) -> None:
    """Tries each report that is due, or only one study's, and stops at the first failure."""
    while settings.forward and (report := ledger.claim_delivery(4 * TIMEOUT_SECONDS, study_id)):
        path = folder.report(report["study_id"], report["version"])
        error = send_report(path, settings.ae_title, Peer.parse(settings.forward))
        if error is None:
            ledger.delivered(report["sop_uid"])
            log.info("study %s: report sent to %s", report["study_id"], settings.forward)
            continue
        wait = min(FIRST_RETRY_SECONDS * 2 ** min(report["attempts"] - 1, 10), LONGEST_RETRY_SECONDS)
        ledger.delivery_failed(report["sop_uid"], error, wait)
        log.warning(
            "study %s: report not sent to %s (%s); next try in %d s", report["study_id"], settings.forward, error, wait
        )
        return
