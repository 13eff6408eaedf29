"""The Reversed Auto-Encoder's residual encoder and decoder, in two or three dimensions."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn

_LAYERS = {2: (nn.Conv2d, nn.BatchNorm2d, nn.AvgPool2d), 3: (nn.Conv3d, nn.BatchNorm3d, nn.AvgPool3d)}
_LEAK = 0.2


class Posterior(NamedTuple):
    """`embeddings` are the outputs of the encoder's poolings."""

    mean: torch.Tensor
    log_variance: torch.Tensor
    embeddings: list[torch.Tensor]

    def sample(self) -> torch.Tensor:
        return self.mean + torch.randn_like(self.mean) * (self.log_variance / 2).exp()

    def divergence(self) -> torch.Tensor:
        """Kullback-Leibler, from the standard normal, for each sample."""
        return (self.mean.square() + self.log_variance.exp() - self.log_variance - 1).sum(dim=1) / 2


class _Residual(nn.Module):
    def __init__(self, dimensions: int, before: int, after: int) -> None:
        super().__init__()
        convolution, norm, _ = _LAYERS[dimensions]
        self.skip = nn.Identity() if before == after else convolution(before, after, 1, bias=False)
        self.body = nn.Sequential(
            *(convolution(before, after, 3, padding=1, bias=False), norm(after), nn.LeakyReLU(_LEAK)),
            *(convolution(after, after, 3, padding=1, bias=False), norm(after)),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.leaky_relu(self.body(x) + self.skip(x), _LEAK)


def _bottom(shape: tuple[int, ...], widths: tuple[int, ...]) -> tuple[int, ...]:
    return (widths[-1], *(side >> len(widths) for side in shape))


class Encoder(nn.Module):
    def __init__(self, shape: tuple[int, ...], widths: tuple[int, ...], latent: int) -> None:
        super().__init__()
        convolution, norm, pool = _LAYERS[len(shape)]
        stem = nn.Sequential(
            convolution(1, widths[0], 5, padding=2, bias=False), norm(widths[0]), nn.LeakyReLU(_LEAK), pool(2)
        )
        self.levels = nn.ModuleList(
            [stem, *(nn.Sequential(_Residual(len(shape), *pair), pool(2)) for pair in pairwise(widths))]
        )
        features = math.prod(_bottom(shape, widths))
        self.head = nn.Sequential(
            _Residual(len(shape), widths[-1], widths[-1]), nn.Flatten(), nn.Linear(features, 2 * latent)
        )

    def forward(self, x: torch.Tensor) -> Posterior:
        embeddings = []
        for level in self.levels:
            embeddings.append(x := level(x))
        mean, log_variance = self.head(x).float().chunk(2, dim=1)
        return Posterior(mean, log_variance.clamp(max=20), embeddings)


def decoder(shape: tuple[int, ...], widths: tuple[int, ...], latent: int) -> nn.Module:
    bottom, dimensions = _bottom(shape, widths), len(shape)
    layers: list[nn.Module] = [nn.Linear(latent, math.prod(bottom)), nn.ReLU(), nn.Unflatten(1, bottom)]
    for pair in pairwise([widths[-1], *reversed(widths)]):
        layers += [_Residual(dimensions, *pair), nn.Upsample(scale_factor=2)]
    last = _LAYERS[dimensions][0](widths[0], 1, 5, padding=2)
    return nn.Sequential(*layers, _Residual(dimensions, widths[0], widths[0]), last, nn.Sigmoid())
