"""The steps of a benchmark. Each keeps its result on disk and is skipped if that exists, so a rerun resumes."""

import hashlib
import json
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from qa_node import __version__
from qa_node.benchmark import metrics, page
from qa_node.benchmark.groups import BUILT_IN, CALIBRATED, ENSEMBLE, EXTERNAL, NORMAL
from qa_node.benchmark.samples import Sample, SampleSource
from qa_node.benchmark.subjects import ADAPTATION_PATIENTS
from qa_node.detectors.adaptation import adapt
from qa_node.detectors.base import DetectorContext, DetectorInput, Lazy, Need
from qa_node.detectors.ensemble import MANIFEST, Ensemble, EnsembleScore, fused_score
from qa_node.detectors.recipes import DEFAULT, Recipe
from qa_node.errors import UsageError
from qa_node.pipeline.model import Model
from qa_node.pipeline.scoring import score_scans
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import make_folder
from qa_node.runtime.parallel import ParallelMap

FORMAT = 1
_MANIFEST = "manifest.json"

_Row = dict[str, object]  # of scores.csv; `score` is the raw score, and `standard` the standardised one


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


@dataclass
class Experiment:
    """One run of the benchmark.

    With `with_checks`, the built-in checks are rated too, alone and together with the default detector.
    `ensembles` holds the members of each ensemble to rate as a whole. `fitted` holds models that are only rated.
    """

    suite: SampleSource
    recipes: Sequence[Recipe]
    size: str
    seeds: Sequence[int]
    device: str
    out: Path
    parallel_map: ParallelMap
    with_checks: bool = False
    ensembles: Mapping[str, Sequence[Recipe]] = field(default_factory=dict)
    fitted: Mapping[str, Ensemble] = field(default_factory=dict)
    folds: list[Fold] = field(default_factory=list)
    _for_adapting: list[Sample] = field(default_factory=list)
    _features: dict[tuple[str, Need], DetectorInput] = field(default_factory=dict)

    @property
    def _work(self) -> Path:
        """The folder of intermediate results. It is named after the suite's content, so no other suite reuses it."""
        return self.out / "work" / _digest((__version__, self.suite.content))

    @cached_property
    def _recipe_digests(self) -> dict[str, str]:
        """They are computed once, since the user may edit her files during a run."""
        return {recipe.name: _recipe_digest(recipe) for recipe in self.recipes}

    def _scores_file(self, recipe: Recipe, seed: int, fold: int) -> Path:
        return self._work / f"scores-{recipe.name}-{self._recipe_digests[recipe.name]}-{seed}-{fold}.csv"

    def steps(self) -> Iterator[tuple[str, Callable[..., None], tuple[int, ...]]]:
        """Yields the name, the method and the arguments of each step. Run each before you take the next."""
        yield "prepare", self.prepare, ()
        for seed in self.seeds:
            for fold in range(len(self.folds)):
                yield "fit and score", self.fit_and_score, (seed, fold)
        yield "evaluate", self.evaluate, ()

    def run(self) -> None:
        """Runs all steps, without Prefect."""
        for _, step, arguments in self.steps():
            step(*arguments)

    def prepare(self) -> None:
        """Stores the crops, splits them into folds, and writes manifest.json."""
        made, skipped = self.suite.store(self._work / "crops", self.parallel_map)
        self.folds = folds(made)
        self._for_adapting = [sample for sample in made if sample.part == "adaptation"]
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
            "absent_groups": [group for group in self.suite.grouping.groups if group not in present_groups],
            "samples": [asdict(sample) for sample in made],
            "skipped": skipped,
        }
        replace_file(self.out / _MANIFEST, json.dumps(manifest, indent=1), private=True)

    def fit_and_score(self, seed: int, fold: int) -> None:
        """Fits each recipe, and scores the fold's validation and test crops.

        The first fold of the first seed also saves its models, in `models/`, if they can score studies.
        """
        saves_models = self.suite.has_whole_breasts and seed == self.seeds[0] and fold == 0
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
        validation = [sample for sample in validation if sample.group == NORMAL]
        for recipe in pending:
            model = Ensemble.build([recipe], context)
            model.fit(self._inputs(train, model.needs_to_fit), self._inputs(validation, model.needs), calibration=[])
            rows = [
                labels | {"score": score.raw[model.name], "standard": score.fused}
                for labels, score in self._score(model.name, model, seed, fold)
            ]
            scores = pd.DataFrame([*rows, *self._score_adapted(model, seed, fold)])
            if saves_models:
                self._save_model(recipe, model, scores)
            replace_file(self._scores_file(recipe, seed, fold), scores.to_csv(index=False))
        shutil.rmtree(checkpoints, ignore_errors=True)

    def _inputs(self, chosen: Sequence[Sample], needs: Need) -> Lazy[DetectorInput]:
        return Lazy([partial(self._input, sample, needs) for sample in chosen])

    def _input(self, sample: Sample, needs: Need) -> DetectorInput:
        """Crops are large, and are read each time. Features are small and slow to compute, so all seeds share them."""
        read = partial(self.suite.detector_input, sample, self._work / "crops", needs)
        if Need.CROP in needs:
            return read()
        if (sample.name, needs) not in self._features:
            self._features[sample.name, needs] = read()
        return self._features[sample.name, needs]

    def _score(self, name: str, model: Ensemble, seed: int, fold: int) -> Iterator[tuple[_Row, EnsembleScore]]:
        """Yields the labels and the score of each of the fold's validation and test samples."""
        for part in ("validation", "test"):
            for sample in tqdm(getattr(self.folds[fold], part), f"Scoring with {name}", disable=None, leave=False):
                yield _labels(name, seed, fold, part, sample), model.score(self._input(sample, model.needs))

    def _score_adapted(self, model: Ensemble, seed: int, fold: int) -> Iterator[_Row]:
        """Adapts the model as `calibrate` does, with other patients for each seed, and scores the external normals."""
        if not self._for_adapting:
            return
        patients = list(dict.fromkeys(sample.patient for sample in self._for_adapting))
        chosen = np.random.default_rng(seed).choice(patients, ADAPTATION_PATIENTS, replace=False)
        by_patient = [[sample for sample in self._for_adapting if sample.patient == patient] for patient in chosen]
        adapted = adapt(model, [self._inputs(samples, model.needs) for samples in by_patient]).ensemble
        scale = model.scales[model.name]
        for sample in self.folds[fold].test:
            if sample.group == EXTERNAL:
                standard = adapted.score(self._input(sample, model.needs)).fused
                # The raw score is put on the first model's scale, so that it compares with those of the normals.
                scores = {"score": scale.centre + standard * scale.spread, "standard": standard}
                yield _labels(model.name, seed, fold, "test", sample) | {"group": CALIBRATED} | scores

    def _save_model(self, recipe: Recipe, model: Ensemble, scores: pd.DataFrame) -> None:
        """No figure comes from the saved model, so the normal patients of the test split may calibrate it."""
        normals = scores[(scores.part == "test") & (scores.group == NORMAL)]
        model.normals = normals.groupby("patient").standard.max().tolist()
        # An earlier bundle goes only when the new one is whole.
        whole, folder = self._work / "new-bundle", make_folder(self.out / "models") / model.name
        shutil.rmtree(whole, ignore_errors=True)
        model.save(whole)
        shutil.rmtree(folder, ignore_errors=True)
        whole.rename(folder)
        replace_file(self._bundle_stamp(recipe), (folder / MANIFEST).read_bytes())

    def _bundle_stamp(self, recipe: Recipe) -> Path:
        """A copy of the manifest that this recipe gave. Another run may have saved other code under the same name."""
        return self._work / f"bundle-{self._recipe_digests[recipe.name]}.json"

    def _has_bundle(self, recipe: Recipe) -> bool:
        path, stamp = self.out / "models" / recipe.name / MANIFEST, self._bundle_stamp(recipe)
        return path.exists() and stamp.exists() and path.read_bytes() == stamp.read_bytes()

    def evaluate(self) -> None:
        """Writes the tables and the page."""
        files = [
            self._scores_file(recipe, seed, fold)
            for recipe in self.recipes
            for seed in self.seeds
            for fold in range(len(self.folds))
        ]
        tables = [pd.read_csv(file, dtype={"patient": str}) for file in files]
        tables += [_scores_of_ensemble(name, members, pd.concat(tables)) for name, members in self.ensembles.items()]
        tables += [pd.DataFrame(self._score_fitted(name, model)) for name, model in self.fitted.items()]
        scores = pd.concat(tables)
        if self.with_checks:
            scores = pd.concat([scores, self._scores_with_checks(scores[scores.detector == DEFAULT])])
        evaluation = metrics.evaluate(scores, self.suite.grouping)
        for name, table in {"scores": scores, **evaluation._asdict()}.items():
            labelled = table.assign(data=self.suite.data)
            replace_file(self.out / f"{name}.csv", labelled.to_csv(index=False, float_format="%.6g"), private=True)
        replace_file(self.out / "report.html", page.render(self.suite, self.size, scores, evaluation))

    def _score_fitted(self, name: str, model: Ensemble) -> Iterator[_Row]:
        """Yields rows for a fitted model and, if it has several, for each of its detectors. It needs only one seed."""
        for fold in range(len(self.folds)):
            for labels, score in self._score(name, model, self.seeds[0], fold):
                yield labels | {"score": score.fused, "standard": score.fused}
                for member, raw in score.raw.items() if len(score.raw) > 1 else ():
                    yield labels | {"detector": f"{name}/{member}", "score": raw, "standard": score.z_scores[member]}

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


