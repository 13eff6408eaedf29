"""PatchCore beside anomalib's, with the same ResNet-50 weights and settings, on a benchmark's stored crops.

anomalib needs torchvision, so it lives in an environment of its own:

    python -m venv peer && peer/bin/pip install anomalib
    qa-node benchmark --quick --out bench
    python -m tools.evaluation.versus_anomalib bench peer/bin/python
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from qa_node.benchmark.groups import GROUPS
from qa_node.benchmark.samples import Sample
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.calibration import auroc
from qa_node.detectors.patchcore import PatchCore
from qa_node.detectors.recipes import Recipe

CORESET_RATIO = 0.1
OPTIONS = {
    "backbone": "microsoft/resnet-50",
    "layers": [2, 3],
    "slabs": 2,
    "pixels": 96,
    "robust_scale": False,
    "patch": 3,
    "stride": 1,
    "coreset_ratio": CORESET_RATIO,
    "max_bank": 10**6,
    "position_weight": 0,
    "top_share": 0,
}

PEER = f"""
import sys, numpy, torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
torch.manual_seed(0)
mean, std = (torch.tensor(v).view(3, 1, 1) for v in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
train, test = ((torch.from_numpy(numpy.load(sys.argv[1])[name]) - mean) / std for name in ("train", "test"))
model = PatchcoreModel(layers=["layer2", "layer3"], backbone="resnet50.a1_in1k", num_neighbors=1).train()
model.feature_extractor.eval()
with torch.no_grad():
    for slabs in train:
        model(slabs)
    model.subsample_embedding({CORESET_RATIO})
    numpy.save(sys.argv[2], [float(model.eval()(slabs).pred_score.max()) for slabs in test])
"""


def anomalib_scores(python: str, train_images: Sequence[np.ndarray], test_images: Sequence[np.ndarray]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(f"{scratch}/in.npz", train=train_images, test=test_images)
        subprocess.run([python, "-c", PEER, f"{scratch}/in.npz", f"{scratch}/out.npy"], check=True)
        return np.load(f"{scratch}/out.npy")


def group_weighted_auroc(groups: ArrayLike, scores: ArrayLike) -> float:
    groups, scores = np.array(groups), np.array(scores)
    aurocs = [auroc(scores[groups == "normal"], scores[groups == group]) for group in set(groups) - {"normal"}]
    return float(np.mean(aurocs))


def main(bench: str, python: str) -> int:
    (folder,) = Path(bench).glob("work/*/crops")
    samples = [Sample(**each) for each in json.loads(Path(bench, "manifest.json").read_bytes())["samples"]]
    tested = [sample for sample in samples if sample.part == "test" and sample.group in ("normal", *GROUPS)]
    train = [sample.crop(folder) for sample in samples if sample.part == "train"]
    test = [sample.crop(folder) for sample in tested]

    detector = Recipe("ours", "patchcore", OPTIONS).build(DetectorContext())
    assert isinstance(detector, PatchCore)
    detector.fit(train, [])
    our_scores = [detector.score(crop).value for crop in test]
    train_images, test_images = ([detector.slab_images(crop).numpy() for crop in crops] for crops in (train, test))
    their_scores = anomalib_scores(python, train_images, test_images)

    groups = [sample.group for sample in tested]
    ours, theirs = group_weighted_auroc(groups, our_scores), group_weighted_auroc(groups, their_scores)
    correlation = np.corrcoef(our_scores, their_scores)[0, 1]
    print(f"group-weighted AUROC: qa-node {ours:.3f}, anomalib {theirs:.3f}; score correlation {correlation:.3f}")
    return int(abs(ours - theirs) > 0.02)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
