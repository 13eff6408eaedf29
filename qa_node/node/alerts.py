"""Write the alerts about a study, for the radiographer. They name no patient, and quote no description."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from qa_node.imaging.attributes import Attributes
from qa_node.imaging.headers import attributes_of
from qa_node.node.faults import Fault
from qa_node.node.identity import scanner_name
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.alerts import WITHDRAWN, Alert
from qa_node.node.ledger.intake import Origin
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.notifier import target_of
from qa_node.node.runs import faults_of
from qa_node.node.spooled_study import dicom_study
from qa_node.pipeline.study import StudyCheck
from qa_node.settings import Settings
from qa_node.taxonomy import RADIOGRAPHER_ADVICE, Code, Finding


def leading_header(planned: StudyCheck) -> Attributes | None:
    """Returns the header that speaks for a study: that of its post-contrast phase, or else of its first image."""
    if used := planned.plan.used:
        return attributes_of(used[-1].frames[0].source)
    readable = [instance for instance in dicom_study(planned).instances if instance.study_uid]
    images = [instance for instance in readable if instance.frames]
    return attributes_of((images or readable)[0].source) if readable else None


def is_breast_mr(assessed: StudyCheck) -> bool:
    """Returns whether the headers name the breast, or the study has a dynamic run that shows nothing else."""
    shows_something_else = {Code.WRONG_ANATOMY, Code.WRONG_MODALITY} & set(assessed.assessment.codes)
    return assessed.plan.names_breast or (assessed.plan.may_be_breast_mr and not shows_something_else)


def queue_alerts(
    row: StudyRow,
    assessed: StudyCheck,
    findings: Sequence[Finding],
    settings: Settings,
    ledger: Ledger,
    *,
    is_early: bool = False,
) -> None:
    """Queues alerts for the faults that no standing alert has named, one for each code. Call it in a transaction.

    If there are no findings, it queues a message that withdraws the standing alerts. An early assessment sees only
    two phases, so it does not raise again what the complete study has withdrawn.
    """
    if settings.shadow or not (settings.notify and row.origin == Origin.LIVE and is_breast_mr(assessed)):
        return
    header = leading_header(assessed) or Attributes([])
    scanner = scanner_name(header)
    label = settings.site_of(row.sender, scanner).label
    place = " / ".join(filter(None, [label, scanner])) or row.sender
    facts = f"Scanner: {place}\nTime: {_time(header)}"
    footer = f"Study: {row.id}\nThis is technical QA, and not diagnostic."
    standing = ledger.alerts.told(row.id, also_withdrawn=is_early)
    new = [fault for fault in faults_of(findings, assessed) if not any(fault in told for told in standing)]
    alerts = []
    for code in dict.fromkeys(Code(fault.code) for fault in new if fault.code not in settings.notify_ignore):
        faults = [fault for fault in new if fault.code == code]
        body = f"{facts}\n{_where(faults)}\nFinding: {code}\nWhat to do: {RADIOGRAPHER_ADVICE[code]}\n{footer}"
        alerts.append(Alert(row.id, code, f"Breast MRI on {place}: {code.replace('_', ' ')}", body, faults))
    if standing and not findings:
        body = f"{facts}\nThe complete study has passed. Nothing needs to be done.\n{footer}"
        alerts.append(Alert(row.id, WITHDRAWN, f"Breast MRI on {place}: the alert is withdrawn", body))
    ledger.alerts.add(alerts, [target_of(url) for url in settings.notify])


def _time(header: Attributes) -> str:
    assessed = f"assessed on {datetime.now():%Y-%m-%d at %H:%M}"
    seconds = header.seconds_of_day("AcquisitionTime", "AcquisitionDateTime", "SeriesTime")
    if seconds is None:
        return assessed
    return f"scanned at {datetime.min + timedelta(seconds=seconds):%H:%M}, {assessed}"


def _where(faults: Sequence[Fault]) -> str:
    sides, phases = {fault.side for fault in faults}, sorted({fault.phase for fault in faults if fault.phase})
    side = "whole study" if None in sides else " and ".join(sorted(map(str, sides)))
    return f"Side: {side}" + (f"\nPhase: {', '.join(phases)}" if phases else "")
