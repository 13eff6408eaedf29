"""Decide which objects of a study a route gets, or why the study is held. router.py does the sending."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from qa_node.imaging.frames import Instance
from qa_node.node import runs
from qa_node.node.contexts import MR_CLASSES
from qa_node.node.faults import StudyFault
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import Origin
from qa_node.node.ledger.routings import MEANT_FOR_ROUTE, Outcome, RouteDecision
from qa_node.node.spooled_study import ReceivedStudy, dicom_study, has_conflict
from qa_node.pipeline.study import StudyCheck
from qa_node.settings import Route

CONFLICT = "it has conflicting identities"
# These hold a study in shadow mode too: they say nothing about its quality, but that nobody has asked to route it.
_NOT_ASKED_FOR = {
    "pulled": "it was pulled from an archive",
    "ledger_lost": "the ledger was lost",
    "returned": "it has the images of a study that was routed there, so it may be the destination's copy",
    "late_secondary": "late images of its run are marked SECONDARY, so they may be the destination's own",
}
# What holds a study apart from its findings.
CIRCUMSTANCES = _NOT_ASKED_FOR | {
    "transfer_aborted": "its sender aborted, so it may be incomplete",
    "images_refused": "the node refused objects from its sender, so it may be incomplete",
    "incomplete_run": "its headers show that a phase or some slices of its dynamic run are absent",
    "no_verdict": "it has no verdict",
}


@dataclass(frozen=True)
class Gate:
    """The decisions about one study. `check` has the plan of `received`, and its verdict if it has been assessed."""

    received: ReceivedStudy
    check: StudyCheck
    ledger: Ledger
    shadow: bool

    def circumstances(self, route: Route, fingerprint: str | None) -> list[StudyFault]:
        """Returns what speaks against sending the study, apart from findings. Unassessed, it has no `fingerprint`."""
        row, check, run = self.received.row, self.check, runs.run_name(self.check)
        late_in_run = self._late_objects(route) & runs.in_run(check)
        circumstances = row.gaps | {  # each that applies, with the name of what it applies to
            "incomplete_run": check.plan.is_incomplete and not check.problem and runs.name_of(runs.in_run(check)),
            "no_verdict": fingerprint is None and run,
            "pulled": row.origin in (Origin.PULLED, Origin.PULLED_WITH_REPORTS) and run,
            "ledger_lost": row.origin == Origin.RECOVERED and run,
            "returned": self._is_returned(route, fingerprint) and run,
            "late_secondary": late_in_run and runs.name_of(late_in_run),
        }
        return [StudyFault(code, None, None, str(name)) for code, name in circumstances.items() if name]

    def decide(self, route: Route, faults: Sequence[StudyFault]) -> RouteDecision:
        """Holds the study if the route does not tolerate one of the faults, and no release has named it."""
        check = self.check
        released = self.ledger.routings.released_faults(self.received.row.id)
        tolerated = () if check.problem else route.tolerate  # after a problem, no other fault was looked for
        holding = [fault for fault in faults if fault not in released and fault.code not in tolerated]
        reason = CONFLICT if has_conflict(check) else _reason(holding, check)
        outcomes = self.ledger.routings.outcomes(self.received.row.id, route.label)
        failed = runs.in_failed_runs(check, {uid for uid, outcome in outcomes.items() if outcome == Outcome.FAULTY})
        would_hold = None
        if self.shadow:
            would_hold = reason or (f"{len(failed)} objects belong to a failed run" if failed else "")
            holding, failed = [fault for fault in holding if fault.code in _NOT_ASKED_FOR], set()
            reason = _reason(holding, check)
        objects = self._objects(route) | dict.fromkeys(failed, Outcome.FAULTY)
        sent = {uid for uid, outcome in outcomes.items() if outcome == Outcome.SENT}
        corrected = {uid for uid in self._corrected(route) if objects.get(uid) in MEANT_FOR_ROUTE}
        objects = {uid: outcome for uid, outcome in objects.items() if uid not in sent or uid in corrected}
        if not any(outcome in MEANT_FOR_ROUTE for outcome in objects.values()):
            reason = None if sent else reason or "all its images belong to a failed run"
        if reason:
            has_findings = any(fault.code not in CIRCUMSTANCES for fault in holding)
            faulty = failed | runs.in_run(check) if has_findings else failed
            objects = dict.fromkeys(faulty - sent, Outcome.FAULTY)
        return RouteDecision(route.label, objects, reason, would_hold)

    def _is_returned(self, route: Route, fingerprint: str | None) -> bool:
        """Returns whether the study may be the destination's copy of a routed one, under new UIDs.

        If the PACS sends the same images for another patient, it has corrected the study.
        """
        is_from_destination = self.received.row.sender == route.ae_title
        if fingerprint is None:
            return is_from_destination
        patients = self.ledger.routings.earlier_copies(route.label, fingerprint, self.received.row.id)
        return bool(patients) and (is_from_destination or self.received.patient in patients)

    def _corrected(self, route: Route) -> set[str]:
        """Returns the UIDs of the objects that the route has under another name, ID, birth date or accession number."""
        sent_as = self.ledger.routings.identities_sent(self.received.row.id, route.label)
        patients = self.received.patients_of_changed_objects
        return {uid for uid, patient in patients.items() if sent_as.get(uid, patient) != patient}

    def _objects(self, route: Route) -> dict[str, Outcome]:
        """Returns what becomes of each object that the route asks for, if the study may go."""
        instances, run = dicom_study(self.check).instances, runs.in_run(self.check)
        everything = {each.source.name for each in instances}
        needed = run or {each.source.name for each in instances if each.sop_class in MR_CLASSES} or everything
        return (
            dict.fromkeys(run if run and route.series == "dynamic" else everything, Outcome.OPTIONAL)
            | dict.fromkeys(needed, Outcome.OWED)
            | dict.fromkeys(self._late_objects(route) - run, Outcome.LATE)
        )

    def _late_objects(self, route: Route) -> set[str]:
        """Returns the UIDs of the objects that came after the study was routed, and may be the destination's results.

        Sending those could start it again, and so on without end.
        """
        outcomes = self.ledger.routings.outcomes(self.received.row.id, route.label)
        if {Outcome.SENT, Outcome.LATE}.isdisjoint(outcomes.values()):
            return set()
        instances = dicom_study(self.check).instances
        new = [each for each in instances if outcomes.get(each.source.name) not in MEANT_FOR_ROUTE]
        return {each.source.name for each in new if not self._is_from_scanner(route, each)}

    def _is_from_scanner(self, route: Route, instance: Instance) -> bool:
        sender = self.received.senders[instance.source.name]
        is_from_destination = sender == route.ae_title and sender != self.received.row.sender
        is_secondary = any("SECONDARY" in frame.protocol.image_type for frame in instance.frames)
        return instance.sop_class in MR_CLASSES and not is_secondary and not is_from_destination


def _reason(holding: Collection[StudyFault], check: StudyCheck) -> str | None:
    """Returns why these faults hold a study, or None if there are none."""
    codes = list(dict.fromkeys(fault.code for fault in holding))
    reasons = [CIRCUMSTANCES[code] for code in codes if code in CIRCUMSTANCES]
    if findings := [code for code in codes if code not in CIRCUMSTANCES]:
        reasons.insert(0, "it could not be assessed" if check.plan.problem else f"it has {', '.join(findings)}")
    return "; ".join(reasons) or None
