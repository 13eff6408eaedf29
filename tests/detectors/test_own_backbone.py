"""PatchCore with a user's own PyTorch network."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from monai.networks.nets import resnet10

from qa_node.detectors.base import DetectorContext, DetectorInput
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import load_recipes
from qa_node.errors import UsageError

NAME = "monai.networks.nets:resnet10"
ARGUMENTS = {"n_input_channels": 1, "feed_forward": False, "widen_factor": 0.125}
CROPS = [DetectorInput(each) for each in np.random.default_rng(0).random((3, 8, 32, 32), np.float32)]


def fitted(**options):
    (recipe,) = load_recipes(["patchcore-pe"], "quick", backbone=NAME)
    own = {"layers": ["layer1", "layer2"], "slabs": 8, "pixels": 32, "backbone_arguments": ARGUMENTS}
    ensemble = Ensemble.build([replace(recipe, options=recipe.options | own | options)], DetectorContext())
    ensemble.fit(CROPS[:2], [], [])
    return ensemble


@pytest.mark.parametrize(("dimensions", "slices"), [(2, 8), (3, 4)])
def test_its_weights_are_used_and_travel_with_the_bundle(tmp_path, dimensions, slices):
    arguments = ARGUMENTS | {"spatial_dims": dimensions}
    torch.manual_seed(1)
    state = resnet10(**arguments).state_dict()
    torch.save({"state_dict": {f"module.{key}": value for key, value in state.items()}}, tmp_path / "mine.pt")
    ensemble = fitted(backbone_arguments=arguments, backbone_weights=str(tmp_path / "mine.pt"))
    score = ensemble.score(CROPS[2])
    assert score.heat.shape == (slices, 16, 16)
    assert score.raw != fitted(backbone_arguments=arguments).score(CROPS[2]).raw
    assert ensemble.score_many(CROPS)[2].raw == pytest.approx(score.raw, rel=1e-3)

    ensemble.save(tmp_path / "model")
    (tmp_path / "mine.pt").unlink()
    with pytest.raises(UsageError, match=f"--allow-code {NAME}"):
        Ensemble.load(tmp_path / "model", "cpu")
    assert Ensemble.load(tmp_path / "model", "cpu", [NAME]).score(CROPS[2]).raw == score.raw


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"layers": [4]}, "such as conv1, bn1"),
        ({"backbone": "monai.networks.nets:resnet11"}, "cannot import"),
        ({"backbone": "builtins:dict"}, "must return a torch.nn.Module"),
        ({"backbone_arguments": {"depth": 3}}, "does not take"),
        ({"backbone_weights": "absent.pt"}, "cannot load absent.pt"),
        ({"backbone_weights": "text.pt"}, "cannot load text.pt"),
        ({"backbone_weights": "other.pt"}, "lacks .* such as conv1.weight"),
        ({"backbone": "facebook/dinov2-small"}, "need a backbone such as"),
    ],
)
def test_a_mistake_is_explained(options, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"other": torch.zeros(1)}, "other.pt")
    (tmp_path / "text.pt").write_text("no weights")
    with pytest.raises(UsageError, match=words):
        fitted(**options)
