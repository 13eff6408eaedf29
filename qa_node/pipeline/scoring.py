"""Join the measured faults and a learned model's scores into findings, scores and grades."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

import qa_node
from qa_node.dce.breasts import crop_grids
from qa_node.dce.scan import Scan
from qa_node.detectors import calibration
from qa_node.detectors.base import DetectorInput, Need
from qa_node.detectors.ensemble import Ensemble, EnsembleScore, device_for, needs_of_bundle
from qa_node.imaging.volume import LPS, Volume
from qa_node.pipeline.detector_inputs import inputs_of_scan
from qa_node.quality.assess import ScanQuality, assess_quality
from qa_node.quality.heat_maps import heat_map
from qa_node.quality.profile import Profile, load_profile
from qa_node.quality.score import THRESHOLD, to_score
from qa_node.quality.tissue_map import network_file
from qa_node.results import Assessment, BreastResult, ModelIdentity
from qa_node.settings import Settings
from qa_node.taxonomy import NORMAL, Code, Finding, Grades, NotAssessable, Note, Side, grade

JUST_BELOW = THRESHOLD - 1e-3
_DECIDING_SOURCES = ("imaging", "dce", "quality", "detectors", "pipeline", "taxonomy.py", "results.py")


class DetectorResult(NamedTuple):
    """A learned model's result for one breast.

    `strength` is on the common scale from 0 to 1. `raw` has each detector's own score. `heat` and `affine` are as
    in a detector's `Score`.
    """

    strength: float
    p_value: float | None
    raw: dict[str, float]
    heat: np.ndarray
    affine: np.ndarray | None = None


@cache
def _built_in_digest() -> str:
    """A hash of the tissue network, and of the source code between a study's files and its verdict."""
    digest, package = hashlib.sha256(network_file()), Path(qa_node.__file__).parent
    for source in (package / name for name in _DECIDING_SOURCES):
        for path in sorted(source.rglob("*.py"), key=Path.as_posix) if source.is_dir() else [source]:
            digest.update(path.read_text(encoding="utf-8").encode())  # as text, so that line endings do not count
    return digest.hexdigest()


@dataclass(frozen=True)
class Model:
    """The built-in measurements with a profile and, if the user has fitted one, an ensemble of learned detectors."""

    ensemble: Ensemble | None = None
    false_alarm_rate: float = 0.01
    profile: Profile = field(default_factory=load_profile)

    @classmethod
    def load(cls, bundle: Path | None, settings: Settings) -> "Model":
        """Returns the model in the folder `bundle`, or the built-in one, with the profile that `settings` names."""
        profile = load_profile(settings.profile)
        if bundle is None:
            return cls(profile=profile)
        ensemble = Ensemble.load(bundle, device_for(needs_of_bundle(bundle), settings.device))
        return cls(ensemble, settings.false_alarm_rate, profile)

    @property
    def identity(self) -> ModelIdentity:
        """Its digest covers the code, the tissue network, the profile and any bundle."""
        parts = [_built_in_digest(), self.profile.digest, self.ensemble.digest if self.ensemble else ""]
        digest = hashlib.sha256(" ".join(parts).encode()).hexdigest()
        if self.ensemble is None:
            return ModelIdentity("built-in", digest)
        return ModelIdentity(self.ensemble.name, digest, self.ensemble.device)

    @property
    def threshold(self) -> float | None:
        """The ensemble's fused score above which a breast is flagged; None if it has too few calibration patients."""
        return calibration.threshold(self.ensemble.normals, self.false_alarm_rate) if self.ensemble else None

    def learned_strength(self, fused: float) -> float:
        """Puts a fused score on the common scale. It reaches THRESHOLD only if the model is calibrated."""
        if self.ensemble is None or (limit := self.threshold) is None:
            return JUST_BELOW * to_score(fused, typical=0, limit=4)
        value = to_score(fused, typical=min(float(np.median(self.ensemble.normals)), limit - 1), limit=limit)
        return value if fused > limit else min(value, JUST_BELOW)

    def detector_result(self, score: EnsembleScore) -> DetectorResult:
        """Adds the common scale and the p-value to the ensemble's score of one breast."""
        calibrated = self.ensemble if self.threshold is not None else None
        p_value = calibration.p_value(calibrated.normals, score.fused) if calibrated else None
        return DetectorResult(self.learned_strength(score.fused), p_value, score.raw, score.heat, score.affine)

    def combined(self, measured: float, fused: float) -> float:
        """Returns a breast's score, from that of its measurements and the ensemble's fused score."""
        return max(measured, self.learned_strength(fused))

    def notes(self) -> list[Note]:
        """Returns what limits the meaning of the model's p-values."""
        if self.ensemble is None or self.threshold is not None:
            adapted = self.ensemble and self.ensemble.adapted_patients
            message = f"The model was adapted to this site from {adapted} patients, so its p-values are approximate."
            return [Note("adapted_model", message)] if adapted else []
        have, rate = len(self.ensemble.normals), self.false_alarm_rate
        allowed = f", which allows {1 / (have + 1):.1%} at best" if have else ""
        message = (
            f"A false-alarm rate of {rate:.1%} needs {calibration.patients_needed(rate)} calibration patients, and the "
            f"model has {have}{allowed}. Its scores are reported, and flag nothing."
        )
        return [Note("uncalibrated_model", message)]


