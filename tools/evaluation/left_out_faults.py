"""Gross faults that were written after the training's corruptions were fixed. None was used to change the network.

Each takes and returns the two phases. Some resemble a corruption of the training, since those are very general.
"""

import numpy as np
from scipy import fft, ndimage, signal

from tools.evaluation.gross_faults import SliceContext, slice_wise


def _wrong_row_length(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """The pixels are read with a wrong number of columns, which shears the image many times over."""
    count, rows, columns = slices.shape
    stream = np.pad(slices.reshape(count, -1), ((0, 0), (0, 9 * rows)))
    return stream[:, : rows * (columns + 9)].reshape(count, rows, -1)[..., :columns]


def _lost_high_bits(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """One of the highest bits is stuck at 0."""
    return (np.round(slices * (200 / at.bright)).astype(np.int32) & ~64) * np.float32(at.bright / 200)


def _dithered(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """One bit for each pixel, as on a printed page."""
    cell = max(round(1.5 / at.pixel_mm), 1)
    rows, columns = (np.arange(size) // cell % 2 for size in slices.shape[1:])
    return (slices > at.bright * np.array([[0.15, 0.6], [0.8, 0.35]])[rows[:, None], columns]) * at.bright


def _edges_only(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    lag = max(round(1.5 / at.pixel_mm), 1)
    return 2 * np.hypot(*(slices - np.roll(slices, lag, axis) for axis in (1, 2)))


def _real_part(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """The real part was stored in place of the magnitude, and the phase turns across the image."""
    turns = (at.rows**2 - at.columns * at.rows + 40 * at.columns) / at.rng.uniform(250, 450)
    return slices * np.cos(turns).astype(np.float32) + 2 * at.bright


def _clipped_k_space(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """The receiver overflows at the centre of k-space."""
    spectrum = fft.rfft2(slices)
    top = at.rng.uniform(0.004, 0.01) * np.abs(spectrum).max()
    return np.abs(fft.irfft2(spectrum * np.minimum(top / (np.abs(spectrum) + 1e-9), 1), slices.shape[1:]))


def _undersampled(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """Three in four lines of k-space are absent, at random."""
    kept = (at.rng.random(slices.shape[1]) < 0.25) | (np.abs(fft.fftfreq(slices.shape[1])) < 0.008)
    return np.abs(fft.ifft(fft.fft(slices, axis=1) * kept[:, None], axis=1))


def _ruler_grid(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    lines = (at.rows % 20 < 1.2) | (at.columns % 20 < 1.2)
    return np.where(lines, 1.5 * at.bright, slices)


def _smeared_from_a_row(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """The transfer broke off, and the last row that arrived fills the rest of each slice."""
    return slices[:, np.minimum(np.arange(slices.shape[1]), at.middle[1])]


def _slices_turned(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """Each slice is turned by an angle of its own."""
    return np.stack([ndimage.rotate(each, at.rng.uniform(-9, 9), reshape=False, order=1) for each in slices])


def _two_stacks_interleaved(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """The second half of the slices lies between those of the first."""
    return slices[np.argsort(np.arange(len(slices)) % ((len(slices) + 1) // 2), kind="stable")]


def _dark_spots(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """Many holes of about 1 cm, in every slice."""
    seeds = at.rng.random((1, *slices.shape[1:])) < at.pixel_mm**2 / 450
    return slices * (ndimage.distance_transform_edt(~seeds[0], at.pixel_mm) > 5)


def _quadrants_exchanged(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """The image is shifted around, so that its corners meet in the middle of the breast."""
    return np.roll(slices, at.middle[1:], (1, 2))


def _sliding_projection(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """Each slice is the maximum of those within 4 cm."""
    return ndimage.maximum_filter1d(slices, round(40 / abs(at.across.flat[1] - at.across.flat[0])), axis=0)


def _phase_image(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """The phase was stored in place of the magnitude."""
    field = (at.rows**2 + 0.6 * at.columns**2) / at.rng.uniform(1200, 2500) + 2 * slices / at.bright
    real, imaginary = 0.04 * at.bright * at.rng.standard_normal((2, *slices.shape), np.float32)
    return at.bright * (1 + np.arctan2(slices * np.sin(field) + imaginary, slices * np.cos(field) + real) / np.pi)


def _lost_rows(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """A fifth of the rows of each slice did not arrive. They are lost in groups of 2 mm."""
    groups = np.arange(slices.shape[1]) // max(round(2 / at.pixel_mm), 1)
    return slices * (at.rng.random((len(slices), groups[-1] + 1, 1)) > 0.2)[:, groups]


def _outlines_burned_in(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """A viewer has drawn lines of equal intensity."""
    levels = ndimage.uniform_filter(slices, (1, *[round(10 / at.pixel_mm)] * 2)) // (0.15 * at.bright)
    is_line = (levels != np.roll(levels, 1, 1)) | (levels != np.roll(levels, 1, 2))
    return np.where(is_line, 2 * at.bright, slices)


def _local_contrast_equalised(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """Each neighbourhood of 15 mm has the same mean and the same contrast."""
    size = (1, *[round(15 / at.pixel_mm)] * 2)
    detail = slices - ndimage.uniform_filter(slices, size)
    spread = np.sqrt(np.maximum(ndimage.uniform_filter(detail**2, size), (0.01 * at.bright) ** 2))
    return at.bright * np.clip(0.5 + 0.25 * detail / spread, 0, 1)


def _montage(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """Each slice holds nine small copies of itself."""
    return np.tile(slices[:, ::3, ::3], (1, 3, 3))[:, : slices.shape[1], : slices.shape[2]]


def _rows_sorted(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """The pixels of each row are sorted within pieces of about 3 cm."""
    pieces = np.array_split(slices, max(round(slices.shape[2] * at.pixel_mm / 30), 1), axis=2)
    return np.concatenate([np.sort(each, axis=2) for each in pieces], axis=2)


def _overlaid_with_a_turned_copy(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """Two reconstructions were added, of which one is turned by about 30 degrees."""
    return 0.5 * (slices + ndimage.rotate(slices, at.rng.uniform(20, 40), (1, 2), reshape=False, order=1))


def _summed_along_the_rows(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """The readout has a long tail, so that each bright pixel drags a streak of 3 cm behind it."""
    kept = np.exp(-at.pixel_mm / 30)
    return 0.3 * slices + signal.lfilter([1 - kept], [1, -kept], slices, axis=2)


def _mosaic_of_cells(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """Each pixel has the value at the nearest of some random points, which lie about 1 cm apart."""
    is_far = at.rng.random(slices.shape[1:]) > (at.pixel_mm / 10) ** 2
    rows, columns = ndimage.distance_transform_edt(is_far, return_distances=False, return_indices=True)
    return slices[:, rows, columns]


def _low_rank(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """A reconstruction has kept only the four largest singular values of each slice."""
    left = np.linalg.eigh(slices @ slices.swapaxes(1, 2))[1][..., -4:]
    return np.abs(left @ (left.swapaxes(1, 2) @ slices))


LEFT_OUT_KINDS = {
    "wrong row length": slice_wise(_wrong_row_length),
    "a lost high bit": slice_wise(_lost_high_bits),
    "dithered": slice_wise(_dithered),
    "edges only": slice_wise(_edges_only),
    "real part": slice_wise(_real_part),
    "clipped k-space": slice_wise(_clipped_k_space),
    "undersampled": slice_wise(_undersampled),
    "a ruler grid": slice_wise(_ruler_grid),
    "smeared from one row": slice_wise(_smeared_from_a_row),
    "slices turned": slice_wise(_slices_turned),
    "two stacks interleaved": slice_wise(_two_stacks_interleaved),
    "dark spots": slice_wise(_dark_spots),
    "quadrants exchanged": slice_wise(_quadrants_exchanged),
    "a sliding projection": slice_wise(_sliding_projection),
    "a phase image": slice_wise(_phase_image),
    "lost rows": slice_wise(_lost_rows),
    "outlines burned in": slice_wise(_outlines_burned_in),
    "local contrast equalised": slice_wise(_local_contrast_equalised),
    "a montage": slice_wise(_montage),
    "rows sorted": slice_wise(_rows_sorted),
    "overlaid with a turned copy": slice_wise(_overlaid_with_a_turned_copy),
    "streaks behind bright pixels": slice_wise(_summed_along_the_rows),
    "a mosaic of cells": slice_wise(_mosaic_of_cells),
    "low rank": slice_wise(_low_rank),
}
