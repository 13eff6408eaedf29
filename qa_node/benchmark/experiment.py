"""A benchmark's steps. Each keeps its result on disk and is skipped when that is there, so a rerun resumes."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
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
from qa_node.checks import View, run_checks
from qa_node.detectors.base import DetectorContext, LazyCrops
from qa_node.detectors.ensemble import MANIFEST, Ensemble
from qa_node.detectors.recipes import DEFAULT, Recipe
from qa_node.errors import UsageError
from qa_node.pipeline.scoring import Model
from qa_node.runtime.parallel import ParallelMap


class Fold(NamedTuple):
    """`validation` holds normals, to fit with, and a few faults, to choose the ROC threshold with."""

    train: list[Sample]
    validation: list[Sample]
    test: list[Sample]


def folds(everything: Sequence[Sample]) -> list[Fold]:
    rotating = sorted({sample.patient for sample in everything if sample.part == "rotating"})
    train, validation, test = ([s for s in everything if s.part == part] for part in ("train", "validation", "test"))
    if not rotating:
        return [Fold(train, validation, test)]
    result = []
    for index, tested in enumerate(rotating):
        checked = rotating[index - 1]
        own = [sample for sample in everything if sample.part == "rotating"]
        learned = [s for s in own if s.patient not in (tested, checked) and s.group == NORMAL]
        result.append(
            Fold(learned, [s for s in own if s.patient == checked], [s for s in own if s.patient == tested] + test)
        )
    return result


def _scored(ensemble: Ensemble, crop: np.ndarray) -> dict[str, float]:
    ensemble_score = ensemble.judge(crop)
    return {"score": ensemble_score.raw[ensemble.name], "standard": ensemble_score.fused}


def _checked(sample: Sample, folder: Path) -> dict[str, object]:
    evidence = run_checks(View(sample.scan(folder)))
    found = " ".join(sorted({item.code for item in evidence if item.finding}))
    return {"sample": sample.name, "score": max(item.strength for item in evidence), "findings": found}


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


@dataclass
class Experiment:
    suite: Suite
    recipes: Sequence[Recipe]
    size: str
    seeds: Sequence[int]
    device: str
    out: Path
    spread: ParallelMap
    with_checks: bool = False
    folds: list[Fold] = field(default_factory=list)

    @property
    def _work(self) -> Path:
        """Named after the suite's content, so that another suite never reuses these files."""
        subjects = [(s.id, s.source, s.group, s.part, s.sides) for s in self.suite.subjects]
        return (
            self.out / "work" / _digest((__version__, subjects, self.suite.faults_per_group, self.suite.extra_faults))
        )

    def prepare(self) -> None:
        made, skipped = samples.prepare(self.suite, self._work / "crops", self.spread)
        self.folds = folds(made)
        if not all(fold.train and any(sample.group == NORMAL for sample in fold.test) for fold in self.folds):
            raise UsageError(f"too few normal scans could be read to train and to test; {len(skipped)} were skipped")
        manifest = {
            "format": samples.FORMAT,
            "made_by": f"qa-node {__version__}",
            "suite": self.suite.name,
            "data": self.suite.data,
            "recipes": [asdict(recipe) for recipe in self.recipes],
            "seeds": list(self.seeds),
            "device": self.device,
            "absent_groups": [group for group in GROUPS if group not in {sample.group for sample in made}],
            "samples": [asdict(sample) for sample in made],
            "skipped": skipped,
        }
        (self.out / "manifest.json").write_text(json.dumps(manifest, indent=1))

    def _scores_file(self, recipe: Recipe, seed: int, fold: int) -> Path:
        return self._work / f"scores-{recipe.name}-{_digest(recipe)}-{seed}-{fold}.csv"

    def _crops(self, chosen: Sequence[Sample]) -> LazyCrops:
        return LazyCrops([partial(sample.crop, self._work / "crops") for sample in chosen if sample.group == NORMAL])

    def fit_and_score(self, seed: int, fold: int) -> None:
        """The first seed's first fold leaves its bundles in `models/`."""
        train, validation, test = self.folds[fold]
        checkpoints, keep = self._work / f"checkpoints-{seed}-{fold}", (seed, fold) == (self.seeds[0], 0)
        context, fitted = DetectorContext(self.device, seed, checkpoints), {}
        pending = [
            recipe
            for recipe in self.recipes
            if not self._scores_file(recipe, seed, fold).exists() or (keep and not self._has_bundle(recipe))
        ]
        for recipe in pending:
            fitted[recipe.name] = ensemble = Ensemble.build([recipe], context)
            ensemble.fit(self._crops(train), self._crops(validation), [])
        rows = []
        judged = [("validation", sample) for sample in validation] + [("test", sample) for sample in test]
        for part, sample in tqdm(
            judged if pending else [], f"Scoring, seed {seed}", unit="crop", disable=None, leave=False
        ):
            crop = sample.crop(self._work / "crops")
            about = {
                "seed": seed,
                "fold": fold,
                "part": part,
                "sample": sample.name,
                "patient": sample.patient,
                "group": sample.group,
            }
            rows += [{"detector": name, **about, **_scored(each, crop)} for name, each in fitted.items()]
        for recipe in pending:
            path, own = self._scores_file(recipe, seed, fold), pd.DataFrame(rows).query("detector == @recipe.name")
            if keep:  # no figure comes from the saved bundle, so the test split's normals may calibrate it
                normals = own[(own.part == "test") & (own.group == NORMAL)].groupby("patient").standard.max()
                fitted[recipe.name].normals = normals.tolist()
                shutil.rmtree(self.out / "models" / recipe.name, ignore_errors=True)
                fitted[recipe.name].save(self.out / "models" / recipe.name)
            own.to_csv(path.with_suffix(".partial"), index=False)
            path.with_suffix(".partial").replace(path)
        shutil.rmtree(checkpoints, ignore_errors=True)

    def _has_bundle(self, recipe: Recipe) -> bool:
        path = self.out / "models" / recipe.name / MANIFEST
        return path.exists() and json.loads(path.read_text())["detectors"][0]["options"] == recipe.options

    def _with_checks(self, scores: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Rows for the built-in checks, and for what `check` makes of them and the default detector together."""
        path = self._work / f"checks-{Model().identity.digest[:12]}.csv"
        if not path.exists():
            judged, rows = {sample: None for fold in self.folds for sample in fold.validation + fold.test}, []
            self.spread(
                "Checking",
                partial(_checked, folder=self._work / "crops"),
                list(judged),
                lambda _, row: rows.append(row),
            )
            pd.DataFrame(rows).to_csv(path, index=False)
        name = DEFAULT if DEFAULT in set(scores.detector) else scores.detector.iloc[0]
        both = scores[scores.detector == name].drop(columns="score").merge(pd.read_csv(path), on="sample")
        yield both.assign(detector=BUILT_IN, standard=np.nan)
        if name == DEFAULT:
            yield both.assign(detector=ENSEMBLE, score=list(map(Model().combined, both.score, both.standard)))

    def evaluate(self) -> None:
        files = [
            self._scores_file(r, seed, fold)
            for r in self.recipes
            for seed in self.seeds
            for fold in range(len(self.folds))
        ]
        scores = pd.concat(pd.read_csv(file, dtype={"patient": str}) for file in files)
        if self.with_checks:
            scores = pd.concat([scores, *self._with_checks(scores)])
        results = metrics.evaluate(scores)
        for name, table in {"scores": scores, **results._asdict()}.items():
            table.assign(data=self.suite.data).to_csv(self.out / f"{name}.csv", index=False, float_format="%.6g")
        (self.out / "report.html").write_text(page.render(self.suite, self.size, scores, results), encoding="utf-8")
