"""What is stored of a study so that it can be judged again by other limits, without its images."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from pydantic import BaseModel

from qa_node.pipeline.judging import MeasuredScan
from qa_node.pipeline.model import digest_without_limits
from qa_node.pipeline.protocol import with_requirements
from qa_node.pipeline.repairable import REPAIR_OF, likely_repairs, repair_is_likely
from qa_node.pipeline.study import StudyCheck
from qa_node.quality.profile import Profile
from qa_node.results import Assessment
from qa_node.taxonomy import Code, Finding, Note, Side

_FindingKey = tuple[str | None, Side | None, str | None]  # its measurement, side and phase


class StoredReadings(BaseModel):
    """`scans` is empty if no image was measured. `profile` is the `digest_without_limits` of the profile then.

    `repairable` has each finding that any limit could give, and that a repair would probably remove.
    `early_notes` is the number of notes that come before those of the measurements.
    """

    scans: list[MeasuredScan]
    profile: str | None
    repairable: list[_FindingKey]
    early_notes: int

    @classmethod
    def of(cls, assessed: StudyCheck) -> Self:
        """Returns the readings of a study that has just been assessed."""
        qualities = assessed.scoring.qualities
        scans = [MeasuredScan.of(quality, is_only_scan=len(qualities) == 1) for quality in qualities]
        possible = (finding for scan in scans for finding in _findings_with_a_repair(scan, qualities[0].profile))
        return cls(
            scans=scans,
            profile=digest_without_limits(qualities[0].profile) if qualities else None,
            repairable=[
                _key(finding) for finding in possible if repair_is_likely(assessed.study, assessed.scans, finding)
            ],
            early_notes=len(assessed.notes),
        )

    def packed(self) -> bytes:
        """Returns the form in which they are stored."""
        return zlib.compress(self.model_dump_json().encode())

    def judged(self, earlier: Assessment, profile: Profile) -> Assessment:
        """Returns the assessment that `profile` gives. A finding has a place only if the `earlier` one had it too."""
        if not self.scans:
            problem = tuple(each for each in earlier.findings if each.code is not Code.PROTOCOL_VIOLATION)
            return with_requirements(replace(earlier, findings=problem), earlier.requirements, profile)
        judged = [scan.judge(profile) for scan in self.scans]
        remarks = [remark for of_a_scan, _ in judged for _, remark in of_a_scan]
        breasts = tuple(breast for _, of_a_scan in judged for breast in of_a_scan)
        places = {_key(each): each.position_mm for each in earlier.findings}
        findings = (each for each in remarks if isinstance(each, Finding))
        late_notes = (note for note in earlier.notes[self.early_notes :] if not note.measurement)
        assessment = replace(
            earlier,
            score=max(breast.score for breast in breasts),
            breasts=breasts,
            findings=tuple(replace(each, position_mm=places.get(_key(each))) for each in findings),
            notes=(
                *earlier.notes[: self.early_notes],
                *(each for each in remarks if isinstance(each, Note)),
                *late_notes,
            ),
        )
        assessment = with_requirements(assessment, earlier.requirements, profile)
        repairs = likely_repairs(assessment.findings, lambda finding: _key(finding) in self.repairable)
        return replace(assessment, repairable=repairs)


def judge_again(earlier: Assessment, packed: bytes | None, profile: Profile) -> Assessment | None:
    """Returns a study's assessment by the limits of `profile`, or None if that needs its images.

    It does if no readings are stored or they are damaged, if the profile differs in more than its limits, or if a
    fitted model took part.
    """
    if not packed or any(breast.detectors for breast in earlier.breasts):
        return None
    try:
        stored = StoredReadings.model_validate_json(zlib.decompress(packed))
    except (zlib.error, ValueError):
        return None
    if stored.profile not in (None, digest_without_limits(profile)):
        return None
    return stored.judged(earlier, profile)


def _findings_with_a_repair(scan: MeasuredScan, profile: Profile) -> Iterator[Finding]:
    for reading in scan.readings:
        if reading.value is None or reading.name not in profile.limits:
            continue
        code = reading.cause or profile.limits[reading.name].code
        if code in REPAIR_OF and (code is not Code.BLANK_SLICES or reading.value):  # looking for none takes time
            yield Finding(code, "", reading.side or scan.side, phase=reading.phase, measurement=reading.name)


def _key(finding: Finding) -> _FindingKey:
    return finding.measurement, finding.side, finding.phase
