"""Weigh the checks' evidence and a model's judgement into findings, scores and grades."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from qa_node import __version__
from qa_node.checks import run_checks
from qa_node.checks.evidence import THRESHOLD, Evidence, strength
from qa_node.dce.breasts import Breast, cut_breasts
from qa_node.dce.scan import Scan
from qa_node.detectors import calibration
from qa_node.detectors.ensemble import Ensemble, Judgement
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
    def from_settings(cls, settings: Settings) -> "Model":
        if settings.model is None:
            return cls()
        from qa_node.detectors.devices import choose_device

        return cls(Ensemble.load(settings.model, choose_device(settings.device)), settings.false_alarm_rate)

    @property
    def identity(self) -> ModelIdentity:
        if self.ensemble is None:
            return ModelIdentity("built-in", hashlib.sha256(f"built-in {__version__}".encode()).hexdigest())
        return ModelIdentity(self.ensemble.name, self.ensemble.digest, self.ensemble.device)

    @property
    def threshold(self) -> float | None:
        return calibration.threshold(self.ensemble.normals, self.false_alarm_rate) if self.ensemble else None

    def notes(self) -> list[Note]:
        if self.ensemble is None or self.threshold is not None:
            return []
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


def detector_input(breast: Breast) -> np.ndarray:
    """Right breasts are mirrored, so that a position means the same on both sides."""
    return np.ascontiguousarray(breast.crop.voxels[..., ::-1] if breast.side == "right" else breast.crop.voxels)


def score_scans(scans: Sequence[Scan], model: Model) -> Outcome:
    """Two scans are one of each breast."""
    outcome = Outcome()
    for scan in scans:
        evidence = run_checks(scan)
        for finding in filter(None, (item.finding for item in evidence)):
            outcome.findings.append(
                finding if len(scans) == 1 else Finding(finding.code, finding.message, scan.sides[0])
            )
        ensemble = model.ensemble
        judged = (
            {breast.side: ensemble.judge(detector_input(breast)) for breast in cut_breasts(scan)} if ensemble else {}
        )
        for side in scan.sides:
            own = [item for item in evidence if item.side in (None, side)]
            breast, unexplained = _score_breast(side, own, judged.get(side), model)
            outcome.breasts.append(breast)
            outcome.findings += unexplained
    return outcome


def _score_breast(
    side: Side | None, evidence: Sequence[Evidence], judgement: Judgement | None, model: Model
) -> tuple[BreastResult, list[Finding]]:
    findings = [item.finding for item in evidence if item.finding]
    score, grades = max(item.strength for item in evidence), grade(findings)
    if judgement is None or model.ensemble is None:
        return BreastResult(side, round(score, 4), grades), []
    normals, limit, p_value, unexplained = model.ensemble.normals, model.threshold, None, []
    if limit is None:
        learned = _JUST_BELOW * strength(judgement.fused, normal=0, limit=6)
    else:
        p_value = calibration.p_value(normals, judgement.fused)
        learned = strength(judgement.fused, normal=min(float(np.median(normals)), limit - 1), limit=limit)
        if judgement.fused <= limit:
            learned = min(learned, _JUST_BELOW)
        elif not findings:
            message = (
                f"This breast differs more from the model's normal scans than {1 - p_value:.0%} of normal patients do, "
                "and no check finds the cause. Look at the subtraction."
            )
            unexplained, grades = (
                [Finding(Code.UNEXPLAINED, message, side)],
                Grades(None, None, None, _extent(judgement.heat)),
            )
    return BreastResult(side, round(max(score, learned), 4), grades, p_value, judgement.raw), unexplained


def _extent(heat: np.ndarray) -> int:
    """1 if the anomaly is local, 2 if a quarter of the crop or more is at least half as hot as its peak."""
    low, high = np.percentile(heat, [5, 100])
    return 2 if (heat >= (low + high) / 2).mean() >= 0.25 else 1
