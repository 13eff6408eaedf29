"""One or more detectors with their calibration. This is what `fit` learns, and what a bundle stores."""

import hashlib
import json
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qa_node import __version__
from qa_node.detectors.base import Detector, DetectorContext, DetectorInput, Inputs, Need, Score
from qa_node.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, Scale, soft_maximum
from qa_node.detectors.recipes import Recipe
from qa_node.errors import UsageError
from qa_node.runtime.files import replace_file
from qa_node.runtime.formats import refuse_later_format
from qa_node.runtime.onnx import onnx_device

FORMAT = 3
MANIFEST = "bundle.json"


class EnsembleScore(NamedTuple):
    """An ensemble's result for one breast.

    `raw` holds each detector's own score, `z_scores` their standardised scores, and `fused` joins those. `heat`
    and `affine` are those of the detector with the highest z-score.
    """

    raw: dict[str, float]
    z_scores: dict[str, float]
    fused: float
    heat: np.ndarray
    affine: np.ndarray | None = None


@dataclass
class Ensemble:
    """Detectors by name, with the scores that they give to normal breasts.

    `normals` holds one fused score for each calibration patient: that of her higher-scoring breast. `reference` holds
    the fused score of every validation and calibration breast, to compare another site with. `digest` identifies the
    saved bundle, with any code of other packages that it runs. `false_alarm_rate` is the rate that it was fitted for.
    """

    recipes: Sequence[Recipe]
    detectors: dict[str, Detector]
    device: str
    scales: dict[str, Scale] = field(default_factory=dict)
    normals: list[float] = field(default_factory=list)
    reference: list[float] = field(default_factory=list)
    adapted_patients: int = 0
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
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
        """Returns, for each breast, each detector's own score."""
        by_detector = [self.detectors[recipe.name].score_many(recipe.parts_of(inputs)) for recipe in self.recipes]
        return [dict(zip(self.detectors, scores, strict=True)) for scores in zip(*by_detector, strict=True)]

    def score_many(self, inputs: Inputs) -> list[EnsembleScore]:
        """Scores each breast with every detector, and fuses its scores."""
        return [self.fuse(scores) for scores in self.detector_scores(inputs)]

    def score(self, breast: DetectorInput) -> EnsembleScore:
        """As `score_many`, for one breast."""
        return self.score_many([breast])[0]

    def fuse(self, scores: Mapping[str, Score]) -> EnsembleScore:
        """Standardises each detector's score on its own scale, and joins them."""
        standardised = {name: self.scales[name].standardise(score.value) for name, score in scores.items()}
        highest = scores[max(standardised, key=lambda name: standardised[name])]
        raw = {name: score.value for name, score in scores.items()}
        fused = fused_score(list(standardised.values()), self.recipes)
        return EnsembleScore(raw, standardised, fused, highest.heat, highest.affine)

    def save(self, folder: Path) -> None:
        """Writes the bundle, and sets `digest`. The manifest comes last, so a folder that has one is whole."""
        folder.mkdir(parents=True, exist_ok=True)
        manifest = {
            "format": FORMAT,
            "made_by": f"qa-node {__version__}",
            "detectors": [asdict(recipe) | {"scale": self.scales[recipe.name]._asdict()} for recipe in self.recipes],
            "normals": self.normals,
            "reference": self.reference,
            "adapted_patients": self.adapted_patients,
            "false_alarm_rate": self.false_alarm_rate,
            "files": {name: _sha256(folder / name) for name in self._save_detectors(folder)},
        }
        replace_file(folder / MANIFEST, json.dumps(manifest, indent=1))
        self.digest = _bundle_digest(folder, self.recipes)

    def _save_detectors(self, folder: Path) -> list[str]:
        """Returns the names of their files. They write into an empty folder first, which shows what is theirs."""
        with TemporaryDirectory(dir=folder) as scratch:
            for name, detector in self.detectors.items():
                detector.save(Path(scratch), name)
            files = sorted(file.relative_to(scratch) for file in Path(scratch).rglob("*") if file.is_file())
            for file in files:
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, file).replace(folder / file)
        return [file.as_posix() for file in files]

    @classmethod
    def load(cls, folder: Path, device: str, allowed_code: Collection[str] = ()) -> "Ensemble":
        """Reads a bundle onto `device`, with no download. Of other packages, it runs only `allowed_code`."""
        ensemble = cls.without_detectors(folder, device)
        context = DetectorContext(device, bundle=folder, allowed_code=allowed_code)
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
            manifest.get("false_alarm_rate", DEFAULT_FALSE_ALARM_RATE),  # formats 1 and 2 have none
            _bundle_digest(folder, _recipes(manifest)),
        )


def fused_score(z_scores: ArrayLike, recipes: Sequence[Recipe]) -> float:
    """Returns an ensemble's score from the standardised scores of its detectors: their mean, or about the highest."""
    if any(recipe.fusion == "highest" for recipe in recipes):
        return soft_maximum(z_scores)
    return float(np.mean(np.asarray(z_scores)))


def needs_of_bundle(folder: Path) -> Need:
    """Returns what the model in `folder` needs to score a breast, without loading a detector."""
    return needs_of(_recipes(read_manifest(folder)))


def device_for(needs: Need, setting: str) -> str:
    """Returns the device on which a model with these needs scores. One that takes no crop needs no PyTorch."""
    if Need.CROP not in needs:
        return onnx_device(setting)
    from qa_node.detectors.devices import choose_device

    return choose_device(setting)


def needs_of(recipes: Sequence[Recipe]) -> Need:
    """Returns what these detectors together need to score a breast."""
    return reduce(operator.or_, (recipe.needs for recipe in recipes))


def _recipes(manifest: Mapping[str, Any]) -> list[Recipe]:
    return [Recipe(**{key: value for key, value in each.items() if key != "scale"}) for each in manifest["detectors"]]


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


def _bundle_digest(folder: Path, recipes: Sequence[Recipe]) -> str:
    """Results are reused while this is the same, so it must change when a user edits her detector."""
    sources = "".join(digest or "" for recipe in recipes for digest in recipe.source_digests())
    return hashlib.sha256((folder / MANIFEST).read_bytes() + sources.encode()).hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
