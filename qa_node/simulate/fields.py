"""Random numbers, smooth random fields and soft shapes on a grid. They use PyTorch, so that a GPU can make them."""

import math
from copy import copy
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor

Range = tuple[float, float]
Triple = tuple[float, float, float]


@lru_cache(maxsize=4096)
def _interpolation(voxels: int, knots: int, device: str) -> Tensor:
    """Gaussian weights from knots to voxels. Each row has unit length, so the variance stays 1."""
    places = torch.linspace(1, knots - 2, voxels, device=device)
    weights = torch.exp(-((places[:, None] - torch.arange(knots, device=device)) ** 2) / 0.9)
    return weights / weights.norm(dim=1, keepdim=True)


class Space:
    """A grid in the patient, and a source of random numbers.

    `shape` and `spacing_mm` are in array order (z, y, x). The attributes `x`, `y` and `z` hold LPS coordinates in mm,
    with 0 in the middle of the grid. With `wide`, `draw` goes beyond what is realistic.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        spacing_mm: Triple,
        rng: np.random.Generator,
        device: str = "cpu",
        wide: bool = False,
    ) -> None:
        self.shape, self.spacing_mm, self.rng, self.device, self.wide = shape, spacing_mm, rng, device, wide
        self._generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
        z, y, x = (
            (torch.arange(n, device=device) - (n - 1) / 2) * step for n, step in zip(shape, spacing_mm, strict=True)
        )
        self.x, self.y, self.z = x[None, None], y[None, :, None], z[:, None, None]

    def with_coordinates(self, x: Tensor, y: Tensor, z: Tensor) -> Self:
        """The same grid under other coordinates, which may be shifted, turned or deformed."""
        moved = copy(self)
        moved.x, moved.y, moved.z = x, y, z
        return moved

    def draw(self, low: float, high: float, wide: Range | None = None) -> float:
        """A uniform random number. In a wide space, every second one comes from the range `wide`."""
        if wide and self.wide and self.chance(0.5):
            low, high = wide
        return float(self.rng.uniform(low, high))

    def draw_log(self, low: float, high: float, wide: Range | None = None) -> float:
        """As `draw`, but uniform on a logarithmic scale."""
        return math.exp(self.draw(math.log(low), math.log(high), wide and (math.log(wide[0]), math.log(wide[1]))))

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def white_noise(self, shape: tuple[int, ...] | None = None) -> Tensor:
        return torch.randn(shape or self.shape, generator=self._generator, device=self.device)

    def noise(self, *scale_mm: float) -> Tensor:
        """A smooth field of unit variance that changes over `scale_mm`: one length, or one each for x, y and z."""
        scales = np.broadcast_to(scale_mm, 3)[::-1]
        knots = np.ceil(np.multiply(self.shape, self.spacing_mm) / scales).astype(int) + 3
        knots = np.minimum(knots, np.add(self.shape, 2)).tolist()
        along_z, along_y, along_x = (_interpolation(n, k, self.device) for n, k in zip(self.shape, knots, strict=True))
        field = (along_z @ self.white_noise(tuple(knots)).flatten(1)).view(-1, *knots[1:])
        return along_y @ field @ along_x.T

    def inside(self, depth_mm: Tensor) -> Tensor:
        """The share of each voxel that lies on the positive side of a surface."""
        return (depth_mm / self.spacing_mm[2] + 0.5).clamp(0, 1)

    def ellipsoid(self, centre_mm: Triple, radii_mm: Triple) -> Tensor:
        """Roughly the depth in mm below an ellipsoid's surface; negative outside. Both arguments are (x, y, z)."""
        x, y, z = ((axis - c) / r for axis, c, r in zip((self.x, self.y, self.z), centre_mm, radii_mm, strict=True))
        return (1 - (x * x + y * y + z * z).sqrt()) * min(radii_mm)


def smooth_union(first: Tensor, second: Tensor, rounding_mm: float) -> Tensor:
    """The depth below two surfaces together, with the corner between them rounded."""
    return torch.logaddexp(first / rounding_mm, second / rounding_mm) * rounding_mm
