"""A perceptual distance in the manner of LPIPS, without its learned channel weights."""

from dataclasses import dataclass

import torch
from torch.nn import functional

from qa_node.detectors.backbones import backbone
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.tensors import as_slices


@dataclass(frozen=True)
class PerceptualOptions:
    backbone: str
    layers: tuple[int, ...]


class Perceptual:
    def __init__(self, options: PerceptualOptions, context: DetectorContext) -> None:
        self.layers, self.backbone = options.layers, backbone(options.backbone, context)

    def _by_layer(self, a: torch.Tensor, b: torch.Tensor) -> list[torch.Tensor]:
        first, second = (self.backbone.feature_maps(as_slices(images), self.layers) for images in (a, b))
        return [
            (functional.normalize(x, dim=1) - functional.normalize(y, dim=1)).square().sum(dim=1, keepdim=True)
            for x, y in zip(first, second, strict=True)
        ]

    def distance(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        """One value for each sample. Volumes are compared slice by slice."""
        return torch.stack([layer.reshape(len(a), -1).mean(dim=1) for layer in self._by_layer(a, b)]).sum(dim=0)

    def map(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        """Of the inputs' shape."""
        layers = [functional.interpolate(layer, a.shape[-2:], mode="bilinear") for layer in self._by_layer(a, b)]
        return torch.stack(layers).sum(dim=0).view(a.shape)
