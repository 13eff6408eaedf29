"""anomalib's PatchCore with its default backbone, 32 slices a breast and a 1 % coreset. Runs in anomalib's environment.

`python anomalib_peer.py DEVICE pretrained|random` answers each JSON line, [function, *arguments], with one.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from torch.nn import functional

DEVICE = sys.argv[1]
MEAN, STD = (torch.tensor(each).view(3, 1, 1) for each in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
model = PatchcoreModel(layers=["layer2", "layer3"], pre_trained=sys.argv[2] == "pretrained").to(DEVICE)


def images(crop: np.ndarray) -> torch.Tensor:
    low, high = np.percentile(crop, [0.5, 99.5])
    unit = torch.from_numpy(np.clip((crop - low) / (high - low or 1), 0, 1)).float()
    return ((unit[:, None] - MEAN) / STD).to(DEVICE)


def fit(paths: list[str]) -> float:
    torch.manual_seed(0)
    model.train().feature_extractor.eval()
    model.memory_bank = torch.empty(0, device=DEVICE)
    for path in paths:
        model(images(np.load(path)))
    model.subsample_embedding(0.01)
    return float(model.memory_bank.sum())  # waits for the device


def fit_quickly(paths: list[str]) -> int:
    """For timing the scoring: a bank of the size that `fit` gives, drawn at random from the first breast."""
    model.train().feature_extractor.eval()
    patches = model(images(np.load(paths[0])))
    model.memory_bank = patches[torch.randperm(len(patches))[: len(patches) * len(paths) // 100]]
    return len(model.memory_bank)


def _score(crop: np.ndarray) -> float:
    return float(model.eval()(images(crop)).pred_score.max())


def score(paths: list[str]) -> list[float]:
    return [_score(np.load(path)) for path in paths]


def study(folder: str) -> list[float]:
    """From dcm2niix's files: subtract, and score the front half of each side."""
    pre, post = (
        nib.Nifti1Image.from_filename(Path(folder, name)).get_fdata(dtype=np.float32) for name in ("3.nii", "5.nii")
    )
    front = torch.from_numpy(post - pre)[:, pre.shape[1] // 2 :].permute(2, 1, 0)
    return [
        _score(functional.interpolate(half[None, None], (32, 256, 256))[0, 0].numpy()) for half in front.chunk(2, 2)
    ]


FUNCTIONS: dict[str, Callable[..., object]] = {each.__name__: each for each in (fit, fit_quickly, score, study)}
answers, sys.stdout = sys.stdout, sys.stderr
with torch.no_grad():
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(FUNCTIONS[name](*arguments)), file=answers, flush=True)
