"""Weigh the checks' evidence and a model's judgement into findings, scores and grades."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from qa_node import __version__
from qa_node.checks import run_checks
from qa_node.checks.evidence import THRESHOLD, Evidence, strength
from qa_node.checks.layout import weights_file
from qa_node.checks.view import View
from qa_node.dce.breasts import Breast, cut_breasts
from qa_node.dce.scan import Scan
from qa_node.detectors import calibration
from qa_node.detectors.ensemble import Ensemble, Judgement
from qa_node.imaging.volume import Volume
from qa_node.reports.heat import Heat
from qa_node.results import BreastResult, ModelIdentity
from qa_node.settings import Settings
from qa_node.taxonomy import Code, Finding, Grades, Note, Side, grade

_JUST_BELOW = THRESHOLD - 1e-3


@dataclass(frozen=True)
class Model:
    """The built-in checks and, if the user has fitted one, an ensemble of learned detectors."""

    ensemble: Ensemble | None = None
    false_alarm_rate: float = 0.01

    @classmethod
    def load(cls, bundle: Path | None, settings: Settings) -> "Model":
        if bundle is None:
            return cls()
        from qa_node.detectors.devices import choose_device

        return cls(Ensemble.load(bundle, choose_device(settings.device)), settings.false_alarm_rate)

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
            return _JUST_BELOW * strength(fused, normal=0, limit=4)
        value = strength(fused, normal=min(float(np.median(self.ensemble.normals)), limit - 1), limit=limit)
        return value if fused > limit else min(value, _JUST_BELOW)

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


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    breasts: list[BreastResult] = field(default_factory=list)
    heat: Heat | None = None  # of the first finding


def detector_input(breast: Breast) -> np.ndarray:
    """Right breasts are mirrored, so that a position means the same on both sides."""
    return np.ascontiguousarray(breast.crop.voxels[..., ::-1] if breast.side == "right" else breast.crop.voxels)


def score_scans(scans: Sequence[Scan], model: Model) -> Outcome:
    """Two scans are one of each breast."""
    outcome = Outcome()
    for scan in scans:
        view = View(scan)
        evidence = run_checks(view)
        for item in evidence:
            if finding := item.finding:
                outcome.findings.append(finding if len(scans) == 1 else replace(finding, side=scan.sides[0]))
                where = np.log1p(view.activity / (view.activity.mean() or 1)) if item.heat is None else item.heat
                outcome.heat = outcome.heat or Heat(scan.subtraction, Volume(where, view.grid.affine))
        crops = {breast.side: breast for breast in cut_breasts(scan)} if model.ensemble else {}
        for side in scan.sides:
            judgement = model.ensemble.judge(detector_input(crops[side])) if model.ensemble else None
            breast, unexplained = _score_breast(
                side, [item for item in evidence if item.side in (None, side)], judgement, model
            )
            outcome.breasts.append(breast)
            outcome.findings += unexplained
            if unexplained and judgement and not outcome.heat:
                outcome.heat = Heat(scan.subtraction, _over(crops[side], judgement.heat))
    return outcome


def _score_breast(
    side: Side | None, evidence: Sequence[Evidence], judgement: Judgement | None, model: Model
) -> tuple[BreastResult, list[Finding]]:
    findings = [item.finding for item in evidence if item.finding]
    score, grades = max(item.strength for item in evidence), grade(findings)
    if judgement is None or model.ensemble is None:
        return BreastResult(side, round(score, 4), grades), []
    unexplained = []
    p_value = None if model.threshold is None else calibration.p_value(model.ensemble.normals, judgement.fused)
    if model.learned_strength(judgement.fused) >= THRESHOLD and not findings:
        message = (
            "This breast looks unlike the normal scans that the model learned from, and no check finds the cause. "
            "Look at the subtraction where the heat map points."
        )
        unexplained, grades = (
            [Finding(Code.UNEXPLAINED, message, side)],
            Grades(None, None, None, _extent(judgement.heat)),
        )
    return BreastResult(
        side, round(model.combined(score, judgement.fused), 4), grades, p_value, judgement.raw
    ), unexplained


def _over(breast: Breast, heat: np.ndarray) -> Volume:
    """A detector's map, back in the patient."""
    heat = heat[..., ::-1] if breast.side == "right" else heat
    step = np.divide(breast.crop.grid.size, heat.shape[::-1])
    grid = breast.crop.grid.window((step - 1) / 2, heat.shape[::-1], step)
    return Volume(np.maximum(heat - np.median(heat), 0).astype(np.float32), grid.affine)


def _extent(heat: np.ndarray) -> int:
    """1 if the anomaly is local, 2 if a quarter of the crop or more is at least half as hot as its peak."""
    low, high = np.percentile(heat, [5, 100])
    return 2 if (heat >= (low + high) / 2).mean() >= 0.25 else 1
