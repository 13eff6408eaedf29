"""Send finished reports to the PACS, again and again until it takes them."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pydicom
from pynetdicom.status import code_to_category

from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.node.peers import TIMEOUT_SECONDS, PeerError, calling
from qa_node.runtime.addresses import Peer
from qa_node.settings import Settings

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 2, 300


def send_files(paths: Sequence[Path], peer: Peer, settings: Settings) -> None:
    """Stores DICOM files at `peer`, which must accept the class of the first. Raises PeerError on failure."""
    documents = [pydicom.dcmread(path) for path in paths]
    with calling(peer, settings, [document.SOPClassUID for document in documents]) as association:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        for document in documents:
            if document.SOPClassUID not in accepted:
                log.warning(
                    "%s takes no %s; only the Structured Report is sent", peer.ae_title, document.SOPClassUID.name
                )
            elif (status := association.send_c_store(document).get("Status")) is None:
                raise PeerError("no answer")
            elif code_to_category(status) not in ("Success", "Warning"):
                raise PeerError(f"status {status:04X}")


def deliver_due(settings: Settings, ledger: Ledger, only: str | None = None) -> None:
    """Sends the reports that are due, or only those of the study `only`. Stops at the first failure."""
    folder = DataFolder(settings.data_folder())
    while settings.forward and (report := ledger.claim_delivery(4 * TIMEOUT_SECONDS, only)):
        study_id, version = report["study_id"], report["version"]
        paths = [
            folder.report(study_id, version),
            *([folder.capture(study_id, version)] if report["capture_uid"] else []),
        ]
        try:
            send_files(paths, Peer.parse(settings.forward), settings)
        except (PeerError, OSError) as error:
            wait = min(FIRST_RETRY_SECONDS * 2 ** min(report["attempts"] - 1, 10), LONGEST_RETRY_SECONDS)
            ledger.delivery_failed(report["sop_uid"], str(error), wait)
            log.warning(
                "study %s: report not sent to %s (%s); next try in %d s", study_id, settings.forward, error, wait
            )
            return
        ledger.delivered(report["sop_uid"])
        log.info("study %s: report sent to %s", study_id, settings.forward)
