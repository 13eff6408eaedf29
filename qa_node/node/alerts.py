"""Write the alerts about a study, for the radiographer. They name no patient, and quote no description."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from qa_node.imaging.attributes import Attributes
from qa_node.node.assessing import AssessedStudy
from qa_node.node.faults import StudyFault
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.alerts import WITHDRAWN, Alert
from qa_node.node.ledger.intake import Origin
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.notifier import target_of
from qa_node.node.runs import faults_of
from qa_node.pipeline.study import StudyCheck
from qa_node.settings import Settings
from qa_node.taxonomy import RADIOGRAPHER_ADVICE, Code, Finding


def is_breast_mr(check: StudyCheck) -> bool:
    """Returns whether the headers name the breast, or the study has a dynamic run that shows nothing else."""
    shows_something_else = {Code.WRONG_ANATOMY, Code.WRONG_MODALITY} & set(check.assessment.codes)
    return check.plan.names_breast or (check.plan.may_be_breast_mr and not shows_something_else)


def queue_alerts(
    row: StudyRow,
    assessed: AssessedStudy,
    findings: Sequence[Finding],
    settings: Settings,
    ledger: Ledger,
    *,
    is_early: bool = False,
) -> None:
    """Queues alerts for the faults that no standing alert has named, one for each code. Call it in a transaction.

    If there are no findings, it queues a message that withdraws the standing alerts. An early assessment may see only a
    part of the study, so it does not raise again what the complete study has withdrawn.
    """
    if settings.shadow or not (settings.notify and row.origin == Origin.LIVE and is_breast_mr(assessed.check)):
        return
    place = " / ".join(filter(None, [assessed.site.label, assessed.received.scanner])) or row.sender
    facts = f"Scanner: {place}\nTime: {_time(assessed.received.header)}"
    footer = f"Study: {row.id}\nThis is technical QA, and not diagnostic."
    standing = ledger.alerts.told(row.id, also_withdrawn=is_early)
    new = [fault for fault in faults_of(findings, assessed.check) if not any(fault in told for told in standing)]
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


def _where(faults: Sequence[StudyFault]) -> str:
    sides, phases = {fault.side for fault in faults}, sorted({fault.phase for fault in faults if fault.phase})
    side = "whole study" if None in sides else " and ".join(sorted(map(str, sides)))
    return f"Side: {side}" + (f"\nPhase: {', '.join(phases)}" if phases else "")
