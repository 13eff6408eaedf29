"""From a scan's readings to its findings, notes and breasts. This needs no image, so it can be done again later."""

from dataclasses import dataclass, replace
from typing import Self

from qa_node.pipeline.model import JUST_BELOW
from qa_node.quality.assess import ScanQuality, worst_score, worst_values
from qa_node.quality.causes import Fault, faults_among, without_meaningless
from qa_node.quality.findings import remarks
from qa_node.quality.profile import Profile
from qa_node.quality.readings import Reading
from qa_node.results import BreastResult
from qa_node.taxonomy import NORMAL, Code, Finding, Note, Side, grade


@dataclass(frozen=True)
class MeasuredScan:
    """All that a verdict needs of one scan. `sides` are those of its breasts.

    A fault of the whole scan gets `side`, which is None unless each breast has a scan of its own.
    """

    readings: list[Reading]
    sides: list[Side | None]
    side: Side | None
    grouping_doubt: str | None

    @classmethod
    def of(cls, quality: ScanQuality, *, is_only_scan: bool) -> Self:
        scan = quality.prepared.scan
        return cls(quality.measured, list(scan.sides), None if is_only_scan else scan.sides[0], scan.grouping_doubt)

    def judge(self, profile: Profile) -> tuple[list[tuple[Fault, Finding | Note]], list[BreastResult]]:
        """Returns each finding and note with the fault behind it, and each breast's result. No finding has a place."""
        readings, found = without_meaningless(self.readings, profile, self.sides), []
        for fault, remark in remarks(faults_among(readings, profile)):
            remark = replace(remark, side=remark.side or self.side)
            if remark.code is Code.NOT_A_SUBTRACTION and self.grouping_doubt:
                remark = replace(remark, message=f"This is a single image, not a subtraction. {self.grouping_doubt}")
            found.append((fault, remark))
        breasts = []
        for side in self.sides:
            grades = grade(each for _, each in found if isinstance(each, Finding) and each.side in (None, side))
            score = round(worst_score(readings, profile, side), 4)
            values, reasons = worst_values(readings, side)
            score = score if grades != NORMAL else min(score, JUST_BELOW)
            breasts.append(BreastResult(side, score, grades, measurements=values, not_measured=reasons))
        return found, breasts
