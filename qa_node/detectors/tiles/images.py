"""Tiles, and the small image operations on them. The last two axes of an image are always its rows and columns."""

from functools import cache
from typing import NamedTuple

import numpy as np

PIXEL_MM = 0.7
PIXELS = 112  # the side of a tile, 78 mm: enough to hold fat, gland and skin together
CELLS = 7  # a tile has 7 x 7 cells of 11 mm
CELL_MM = PIXEL_MM * PIXELS / CELLS


class Tiles(NamedTuple):
    """Square parts of a breast's slices.

    Attributes:
        images: (tile, phase, PIXELS, PIXELS). The phases are pre and post, or there is one, a lone subtraction.
        inside: (tile, CELLS, CELLS). Whether each cell lies in the breast. Each tile has at least one that does.
        position: (tile, 3, CELLS, CELLS). Where each cell lies in its breast, from -1 to 1: towards the head, the
            back and the side. It is 0 if the anatomy is not known.
    """

    images: np.ndarray
    inside: np.ndarray
    position: np.ndarray

    def take(self, indices: np.ndarray | slice) -> "Tiles":
        """Returns some of the tiles."""
        return Tiles(*(each[indices] for each in self))


def resampling_matrix(count: int, positions: np.ndarray, width: float = 1.0) -> np.ndarray:
    """Returns the matrix (position, count) that reads a line of `count` pixels at `positions`.

    Each value is a triangular mean over `width` pixels on both sides, so a width of 1 interpolates linearly. Beyond
    its ends, the line is continued by its mirror image.
    """
    last = max(count - 1, 1)
    mirrored = np.minimum(np.abs((positions + last) % (2 * last) - last), count - 1)
    weights = np.maximum(1 - np.abs(np.arange(count) - mirrored[:, None]) / max(width, 1), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def blurred(images: np.ndarray, sigma_rows: float, sigma_columns: float | None = None) -> np.ndarray:
    """Applies a Gaussian filter to square images. Sigma is in pixels. For small images, a matrix is quickest."""
    sigmas = sigma_rows, sigma_rows if sigma_columns is None else sigma_columns
    rows, columns = (_gaussian_matrix(images.shape[-1], round(sigma, 1)) for sigma in sigmas)
    return rows @ images @ columns.T


@cache
def _gaussian_matrix(count: int, sigma: float) -> np.ndarray:
    distance = np.arange(count)[:, None] - np.arange(count)
    weights = np.exp(-0.5 * (distance / max(sigma, 0.01)) ** 2)
    weights[weights < 1e-4] = 0  # tiny numbers make the processor slow
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def block_means(images: np.ndarray, blocks: int = CELLS) -> np.ndarray:
    """Returns the means of `blocks` x `blocks` equal squares."""
    matrix = _mean_matrix(images.shape[-1], blocks)
    columns = (images.reshape(-1, images.shape[-1]) @ matrix.T).reshape(*images.shape[:-1], blocks)
    return matrix @ columns


@cache
def _mean_matrix(count: int, blocks: int) -> np.ndarray:
    return np.repeat(np.eye(blocks, dtype=np.float32), count // blocks, axis=1) * np.float32(blocks / count)


def cell_extremes(images: np.ndarray, choose: np.ufunc) -> np.ndarray:
    """Returns the lowest or highest pixel of each cell. `choose` is np.minimum or np.maximum."""
    while images.shape[-1] > CELLS:
        images = choose(images[..., ::2, :], images[..., 1::2, :])
        images = choose(images[..., ::2], images[..., 1::2])
    return images


def enlarged(cells: np.ndarray, pixels: int) -> np.ndarray:
    """Gives each cell's value to all its pixels, in an image with a side of `pixels`."""
    return cells.repeat(pixels // CELLS, axis=-1).repeat(pixels // CELLS, axis=-2)


def mean_inside(cells: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Averages (tile, value, row, column) over the cells in the breast. Returns (tile, value, 1, 1)."""
    weights = (inside / inside.sum(axis=(1, 2), keepdims=True)).astype(np.float32)
    return np.einsum("tvrc,trc->tv", cells, weights)[..., None, None]


def bright_level(images: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Returns the typical magnitude of each (tile, phase), with the shape (tile, phase, 1, 1).

    Each pixel is weighted by its own magnitude, so the amount of air in a tile hardly matters. The result is safe
    to divide by, even if the breast is blank in one phase.
    """
    magnitude = np.abs(images[..., ::2, ::2])
    squares, sums = (mean_inside(block_means(each), inside) for each in (magnitude**2, magnitude))
    least = 1e-3 * np.abs(images).max(axis=(1, 2, 3), keepdims=True) + 1e-20
    return np.maximum(squares / np.maximum(sums, 1e-20), least)
