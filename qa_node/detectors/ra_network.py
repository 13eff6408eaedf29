"""The Reversed Auto-Encoder's residual encoder and decoder, in two or three dimensions.

Bundles store the weights under the names of these modules' attributes, so those names must not change.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn

# By the number of dimensions.
_CONVOLUTION = {2: nn.Conv2d, 3: nn.Conv3d}
_BATCH_NORM = {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
_AVERAGE_POOL = {2: nn.AvgPool2d, 3: nn.AvgPool3d}
_NEGATIVE_SLOPE = 0.2
_MAX_LOG_VARIANCE = 20  # keeps the exponential finite


class Posterior(NamedTuple):
    """The encoder's Gaussian over the latent vector of each sample. `embeddings` holds the output of each level."""

    mean: torch.Tensor
    log_variance: torch.Tensor
    embeddings: list[torch.Tensor]

    def sample(self) -> torch.Tensor:
        """Draws one latent vector for each sample, in a way that passes gradients."""
        return self.mean + torch.randn_like(self.mean) * (self.log_variance / 2).exp()

    def divergence(self) -> torch.Tensor:
        """Returns the Kullback-Leibler divergence from the standard normal distribution, for each sample."""
        return (self.mean.square() + self.log_variance.exp() - self.log_variance - 1).sum(dim=1) / 2


class _ResidualBlock(nn.Module):
    def __init__(self, dimensions: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        convolution, batch_norm = _CONVOLUTION[dimensions], _BATCH_NORM[dimensions]
        same_width = in_channels == out_channels
        self.skip = nn.Identity() if same_width else convolution(in_channels, out_channels, 1, bias=False)
        self.body = nn.Sequential(
            convolution(in_channels, out_channels, 3, padding=1, bias=False),
            batch_norm(out_channels),
            nn.LeakyReLU(_NEGATIVE_SLOPE),
            convolution(out_channels, out_channels, 3, padding=1, bias=False),
            batch_norm(out_channels),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.leaky_relu(self.body(x) + self.skip(x), _NEGATIVE_SLOPE)


def _bottleneck_shape(shape: tuple[int, ...], widths: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the channels and the sides after the last level. Each level halves every side."""
    return (widths[-1], *(side // 2 ** len(widths) for side in shape))


class Encoder(nn.Module):
    """Encodes images of `shape` with one channel. `widths` gives the channels of each level."""

    def __init__(self, shape: tuple[int, ...], widths: tuple[int, ...], latent: int) -> None:
        super().__init__()
        dimensions = len(shape)
        pool = _AVERAGE_POOL[dimensions]
        stem = nn.Sequential(
            _CONVOLUTION[dimensions](1, widths[0], 5, padding=2, bias=False),
            _BATCH_NORM[dimensions](widths[0]),
            nn.LeakyReLU(_NEGATIVE_SLOPE),
            pool(2),
        )
        blocks = [nn.Sequential(_ResidualBlock(dimensions, *channels), pool(2)) for channels in pairwise(widths)]
        self.levels = nn.ModuleList([stem, *blocks])
        self.head = nn.Sequential(
            _ResidualBlock(dimensions, widths[-1], widths[-1]),
            nn.Flatten(),
            nn.Linear(math.prod(_bottleneck_shape(shape, widths)), 2 * latent),
        )

    def forward(self, x: torch.Tensor) -> Posterior:
        """Takes a batch of the shape (sample, 1, *shape)."""
        embeddings = []
        for level in self.levels:
            x = level(x)
            embeddings.append(x)
        mean, log_variance = self.head(x).float().chunk(2, dim=1)
        return Posterior(mean, log_variance.clamp(max=_MAX_LOG_VARIANCE), embeddings)


def build_decoder(shape: tuple[int, ...], widths: tuple[int, ...], latent: int) -> nn.Module:
    """Returns the network that turns latent vectors into images of `shape` in [0, 1]."""
    dimensions, bottleneck = len(shape), _bottleneck_shape(shape, widths)
    layers: list[nn.Module] = [nn.Linear(latent, math.prod(bottleneck)), nn.ReLU(), nn.Unflatten(1, bottleneck)]
    for channels in pairwise([widths[-1], *reversed(widths)]):
        layers += [_ResidualBlock(dimensions, *channels), nn.Upsample(scale_factor=2)]
    to_image = _CONVOLUTION[dimensions](widths[0], 1, 5, padding=2)
    return nn.Sequential(*layers, _ResidualBlock(dimensions, widths[0], widths[0]), to_image, nn.Sigmoid())
