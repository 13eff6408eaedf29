"""One or more detectors with their calibration. This is what `fit` learns, and what a bundle stores."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qa_node import __version__
from qa_node.detectors.base import Crops, Detector, DetectorContext, Score
from qa_node.detectors.calibration import Scale
from qa_node.detectors.recipes import Recipe
from qa_node.errors import UsageError
from qa_node.runtime.files import replace_file
from qa_node.runtime.formats import refuse_later_format

FORMAT = 1
MANIFEST = "bundle.json"


class EnsembleScore(NamedTuple):
    """An ensemble's result for one crop.

    `raw` holds each detector's own score, and `fused` is the mean of their standardised scores. `heat` is the anomaly
    map of the detector with the highest standardised score.
    """

    raw: dict[str, float]
    fused: float
    heat: np.ndarray


@dataclass
class Ensemble:
    """Detectors by name, with the scores that they give to normal breasts.

    `normals` holds one fused score for each calibration patient: that of her higher-scoring breast. `reference` holds
    the fused score of every validation and calibration breast, to compare another site with. `digest` identifies the
    saved bundle.
    """

    recipes: Sequence[Recipe]
    detectors: dict[str, Detector]
    device: str
    scales: dict[str, Scale] = field(default_factory=dict)
    normals: list[float] = field(default_factory=list)
    reference: list[float] = field(default_factory=list)
    adapted_patients: int = 0
    digest: str = ""

    @property
    def name(self) -> str:
        """The detectors' names, joined by "+"."""
        return "+".join(self.detectors)

    @classmethod
    def build(cls, recipes: Sequence[Recipe], context: DetectorContext) -> "Ensemble":
        """Returns an ensemble that has not been fitted yet."""
        return cls(recipes, {recipe.name: recipe.build(context) for recipe in recipes}, context.device)

    def fit(self, train: Crops, validation: Crops, calibration: Sequence[Crops]) -> None:
        """Fits and calibrates the detectors. The three arguments hold different patients.

        `calibration` holds the crops of each patient. Without validation crops, the scales come from `train`.
        """
        for detector in self.detectors.values():
            detector.fit(train, validation)
        scores = [self.detector_scores(crop) for crop in validation or train]
        self.scales = {name: Scale.of([each[name].value for each in scores]) for name in self.detectors}
        self.reference = [self.fuse(each).fused for each in scores] if validation else []
        self.normals = []
        for crops in calibration:
            fused = [self.score(crop).fused for crop in crops]
            self.normals.append(max(fused))
            self.reference += fused

    def detector_scores(self, crop: np.ndarray) -> dict[str, Score]:
        """Returns each detector's own score of the crop."""
        return {name: detector.score(crop) for name, detector in self.detectors.items()}

    def score(self, crop: np.ndarray) -> EnsembleScore:
        """Scores the crop with every detector, and fuses the scores."""
        return self.fuse(self.detector_scores(crop))

    def fuse(self, scores: Mapping[str, Score]) -> EnsembleScore:
        """Standardises each detector's score on its own scale, and takes the mean."""
        standardised = {name: self.scales[name].standardise(score.value) for name, score in scores.items()}
        highest = max(standardised, key=lambda name: standardised[name])
        raw = {name: score.value for name, score in scores.items()}
        return EnsembleScore(raw, float(np.mean(list(standardised.values()))), scores[highest].heat)

    def save(self, folder: Path) -> None:
        """Writes the bundle, and sets `digest`. The manifest comes last, so a folder that has one is whole."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, detector in self.detectors.items():
            detector.save(folder, name)
        files = [*folder.glob("*.safetensors"), *folder.glob("backbone-*/*")]
        manifest = {
            "format": FORMAT,
            "made_by": f"qa-node {__version__}",
            "detectors": [asdict(recipe) | {"scale": self.scales[recipe.name]._asdict()} for recipe in self.recipes],
            "normals": self.normals,
            "reference": self.reference,
            "adapted_patients": self.adapted_patients,
            "files": {file.relative_to(folder).as_posix(): _sha256(file) for file in sorted(files)},
        }
        replace_file(folder / MANIFEST, json.dumps(manifest, indent=1))
        self.digest = _sha256(folder / MANIFEST)

    @classmethod
    def load(cls, folder: Path, device: str) -> "Ensemble":
        """Reads a bundle onto `device`. It needs no network."""
        manifest = read_manifest(folder)
        recipes = [Recipe(entry["name"], entry["kind"], entry["options"]) for entry in manifest["detectors"]]
        ensemble = cls.build(recipes, DetectorContext(device, bundle=folder))
        for name, detector in ensemble.detectors.items():
            detector.load(folder, name)
        ensemble.scales = {entry["name"]: Scale(**entry["scale"]) for entry in manifest["detectors"]}
        ensemble.normals = manifest["normals"]
        ensemble.reference = manifest["reference"]
        ensemble.adapted_patients = manifest["adapted_patients"]
        ensemble.digest = _sha256(folder / MANIFEST)
        return ensemble


def read_manifest(folder: Path) -> dict[str, Any]:
    """Returns a bundle's manifest, after verifying the hash of each file that it lists.

    So the hash of the manifest identifies the whole bundle.
    """
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        refuse_later_format(f"the model {folder}", manifest["format"], FORMAT)
        for name, digest in manifest["files"].items():
            if _sha256(folder / name) != digest:
                raise UsageError(f"the model {folder} is damaged: {name} is not the file that was saved")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder} is not a whole model from `qa-node fit`: {error}") from None
    return manifest


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
