"""Estimate how far one image has moved against another."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

MAX_SHIFT_MM = 30.0


class Match(NamedTuple):
    """`shift_mm` is (z, y, x). `after` is the correlation of the images' fine detail once they are aligned."""

    shift_mm: np.ndarray
    after: float


def detail(voxels: np.ndarray) -> np.ndarray:
    """Edges and strands. The root and the high-pass take out gain, coil shading and most of the enhancement."""
    root = np.sqrt(np.maximum(voxels, 0))
    return root - ndimage.uniform_filter(root, 5, mode="nearest")


def match(fixed: np.ndarray, moving: np.ndarray, spacing_mm: np.ndarray) -> Match:
    """The translation that best lays two `detail` images over each other, to a fraction of a voxel."""
    scale = float(np.sqrt(np.square(fixed).sum(dtype=float) * np.square(moving).sum(dtype=float)))
    if not scale:
        return Match(np.zeros(3), 0.0)
    shape = [fft.next_fast_len(n + 2, real=True) for n in fixed.shape]
    surface = fft.irfftn(fft.rfftn(moving, shape) * fft.rfftn(fixed, shape).conj(), shape) / scale
    shift_mm, height = peak(surface, fixed.shape, spacing_mm)
    return Match(shift_mm, height)


def peak(surface: np.ndarray, shape: tuple[int, ...], spacing_mm: np.ndarray) -> tuple[np.ndarray, float]:
    """The place and height of a circular correlation's highest point, for images of this shape."""
    reach = np.minimum(MAX_SHIFT_MM / spacing_mm, np.array(shape) / 4).astype(int)
    near = surface[np.ix_(*(np.arange(-r - 1, r + 2) for r in reach))]
    inner = near[1:-1, 1:-1, 1:-1]
    best = np.array(np.unravel_index(inner.argmax(), inner.shape)) + 1
    shift = (best - reach - 1).astype(float)
    for axis, step in enumerate(np.eye(3, dtype=int)):
        low, top, high = (near[tuple(best + sign * step)] for sign in (-1, 0, 1))
        if (curvature := low + high - 2 * top) < 0:
            shift[axis] += np.clip((low - high) / (2 * curvature), -0.5, 0.5)
    return shift * spacing_mm, float(inner.max())
