"""The ledger's share of the work for many studies, for the row `growth`."""

from pathlib import Path

from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import Arrival, Priority
from qa_node.node.ledger.reports import Report
from qa_node.node.ledger.routings import Outcome, RouteDecision
from qa_node.node.worklist import Worklist
from qa_node.runtime.spool import Label, Record


def life_of(path: Path, studies: int) -> None:
    """Each is received, queued, claimed, reported and routed; then all are listed."""
    ledger = Ledger(path)
    for uid in map(str, range(studies)):
        study_id = ledger.intake.announce(Arrival(uid, "MR", False, Priority.BREAST_MR, None, None))
        sop_uids = [f"{uid}.{instance}" for instance in range(20)]
        for offset, sop_uid in enumerate(sop_uids, 1):
            ledger.intake.newest_copy(study_id, sop_uid)
            ledger.intake.add(study_id, Record(Label(uid, sop_uid, "MR", "0"), offset, 1))
        ledger.studies.purgeable(86400, 0)
        ledger.studies.queue_quiet(0, 0, [])
        claim = ledger.studies.claim()
        assert claim
        ledger.reports.add(Report(study_id, 1, uid, None, uid, 0, "", {"verdict": "pass", "findings": []}, "pending"))
        ledger.routings.decide(claim, RouteDecision("AI", dict.fromkeys(sop_uids, Outcome.OWED), None))
        ledger.studies.settle(claim, "done")
        report = ledger.reports.next_due()
        assert report
        ledger.reports.set_delivery(report, "sent")
        routing = ledger.routings.next_due("AI")
        assert routing
        for stored in ledger.routings.owed(routing):
            ledger.routings.set_outcome(routing, stored.sop_uid, Outcome.SENT)
        assert ledger.routings.finish(*routing[:2])
    with Worklist(path.parent) as worklist:
        assert len(worklist.studies()) == studies
