"""PatchCore, with or without positional encoding: a patch is anomalous if no normal patch resembles it."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional
from tqdm import tqdm

from qa_node.detectors.backbones import backbone
from qa_node.detectors.bank import coreset, nearest
from qa_node.detectors.base import Crops, DetectorContext, Score, unit_range
from qa_node.runtime.threads import map_ahead

# The coreset is chosen within batches of this many patches, so that fitting takes linear time and flat memory.
_BATCH_PATCHES = 32_768
_BATCH_PIXELS = 320_000  # in one call of the backbone, on a CPU


@dataclass(frozen=True)
class Options:
    backbone: str
    layers: tuple[int, ...]
    slabs: int  # the 32 slices are averaged into this many images
    pixels: int
    robust_scale: bool  # zero at one grey and bright values compressed, so that the heart does not set the contrast
    patch: int
    stride: int
    coreset_ratio: float
    max_bank: int
    position_weight: float  # crossing the whole crop costs this many typical distances between normal patches
    top_share: float  # the score is the mean over this share of the worst patches; 0 takes the very worst


class PatchCore:
    def __init__(self, options: Options, context: DetectorContext) -> None:
        self.options, self.context = options, context
        self.backbone = backbone(options.backbone, context)
        self.bank = torch.empty(0)
        self.position_scale = torch.zeros((), device=context.device)

    def _images(self, crop: np.ndarray) -> torch.Tensor:
        options = self.options
        volume = torch.from_numpy(crop if options.robust_scale else unit_range(crop)).to(self.context.device)
        slabs = torch.stack([part.mean(dim=0) for part in volume.tensor_split(options.slabs)])
        if options.robust_scale:
            typical = float(slabs.abs().flatten()[::7].quantile(0.9)) or float(slabs.abs().max()) or 1
            slabs = (0.3 + 0.25 * torch.asinh(1.5 * slabs / typical)).clamp(0, 1)
        return functional.interpolate(slabs[:, None], size=options.pixels, mode="bilinear", antialias=True)

    def appearance(self, crop: np.ndarray) -> torch.Tensor:
        """(slab, row, column, feature)"""
        return self._features(self._images(crop))

    def appearances(self, crops: Crops, indices: Sequence[int]) -> Iterator[torch.Tensor]:
        """In batches, each read while the backbone works on the one before."""
        pixels = _BATCH_PIXELS * (1 if self.context.device == "cpu" else 32)
        size = max(pixels // (self.options.slabs * self.options.pixels**2), 1)
        batches = [indices[start : start + size] for start in range(0, len(indices), size)]
        for batch in map_ahead(lambda batch: [crops[index] for index in batch], batches):
            yield from self._features(torch.cat([self._images(crop) for crop in batch])).chunk(len(batch))

    @torch.no_grad()
    def _features(self, images: torch.Tensor) -> torch.Tensor:
        options = self.options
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

    def _weigh_position(self, one: torch.Tensor, another: torch.Tensor | None) -> None:
        known, fresh = one.flatten(0, 2).chunk(2) if another is None else (one.flatten(0, 2), another.flatten(0, 2))
        self.position_scale = self.options.position_weight * nearest(known.contiguous(), fresh).mean()

    def fit(self, train: Crops, validation: Crops) -> None:
        first = self.appearance(train[0])
        self._weigh_position(first, self.appearance(train[-1]) if len(train) > 1 else None)
        self.bank = self._selected(train, first.shape[:3].numel())

    def _selected(self, crops: Crops, patches_each: int) -> torch.Tensor:
        total, generator = patches_each * len(crops), torch.Generator().manual_seed(self.context.seed)
        ratio, kept = min(self.options.coreset_ratio, self.options.max_bank / total), []
        batches = np.array_split(np.arange(len(crops)), min(len(crops), math.ceil(total / _BATCH_PATCHES)))
        for batch in tqdm(batches, "PatchCore", unit="batch", disable=None, leave=False):
            patches = torch.cat([self._with_position(each) for each in self.appearances(crops, batch.tolist())])
            kept.append(patches[coreset(patches, math.ceil(ratio * len(patches)), generator)])
        return torch.cat(kept)

    def extended(self, crops: Crops) -> Self:
        """A copy that also knows these crops."""
        other = copy.copy(self)
        other.bank = torch.cat([self.bank, self._selected(crops, self.appearance(crops[0]).shape[:3].numel())])
        return other

    def _pooled(self, distances: torch.Tensor) -> float:
        return float(distances.topk(max(1, round(self.options.top_share * len(distances)))).values.mean())

    def score(self, crop: np.ndarray) -> Score:
        return self.score_appearance(self.appearance(crop))

    def score_appearance(self, appearance: torch.Tensor) -> Score:
        distances = nearest(self.bank, self._with_position(appearance))
        return Score(self._pooled(distances), distances.view(appearance.shape[:3]).cpu().numpy())

    def with_memory_bank(self, appearances: Sequence[torch.Tensor]) -> Self:
        """A copy whose bank is all the patches of these few crops."""
        other = copy.copy(self)
        other._weigh_position(appearances[0], appearances[-1] if len(appearances) > 1 else None)
        other.bank = torch.cat([other._with_position(each) for each in appearances])
        return other

    def save(self, bundle: Path, name: str) -> None:
        self.backbone.save(bundle)
        save_file({"bank": self.bank, "position_scale": self.position_scale}, bundle / f"{name}.safetensors")

    def load(self, bundle: Path, name: str) -> None:
        state = load_file(bundle / f"{name}.safetensors", device=self.context.device)
        self.bank, self.position_scale = state["bank"], state["position_scale"]