def _scores_of_ensemble(name: str, members: Sequence[Recipe], scores: pd.DataFrame) -> pd.DataFrame:
    """Fuses the members' standardised scores of each sample, as a fitted ensemble does."""
    labels = ["seed", "fold", "part", "sample", "patient", "group"]
    of_members = scores[scores.detector.isin([recipe.name for recipe in members])]
    z_scores = of_members.pivot_table("standard", labels, "detector", sort=False)
    fused = z_scores.apply(fused_score, axis=1, recipes=members).rename("standard").reset_index()
    return fused.assign(detector=name, score=fused.standard)


def _labels(detector: str, seed: int, fold: int, part: str, sample: Sample) -> _Row:
    run: _Row = {"detector": detector, "seed": seed, "fold": fold, "part": part}
    return run | {"sample": sample.name, "patient": sample.patient, "group": sample.group}


def _run_checks(sample: Sample, folder: Path) -> dict[str, object]:
    scoring = score_scans([sample.scan(folder)], Model())
    codes = " ".join(sorted({finding.code for finding in scoring.findings}))
    return {"sample": sample.name, "score": max(breast.score for breast in scoring.breasts), "findings": codes}


def _recipe_digest(recipe: Recipe) -> str:
    """Changes with the recipe, and with a user's own code and weights. Code without files counts as new each time."""
    own: list[object] = [digest or secrets.token_hex() for digest in recipe.source_digests()]
    weights = Path(str(recipe.options.get("backbone_weights", ""))).expanduser()
    if weights.is_file():
        own.append((weights.stat().st_size, weights.stat().st_mtime_ns))
    return _digest((recipe, own) if own else recipe)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
