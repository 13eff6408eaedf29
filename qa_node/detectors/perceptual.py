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

    def _layer_maps(self, a: torch.Tensor, b: torch.Tensor) -> list[torch.Tensor]:
        """Returns, for each layer, the squared distance between the unit-length features at each position."""
        features_a = self.backbone.feature_maps(as_slices(a), self.layers)
        features_b = self.backbone.feature_maps(as_slices(b), self.layers)
        return [
            (functional.normalize(x, dim=1) - functional.normalize(y, dim=1)).square().sum(dim=1, keepdim=True)
            for x, y in zip(features_a, features_b, strict=True)
        ]

    def distance(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        """Returns one distance for each sample: the mean over positions, summed over the layers."""
        return torch.stack([layer.reshape(len(a), -1).mean(dim=1) for layer in self._layer_maps(a, b)]).sum(dim=0)

    def map(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        """Returns the distance at each voxel, summed over the layers, with the shape of the inputs."""
        layers = [functional.interpolate(layer, a.shape[-2:], mode="bilinear") for layer in self._layer_maps(a, b)]
        return torch.stack(layers).sum(dim=0).view(a.shape)
