"""PatchCore beside anomalib's, with the same ResNet-50 weights and settings, on a benchmark's stored crops.

anomalib needs torchvision, so it lives in an environment of its own:

    python -m venv /tmp/peer && /tmp/peer/bin/pip install anomalib
    qa-node benchmark --quick --out bench
    python -m tests.detectors.versus_anomalib bench /tmp/peer/bin/python
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from qa_node.benchmark.groups import GROUPS
from qa_node.benchmark.samples import Sample
from qa_node.detectors.base import DetectorContext, unit_range
from qa_node.detectors.recipes import Recipe

SLABS, PIXELS, RATIO = 2, 96, 0.1
OPTIONS = {
    "backbone": "microsoft/resnet-50",
    "layers": [2, 3],
    "slabs": SLABS,
    "pixels": PIXELS,
    "patch": 3,
    "stride": 1,
}
OPTIONS |= {"coreset_ratio": RATIO, "max_bank": 10**6, "position_weight": 0, "top_share": 0, "robust_scale": False}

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
    model.subsample_embedding({RATIO})
    numpy.save(sys.argv[2], [float(model.eval()(slabs).pred_score.max()) for slabs in test])
"""


def slabs(crop):
    means = torch.from_numpy(unit_range(crop)).view(SLABS, -1, 256, 256).mean(dim=1, keepdim=True)
    return functional.interpolate(means, PIXELS, mode="bilinear", antialias=True).numpy()


def main(bench, python):
    (folder,) = Path(bench).glob("work/*/crops")
    samples = [Sample(**each) for each in json.loads(Path(bench, "manifest.json").read_text())["samples"]]
    train = [each.crop(folder) for each in samples if each.part == "train"]
    tested = [each for each in samples if each.part == "test" and each.group in ("normal", *GROUPS)]
    test, groups = [each.crop(folder) for each in tested], np.array([each.group for each in tested])
    detector = Recipe("ours", "patchcore", OPTIONS).build(DetectorContext())
    detector.fit(train, [])
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(f"{scratch}/in.npz", train=[slabs(crop) for crop in train], test=[slabs(crop) for crop in test])
        subprocess.run([python, "-c", PEER, f"{scratch}/in.npz", f"{scratch}/out.npy"], check=True)
        scores = [np.array([detector.score(crop).value for crop in test]), np.load(f"{scratch}/out.npy")]
    pairs = [np.isin(groups, ["normal", group]) for group in set(groups) - {"normal"}]
    ours, theirs = (np.mean([roc_auc_score(groups[pair] != "normal", each[pair]) for pair in pairs]) for each in scores)
    print(
        f"group-mean AUROC: qa-node {ours:.3f}, anomalib {theirs:.3f}; "
        f"score correlation {np.corrcoef(scores)[0, 1]:.3f}"
    )
    return int(abs(ours - theirs) > 0.02)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
