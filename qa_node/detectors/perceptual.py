"""A perceptual distance like LPIPS, without its learned channel weights."""

from dataclasses import dataclass

import torch
from torch.nn import functional

from qa_node.detectors.backbones import shared_backbone
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.tensors import as_slices


@dataclass(frozen=True)
class PerceptualOptions:
    """The backbone, and the layers whose features are compared."""

    backbone: str
    layers: tuple[int, ...]


class Perceptual:
    """Compares two batches of images or volumes in [0, 1]. Volumes are compared slice by slice."""

    def __init__(self, options: PerceptualOptions, context: DetectorContext) -> None:
        self.layers = options.layers
        self.backbone = shared_backbone(options.backbone, context)

    def features(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Returns, for each layer, the unit-length features at each position: (slice, channel, row, column)."""
        return [
            functional.normalize(each, dim=1) for each in self.backbone.feature_maps(as_slices(images), self.layers)
        ]

    def _layer_maps(self, features: list[torch.Tensor], images: torch.Tensor) -> list[torch.Tensor]:
        """Returns, for each layer, the squared distance between `features` and those of `images` at each position."""
        pairs = zip(features, self.features(images), strict=True)
        return [(a - b).square().sum(dim=1, keepdim=True) for a, b in pairs]

    def distance(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        """Returns one distance for each sample: the mean over positions, summed over the layers."""
        return self.distance_from(self.features(a), b)

    def distance_from(self, features: list[torch.Tensor], images: torch.Tensor) -> torch.Tensor:
        """As `distance`, where the `features` of the first batch are known."""
        layers = self._layer_maps(features, images)
        return torch.stack([layer.reshape(len(images), -1).mean(dim=1) for layer in layers]).sum(dim=0)

    def map(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        """Returns the distance at each voxel, summed over the layers, with the shape of the inputs."""
        layers = self._layer_maps(self.features(a), b)
        resized = [functional.interpolate(layer, a.shape[-2:], mode="bilinear") for layer in layers]
        return torch.stack(resized).sum(dim=0).view(a.shape)
