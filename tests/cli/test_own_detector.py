"""The manual's example of a detector, installed as a package of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pydicom
import pytest

from qa_node.detectors.base import DetectorContext
from qa_node.detectors.recipes import Recipe
from qa_node.errors import UsageError
from qa_node.simulate.dicom import study_datasets
from tests.benchmark.test_benchmark import benchmark
from tests.support.peers import Node, send
from tests.support.phantoms import check, phases, qa_node, write_case
from tests.support.reports import groups

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("own detector")]
MANUAL = (Path(__file__).parents[2] / "docs/guides/researcher.md").read_text()
ALLOW = ["--allow-code", "my_detectors:MeanImage"]


def first_block(language):
    return re.search(rf"(?s)```{language}\n(.*?)```", MANUAL)[1]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Holds the installed package, its recipe, some scans, and the model that `fit` has made of them."""
    root = tmp_path_factory.mktemp("own")
    (root / "source").mkdir()
    (root / "source/my_detectors.py").write_text(first_block("python"))
    (root / "source/pyproject.toml").write_text('[project]\nname = "my-detectors"\nversion = "1"')
    (root / "mean-image.toml").write_text(first_block("toml"))
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--target", root / "site", root / "source"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    for seed in range(4):
        write_case(root / f"scans/{seed}", *phases(seed, 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root / "site")
        patch.setenv("PYTHONPATH", str(root / "site"))
        flags = ["--detector", root / "mean-image.toml", "--keep-odd"]
        assert qa_node("fit", root / "scans", "--out", root / "model", *flags) == 0
        yield root


def test_check_runs_it_only_if_the_user_allows_that(root, tmp_path, capsys, monkeypatch):
    scan = write_case(tmp_path / "in", *phases(5, 2))
    monkeypatch.delitem(sys.modules, "my_detectors")
    for flags in ([], ["--allow-code", "my_detectors:Other"]):
        assert qa_node("check", scan, "--out", tmp_path / "out", "--model", root / "model", *flags) == 2
        assert " ".join(ALLOW) in capsys.readouterr().err and "my_detectors" not in sys.modules
    (study,) = check(scan, "--model", root / "model", *ALLOW)
    assert all(breast["detectors"]["mean-image"] > 0 for breast in study["breasts"])
    assert '"mean-image.npy"' in (root / "model/bundle.json").read_text()


def test_the_node_reports_its_scores(root, tmp_path):
    datasets = study_datasets(phases(5, 2), "A")
    with Node(tmp_path, "--model", root / "model", *ALLOW) as node:
        assert set(send(datasets, node.port)) == {0}
        report = node.data / f"reports/{node.finished(datasets[0].StudyInstanceUID)['id']}-1.dcm"
    left = groups(pydicom.dcmread(report))["Left breast"]
    assert "mean-image" in left["Algorithm Name"] and len(left["Standardised detector score"]) == 1


def test_the_benchmark_rates_it_in_an_ensemble_and_as_a_fitted_model(root, tmp_path):
    (tmp_path / "both.toml").write_text(f"members = ['histogram', '{root / 'mean-image.toml'}']")
    flags = ["--detector", tmp_path / "both.toml", "--model", root / "model", *ALLOW]
    printed = benchmark("--normal", root / "scans", "--out", tmp_path / "out", *flags)
    metrics = pd.read_csv(tmp_path / "out/metrics.csv").query("group == 'reversed_subtraction'").set_index("detector")
    assert list(metrics.index) == ["histogram", "mean-image", "both", "model:model"] and metrics.auroc.min() > 0.9
    assert "sensitivity_at_5_percent" in printed and "learned from any of the test patients" in printed


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("absent_package:Mine", "install its package"),
        ("pathlib:Path", "not a subclass of qa_node.Detector"),
        ("qa_node:Detector", "lacks the methods fit, load, save, score"),
    ],
)
def test_a_wrong_kind_is_explained(kind, words):
    with pytest.raises(UsageError, match=words):
        Recipe("mine", kind, {}).build(DetectorContext())
