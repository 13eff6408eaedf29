"""Gross faults that were written after the training's corruptions were fixed. None was used to change the network.

Each takes and returns the two phases. Some resemble a corruption of the training, since those are very general.
"""

import numpy as np
from scipy import ndimage, signal

from tools.evaluation.gross_faults import slice_wise


def _quadrants_exchanged(slices, at):
    """The image is shifted around, so that its corners meet in the middle of the breast."""
    return np.roll(slices, at.middle[1:], (1, 2))


def _sliding_projection(slices, at):
    """Each slice is the maximum of those within 4 cm."""
    return ndimage.maximum_filter1d(slices, round(40 / abs(at.across.flat[1] - at.across.flat[0])), axis=0)


def _phase_image(slices, at):
    """The phase was stored in place of the magnitude."""
    field = (at.rows**2 + 0.6 * at.columns**2) / at.rng.uniform(1200, 2500) + 2 * slices / at.bright
    real, imaginary = 0.04 * at.bright * at.rng.standard_normal((2, *slices.shape), np.float32)
    return at.bright * (1 + np.arctan2(slices * np.sin(field) + imaginary, slices * np.cos(field) + real) / np.pi)


def _lost_rows(slices, at):
    """A fifth of the rows of each slice did not arrive. They are lost in groups of 2 mm."""
    groups = np.arange(slices.shape[1]) // max(round(2 / at.pixel_mm), 1)
    return slices * (at.rng.random((len(slices), groups[-1] + 1, 1)) > 0.2)[:, groups]


def _outlines_burned_in(slices, at):
    """A viewer has drawn lines of equal intensity."""
    levels = ndimage.uniform_filter(slices, (1, *[round(10 / at.pixel_mm)] * 2)) // (0.15 * at.bright)
    is_line = (levels != np.roll(levels, 1, 1)) | (levels != np.roll(levels, 1, 2))
    return np.where(is_line, 2 * at.bright, slices)


def _local_contrast_equalised(slices, at):
    """Each neighbourhood of 15 mm has the same mean and the same contrast."""
    size = (1, *[round(15 / at.pixel_mm)] * 2)
    detail = slices - ndimage.uniform_filter(slices, size)
    spread = np.sqrt(np.maximum(ndimage.uniform_filter(detail**2, size), (0.01 * at.bright) ** 2))
    return at.bright * np.clip(0.5 + 0.25 * detail / spread, 0, 1)


def _montage(slices, at):
    """Each slice holds nine small copies of itself."""
    return np.tile(slices[:, ::3, ::3], (1, 3, 3))[:, : slices.shape[1], : slices.shape[2]]


def _rows_sorted(slices, at):
    """The pixels of each row are sorted within pieces of about 3 cm."""
    pieces = np.array_split(slices, max(round(slices.shape[2] * at.pixel_mm / 30), 1), axis=2)
    return np.concatenate([np.sort(each, axis=2) for each in pieces], axis=2)


def _overlaid_with_a_turned_copy(slices, at):
    """Two reconstructions were added, of which one is turned by about 30 degrees."""
    return 0.5 * (slices + ndimage.rotate(slices, at.rng.uniform(20, 40), (1, 2), reshape=False, order=1))


def _summed_along_the_rows(slices, at):
    """The readout has a long tail, so that each bright pixel drags a streak of 3 cm behind it."""
    kept = np.exp(-at.pixel_mm / 30)
    return 0.3 * slices + signal.lfilter([1 - kept], [1, -kept], slices, axis=2)


def _mosaic_of_cells(slices, at):
    """Each pixel has the value at the nearest of some random points, which lie about 1 cm apart."""
    is_far = at.rng.random(slices.shape[1:]) > (at.pixel_mm / 10) ** 2
    rows, columns = ndimage.distance_transform_edt(is_far, return_distances=False, return_indices=True)
    return slices[:, rows, columns]


def _low_rank(slices, at):
    """A reconstruction has kept only the four largest singular values of each slice."""
    left = np.linalg.eigh(slices @ slices.swapaxes(1, 2))[1][..., -4:]
    return np.abs(left @ (left.swapaxes(1, 2) @ slices))


LEFT_OUT_KINDS = {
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
