"""The benchmark command, from its flags to its tables."""

import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from qa_node.api import run_benchmark
from qa_node.benchmark.experiment import Experiment, folds
from qa_node.benchmark.groups import GROUPS
from qa_node.benchmark.metrics import evaluate, failed_controls
from qa_node.benchmark.samples import BreastCrops, Sample, prepare
from qa_node.benchmark.subjects import Subject, SubjectImages, Suite
from qa_node.benchmark.suites import folder_suite
from qa_node.dce.scan import scan_of_pair
from qa_node.detectors.base import DetectorContext, DetectorInput
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import DEFAULT, FUSIONS, Recipe, load_recipes
from qa_node.runtime.parallel import map_serially
from qa_node.simulate.injection import FAULTS
from tests.support.phantoms import check, phases, write_case


def benchmark(*flags):
    command = [sys.executable, "-m", "qa_node", "benchmark", "--quick", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_the_phantom_suite_has_all_groups_and_resumes(tmp_path):
    out = tmp_path / "out"
    benchmark("--out", out, "--detector", "histogram")
    first = next(out.glob("work/*/scores-histogram*")).stat().st_mtime_ns
    printed = repr(run_benchmark(out, detector=["histogram", "patchcore-pe"], quick=True))
    assert next(out.glob("work/*/scores-histogram*")).stat().st_mtime_ns == first

    metrics, summary = (pd.read_csv(out / f"{name}.csv") for name in ("metrics", "summary"))
    assert list(metrics.columns[:4]) == ["detector", "seed", "group", "auroc"] and set(metrics.data) == {"phantom"}
    assert metrics.dropna().groupby("detector").group.apply(set).to_dict() == {
        "histogram": set(GROUPS),
        "patchcore-pe": set(GROUPS),
    }
    assert summary[summary.group == "do_nothing"].auroc.tolist() == pytest.approx([0.5, 0.5], abs=0.1)
    assert "CONTROL FAILED" not in printed
    assert summary.query("detector == 'patchcore-pe' and group == 'group_weighted'").auroc.item() > 0.85
    page = (out / "report.html").read_text()
    assert "cannot be compared with the paper" in page and "cannot be compared" in printed
    assert "paper 0.9" not in page and page.count("<img") == 2

    samples = pd.DataFrame(json.loads((out / "manifest.json").read_text())["samples"])
    assert samples.groupby("patient").part.nunique().max() == 1
    (study,) = check(write_case(tmp_path / "in", *phases()[:2]), "--model", out / "models/patchcore-pe")
    assert list(study["breasts"][0]["detectors"]) == ["patchcore-pe"]


def test_the_folder_suite_on_the_samples_reports_what_is_absent(samples, tmp_path):
    normal = ["--normal", samples / "dce", samples / "scanner-subtraction"]
    printed = benchmark(
        *normal,
        "--group",
        f"prostate_mr={samples}/other-anatomy/prostate-mr.nii",
        "--detector",
        "histogram",
        "--out",
        tmp_path,
    )
    metrics = pd.read_csv(tmp_path / "metrics.csv").set_index("group")
    assert (
        np.isnan(metrics.auroc.implant)
        and metrics.samples.implant == 0
        and "Absent for lack of data: implant" in printed
    )
    assert metrics.auroc.reversed_subtraction == 1 and metrics.samples.prostate_mr > 0


def test_the_folder_suite_is_the_same_wherever_its_files_lie(tmp_path):
    for number in range(12):
        write_case(tmp_path / f"here/{number // 2}_{'left' if number % 2 else 'right'}", *phases(0, 2))
        write_case(tmp_path / f"here/whole-{number}", *phases(0, 2))

    def drawn(folder):
        return [(each.id, each.patient, each.part) for each in folder_suite([folder], [], quick=True).subjects]

    here = drawn(tmp_path / "here")
    assert [len(set(column)) for column in zip(*here, strict=True)] == [24, 18, 3]
    assert drawn((tmp_path / "here").rename(tmp_path / "there")) == here


def control_result(tmp_path):
    """The detectors whose control fails, on eight phantoms, and whether any control is a copy of its normal crop."""
    subjects = [
        Subject(f"p{seed}", f"p{seed}", "", lambda seed=seed: SubjectImages(scan_of_pair(*phases(seed, 2))))
        for seed in range(8)
    ]
    made, _ = prepare(Suite("test", "phantom", subjects, faults_per_group=0), tmp_path, map_serially)
    crops = [sample.crop(tmp_path) for sample in made]
    detector = load_recipes(["histogram"])[0].build(DetectorContext())
    detector.fit(crops[:12:2], [])
    scores = pd.DataFrame(made[12:]).assign(detector="histogram", seed=0, fold=0)
    scores["score"] = [detector.score(crop).value for crop in crops[12:]]
    assert [sample.group for sample in made[:2]] == ["normal", "do_nothing"]
    return failed_controls(evaluate(scores).summary), any(map(np.array_equal, crops[::2], crops[1::2]))


def test_the_control_passes_although_it_is_no_copy(tmp_path):
    assert control_result(tmp_path) == ([], False)


def test_the_control_fails_if_the_simulator_leaves_a_trace(tmp_path, monkeypatch):
    def clipped(host, rng):
        subtraction = host.scan.subtraction.resampled(host.frame)
        return SimpleNamespace(lone=lambda: subtraction.with_voxels(subtraction.voxels.clip(min=0)))

    monkeypatch.setitem(FAULTS, "do_nothing", clipped)
    assert control_result(tmp_path) == (["histogram"], False)


def test_leaving_one_patient_out():
    every = [
        Sample(f"{p}{group}", p, "", group, "rotating", "left") for p in "abcd" for group in ("normal", "rotation")
    ]
    parts = [[{sample.patient for sample in part} for part in fold] for fold in folds(every)]
    assert [test for *_, test in parts] == [{"a"}, {"b"}, {"c"}, {"d"}]
    assert all(sum(map(len, fold)) == len(set.union(*fold)) == 4 for fold in parts)
    assert {sample.group for fold in folds(every) for sample in fold.train} == {"normal"}


def few_phantoms():
    subjects = [
        Subject(f"p{seed}", f"p{seed}", "", lambda seed=seed: SubjectImages(scan_of_pair(*phases(seed, 2))), part=part)
        for seed, part in enumerate(["train", "train", "validation", "test"])
    ]
    return BreastCrops(Suite("test", "phantom", subjects, 2))


def run(experiment):
    experiment.run()
    return pd.read_csv(experiment.out / "scores.csv").pivot_table("standard", "sample", "detector")


@pytest.mark.parametrize("fusion", FUSIONS)
def test_an_ensemble_and_a_fitted_model_are_rated_as_check_scores_them(tmp_path, monkeypatch, fusion):
    monkeypatch.setattr("qa_node.benchmark.samples.INJECTED", ["reversed_subtraction"])
    recipes = [Recipe("fine", "histogram", {"bins": 64}, fusion), Recipe("coarse", "histogram", {"bins": 8}, fusion)]
    experiment = Experiment(few_phantoms(), recipes, "quick", [0], "cpu", tmp_path, map_serially)
    experiment.prepare()
    train, validation, _ = (
        [DetectorInput(each.crop(next(tmp_path.glob("work/*/crops")))) for each in part if each.group == "normal"]
        for part in experiment.folds[0]
    )
    fitted = Ensemble.build(recipes, DetectorContext())
    fitted.fit(train, validation, [])
    scores = run(replace(experiment, ensembles={"both": recipes}, fitted={"model:mine": fitted}))
    assert set(scores) == {"fine", "coarse", "both", "model:mine", "model:mine/fine", "model:mine/coarse"}
    np.testing.assert_allclose(scores[["both", "fine"]], scores[["model:mine", "model:mine/fine"]], atol=1e-3)
    assert not np.allclose(scores.both, scores.fine, atol=0.1)


def test_a_rerun_fits_again_only_if_the_saved_model_is_another_one(tmp_path, monkeypatch):
    monkeypatch.setattr("qa_node.benchmark.samples.INJECTED", ["reversed_subtraction"])
    recipes = load_recipes(["histogram"])
    experiment = Experiment(few_phantoms(), recipes, "quick", [0], "cpu", tmp_path, map_serially)
    experiment.prepare()
    experiment.fit_and_score(0, 0)
    manifest = tmp_path / "models/histogram/bundle.json"
    saved = manifest.read_text()
    with monkeypatch.context() as patch:
        patch.delattr(Ensemble, "fit")
        experiment.fit_and_score(0, 0)
    manifest.write_text(json.dumps(json.loads(saved) | {"normals": [9]}))  # as after an edit that has been undone
    experiment.fit_and_score(0, 0)
    assert manifest.read_text() == saved


@pytest.mark.slow
def test_the_default_detector_is_rated_with_the_checks_on_stored_crops(tmp_path, monkeypatch):
    monkeypatch.setattr("qa_node.benchmark.samples.INJECTED", ["reversed_subtraction"])
    recipes = load_recipes([DEFAULT], "quick")
    run(Experiment(few_phantoms(), recipes, "quick", [0], "cpu", tmp_path, map_serially, True, {DEFAULT: recipes}))
    aurocs = pd.read_csv(tmp_path / "metrics.csv").query("group == 'reversed_subtraction'").set_index("detector").auroc
    assert list(aurocs.index) == ["tiles", "patchcore-phases", DEFAULT, "built-in", "ensemble"] and aurocs.min() == 1
