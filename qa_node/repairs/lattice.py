"""Tensors whose samples lie on a regular lattice, and the interpolation between them. All axes are (z, y, x)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional


class Lattice(NamedTuple):
    """`values` is (channel, z, y, x). Sample i lies at `start_mm` + i * `step_mm` from the scan's first voxel."""

    values: torch.Tensor
    start_mm: np.ndarray
    step_mm: np.ndarray

    def positions_mm(self) -> list[np.ndarray]:
        """Returns where the samples lie along each axis."""
        axes = zip(self.start_mm, self.step_mm, self.values.shape[1:], strict=True)
        return [start + step * np.arange(count) for start, step, count in axes]

    def holds(self, points_mm: torch.Tensor) -> torch.Tensor:
        """Returns whether each of the points (3, count) lies between the first and the last sample."""
        ends = points_mm.new_tensor(np.array([each[[0, -1]] for each in self.positions_mm()]))
        return ((points_mm >= ends[:, :1]) & (points_mm <= ends[:, 1:])).all(0)

    def at_points(self, points_mm: torch.Tensor) -> torch.Tensor:
        """Interpolates linearly at points of the shape (3, count). Returns (channel, count). The border continues."""
        start, length = (
            points_mm.new_tensor(each)[:, None]
            for each in (self.start_mm, self.step_mm * np.maximum(np.array(self.values.shape[1:]) - 1, 1))
        )
        grid = (2 * (points_mm - start) / length - 1).flip(0).T
        return functional.grid_sample(
            self.values[None], grid[None, None, None], padding_mode="border", align_corners=True
        )[0, :, 0, 0]

    def at_positions(self, positions_mm: Sequence[np.ndarray]) -> torch.Tensor:
        """Interpolates linearly on another lattice, which is given by its positions along each axis."""
        axes = zip(self.positions_mm(), positions_mm, strict=True)
        return along_each_axis(self.values, [linear_weights(old, new) for old, new in axes])

    def smoothed(self, sigma_mm: float) -> "Lattice":
        """Returns the values after a Gaussian filter."""
        weights = [gaussian_weights(each, each, sigma_mm) for each in self.positions_mm()]
        return self._replace(values=along_each_axis(self.values, weights))


def along_each_axis(values: torch.Tensor, matrices: Sequence[np.ndarray | torch.Tensor]) -> torch.Tensor:
    """Multiplies each of the last three axes by one matrix. That is several times as fast as a convolution."""
    along_z, along_y, along_x = (torch.as_tensor(each, dtype=values.dtype, device=values.device) for each in matrices)
    values = along_y @ (values @ along_x.T)
    return (along_z @ values.flatten(-2)).unflatten(-1, values.shape[-2:])


def linear_weights(old_mm: np.ndarray, new_mm: np.ndarray) -> np.ndarray:
    """Returns the matrix (new, old) that interpolates linearly between evenly spaced positions."""
    places = np.interp(new_mm, old_mm, np.arange(len(old_mm)))
    return np.maximum(1 - np.abs(places[:, None] - np.arange(len(old_mm))), 0)


def gaussian_weights(old_mm: np.ndarray, new_mm: np.ndarray, sigma_mm: float) -> np.ndarray:
    """Returns the matrix (new, old) that takes Gaussian means."""
    exponents = 0.5 * ((new_mm[:, None] - old_mm) / sigma_mm) ** 2
    exponents -= exponents.min(axis=1, keepdims=True)
    weights = np.where(exponents < 10, np.exp(-exponents), 0)  # tiny numbers would make the products slow
    return weights / weights.sum(axis=1, keepdims=True)
