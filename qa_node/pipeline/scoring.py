"""Weigh the checks' evidence and a model's judgement into findings, scores and grades."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node import __version__
from qa_node.checks import run_checks
from qa_node.checks.evidence import THRESHOLD, strength
from qa_node.checks.layout import weights_file
from qa_node.checks.view import View
from qa_node.dce.breasts import Breast, cut_breasts
from qa_node.dce.scan import Scan
from qa_node.detectors import calibration
from qa_node.detectors.ensemble import Ensemble, EnsembleScore
from qa_node.imaging.volume import Volume
from qa_node.quality.profile import Profile, load_profile
from qa_node.results import Assessment, BreastResult, ModelIdentity
from qa_node.settings import Settings
from qa_node.taxonomy import NORMAL, Code, Finding, Grades, Note, grade

JUST_BELOW = THRESHOLD - 1e-3


class DetectorResult(NamedTuple):
    """What a learned model makes of one breast. `strength` is on the checks' scale, and `heat` covers the crop."""

    strength: float
    p_value: float | None
    raw: dict[str, float]
    heat: np.ndarray


@dataclass(frozen=True)
class Model:
    """The built-in checks and, if the user has fitted one, an ensemble of learned detectors."""

    ensemble: Ensemble | None = None
    false_alarm_rate: float = 0.01
    profile: Profile = field(default_factory=load_profile)

    @classmethod
    def load(cls, bundle: Path | None, settings: Settings) -> "Model":
        profile = load_profile(settings.profile)
        if bundle is None:
            return cls(profile=profile)
        from qa_node.detectors.devices import choose_device

        return cls(Ensemble.load(bundle, choose_device(settings.device)), settings.false_alarm_rate, profile)

    @property
    def identity(self) -> ModelIdentity:
        if self.ensemble is None:
            return ModelIdentity("built-in", hashlib.sha256(__version__.encode() + weights_file()).hexdigest())
        return ModelIdentity(self.ensemble.name, self.ensemble.digest, self.ensemble.device)

    @property
    def threshold(self) -> float | None:
        return calibration.threshold(self.ensemble.normals, self.false_alarm_rate) if self.ensemble else None

    def learned_strength(self, fused: float) -> float:
        """On the checks' scale. It reaches THRESHOLD only if the model is calibrated and its p-value small enough."""
        if self.ensemble is None or (limit := self.threshold) is None:
            return JUST_BELOW * strength(fused, normal=0, limit=4)
        value = strength(fused, normal=min(float(np.median(self.ensemble.normals)), limit - 1), limit=limit)
        return value if fused > limit else min(value, JUST_BELOW)

    def detector_result(self, ensemble_score: EnsembleScore) -> DetectorResult:
        calibrated = self.ensemble if self.threshold is not None else None
        p_value = calibration.p_value(calibrated.normals, ensemble_score.fused) if calibrated else None
        return DetectorResult(
            self.learned_strength(ensemble_score.fused), p_value, ensemble_score.raw, ensemble_score.heat
        )

    def combined(self, checks: float, fused: float) -> float:
        return max(checks, self.learned_strength(fused))

    def notes(self) -> list[Note]:
        if self.ensemble is None or self.threshold is not None:
            adapted = self.ensemble and self.ensemble.adapted_patients
            message = f"The model was adapted to this site from {adapted} patients, so its p-values are approximate."
            return [Note("adapted_model", message)] if adapted else []
        have, rate = len(self.ensemble.normals), self.false_alarm_rate
        allowed = f", which allows {1 / (have + 1):.1%} at best" if have else ""
        message = (
            f"A false-alarm rate of {rate:.1%} needs {calibration.patients_needed(rate)} calibration patients, and the "
            f"model has {have}{allowed}. "
            "Its scores are reported, and flag nothing."
        )
        return [Note("uncalibrated_model", message)]


class HeatMap(NamedTuple):
    """Where in a scan some evidence lies. `where` is in LPS order, and may have any grid and scale."""

    scan: Scan
    where: Volume
    strength: float


