"""Decide which objects of a study a route gets, or why the study is held. router.py does the sending."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from qa_node.imaging.frames import Instance
from qa_node.node.contexts import MR_CLASSES
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import Origin
from qa_node.node.ledger.routings import RouteDecision
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.spooled_study import dicom_study
from qa_node.pipeline.protocol import requirements_of
from qa_node.pipeline.scoring import Model
from qa_node.pipeline.study import AssessedStudy, LoadedStudy, PlannedStudy, assess
from qa_node.quality.profile import Profile
from qa_node.results import Verdict
from qa_node.settings import Route
from qa_node.taxonomy import Code

CONFLICT = "it has conflicting identities"


def has_conflict(planned: PlannedStudy) -> bool:
    """Returns whether a study has two identities. Such a study is never reported to the PACS, and never routed."""
    return planned.problem is not None and planned.problem.code is Code.CONFLICTING_IDENTITY


@dataclass(frozen=True)
class Gate:
    """The decisions about one study. `senders` maps each object's UID to the AE title that sent it."""

    row: StudyRow
    senders: Mapping[str, str]
    ledger: Ledger

    def for_release(self, route: Route, planned: PlannedStudy) -> RouteDecision:
        """Returns the decision about a study that a person has released. It needs no assessment."""
        return RouteDecision(route.label, self._objects(route, planned), CONFLICT if has_conflict(planned) else None)

    def decide(self, route: Route, assessed: AssessedStudy, codes: Collection[Code], fingerprint: str) -> RouteDecision:
        """Returns the decision about an assessed study. `codes` are its findings under the route's profile too."""
        if has_conflict(assessed) or self._is_released(assessed):
            return self.for_release(route, assessed)
        reason = self._hold_reason(route, assessed, codes, fingerprint)
        return RouteDecision(route.label, self._objects(route, assessed), reason)

    def _is_released(self, assessed: AssessedStudy) -> bool:
        """A release also covers later objects, unless they bring a finding that the person has not seen."""
        if self.row.released_codes is None:
            return False
        seen = set(json.loads(self.row.released_codes))
        return self.row.released_revision == self.row.revision or set(assessed.assessment.codes) <= seen

    def _hold_reason(
        self, route: Route, assessed: AssessedStudy, codes: Collection[Code], fingerprint: str
    ) -> str | None:
        row = self.row
        if assessed.assessment.verdict is Verdict.NOT_ASSESSED:
            return "it could not be assessed"
        if faults := [code for code in codes if code not in route.tolerate]:
            return f"it has {', '.join(faults)}"
        if row.origin != Origin.LIVE:
            return "the ledger was lost" if row.origin == Origin.RECOVERED else "it was pulled from an archive"
        if row.interrupted:
            return "its sender aborted, so it may be incomplete"
        if row.sender == route.ae_title and self.ledger.routings.has_same_images(route.label, fingerprint, row.id):
            return "the destination sent it, and it has the images of a study that was routed there"
        return None

    def _objects(self, route: Route, planned: PlannedStudy) -> list[str]:
        """Returns the UIDs of the objects that the route should have, if the study may go."""
        instances = dicom_study(planned).instances
        if route.series == "dynamic" and (run := set(planned.plan.run_sources)):
            instances = [each for each in instances if each.source in run]
        outcomes = self.ledger.routings.outcomes(self.row.id, route.label)
        if "sent" in outcomes.values():
            instances = [each for each in instances if each.source.name in outcomes or self._may_follow(route, each)]
        return [each.source.name for each in instances]

    def _may_follow(self, route: Route, late: Instance) -> bool:
        """Returns whether a late object is an image from the scanner.

        Anything else may be the destination's own result. Sending that could start it again, and so on without end.
        """
        sender = self.senders[late.source.name]
        is_from_destination = sender == route.ae_title and sender != self.row.sender
        is_secondary = any("SECONDARY" in frame.protocol.image_type for frame in late.frames)
        return late.sop_class in MR_CLASSES and not is_secondary and not is_from_destination


def codes_under(profile: Profile, loaded: LoadedStudy, assessed: AssessedStudy, model: Model) -> list[Code]:
    """Returns the findings of a study, and those that it has only under a route's `profile`.

    `assessed` is what `model` has made of `loaded`.
    """
    codes = assessed.assessment.codes
    if assessed.problem or profile.digest == model.profile.digest:
        return codes
    if profile.limits != model.profile.limits or profile.parameters != model.profile.parameters:
        more = assess(loaded, replace(model, profile=profile)).assessment.codes
    elif any(requirement.met is False for requirement in requirements_of(assessed, profile)):
        more = [Code.PROTOCOL_VIOLATION]
    else:
        more = []
    return list(dict.fromkeys([*codes, *more]))
