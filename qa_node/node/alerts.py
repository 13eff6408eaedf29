"""Write the alerts about a study, for the radiographer. They name no patient, and quote no description."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from qa_node.imaging.attributes import Attributes
from qa_node.imaging.headers import attributes_of
from qa_node.node.identity import scanner_name
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.alerts import Alert
from qa_node.node.ledger.intake import Origin
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.notifier import target_of
from qa_node.node.spooled_study import dicom_study
from qa_node.pipeline.study import AssessedStudy, PlannedStudy
from qa_node.settings import Settings
from qa_node.taxonomy import RADIOGRAPHER_ADVICE, Code, Finding


def leading_header(planned: PlannedStudy) -> Attributes | None:
    """Returns the header that speaks for a study: that of its post-contrast phase, or else of its first image."""
    if used := planned.plan.used:
        return attributes_of(used[-1].frames[0].source)
    readable = [instance for instance in dicom_study(planned).instances if instance.study_uid]
    images = [instance for instance in readable if instance.frames]
    return attributes_of((images or readable)[0].source) if readable else None


def is_breast_mr(assessed: AssessedStudy) -> bool:
    """Returns whether the headers name the breast, or the study has a dynamic run that shows nothing else."""
    shows_something_else = {Code.WRONG_ANATOMY, Code.WRONG_MODALITY} & set(assessed.assessment.codes)
    return assessed.plan.names_breast or (assessed.plan.may_be_breast_mr and not shows_something_else)


def queue_alerts(
    row: StudyRow, assessed: AssessedStudy, findings: Sequence[Finding], settings: Settings, ledger: Ledger
) -> None:
    """Queues one alert for each code among `findings`, unless it has been queued for this study before.

    If there are no findings after an earlier alert, it queues a message that withdraws that alert.
    """
    if not (settings.notify and row.origin == Origin.LIVE and is_breast_mr(assessed)):
        return
    header = leading_header(assessed) or Attributes([])
    scanner = scanner_name(header)
    label = settings.site_of(row.sender, scanner).label
    place = " / ".join(filter(None, [label, scanner])) or row.sender
    facts = f"Scanner: {place}\nTime: {_time(header)}"
    footer = f"Study: {row.id}\nThis is technical QA, and not diagnostic."
    alerts = []
    for code in dict.fromkeys(finding.code for finding in findings if finding.code not in settings.notify_ignore):
        side = _sides([finding for finding in findings if finding.code is code])
        body = f"{facts}\nSide: {side}\nFinding: {code}\nWhat to do: {RADIOGRAPHER_ADVICE[code]}\n{footer}"
        alerts.append(Alert(row.id, code, f"Breast MRI on {place}: {code.replace('_', ' ')}", body))
    if not findings and ledger.alerts.any_about(row.id):
        body = f"{facts}\nThe complete study has passed. Nothing needs to be done.\n{footer}"
        alerts.append(Alert(row.id, "withdrawn", f"Breast MRI on {place}: the alert is withdrawn", body))
    ledger.alerts.add(alerts, [target_of(url) for url in settings.notify])


def _time(header: Attributes) -> str:
    assessed = f"assessed on {datetime.now():%Y-%m-%d at %H:%M}"
    seconds = header.seconds_of_day("AcquisitionTime", "AcquisitionDateTime", "SeriesTime")
    if seconds is None:
        return assessed
    return f"scanned at {datetime.min + timedelta(seconds=seconds):%H:%M}, {assessed}"


def _sides(findings: Sequence[Finding]) -> str:
    sides = {finding.side for finding in findings}
    return "whole study" if None in sides else " and ".join(sorted(map(str, sides)))
