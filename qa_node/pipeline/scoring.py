"""Join the measured faults and a learned model's scores into findings, scores and grades."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from qa_node.dce.breasts import crop_grids
from qa_node.dce.scan import Scan
from qa_node.detectors.base import DetectorInput, Need
from qa_node.imaging.volume import LPS, Volume
from qa_node.pipeline.detector_inputs import inputs_of_scan
from qa_node.pipeline.judging import MeasuredScan
from qa_node.pipeline.model import DetectorResult, Model
from qa_node.quality.assess import ScanQuality, assess_quality
from qa_node.quality.heat_maps import heat_map, hottest_point_mm
from qa_node.quality.score import THRESHOLD
from qa_node.results import Assessment, BreastResult
from qa_node.taxonomy import CURATOR_ADVICE, Code, Finding, NotAssessable, Note, Side


class HeatMap(NamedTuple):
    """Where in a scan a finding lies. `where` is in LPS order, is 0 or more, and may have any grid and scale."""

    scan: Scan
    where: Volume
    code: Code
    side: Side | None


@dataclass
class ScoringResult:
    """`qualities` and `tissue_maps` have one entry for each scan, and `notes` are the minor faults.

    `heat_maps` has one for each code and side of the findings that have a place.
    """

    findings: list[Finding] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    breasts: list[BreastResult] = field(default_factory=list)
    tissue_maps: list[Volume] = field(default_factory=list)
    heat_maps: list[HeatMap] = field(default_factory=list)
    qualities: list[ScanQuality] = field(default_factory=list)

    def detector_inputs(self, needs: Need) -> list[DetectorInput]:
        """Returns each of `breasts` as a model with these needs takes it."""
        return [each for quality in self.qualities for each in inputs_of_scan(quality, needs)]

    def detector_heat_map(self, number: int, result: DetectorResult) -> HeatMap:
        """Places a model's heat map of the breast `breasts[number]` in the patient."""
        scans = [quality.prepared.scan for quality in self.qualities]
        scan, side = [(scan, side) for scan in scans for side in scan.sides][number]
        heat, affine = result.heat, result.affine
        if affine is None:
            heat = heat[..., ::-1] if side == "right" else heat
            crop = crop_grids(scan)[side].reoriented(LPS)
            step = np.divide(crop.size, heat.shape[::-1])
            affine = crop.window((step - 1) / 2, heat.shape[::-1], step).affine
        above_median = np.maximum(heat - np.median(heat), 0).astype(np.float32)
        return HeatMap(scan, Volume(above_median, affine).reoriented(), Code.UNEXPLAINED, side)


def score_scans(scans: Sequence[Scan], model: Model) -> ScoringResult:
    """Runs the built-in checks on one scan, or on one of each breast. Raises NotAssessable for a doubtful geometry."""
    result = ScoringResult()
    for scan in scans:
        if scan.geometry_doubt:
            raise NotAssessable(Code.UNKNOWN_GEOMETRY, scan.geometry_doubt)
        _add_measured(result, assess_quality(scan, model.profile), is_only_scan=len(scans) == 1)
    return result


def _add_measured(result: ScoringResult, quality: ScanQuality, *, is_only_scan: bool) -> None:
    """Adds a scan's faults, maps and breasts to `result`."""
    remarks, breasts = MeasuredScan.of(quality, is_only_scan=is_only_scan).judge(quality.profile)
    result.qualities.append(quality)
    result.tissue_maps.append(quality.tissue_map)
    result.breasts += breasts
    heat_of: dict[tuple[Code, Side | None], Volume] = {}  # one map shows the fault in all phases
    for fault, remark in remarks:
        if isinstance(remark, Note):
            result.notes.append(remark)
            continue
        heat, key = heat_map(quality.prepared, fault), (remark.code, remark.side)
        result.findings.append(replace(remark, position_mm=hottest_point_mm(heat) if heat else None))
        if heat:
            heat_of[key] = heat.with_voxels(np.maximum(heat.voxels, heat_of.get(key, heat).voxels))
    result.heat_maps += [HeatMap(quality.prepared.scan, heat, *key) for key, heat in heat_of.items()]


def unexplained_breasts(assessment: Assessment, results: Sequence[DetectorResult]) -> list[int]:
    """Returns the numbers of the breasts to which a learned model's `results`, one for each, give a finding.

    That is so if the model objects, and no measurement has found a fault in the images of that breast.
    """
    faulty = {finding.side for finding in assessment.findings if finding.code is not Code.PROTOCOL_VIOLATION}
    return [
        number
        for number, (breast, result) in enumerate(zip(assessment.breasts, results, strict=True))
        if result.strength >= THRESHOLD and not faulty & {None, breast.side}
    ]


def with_detector_results(
    assessment: Assessment,
    results: Sequence[DetectorResult],
    notes: Sequence[Note] = (),
    places: Mapping[int, tuple[float, ...]] | None = None,
) -> Assessment:
    """Returns the assessment with a learned model's `results` and `notes`. `places` is by the number of the breast."""
    breasts = [
        replace(
            breast,
            score=max(breast.score, round(result.strength, 4)),
            p_value=result.p_value if breast.p_value is None else breast.p_value,
            detectors=breast.detectors | result.raw,
            detector_z_scores=breast.detector_z_scores | result.z_scores,
        )
        for breast, result in zip(assessment.breasts, results, strict=True)
    ]
    what = "This breast looks unlike the scans that the model learned from, and no measurement finds the cause."
    message, found = f"{what} {CURATOR_ADVICE[Code.UNEXPLAINED]}", []
    for number in unexplained_breasts(assessment, results):
        place, extent = (places or {}).get(number), _extent(results[number].heat)
        found.append(Finding(Code.UNEXPLAINED, message, breasts[number].side, place, extent))
        breasts[number] = replace(breasts[number], grades=found[-1].grades)
    return replace(
        assessment,
        score=max(breast.score for breast in breasts),
        breasts=tuple(breasts),
        findings=tuple(sorted([*assessment.findings, *found], key=lambda each: each.code is Code.PROTOCOL_VIOLATION)),
        notes=(*assessment.notes, *notes),
        repairable=() if found else assessment.repairable,
    )


def _extent(heat: np.ndarray) -> int:
    """1 if the anomaly is local; 2 if a quarter of the map or more has at least half of the peak's heat."""
    low, high = np.percentile(heat, [5, 100])
    return 2 if (heat >= (low + high) / 2).mean() >= 0.25 else 1
