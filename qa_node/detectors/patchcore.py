"""PatchCore, with or without positional encoding: a patch is anomalous if no normal patch resembles it."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional
from tqdm import tqdm

from qa_node.detectors.backbones import backbone
from qa_node.detectors.bank import coreset, nearest
from qa_node.detectors.base import Crops, Score, Workshop, unit_range

# The coreset is chosen within batches of this many patches, so that fitting takes linear time and flat memory.
_BATCH_PATCHES = 32_768


@dataclass(frozen=True)
class Options:
    backbone: str
    layers: tuple[int, ...]
    slabs: int  # the 32 slices are averaged into this many images
    pixels: int
    patch: int
    stride: int
    coreset_ratio: float
    max_bank: int
    position_weight: float  # crossing the whole crop costs this many typical distances between normal patches
    top_share: float  # the score is the mean over this share of the worst patches; 0 takes the very worst


class PatchCore:
    def __init__(self, options: Options, workshop: Workshop) -> None:
        self.options, self.workshop = options, workshop
        self.backbone = backbone(options.backbone, workshop)
        self.bank = torch.empty(0)
        self.position_scale = torch.zeros((), device=workshop.device)

    @torch.no_grad()
    def _appearance(self, crop: np.ndarray) -> torch.Tensor:
        """(slab, row, column, feature)"""
        options = self.options
        volume = torch.from_numpy(unit_range(crop)).to(self.workshop.device)
        slabs = functional.adaptive_avg_pool3d(volume[None], (options.slabs, None, None))[0]
        images = functional.interpolate(slabs[:, None], size=options.pixels, mode="bilinear", antialias=True)
        pooled = [
            functional.avg_pool2d(features, options.patch, 1, options.patch // 2)
            for features in self.backbone.feature_maps(images, options.layers)
        ]
        aligned = [functional.interpolate(features, pooled[0].shape[2:], mode="bilinear") for features in pooled]
        return torch.cat([features[..., :: options.stride, :: options.stride] for features in aligned], dim=1).permute(
            0, 2, 3, 1
        )

    def _with_position(self, appearance: torch.Tensor) -> torch.Tensor:
        axes = [torch.linspace(0, 1, n, device=appearance.device) for n in appearance.shape[:3]]
        position = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
        return torch.cat([appearance, self.position_scale * position], dim=-1).flatten(0, 2)

    def fit(self, train: Crops, validation: Crops) -> None:
        first, last = (self._appearance(train[i]).flatten(0, 2) for i in (0, -1))
        known, fresh = (first, last) if len(train) > 1 else first.chunk(2)
        self.position_scale = self.options.position_weight * nearest(known.contiguous(), fresh).mean()
        ratio = min(self.options.coreset_ratio, self.options.max_bank / (len(first) * len(train)))
        generator = torch.Generator().manual_seed(self.workshop.seed)
        batches = np.array_split(
            np.arange(len(train)), min(len(train), math.ceil(len(first) * len(train) / _BATCH_PATCHES))
        )
        kept = []
        for batch in tqdm(batches, "PatchCore", unit="batch", disable=None, leave=False):
            patches = torch.cat([self._with_position(self._appearance(train[i])) for i in batch])
            kept.append(patches[coreset(patches, math.ceil(ratio * len(patches)), generator)])
        self.bank = torch.cat(kept)

    def score(self, crop: np.ndarray) -> Score:
        appearance = self._appearance(crop)
        distances = nearest(self.bank, self._with_position(appearance))
        worst = distances.topk(max(1, round(self.options.top_share * len(distances)))).values
        return Score(float(worst.mean()), distances.view(appearance.shape[:3]).cpu().numpy())

    def save(self, bundle: Path, name: str) -> None:
        self.backbone.save(bundle)
        save_file({"bank": self.bank, "position_scale": self.position_scale}, bundle / f"{name}.safetensors")

    def load(self, bundle: Path, name: str) -> None:
        state = load_file(bundle / f"{name}.safetensors", device=self.workshop.device)
        self.bank, self.position_scale = state["bank"], state["position_scale"]
