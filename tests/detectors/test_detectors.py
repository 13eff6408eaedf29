"""Every detector, at its smallest size, on phantoms."""

import json
import subprocess
import sys
import types
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from qa_node.detectors.base import DetectorContext, DetectorInput
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import load_recipes, shipped
from qa_node.detectors.tensors import as_inputs
from qa_node.errors import UsageError

pytestmark = pytest.mark.xdist_group("detectors")
NAMES = ["paper-detectors", "vqgan-transformer-two-sided"]


def inputs(crops):
    return [DetectorInput(crop) for crop in crops]


@pytest.fixture(scope="module")
def fitted(crops):
    ensemble = Ensemble.build(load_recipes(NAMES, "quick"), DetectorContext())
    ensemble.fit(inputs(crops[0]), inputs(crops[1]), [])
    return ensemble


@pytest.fixture(scope="module")
def untrained():
    return Ensemble.build(load_recipes(NAMES, "quick"), DetectorContext()).detectors


def loss(network, inputs):
    torch.manual_seed(0)
    with torch.no_grad():
        return float(network.loss(inputs))


@pytest.mark.parametrize("name", ["ra-2d", "ra-2d-perceptual", "ra-3d"])
@pytest.mark.slow
def test_each_auto_encoder_learns(fitted, untrained, crops, name):
    images = as_inputs(crops[2], untrained[name].options.shape).float()
    assert loss(fitted.detectors[name], images) < 0.5 * loss(untrained[name], images)


@pytest.mark.slow
def test_the_shared_vqgan_learns_and_uses_its_codes(fitted, untrained, crops):
    ours = fitted.detectors["vqgan-ddpm"].vqgan
    assert ours is fitted.detectors["vqgan-transformer"].vqgan
    images = as_inputs(crops[2], ours.options.shape).float()
    assert loss(ours, images) < 0.5 * loss(untrained["vqgan-ddpm"].vqgan, images)
    assert len(ours.tokens(crops[2]).unique()) > 8


@pytest.mark.parametrize("name", ["vqgan-transformer", "vqgan-ddpm"])
@pytest.mark.slow
def test_each_latent_model_learns(fitted, untrained, crops, name):
    tokens = fitted.detectors[name].vqgan.tokens(crops[2]).repeat(8, 1, 1, 1)
    assert loss(fitted.detectors[name], tokens) < 0.85 * loss(untrained[name], tokens)


@pytest.mark.slow
def test_positional_encoding_improves_on_flips(fitted, crops):
    normal = crops[1] + crops[2]
    flipped = [np.ascontiguousarray(crop[:, ::-1]) for crop in normal]
    auroc, ratio = {}, {}
    for name in ("patchcore", "patchcore-pe"):
        low, high = ([fitted.detectors[name].score(crop).value for crop in group] for group in (normal, flipped))
        auroc[name], ratio[name] = roc_auc_score([0] * 8 + [1] * 8, low + high), np.mean(high) / np.mean(low)
    assert auroc["patchcore-pe"] >= max(auroc["patchcore"], 0.9) and ratio["patchcore-pe"] > ratio["patchcore"]


@pytest.mark.slow
def test_a_blank_crop_looks_likely_to_the_transformer_unless_it_is_two_sided(fitted, crops):
    blank, normal = fitted.score(DetectorInput(np.zeros_like(crops[2][0]))), fitted.score_many(inputs(crops[2]))
    assert np.isfinite(list(blank.raw.values())).all()
    assert blank.raw["vqgan-transformer"] < min(each.raw["vqgan-transformer"] for each in normal)
    assert blank.raw["vqgan-transformer-two-sided"] > max(each.raw["vqgan-transformer-two-sided"] for each in normal)


