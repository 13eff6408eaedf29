"""Decide which objects of a study a route gets, or why the study is held. router.py does the sending."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from qa_node.imaging.frames import Instance
from qa_node.node import runs
from qa_node.node.contexts import MR_CLASSES
from qa_node.node.faults import Fault
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import Origin
from qa_node.node.ledger.routings import MEANT_FOR_ROUTE, Outcome, RouteDecision
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.spooled_study import dicom_study
from qa_node.pipeline.model import Model
from qa_node.pipeline.protocol import requirements_of
from qa_node.pipeline.study import StudyCheck, assess
from qa_node.quality.profile import Profile
from qa_node.quality.requirements import violations
from qa_node.settings import Route
from qa_node.taxonomy import Code, Finding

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
    "no_verdict": "it has no verdict",
}


def has_conflict(planned: StudyCheck) -> bool:
    """Returns whether a study has two identities. Such a study is not reported to the PACS, and cannot be released."""
    return planned.problem is not None and planned.problem.code is Code.CONFLICTING_IDENTITY


@dataclass(frozen=True)
class Gate:
    """The decisions about one study.

    `senders` maps each object's UID to the AE title that sent it. `patient` is the hash of the study's patient, and
    `patients` has that of each object which has come in more than one form.
    """

    row: StudyRow
    senders: Mapping[str, str]
    patient: str
    patients: Mapping[str, str]
    ledger: Ledger
    shadow: bool

    def faults(
        self, route: Route, planned: StudyCheck, findings: Sequence[Finding], fingerprint: str | None
    ) -> list[Fault]:
        """Returns all that speaks against sending the study. `fingerprint` is None if it has not been assessed."""
        row, run = self.row, runs.run_name(planned)
        late_in_run = self._late_objects(route, planned) & runs.in_run(planned)
        circumstances = {  # each that applies, with the name of what it applies to
            "no_verdict": fingerprint is None and run,
            "pulled": row.origin in (Origin.PULLED, Origin.PULLED_WITH_REPORTS) and run,
            "ledger_lost": row.origin == Origin.RECOVERED and run,
            "returned": self._is_returned(route, fingerprint) and run,
            "transfer_aborted": row.aborted_at and f"revision {row.aborted_at}",
            "late_secondary": late_in_run and runs.name_of(late_in_run),
        }
        present = [Fault(code, None, None, str(name)) for code, name in circumstances.items() if name]
        return [*runs.faults_of(findings, planned), *present]

    def decide(self, route: Route, planned: StudyCheck, faults: Sequence[Fault]) -> RouteDecision:
        """Holds the study if the route does not tolerate one of the faults, and no release has named it."""
        released = self.ledger.routings.released_faults(self.row.id)
        tolerated = () if planned.problem else route.tolerate  # after a problem, no other fault was looked for
        holding = [fault for fault in faults if fault not in released and fault.code not in tolerated]
        reason = CONFLICT if has_conflict(planned) else _reason(holding, planned)
        outcomes = self.ledger.routings.outcomes(self.row.id, route.label)
        failed = runs.in_failed_runs(planned, {uid for uid, outcome in outcomes.items() if outcome == Outcome.FAULTY})
        would_hold = None
        if self.shadow:
            would_hold = reason or (f"{len(failed)} objects belong to a failed run" if failed else "")
            holding, failed = [fault for fault in holding if fault.code in _NOT_ASKED_FOR], set()
            reason = _reason(holding, planned)
        objects = self._objects(route, planned) | dict.fromkeys(failed, Outcome.FAULTY)
        sent = {uid for uid, outcome in outcomes.items() if outcome == Outcome.SENT}
        corrected = {uid for uid in self._corrected(route) if objects.get(uid) in MEANT_FOR_ROUTE}
        objects = {uid: outcome for uid, outcome in objects.items() if uid not in sent or uid in corrected}
        if not any(outcome in MEANT_FOR_ROUTE for outcome in objects.values()):
            reason = None if sent else reason or "all its images belong to a failed run"
        if reason:
            has_findings = any(fault.code not in CIRCUMSTANCES for fault in holding)
            faulty = failed | runs.in_run(planned) if has_findings else failed
            objects = dict.fromkeys(faulty - sent, Outcome.FAULTY)
        return RouteDecision(route.label, objects, reason, would_hold)

    def _is_returned(self, route: Route, fingerprint: str | None) -> bool:
        """Returns whether the study may be the destination's copy of a routed one, under new UIDs.

        If the PACS sends the same images for another patient, it has corrected the study.
        """
        is_from_destination = self.row.sender == route.ae_title
        if fingerprint is None:
            return is_from_destination
        patients = self.ledger.routings.earlier_copies(route.label, fingerprint, self.row.id)
        return bool(patients) and (is_from_destination or self.patient in patients)

    def _corrected(self, route: Route) -> set[str]:
        """Returns the UIDs of the objects that the route has under another name, ID, birth date or accession number."""
        sent_as = self.ledger.routings.identities_sent(self.row.id, route.label)
        return {uid for uid, patient in self.patients.items() if sent_as.get(uid, patient) != patient}

    def _objects(self, route: Route, planned: StudyCheck) -> dict[str, Outcome]:
        """Returns what becomes of each object that the route asks for, if the study may go."""
        instances, run = dicom_study(planned).instances, runs.in_run(planned)
        everything = {each.source.name for each in instances}
        needed = run or {each.source.name for each in instances if each.sop_class in MR_CLASSES} or everything
        return (
            dict.fromkeys(run if run and route.series == "dynamic" else everything, Outcome.OPTIONAL)
            | dict.fromkeys(needed, Outcome.OWED)
            | dict.fromkeys(self._late_objects(route, planned) - run, Outcome.LATE)
        )

    def _late_objects(self, route: Route, planned: StudyCheck) -> set[str]:
        """Returns the UIDs of the objects that came after the study was routed, and may be the destination's results.

        Sending those could start it again, and so on without end.
        """
        outcomes = self.ledger.routings.outcomes(self.row.id, route.label)
        if {Outcome.SENT, Outcome.LATE}.isdisjoint(outcomes.values()):
            return set()
        new = [each for each in dicom_study(planned).instances if outcomes.get(each.source.name) not in MEANT_FOR_ROUTE]
        return {each.source.name for each in new if not self._is_from_scanner(route, each)}

    def _is_from_scanner(self, route: Route, instance: Instance) -> bool:
        sender = self.senders[instance.source.name]
        is_from_destination = sender == route.ae_title and sender != self.row.sender
        is_secondary = any("SECONDARY" in frame.protocol.image_type for frame in instance.frames)
        return instance.sop_class in MR_CLASSES and not is_secondary and not is_from_destination


def _reason(holding: Collection[Fault], planned: StudyCheck) -> str | None:
    """Returns why these faults hold a study, or None if there are none."""
    codes = list(dict.fromkeys(fault.code for fault in holding))
    reasons = [CIRCUMSTANCES[code] for code in codes if code in CIRCUMSTANCES]
    if findings := [code for code in codes if code not in CIRCUMSTANCES]:
        reasons.insert(0, "it could not be assessed" if planned.plan.problem else f"it has {', '.join(findings)}")
    return "; ".join(reasons) or None


def findings_under(profile: Profile, loaded: StudyCheck, assessed: StudyCheck, model: Model) -> list[Finding]:
    """Returns the findings of a study, and those that it has under a route's `profile`.

    `assessed` is what `model` has made of `loaded`.
    """
    findings = list(assessed.assessment.findings)
    if assessed.problem or profile.digest == model.profile.digest:
        return findings
    if profile.limits != model.profile.limits or profile.parameters != model.profile.parameters:
        return [*findings, *assess(loaded, replace(model, profile=profile)).assessment.findings]
    return [*findings, *violations(requirements_of(assessed.plan, assessed.scans, profile), profile.name)]
