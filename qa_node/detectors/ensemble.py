"""One or more detectors with their calibration: what `fit` learns, and the bundle that stores it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node import __version__
from qa_node.detectors.base import Crops, Detector, DetectorContext, Score
from qa_node.detectors.calibration import Scale
from qa_node.detectors.recipes import Recipe
from qa_node.errors import UsageError

FORMAT = 1
MANIFEST = "bundle.json"


class EnsembleScore(NamedTuple):
    """`fused` is the mean standardised score; `heat` is the map of the detector that objects most."""

    raw: dict[str, float]
    fused: float
    heat: np.ndarray


@dataclass
class Ensemble:
    """`normals` holds, for each calibration patient, the highest fused score of their breasts.

    `reference` holds the fused score of every breast that was not learned from, to compare another site with.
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
        return "+".join(self.detectors)

    @classmethod
    def build(cls, recipes: Sequence[Recipe], context: DetectorContext) -> "Ensemble":
        return cls(recipes, {recipe.name: recipe.build(context) for recipe in recipes}, context.device)

    def fit(self, train: Crops, validation: Crops, calibration: Sequence[Crops]) -> None:
        """The three hold different patients; `calibration` has one entry for each of its own."""
        for detector in self.detectors.values():
            detector.fit(train, validation)
        scores = [self.scores(crop) for crop in validation or train]
        self.scales = {name: Scale.of([each[name].value for each in scores]) for name in self.detectors}
        fused = [[self.judge(crop).fused for crop in crops] for crops in calibration]
        self.normals = [max(patient) for patient in fused]
        self.reference = [self.fuse(each).fused for each in scores if validation] + [x for each in fused for x in each]

    def scores(self, crop: np.ndarray) -> dict[str, Score]:
        return {name: detector.score(crop) for name, detector in self.detectors.items()}

    def judge(self, crop: np.ndarray) -> EnsembleScore:
        return self.fuse(self.scores(crop))

    def fuse(self, scores: Mapping[str, Score]) -> EnsembleScore:
        standard = {name: self.scales[name].standardise(score.value) for name, score in scores.items()}
        loudest = max(standard, key=lambda name: standard[name])
        raw = {name: score.value for name, score in scores.items()}
        return EnsembleScore(raw, float(np.mean(list(standard.values()))), scores[loudest].heat)

    def save(self, folder: Path) -> None:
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
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))
        self.digest = _sha256(folder / MANIFEST)

    @classmethod
    def load(cls, folder: Path, device: str) -> "Ensemble":
        manifest = read_manifest(folder)
        recipes = [Recipe(entry["name"], entry["kind"], entry["options"]) for entry in manifest["detectors"]]
        ensemble = cls.build(recipes, DetectorContext(device, bundle=folder))
        for name, detector in ensemble.detectors.items():
            detector.load(folder, name)
        ensemble.scales = {entry["name"]: Scale(**entry["scale"]) for entry in manifest["detectors"]}
        ensemble.normals, ensemble.digest = manifest["normals"], _sha256(folder / MANIFEST)
        ensemble.reference, ensemble.adapted_patients = manifest["reference"], manifest["adapted_patients"]
        return ensemble


def read_manifest(folder: Path) -> dict:
    """Checked against the files that it lists, so that its own hash vouches for the whole bundle."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text())
        if manifest["format"] > FORMAT:
            raise UsageError(f"the model {folder} has format {manifest['format']}; this qa-node reads up to {FORMAT}")
        for name, digest in manifest["files"].items():
            if _sha256(folder / name) != digest:
                raise UsageError(f"the model {folder} is damaged: {name} is not the file that was saved")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder} is not a whole model from `qa-node fit`: {error}") from None
    return manifest


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
