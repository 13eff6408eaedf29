"""Write a study's next report, if it needs one."""

from collections.abc import Sequence
from typing import Any

from pydicom.dataset import Dataset
from pydicom.uid import ComprehensiveSRStorage

from qa_node.node import report_files
from qa_node.node.folder import DataFolder
from qa_node.node.ledger.reports import Report
from qa_node.node.spooled_study import dicom_study
from qa_node.pipeline.study import StudyCheck
from qa_node.reports.capture import build_capture
from qa_node.reports.document import encoded
from qa_node.reports.sr import build_report
from qa_node.results import ModelIdentity
from qa_node.runtime.files import replace_file
from qa_node.taxonomy import Note

ABORTED = Note("transfer_aborted", "The sender aborted the transfer and did not resume it, so images may be missing.")


def needs_new_report(latest: Report | None, result: dict[str, Any], identity: str, *, to_send: bool) -> bool:
    """Returns False if the latest report says the same about the same patient, and is where it should be."""
    if latest is None or (to_send and latest.delivery not in ("pending", "sent")):
        return True
    return latest.identity != identity or _conclusions(latest.result) != _conclusions(result)


def _conclusions(result: dict[str, Any]) -> object:
    """Returns the parts of a result whose change calls for a new report."""
    findings = {(finding["code"], finding["side"], finding.get("phase")) for finding in result["findings"]}
    grades = [(breast["side"], breast["grades"]) for breast in result["breasts"]]
    was_aborted = any(note["code"] == ABORTED.code for note in result["notes"])
    return result["verdict"], result["phases"], findings, grades, was_aborted


def build_documents(
    assessed: StudyCheck,
    model: ModelIdentity,
    earlier: Sequence[Report],
    picture: bytes | None,
    *,
    to_send: bool,
    with_capture: bool,
) -> list[Dataset]:
    """Returns the Structured Report and, `with_capture`, its Secondary Capture. `picture` is the evidence, as JPEG.

    A report for the PACS cites the last of the `earlier` ones that the PACS may have.
    """
    citable = [report for report in earlier if report.series_uid and (report.sop_class or not to_send)]
    previous = _reference(citable[-1], assessed.study.uid) if citable else None
    study, assessment = dicom_study(assessed), assessed.assessment
    document = build_report(study, assessed.plan.used, assessment, model, previous, for_radiographer=True)
    return [document, build_capture(document, assessment, picture)] if with_capture else [document]


def _reference(report: Report, study_uid: str | None) -> Dataset:
    reference = Dataset()
    reference.StudyInstanceUID = study_uid
    reference.SeriesInstanceUID = report.series_uid
    reference.SOPClassUID = report.sop_class or ComprehensiveSRStorage
    reference.SOPInstanceUID = report.sop_uid
    reference.InstanceNumber = report.version
    return reference


def write_report(
    folder: DataFolder,
    documents: Sequence[Dataset],
    latest: Report | None,
    result: dict[str, Any],
    identity: str,
    *,
    to_send: bool,
) -> Report:
    """Writes the documents as the study's next version, and returns their entry for the ledger."""
    document, *captures = documents
    contents = [encoded(each) for each in documents]
    report = Report(
        study_id=result["id"],
        version=report_files.next_version(folder, result["id"], latest.version if latest else 0),
        sop_uid=document.SOPInstanceUID,
        capture_uid=captures[0].SOPInstanceUID if captures else None,
        series_uid=document.SeriesInstanceUID,
        checksum=report_files.checksum(contents),
        identity=identity,
        result=result,
        delivery="pending" if to_send else "kept",
    )
    for path, content in zip(report_files.paths(folder, report), contents, strict=True):
        replace_file(path, content, durable=True, private=True)
    return report
