"""One or more detectors with their calibration. This is what `fit` learns, and what a bundle stores."""

import hashlib
import json
import operator
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qa_node import __version__
from qa_node.detectors.base import Detector, DetectorContext, DetectorInput, Inputs, Need, Score
from qa_node.detectors.calibration import Scale
from qa_node.detectors.recipes import Recipe
from qa_node.errors import UsageError
from qa_node.runtime.files import replace_file
from qa_node.runtime.formats import refuse_later_format

FORMAT = 2
MANIFEST = "bundle.json"


class EnsembleScore(NamedTuple):
    """An ensemble's result for one breast.

    `raw` holds each detector's own score, and `fused` is the mean of their standardised scores. `heat` and `affine`
    are those of the `Score` that is highest once standardised.
    """

    raw: dict[str, float]
    fused: float
    heat: np.ndarray
    affine: np.ndarray | None = None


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
        return "+".join(recipe.name for recipe in self.recipes)

    @classmethod
    def build(cls, recipes: Sequence[Recipe], context: DetectorContext) -> "Ensemble":
        """Returns an ensemble that has not been fitted yet."""
        return cls(recipes, {recipe.name: recipe.build(context) for recipe in recipes}, context.device)

    @property
    def needs(self) -> Need:
        """What an input must hold to be scored."""
        return needs_of(self.recipes)

    @property
    def needs_to_fit(self) -> Need:
        """What an input must hold to be learned from."""
        return self.needs | Need.COPIES if Need.FEATURES in self.needs else self.needs

    def fit(self, train: Inputs, validation: Inputs, calibration: Sequence[Inputs]) -> None:
        """Fits and calibrates the detectors. The three arguments hold different patients.

        `calibration` holds the breasts of each patient. Without validation breasts, the scales come from `train`.
        """
        for recipe in self.recipes:
            self.detectors[recipe.name].fit(recipe.parts_of(train), recipe.parts_of(validation))
        scores = self.detector_scores(validation or train)
        self.scales = {name: Scale.of([each[name].value for each in scores]) for name in self.detectors}
        self.reference = [self.fuse(each).fused for each in scores] if validation else []
        self.normals = []
        for breasts in calibration:
            fused = [score.fused for score in self.score_many(breasts)]
            self.normals.append(max(fused))
            self.reference += fused

    def detector_scores(self, inputs: Inputs) -> list[dict[str, Score]]:
        """Returns, for each breast, each detector's own score. A detector with `score_many` works in batches."""
        by_detector = []
        for recipe in self.recipes:
            detector, parts = self.detectors[recipe.name], recipe.parts_of(inputs)
            in_batches = getattr(detector, "score_many", None)
            by_detector.append(in_batches(parts) if in_batches else [detector.score(part) for part in parts])
        return [dict(zip(self.detectors, scores, strict=True)) for scores in zip(*by_detector, strict=True)]

    def score_many(self, inputs: Inputs) -> list[EnsembleScore]:
        """Scores each breast with every detector, and fuses its scores."""
        return [self.fuse(scores) for scores in self.detector_scores(inputs)]

    def score(self, breast: DetectorInput) -> EnsembleScore:
        """As `score_many`, for one breast."""
        return self.score_many([breast])[0]

    def fuse(self, scores: Mapping[str, Score]) -> EnsembleScore:
        """Standardises each detector's score on its own scale, and takes the mean."""
        standardised = {name: self.scales[name].standardise(score.value) for name, score in scores.items()}
        highest = scores[max(standardised, key=lambda name: standardised[name])]
        raw = {name: score.value for name, score in scores.items()}
        return EnsembleScore(raw, float(np.mean(list(standardised.values()))), highest.heat, highest.affine)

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
        ensemble, context = cls.without_detectors(folder, device), DetectorContext(device, bundle=folder)
        for recipe in ensemble.recipes:
            ensemble.detectors[recipe.name] = recipe.build(context)
            ensemble.detectors[recipe.name].load(folder, recipe.name)
        return ensemble

    @classmethod
    def without_detectors(cls, folder: Path, device: str) -> "Ensemble":
        """Reads all of a bundle but its detectors, so it cannot score. This does not import PyTorch."""
        manifest = read_manifest(folder)
        return cls(
            _recipes(manifest),
            {},
            device,
            {entry["name"]: Scale(**entry["scale"]) for entry in manifest["detectors"]},
            manifest["normals"],
            manifest["reference"],
            manifest["adapted_patients"],
            _sha256(folder / MANIFEST),
        )


def needs_of_bundle(folder: Path) -> Need:
    """Returns what the model in `folder` needs to score a breast, without loading a detector."""
    return needs_of(_recipes(read_manifest(folder)))


def device_for(needs: Need, setting: str) -> str:
    """Returns the device for a model with these needs. One that takes no crop works on the CPU, without PyTorch."""
    if Need.CROP not in needs:
        return "cpu"
    from qa_node.detectors.devices import choose_device

    return choose_device(setting)


def needs_of(recipes: Sequence[Recipe]) -> Need:
    """Returns what these detectors together need to score a breast."""
    return reduce(operator.or_, (recipe.needs for recipe in recipes))


def _recipes(manifest: Mapping[str, Any]) -> list[Recipe]:
    return [Recipe(entry["name"], entry["kind"], entry["options"]) for entry in manifest["detectors"]]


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
