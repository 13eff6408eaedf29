"""The files of a study's reports: the Structured Report and, if there is one, its Secondary Capture."""

import io
import zlib
from collections.abc import Iterable
from pathlib import Path

import pydicom

from qa_node.node.folder import DataFolder
from qa_node.node.ledger.reports import Report
from qa_node.runtime.files import replace_file

_PATIENT_ATTRIBUTES = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate"),
    *("AccessionNumber", "StudyID", "ReferringPhysicianName"),
)


def paths(folder: DataFolder, report: Report) -> list[Path]:
    """Returns a report's files, the Structured Report first."""
    capture = [folder.capture(report.study_id, report.version)] if report.capture_uid else []
    return [folder.report(report.study_id, report.version), *capture]


def read(folder: DataFolder, report: Report) -> list[bytes] | None:
    """Returns the content of a report's files, or None if one cannot be read."""
    try:
        return [path.read_bytes() for path in paths(folder, report)]
    except OSError:
        return None


def checksum(contents: Iterable[bytes]) -> int:
    """Returns the checksum that the ledger keeps of a report's files."""
    return zlib.crc32(b"".join(contents))


def next_version(folder: DataFolder, study_id: str, latest: int) -> int:
    """Returns the first version after `latest` that has no file, so that none is overwritten if the ledger was lost."""
    version = latest + 1
    while folder.report(study_id, version).exists() or folder.capture(study_id, version).exists():
        version += 1
    return version


def remove_patient_data(path: Path) -> None:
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