@pytest.mark.slow
def test_save_and_load_without_a_network_give_the_same_scores(fitted, crops, tmp_path, monkeypatch):
    fitted.save(tmp_path)
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".json", ".safetensors"}
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("the network was used"))
    loaded = Ensemble.load(tmp_path, "cpu")
    assert loaded.digest == fitted.digest
    for name, detector in fitted.detectors.items():
        before, after = detector.score(crops[2][0]), loaded.detectors[name].score(crops[2][0])
        assert after.value == before.value and after.heat.ndim == 3

    (tmp_path / "histogram.safetensors").write_bytes(b"other")
    with pytest.raises(UsageError, match=r"damaged: histogram\.safetensors"):
        Ensemble.load(tmp_path, "cpu")
    (tmp_path / "bundle.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UsageError, match="has format 99"):
        Ensemble.load(tmp_path, "cpu")


@pytest.mark.slow
def test_a_cached_backbone_loads_without_the_network(fitted):
    """In a new process, so that no connection is open already. Any look-up or connection ends that process."""
    script = (
        "import os, sys\n"
        "sys.addaudithook(lambda event, _: event in ('socket.getaddrinfo', 'socket.connect') and os._exit(3))\n"
        "from qa_node.detectors.base import DetectorContext\n"
        "from qa_node.detectors.recipes import load_recipes\n"
        "load_recipes(['patchcore'])[0].build(DetectorContext())"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.slow
def test_an_interrupted_save_leaves_no_part_in_the_next_bundle(crops, tmp_path):
    ensemble = Ensemble.build(load_recipes(["patchcore"], "quick"), DetectorContext())
    ensemble.fit(inputs(crops[0][:1]), [], [])
    ensemble.save(tmp_path)
    (tmp_path / "bundle.json").unlink()
    next(tmp_path.glob("backbone-*/*.safetensors")).write_bytes(b"cut short")
    ensemble.save(tmp_path)
    breast = DetectorInput(crops[2][0])
    assert Ensemble.load(tmp_path, "cpu").score(breast).raw == ensemble.score(breast).raw


@pytest.mark.slow
def test_a_convolutional_backbone_drops_in(crops):
    (recipe,) = load_recipes(["patchcore"], "quick", backbone="microsoft/resnet-50")
    detector = replace(recipe, options=recipe.options | {"layers": [1, 2], "coreset_ratio": 1}).build(DetectorContext())
    detector.fit(crops[0][:1], [])
    assert detector.score(crops[0][0]).value < 0.05 * detector.score(crops[2][0]).value


@pytest.mark.slow
def test_patchcore_needs_no_second_openmp_library(crops, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)  # importing it now fails
    detector = load_recipes(["patchcore-pe"], "quick")[0].build(DetectorContext())
    detector.fit(crops[0][:2], [])
    assert detector.score(crops[0][0]).value < detector.score(-crops[0][0]).value


@pytest.mark.slow
def test_the_papers_encoder_needs_the_users_own_licence(crops, monkeypatch):
    (recipe,) = load_recipes(["patchcore-pe-mevis"], "quick")
    with pytest.raises(UsageError, match="MMM_LICENSE_ACCEPTED"):
        recipe.build(DetectorContext())

    monkeypatch.setenv("MMM_LICENSE_ACCEPTED", "i accept")
    with pytest.raises(UsageError, match="pip install medicalmultitaskmodeling m3-sdk"):
        recipe.build(DetectorContext())

    def encoder(images):
        return [torch.nn.functional.avg_pool2d(images, stride) for stride in (1, 4, 8, 16, 32)]

    stand_in = types.SimpleNamespace(
        M3_MODELS={"u": ""}, UNICORN_ENCODER="u", M3Model=lambda *_, **__: {"encoder": encoder}
    )
    monkeypatch.setitem(sys.modules, "mmm.api.M3Model", stand_in)
    detector = recipe.build(DetectorContext())
    detector.fit(crops[0][:2], [])
    assert detector.score(crops[2][0]).heat.shape == (4, 32, 32)


@pytest.mark.parametrize("size", ["quick", "small", "paper"])
def test_every_shipped_recipe_is_valid(size):
    recipes = load_recipes(shipped(), size)
    assert len(recipes) >= 11 and all(recipe.checked_options() for recipe in recipes)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('extends = "ra-2d"\nlatnet = 4', "latnet"),
        ('extends = "ra-2d"\nshape = [50, 50]', "multiple of 16"),
        ("kind = 3", "not one of"),
        ("members = []", "no detector"),
    ],
)
def test_a_wrong_recipe_is_explained(tmp_path, text, words):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=words):
        load_recipes([str(tmp_path / "mine.toml")])[0].build(DetectorContext())
