"""Write a study's next report, if it needs one."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import count
from typing import Any

from pydicom.uid import ComprehensiveSRStorage

from qa_node.node.alerts import is_breast_mr
from qa_node.node.assessing import GAP_NOTES, AssessedStudy
from qa_node.node.folder import DataFolder
from qa_node.node.ledger.intake import Origin
from qa_node.node.ledger.reports import Report, checksum
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.spooled_study import dicom_study, has_conflict
from qa_node.pipeline.study import StudyCheck
from qa_node.reports.capture import build_capture
from qa_node.reports.document import ReportReference, encoded
from qa_node.reports.output import shown_settings
from qa_node.reports.sr import build_report
from qa_node.results import FORMAT
from qa_node.runtime.files import replace_file
from qa_node.settings import Settings


def write_next_report(
    row: StudyRow, assessed: AssessedStudy, earlier: Sequence[Report], settings: Settings
) -> Report | None:
    """Writes the files of the study's next report, and returns its entry for the ledger.

    Returns None if the last of the `earlier` ones says the same about the same patient, and is where it should be.
    """
    check, model, patient = assessed.check, assessed.model.identity, assessed.received.patient
    folder, to_send = DataFolder(settings.data_folder()), _goes_to_pacs(row, check, settings)
    result = check.assessment.to_json() | {
        "format": FORMAT,
        "model": asdict(model),
        "site": assessed.site.label,
        "settings": shown_settings(settings, assessed.model),
    }
    for last in earlier[-1:]:
        is_in_place = not to_send or last.delivery in ("pending", "sent")
        if is_in_place and last.identity == patient and _conclusions(last.result) == _conclusions(result):
            return None

    citable = [  # a report for the PACS cites only one that the PACS may have
        ReportReference(each.series_uid, each.sop_class or ComprehensiveSRStorage, each.sop_uid, each.version)
        for each in earlier
        if each.series_uid and (each.sop_class or not to_send)
    ]
    previous = citable[-1] if citable else None
    document = build_report(
        dicom_study(check), check.plan.used, check.assessment, model, previous, for_radiographer=True
    )
    captures = (
        [build_capture(document, check.assessment, assessed.result.picture)] if settings.secondary_capture else []
    )
    contents = [encoded(each) for each in (document, *captures)]
    version = next(  # if the ledger was lost, later versions may have files, and those must stay
        number
        for number in count(earlier[-1].version + 1 if earlier else 1)
        if not any(path.exists() for path in folder.report_files(row.id, number, with_capture=True))
    )
    report = Report(
        study_id=row.id,
        version=version,
        sop_uid=document.SOPInstanceUID,
        capture_uid=captures[0].SOPInstanceUID if captures else None,
        series_uid=document.SeriesInstanceUID,
        checksum=checksum(contents),
        identity=patient,
        result=result,
        delivery="pending" if to_send else "kept",
    )
    for path, content in zip(report.files(folder), contents, strict=True):
        replace_file(path, content, durable=True, private=True)
    return report


def _goes_to_pacs(row: StudyRow, check: StudyCheck, settings: Settings) -> bool:
    if not settings.forward or has_conflict(check) or row.origin not in (Origin.LIVE, Origin.PULLED_WITH_REPORTS):
        return False
    return settings.forward_scope == "all" or is_breast_mr(check)


def _conclusions(result: dict[str, Any]) -> object:
    """Returns the parts of a result whose change calls for a new report."""
    findings = {(finding["code"], finding["side"], finding.get("phase")) for finding in result["findings"]}
    grades = [(breast["side"], breast["grades"]) for breast in result["breasts"]]
    gaps = {note["code"] for note in result["notes"]} & GAP_NOTES.keys()
    return result["verdict"], result["phases"], findings, grades, gaps
