"""PatchCore, with or without positional encoding: a patch is anomalous if no normal patch resembles it.

A crop's patch embeddings have the shape (slab, row, column, feature). A slab is the mean of some axial slices.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional
from tqdm import tqdm

from qa_node.detectors.backbones import shared_backbone
from qa_node.detectors.base import SAMPLE_STEP, Crops, Detector, DetectorContext, Score, unit_range
from qa_node.detectors.foreign_code import is_code_name
from qa_node.detectors.memory_bank import coreset, nearest_distances
from qa_node.detectors.own_backbone import OwnBackbone
from qa_node.errors import UsageError
from qa_node.runtime.threads import map_ahead

# The coreset is chosen within batches of this many patches, so that fitting takes linear time and constant memory.
_CORESET_BATCH_PATCHES = 32_768
# The backbone takes this many pixels in one call.
_CPU_BATCH_PIXELS = 320_000
_GPU_BATCH_PIXELS = 32 * _CPU_BATCH_PIXELS


@dataclass(frozen=True)
class PatchCoreOptions:
    """The keys of a recipe of the kind "patchcore"."""

    backbone: str
    layers: tuple[int | str, ...]  # the backbone's layers whose features are joined: numbers, or names of submodules
    slabs: int  # the 32 slices are averaged into this many images
    pixels: int  # the side of each image
    robust_scale: bool  # scale intensities with `_robustly_scaled`, and not between two percentiles
    patch: int  # features are averaged over a square of this many cells of the feature map
    stride: int  # cells from one patch to the next
    coreset_ratio: float  # the share of training patches that the memory bank keeps
    max_bank: int  # the most patches that it keeps
    position_weight: float  # moving across the whole crop costs this many typical distances between normal patches
    top_share: float  # the score is the mean over this share of the most anomalous patches; 0 takes the maximum
    backbone_arguments: dict[str, Any] = field(default_factory=dict)  # for a backbone that is named as module:Class
    backbone_weights: str | None = None  # the file of its weights


class PatchCore(Detector):
    """Each row of `bank` is a normal patch: its features, then its position times `position_scale`."""

    Options = PatchCoreOptions

    def __init__(self, options: PatchCoreOptions, context: DetectorContext) -> None:
        super().__init__(options, context)
        self.backbone = _backbone(options, context)
        self.bank = torch.empty(0)
        self.position_scale = torch.zeros((), device=context.device)

    def patch_embeddings(self, crops: Crops, indices: Sequence[int]) -> Iterator[torch.Tensor]:
        """Yields the embeddings of each crop at `indices`. The next batch is read while the backbone works."""
        batch_pixels = _CPU_BATCH_PIXELS if self.context.device == "cpu" else _GPU_BATCH_PIXELS
        size = max(batch_pixels // (self.options.slabs * self.options.pixels**2), 1)
        batches = [indices[start : start + size] for start in range(0, len(indices), size)]
        for batch in map_ahead(lambda batch: [crops[index] for index in batch], batches):
            images = torch.cat([self.slab_images(crop) for crop in batch])
            yield from self._embed(images).chunk(len(batch))

    def slab_images(self, crop: np.ndarray) -> torch.Tensor:
        """Returns the backbone's input: the crop's slabs in [0, 1], with the shape (slab, 1, pixels, pixels)."""
        options = self.options
        volume = torch.from_numpy(crop if options.robust_scale else unit_range(crop)).to(self.context.device)
        slabs = torch.stack([slices.mean(dim=0) for slices in volume.tensor_split(options.slabs)])
        if options.robust_scale:
            slabs = _robustly_scaled(slabs)
        return functional.interpolate(slabs[:, None], size=options.pixels, mode="bilinear", antialias=True)

    @torch.no_grad()
    def _embed(self, images: torch.Tensor) -> torch.Tensor:
        """Averages each layer's features over the patches, and joins the layers on the first layer's grid."""
        patch, stride = self.options.patch, self.options.stride
        feature_maps = self.backbone.feature_maps(images, self.options.layers)
        pooled = [functional.avg_pool2d(features, patch, 1, patch // 2) for features in feature_maps]
        resized = [functional.interpolate(features, pooled[0].shape[2:], mode="bilinear") for features in pooled]
        joined = torch.cat([features[..., ::stride, ::stride] for features in resized], dim=1)
        return joined.permute(0, 2, 3, 1)

    def _with_position(self, embeddings: torch.Tensor) -> torch.Tensor:
        """Appends each patch's three coordinates to its features, and returns one row for each patch."""
        axes = [torch.linspace(0, 1, length, device=embeddings.device) for length in embeddings.shape[:3]]
        position = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
        return torch.cat([embeddings, self.position_scale * position], dim=-1).flatten(0, 2)

    def _set_position_scale(self, embeddings: Sequence[torch.Tensor]) -> None:
        """Measures the typical distance between normal patches, from the last crop's to the first crop's.

        With one crop only, its two halves are compared.
        """
        if len(embeddings) > 1:
            bank, queries = embeddings[0].flatten(0, 2), embeddings[-1].flatten(0, 2)
        else:
            bank, queries = embeddings[0].flatten(0, 2).chunk(2)
        self.position_scale = self.options.position_weight * nearest_distances(bank, queries).mean()

    def fit(self, train: Crops, validation: Crops) -> None:
        """Fills the memory bank with a coreset of the training patches."""
        first_and_last = list(self.patch_embeddings(train, sorted({0, len(train) - 1})))
        self._set_position_scale(first_and_last)
        self.bank = self._coreset_of(train, first_and_last[0].shape[:3].numel())

    def _coreset_of(self, crops: Crops, patches_per_crop: int) -> torch.Tensor:
        total = patches_per_crop * len(crops)
        ratio = min(self.options.coreset_ratio, self.options.max_bank / total)
        batch_count = min(len(crops), math.ceil(total / _CORESET_BATCH_PATCHES))
        batches = np.array_split(np.arange(len(crops)), batch_count)
        generator = torch.Generator().manual_seed(self.context.seed)
        kept = []
        for batch in tqdm(batches, "PatchCore", unit="batch", disable=None, leave=False):
            patches = torch.cat([self._with_position(each) for each in self.patch_embeddings(crops, batch.tolist())])
            kept.append(patches[coreset(patches, math.ceil(ratio * len(patches)), generator)])
        return torch.cat(kept)

    def extended(self, crops: Crops) -> Self:
        """Returns a copy whose memory bank also holds a coreset of these crops."""
        patches_per_crop = next(self.patch_embeddings(crops, [0])).shape[:3].numel()
        other = copy.copy(self)
        other.bank = torch.cat([self.bank, self._coreset_of(crops, patches_per_crop)])
        return other

    def score(self, crop: np.ndarray) -> Score:
        """Returns the distance from the crop's most anomalous patches to their nearest normal patches."""
        return self.score_many([crop])[0]

    def score_many(self, crops: Crops) -> list[Score]:
        """As `score`, with several crops in each call of the backbone."""
        return [self._score_embeddings(each) for each in self.patch_embeddings(crops, range(len(crops)))]

    def _score_embeddings(self, embeddings: torch.Tensor) -> Score:
        """As `score`, for a crop whose embeddings are known. The map holds each patch's distance."""
        distances = nearest_distances(self.bank, self._with_position(embeddings))
        top_count = max(1, round(self.options.top_share * len(distances)))
        value = float(distances.topk(top_count).values.mean())
        return Score(value, distances.view(embeddings.shape[:3]).cpu().numpy())

    def save(self, bundle: Path, name: str) -> None:
        """Writes the backbone and the memory bank."""
        self.backbone.save(bundle)
        save_file({"bank": self.bank, "position_scale": self.position_scale}, bundle / f"{name}.safetensors")

    def load(self, bundle: Path, name: str) -> None:
        """Reads the memory bank."""
        state = load_file(bundle / f"{name}.safetensors", device=self.context.device)
        self.bank, self.position_scale = state["bank"], state["position_scale"]


def _backbone(options: PatchCoreOptions, context: DetectorContext) -> Any:
    if is_code_name(options.backbone):
        own = options.backbone, options.backbone_arguments, options.backbone_weights, options.slabs
        return context.shared(repr(own), lambda: OwnBackbone(*own, context))
    if options.backbone_arguments or options.backbone_weights or any(isinstance(each, str) for each in options.layers):
        raise UsageError("backbone_arguments, backbone_weights and named layers need a backbone such as module:Class")
    return shared_backbone(options.backbone, context)


def _robustly_scaled(slabs: torch.Tensor) -> torch.Tensor:
    """Maps no enhancement to the grey 0.3, and compresses bright values so that the heart does not set the contrast."""
    typical = float(slabs.abs().flatten()[::SAMPLE_STEP].quantile(0.9))
    if typical == 0:  # a crop that is nearly blank
        typical = float(slabs.abs().max()) or 1
    return (0.3 + 0.25 * torch.asinh(1.5 * slabs / typical)).clamp(0, 1)
