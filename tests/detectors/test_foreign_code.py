"""Scores are not reused after a user has changed her own code or weights."""

import sys

import pytest

from qa_node.benchmark.experiment import _recipe_digest
from qa_node.detectors.calibration import Scale
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import Recipe


@pytest.mark.parametrize("file", ["edited.py", "edited/helpers.py"])
@pytest.mark.parametrize(("kind", "options"), [("edited:Mine", {}), ("patchcore", {"backbone": "edited.nets:mine"})])
def test_an_edit_changes_the_digests_of_a_bundle_and_of_a_benchmark(tmp_path, monkeypatch, file, kind, options):
    source, recipe = tmp_path / file, Recipe("mine", kind, options)
    source.parent.mkdir(exist_ok=True)
    source.write_text("LIMIT = 1")
    monkeypatch.syspath_prepend(tmp_path)
    Ensemble([recipe], {}, "cpu", {"mine": Scale(0, 1)}).save(tmp_path / "model")

    def digests():
        return {Ensemble.without_detectors(tmp_path / "model", "cpu").digest, _recipe_digest(recipe)}

    before = digests()
    assert digests() == before
    source.write_text("LIMIT = 2")
    assert digests().isdisjoint(before) and "edited" not in sys.modules


def test_a_benchmark_notices_new_weights_under_the_same_name(tmp_path):
    weights = tmp_path / "weights.pt"
    recipe = Recipe("mine", "patchcore", {"backbone_weights": str(weights)})
    weights.write_bytes(b"first")
    before = _recipe_digest(recipe)
    assert _recipe_digest(recipe) == before
    weights.write_bytes(b"second")
    assert _recipe_digest(recipe) != before


def test_a_benchmark_never_reuses_the_scores_of_a_class_in_a_notebook(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None)
    recipe = Recipe("mine", "__main__:Mine", {})
    assert _recipe_digest(recipe) != _recipe_digest(recipe)
