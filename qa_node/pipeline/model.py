"""What makes a verdict: the built-in checks with a profile, and any fitted ensemble with its false-alarm rate."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np

import qa_node
from qa_node.detectors import calibration
from qa_node.detectors.ensemble import Ensemble, EnsembleScore, device_for, needs_of_bundle
from qa_node.quality.profile import Profile, load_profile
from qa_node.quality.score import THRESHOLD, to_score
from qa_node.results import ModelIdentity
from qa_node.runtime.identifiers import short_hash
from qa_node.settings import Settings
from qa_node.taxonomy import Note

JUST_BELOW = THRESHOLD - 1e-3
_DECIDING_SOURCES = ("imaging", "dce", "quality", "detectors", "pipeline", "taxonomy.py", "results.py")


class DetectorResult(NamedTuple):
    """A learned model's result for one breast.

    `strength` is on the common scale from 0 to 1. `raw` has each detector's own score, and `z_scores` the same
    in standard deviations of normal breasts. `heat` and `affine` are as in a detector's `Score`.
    """

    strength: float
    p_value: float | None
    raw: dict[str, float]
    z_scores: dict[str, float]
    heat: np.ndarray
    affine: np.ndarray | None = None


@cache
def _built_in_digest() -> str:
    """A hash of the shipped networks, and of the source code between a study's files and its verdict."""
    digest, package = hashlib.sha256(), Path(qa_node.__file__).parent
    for file in sorted(resources.files("qa_node.models").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".onnx"):
            digest.update(file.read_bytes())
    for source in (package / name for name in _DECIDING_SOURCES):
        for path in sorted(source.rglob("*.py"), key=Path.as_posix) if source.is_dir() else [source]:
            digest.update(path.read_text(encoding="utf-8").encode())  # as text, so that line endings do not count
    return digest.hexdigest()


def digest_without_limits(profile: Profile) -> str:
    """Returns a hash of the profile's parameters, its requirements, and the codes that its measurements give."""
    rest = profile.model_dump_json(
        exclude={"name": True, "limits": {"__all__": {"typical", "minor", "major", "reason"}}}
    )
    return hashlib.sha256(rest.encode()).hexdigest()


def method_of(profile: Profile) -> str:
    """Returns a hash of all that a measurement's value depends on: the code, the networks and the parameters."""
    return short_hash(f"{_built_in_digest()} {sorted(profile.parameters.items())}")


@dataclass(frozen=True)
class Model:
    """The built-in measurements with a profile and, if the user has fitted one, an ensemble of learned detectors."""

    ensemble: Ensemble | None = None
    false_alarm_rate: float = calibration.DEFAULT_FALSE_ALARM_RATE
    profile: Profile = field(default_factory=load_profile)

    @classmethod
    def load(cls, bundle: Path | None, settings: Settings) -> "Model":
        """Returns the model in the folder `bundle`, or the built-in one, with the profile that `settings` names."""
        profile = load_profile(settings.profile)
        if bundle is None:
            return cls(profile=profile)
        ensemble = Ensemble.load(bundle, device_for(needs_of_bundle(bundle), settings.device), settings.allow_code)
        return cls(ensemble, settings.false_alarm_rate or ensemble.false_alarm_rate, profile)

    @property
    def identity(self) -> ModelIdentity:
        """Its digest covers the code, the shipped networks, the profile and any bundle."""
        parts = [_built_in_digest(), self.profile.digest, self.ensemble.digest if self.ensemble else ""]
        digest = hashlib.sha256(" ".join(parts).encode()).hexdigest()
        if self.ensemble is None:
            return ModelIdentity("built-in", digest)
        return ModelIdentity(self.ensemble.name, digest, self.ensemble.device)

    @property
    def digest_without_limits(self) -> str:
        """Changes with the code, the shipped networks, and all of the profile but its limits."""
        return f"{_built_in_digest()} {digest_without_limits(self.profile)}"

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
        z_scores = {name: round(value, 2) for name, value in score.z_scores.items()}
        strength = self.learned_strength(score.fused)
        return DetectorResult(strength, p_value, score.raw, z_scores, score.heat, score.affine)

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