class HeatMap(NamedTuple):
    """Where in a scan a finding lies. `where` is in LPS order, is 0 or more, and may have any grid and scale."""

    scan: Scan
    where: Volume
    code: Code
    side: Side | None


@dataclass
class ScoringResult:
    """`qualities` and `tissue_maps` have one entry for each scan, and `heat_maps` one for each finding.

    `notes` are the minor faults.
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
    """Scores a study's scans: one, or one of each breast. Raises NotAssessable if a geometry cannot be trusted."""
    result = ScoringResult()
    for scan in scans:
        if scan.geometry_doubt:
            raise NotAssessable(Code.UNKNOWN_GEOMETRY, scan.geometry_doubt)
        _add_measured(result, scan, model.profile, scan.sides[0] if len(scans) > 1 else None)
    if model.ensemble is None:
        return result
    learned = list(map(model.detector_result, model.ensemble.score_many(result.detector_inputs(model.ensemble.needs))))
    for number, each in enumerate(learned):
        result.breasts[number], unexplained = _with_detector_result(result.breasts[number], each)
        result.findings += unexplained
        if unexplained:
            result.heat_maps.append(result.detector_heat_map(number, each))
    return result


def _add_measured(result: ScoringResult, scan: Scan, profile: Profile, side: Side | None) -> None:
    """Adds a scan's faults, maps and breasts to `result`. A fault of the whole scan gets `side`."""
    quality = assess_quality(scan, profile)
    result.qualities.append(quality)
    result.tissue_maps.append(quality.tissue_map)
    for fault in quality.faults:
        remark = replace(fault.remark(), side=fault.side or side)
        if remark.code is Code.NOT_A_SUBTRACTION and scan.grouping_doubt:
            remark = replace(remark, message=f"This is a single image, not a subtraction. {scan.grouping_doubt}")
        if isinstance(remark, Note):
            result.notes.append(remark)
        else:
            result.findings.append(remark)
            result.heat_maps.append(HeatMap(scan, heat_map(quality.prepared, fault), remark.code, remark.side))
    for breast in quality.prepared.breasts:
        own = [fault.remark() for fault in quality.faults if fault.reading.breast in (None, breast)]
        grades = grade(each for each in own if isinstance(each, Finding))
        score = round(quality.score(breast), 4)
        values, reasons = quality.measurements(breast)
        score = score if grades != NORMAL else min(score, JUST_BELOW)
        result.breasts.append(BreastResult(breast.side, score, grades, measurements=values, not_measured=reasons))


def with_detector_results(assessment: Assessment, results: Sequence[DetectorResult]) -> Assessment:
    """Returns the assessment with a learned model's `results`, of which there is one for each breast."""
    merged = [_with_detector_result(*pair) for pair in zip(assessment.breasts, results, strict=True)]
    return replace(
        assessment,
        score=max(breast.score for breast, _ in merged),
        breasts=tuple(breast for breast, _ in merged),
        findings=(*assessment.findings, *(finding for _, found in merged for finding in found)),
    )


def _with_detector_result(breast: BreastResult, result: DetectorResult) -> tuple[BreastResult, list[Finding]]:
    """A learned model makes a finding only for a breast that has no other."""
    merged = replace(
        breast,
        score=max(breast.score, round(result.strength, 4)),
        p_value=result.p_value if breast.p_value is None else breast.p_value,
        detectors=breast.detectors | result.raw,
    )
    if result.strength < THRESHOLD or breast.grades != NORMAL:
        return merged, []
    message = (
        "This breast looks unlike the scans that the model learned from, and no measurement finds the cause. "
        "Look at the subtraction where the heat map points."
    )
    grades = Grades(None, None, None, _extent(result.heat))
    return replace(merged, grades=grades), [Finding(Code.UNEXPLAINED, message, breast.side)]


def _extent(heat: np.ndarray) -> int:
    """1 if the anomaly is local; 2 if a quarter of the map or more has at least half of the peak's heat."""
    low, high = np.percentile(heat, [5, 100])
    return 2 if (heat >= (low + high) / 2).mean() >= 0.25 else 1
