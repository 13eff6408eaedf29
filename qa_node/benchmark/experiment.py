"""The steps of a benchmark. Each keeps its result on disk and is skipped if that exists, so a rerun resumes."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from qa_node import __version__
from qa_node.benchmark import metrics, page, samples
from qa_node.benchmark.groups import BUILT_IN, ENSEMBLE, GROUPS, NORMAL
from qa_node.benchmark.samples import Sample
from qa_node.benchmark.subjects import Suite
from qa_node.detectors.base import DetectorContext, DetectorInput, Lazy
from qa_node.detectors.ensemble import MANIFEST, Ensemble
from qa_node.detectors.recipes import DEFAULT, Recipe
from qa_node.errors import UsageError
from qa_node.pipeline.scoring import Model, score_scans
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import make_folder
from qa_node.runtime.formats import refuse_later_format
from qa_node.runtime.parallel import ParallelMap

FORMAT = 1
_MANIFEST = "manifest.json"


class Fold(NamedTuple):
    """One split of the samples. `validation` holds normal crops for fitting, and a few faults for the ROC threshold."""

    train: list[Sample]
    validation: list[Sample]
    test: list[Sample]


def folds(all_samples: Sequence[Sample]) -> list[Fold]:
    """Returns the one fold of a fixed split, or one fold for each patient who is left out in turn."""
    train, validation, test, rotating = (
        [sample for sample in all_samples if sample.part == part]
        for part in ("train", "validation", "test", "rotating")
    )
    if not rotating:
        return [Fold(train, validation, test)]
    patients = sorted({sample.patient for sample in rotating})
    result = []
    for index, tested in enumerate(patients):
        validated = patients[index - 1]
        fold = Fold(
            train=[each for each in rotating if each.patient not in (tested, validated) and each.group == NORMAL],
            validation=[each for each in rotating if each.patient == validated],
            test=[each for each in rotating if each.patient == tested] + test,
        )
        result.append(fold)
    return result


def read_samples(out: Path) -> list[Sample]:
    """Returns the samples that the benchmark in the folder `out` has used."""
    manifest = json.loads((out / _MANIFEST).read_bytes())
    refuse_later_format(out / _MANIFEST, manifest["format"], FORMAT)
    return [Sample(**each) for each in manifest["samples"]]


@dataclass
class Experiment:
    """One run of the benchmark: `prepare`, then `fit_and_score` for each seed and fold, then `evaluate`.

    With `with_checks`, the built-in checks are rated too, alone and together with the default detector.
    """

    suite: Suite
    recipes: Sequence[Recipe]
    size: str
    seeds: Sequence[int]
    device: str
    out: Path
    parallel_map: ParallelMap
    with_checks: bool = False
    folds: list[Fold] = field(default_factory=list)

    @property
    def _work(self) -> Path:
        """The folder of intermediate results. It is named after the suite's content, so no other suite reuses it."""
        suite = self.suite
        subjects = [(each.id, each.source, each.group, each.part, each.sides) for each in suite.subjects]
        return self.out / "work" / _digest((__version__, subjects, suite.faults_per_group, suite.extra_faults))

    def _scores_file(self, recipe: Recipe, seed: int, fold: int) -> Path:
        return self._work / f"scores-{recipe.name}-{_digest(recipe)}-{seed}-{fold}.csv"

    def prepare(self) -> None:
        """Stores the crops, splits them into folds, and writes manifest.json."""
        made, skipped = samples.prepare(self.suite, self._work / "crops", self.parallel_map)
        self.folds = folds(made)
        if not all(fold.train and any(sample.group == NORMAL for sample in fold.test) for fold in self.folds):
            raise UsageError(f"too few normal scans could be read to train and to test; {len(skipped)} were skipped")
        present_groups = {sample.group for sample in made}
        manifest = {
            "format": FORMAT,
            "made_by": f"qa-node {__version__}",
            "suite": self.suite.name,
            "data": self.suite.data,
            "recipes": [asdict(recipe) for recipe in self.recipes],
            "seeds": list(self.seeds),
            "device": self.device,
            "absent_groups": [group for group in GROUPS if group not in present_groups],
            "samples": [asdict(sample) for sample in made],
            "skipped": skipped,
        }
        replace_file(self.out / _MANIFEST, json.dumps(manifest, indent=1), private=True)

    def fit_and_score(self, seed: int, fold: int) -> None:
        """Fits each recipe, and scores the fold's validation and test crops.

        The first fold of the first seed also saves its models, in `models/`.
        """
        saves_models = seed == self.seeds[0] and fold == 0
        pending = [
            recipe
            for recipe in self.recipes
            if not self._scores_file(recipe, seed, fold).exists() or (saves_models and not self._has_bundle(recipe))
        ]
        if not pending:
            return
        checkpoints = self._work / f"checkpoints-{seed}-{fold}"
        context = DetectorContext(self.device, seed, checkpoints)
        train, validation, _ = self.folds[fold]
        models = {}
        for recipe in pending:
            models[recipe.name] = Ensemble.build([recipe], context)
            models[recipe.name].fit(self._normal_crops(train), self._normal_crops(validation), calibration=[])
        scores = self._score(models, seed, fold)
        for recipe in pending:
            own_scores = scores[scores.detector == recipe.name]
            if saves_models:
                self._save_model(models[recipe.name], own_scores)
            replace_file(self._scores_file(recipe, seed, fold), own_scores.to_csv(index=False))
        shutil.rmtree(checkpoints, ignore_errors=True)

    def _normal_crops(self, chosen: Sequence[Sample]) -> Lazy[DetectorInput]:
        folder = self._work / "crops"
        return Lazy([partial(_input, sample, folder) for sample in chosen if sample.group == NORMAL])

    def _score(self, models: Mapping[str, Ensemble], seed: int, fold: int) -> pd.DataFrame:
        """Returns a row for each model and crop, with the raw `score` and the standardised one, `standard`."""
        _, validation, test = self.folds[fold]
        to_score = [("validation", sample) for sample in validation] + [("test", sample) for sample in test]
        folder, rows = self._work / "crops", []
        for part, sample in tqdm(to_score, f"Scoring, seed {seed}", unit="crop", disable=None, leave=False):
            crop = _input(sample, folder)
            for name, model in models.items():
                score = model.score(crop)
                row = {"detector": name, "seed": seed, "fold": fold, "part": part}
                row |= {"sample": sample.name, "patient": sample.patient, "group": sample.group}
                rows.append(row | {"score": score.raw[name], "standard": score.fused})
        return pd.DataFrame(rows)

    def _save_model(self, model: Ensemble, scores: pd.DataFrame) -> None:
        """No figure comes from the saved model, so the normal patients of the test split may calibrate it."""
        normals = scores[(scores.part == "test") & (scores.group == NORMAL)]
        model.normals = normals.groupby("patient").standard.max().tolist()
        # An earlier bundle goes only when the new one is whole.
        whole, folder = self._work / "new-bundle", make_folder(self.out / "models") / model.name
        shutil.rmtree(whole, ignore_errors=True)
        model.save(whole)
        shutil.rmtree(folder, ignore_errors=True)
        whole.rename(folder)

    def _has_bundle(self, recipe: Recipe) -> bool:
        path = self.out / "models" / recipe.name / MANIFEST
        return path.exists() and json.loads(path.read_bytes())["detectors"][0]["options"] == recipe.options

    def evaluate(self) -> None:
        """Writes the tables and the page."""
        files = [
            self._scores_file(recipe, seed, fold)
            for recipe in self.recipes
            for seed in self.seeds
            for fold in range(len(self.folds))
        ]
        scores = pd.concat(pd.read_csv(file, dtype={"patient": str}) for file in files)
        if self.with_checks:
            scores = pd.concat([scores, self._scores_with_checks(scores[scores.detector == DEFAULT])])
        evaluation = metrics.evaluate(scores)
        for name, table in {"scores": scores, **evaluation._asdict()}.items():
            labelled = table.assign(data=self.suite.data)
            replace_file(self.out / f"{name}.csv", labelled.to_csv(index=False, float_format="%.6g"), private=True)
        replace_file(self.out / "report.html", page.render(self.suite, self.size, scores, evaluation))

    def _scores_with_checks(self, default_scores: pd.DataFrame) -> pd.DataFrame:
        """Returns rows for the built-in checks, and for the checks and the default detector as `check` joins them."""
        model = Model()
        path = self._work / f"checks-{model.identity.digest[:12]}.csv"
        if not path.exists():
            to_check = list(dict.fromkeys(sample for fold in self.folds for sample in fold.validation + fold.test))
            rows = []
            check = partial(_run_checks, folder=self._work / "crops")
            self.parallel_map("Checking", check, to_check, lambda sample, row: rows.append(row))
            replace_file(path, pd.DataFrame(rows).to_csv(index=False))
        checked = default_scores.drop(columns="score").merge(pd.read_csv(path), on="sample")
        alone = checked.assign(detector=BUILT_IN, standard=np.nan)
        together = checked.assign(detector=ENSEMBLE, score=list(map(model.combined, checked.score, checked.standard)))
        return pd.concat([alone, together])


def _input(sample: Sample, folder: Path) -> DetectorInput:
    return DetectorInput(sample.crop(folder))


def _run_checks(sample: Sample, folder: Path) -> dict[str, object]:
    scoring = score_scans([sample.scan(folder)], Model())
    codes = " ".join(sorted({finding.code for finding in scoring.findings}))
    return {"sample": sample.name, "score": max(breast.score for breast in scoring.breasts), "findings": codes}


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
