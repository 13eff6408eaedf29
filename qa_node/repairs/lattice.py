"""Tensors whose samples lie on a regular lattice, and the interpolation between them. All axes are (z, y, x)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

_BAND_ROWS = 32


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

    def smoothed(self, sigma_mm: float, step_mm: np.ndarray | None = None) -> "Lattice":
        """Returns the values after a Gaussian filter, and with `step_mm` on a coarser lattice."""
        step_mm, values = self.step_mm if step_mm is None else step_mm, self.values
        for old_mm, step in zip(self.positions_mm()[::-1], step_mm[::-1], strict=True):
            weights = _gaussian_weights(old_mm, np.arange(old_mm[0], old_mm[-1] + 1e-3, step), sigma_mm)
            values = _last_axis_first(values, weights)
        return Lattice(values.movedim(-1, 0), self.start_mm, step_mm)


def _last_axis_first(values: torch.Tensor, weights: np.ndarray) -> torch.Tensor:
    """Multiplies the last axis by a band matrix (new, old), and makes it the first axis. Most zeros are skipped."""
    flat, result = values.flatten(0, -2), values.new_empty(len(weights), *values.shape[:-1])
    for start in range(0, len(weights), _BAND_ROWS):
        rows = slice(start, start + _BAND_ROWS)
        used = span(torch.from_numpy(weights[rows].any(axis=0)))
        torch.mm(values.new_tensor(weights[rows, used]), flat[:, used].T, out=result[rows].flatten(1))
    return result


def span(weights: torch.Tensor) -> slice:
    """Returns the slice from the first weight that is not 0 to the last."""
    used = weights.nonzero()
    return slice(int(used[0]), int(used[-1]) + 1)


def along_each_axis(values: torch.Tensor, matrices: Sequence[np.ndarray | torch.Tensor]) -> torch.Tensor:
    """Multiplies each of the last three axes by one matrix. That is several times as fast as a convolution."""
    along_z, along_y, along_x = (torch.as_tensor(each, dtype=values.dtype, device=values.device) for each in matrices)
    values = along_y @ (values @ along_x.T)
    return (along_z @ values.flatten(-2)).unflatten(-1, values.shape[-2:])


def linear_weights(old_mm: np.ndarray, new_mm: np.ndarray) -> np.ndarray:
    """Returns the matrix (new, old) that interpolates linearly between evenly spaced positions."""
    places = np.interp(new_mm, old_mm, np.arange(len(old_mm)))
    return np.maximum(1 - np.abs(places[:, None] - np.arange(len(old_mm))), 0)


def _gaussian_weights(old_mm: np.ndarray, new_mm: np.ndarray, sigma_mm: float) -> np.ndarray:
    """Returns the matrix (new, old) that takes Gaussian means."""
    exponents = 0.5 * ((new_mm[:, None] - old_mm) / sigma_mm) ** 2
    exponents -= exponents.min(axis=1, keepdims=True)
    weights = np.where(exponents < 6, np.exp(-exponents), 0)  # to 3.5 sigmas
    return weights / weights.sum(axis=1, keepdims=True)