@dataclass
class ScoringResult:
    """`heat` is that of the first finding, or else of the strongest evidence. `views` has one for each scan."""

    findings: list[Finding] = field(default_factory=list)
    breasts: list[BreastResult] = field(default_factory=list)
    views: list[View] = field(default_factory=list)
    heat: HeatMap | None = None

    def would_show(self, evidence_strength: float) -> bool:
        return self.heat is None or self.heat.strength < min(evidence_strength, THRESHOLD)


def detector_input(breast: Breast) -> np.ndarray:
    """Right breasts are mirrored, so that a position means the same on both sides."""
    return np.ascontiguousarray(breast.crop.voxels[..., ::-1] if breast.side == "right" else breast.crop.voxels)


def score_scans(scans: Sequence[Scan], model: Model) -> ScoringResult:
    """Two scans are one of each breast."""
    outcome = ScoringResult()
    for scan in scans:
        outcome.views.append(view := View(scan))
        evidence = run_checks(view)
        findings = [item.finding for item in evidence if item.finding]
        outcome.findings += findings if len(scans) == 1 else [replace(each, side=scan.sides[0]) for each in findings]
        shown = max(evidence, key=lambda item: min(item.strength, THRESHOLD))
        if outcome.would_show(shown.strength):
            where = np.log1p(view.activity / (view.activity.mean() or 1)) if shown.heat is None else shown.heat
            outcome.heat = HeatMap(scan, Volume(where, view.grid.affine), shown.strength)
        crops = {breast.side: breast for breast in cut_breasts(scan)} if model.ensemble else {}
        for side in scan.sides:
            own = [item for item in evidence if item.side in (None, side)]
            grades = grade(item.finding for item in own if item.finding)
            breast = BreastResult(side, round(max(item.strength for item in own), 4), grades)
            if model.ensemble:
                detector_result = model.detector_result(model.ensemble.judge(detector_input(crops[side])))
                breast, unexplained = _with_detector_result(breast, detector_result)
                outcome.findings += unexplained
                if outcome.would_show(detector_result.strength):
                    outcome.heat = detector_heat_map(scan, crops[side], detector_result)
            outcome.breasts.append(breast)
    return outcome


def with_detector_results(assessment: Assessment, detector_results: Sequence[DetectorResult]) -> Assessment:
    """`detector_results` has one for each breast."""
    merged = [_with_detector_result(*pair) for pair in zip(assessment.breasts, detector_results, strict=True)]
    return replace(
        assessment,
        score=max(breast.score for breast, _ in merged),
        breasts=tuple(breast for breast, _ in merged),
        findings=(*assessment.findings, *(finding for _, found in merged for finding in found)),
    )


def _with_detector_result(breast: BreastResult, detector_result: DetectorResult) -> tuple[BreastResult, list[Finding]]:
    """A learned model makes a finding only where nothing else has."""
    merged = replace(
        breast,
        score=max(breast.score, round(detector_result.strength, 4)),
        p_value=detector_result.p_value if breast.p_value is None else breast.p_value,
        detectors=breast.detectors | detector_result.raw,
    )
    if detector_result.strength < THRESHOLD or breast.grades != NORMAL:
        return merged, []
    message = (
        "This breast looks unlike the scans that the model learned from, and no check finds the cause. "
        "Look at the subtraction where the heat map points."
    )
    grades = Grades(None, None, None, _extent(detector_result.heat))
    return replace(merged, grades=grades), [Finding(Code.UNEXPLAINED, message, breast.side)]


def detector_heat_map(scan: Scan, breast: Breast, detector_result: DetectorResult) -> HeatMap:
    """A detector's map, back in the patient."""
    heat = detector_result.heat[..., ::-1] if breast.side == "right" else detector_result.heat
    step = np.divide(breast.crop.grid.size, heat.shape[::-1])
    grid = breast.crop.grid.window((step - 1) / 2, heat.shape[::-1], step)
    return HeatMap(
        scan, Volume(np.maximum(heat - np.median(heat), 0).astype(np.float32), grid.affine), detector_result.strength
    )


def _extent(heat: np.ndarray) -> int:
    """1 if the anomaly is local, 2 if a quarter of the crop or more is at least half as hot as its peak."""
    low, high = np.percentile(heat, [5, 100])
    return 2 if (heat >= (low + high) / 2).mean() >= 0.25 else 1
