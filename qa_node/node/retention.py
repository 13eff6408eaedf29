"""Delete the images and the patient data of studies that have been kept for long enough, or were discarded."""

import io
import logging
import threading
from collections.abc import Callable
from pathlib import Path

import pydicom

from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.runtime.files import replace_file
from qa_node.settings import Settings

log = logging.getLogger(__name__)

_DAY_SECONDS = 86400
_STUDIES_AT_A_TIME = 20
_PATIENT_ATTRIBUTES = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate"),
    *("AccessionNumber", "StudyID", "ReferringPhysicianName"),
)


def purge_due(settings: Settings, ledger: Ledger, lock_of: Callable[[str], threading.Lock]) -> None:
    """Purges some of the studies that are due. `lock_of` gives the lock that guards a study's spool."""
    retention = None if settings.retention_days is None else settings.retention_days * _DAY_SECONDS
    hold = settings.hold_days * _DAY_SECONDS
    folder = DataFolder(settings.data_folder())
    due = ledger.studies.purgeable(retention, hold)[:_STUDIES_AT_A_TIME]
    for study_id in due:
        with lock_of(study_id):
            if not ledger.studies.purgeable(retention, hold, study_id):  # more of it has just arrived
                continue
            folder.spool(study_id).unlink(missing_ok=True)  # first, since on a full disk nothing else is possible
            if settings.forward:  # without a PACS, these files are the node's only output
                _remove_patient_from_reports(study_id, folder, ledger)
            ledger.studies.purge(study_id)
        log.info("study %s: images and patient data removed", study_id)
    if due:
        ledger.run("PRAGMA wal_checkpoint(TRUNCATE)")  # the write-ahead log still holds the old rows


def _remove_patient_from_reports(study_id: str, folder: DataFolder, ledger: Ledger) -> None:
    """Also treats the files that the ledger does not know, such as those of a worker that was killed."""
    pending = [report for report in ledger.reports.of(study_id) if report.delivery == "pending"]
    still_to_send = {path for report in pending for path in report.files(folder)}
    for path in set(folder.reports.glob(f"{study_id}-*")) - still_to_send:
        _remove_patient_data(path)


def _remove_patient_data(path: Path) -> None:
    """Empties the attributes that identify the patient. A file that is too damaged for that is deleted."""
    content = path.read_bytes()
    try:
        document = pydicom.dcmread(io.BytesIO(content))
        for keyword in _PATIENT_ATTRIBUTES:
            if keyword in document:
                document[keyword].clear()
        document.save_as(output := io.BytesIO())
    except MemoryError:
        raise
    except Exception:  # pydicom has many errors for damaged files
        path.unlink()
    else:
        replace_file(path, output.getvalue(), durable=True, private=True)
