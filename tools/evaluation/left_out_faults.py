"""Gross faults that were written after the training's corruptions were fixed. None was used to change the network.

Each takes and returns the two phases. Some resemble a corruption of the training, since those are very general.
"""

import numpy as np
from scipy import fft, ndimage

from tools.evaluation.gross_faults import slice_wise


def _wrong_row_length(slices, at):
    """The pixels are read with a wrong number of columns, which shears the image many times over."""
    count, rows, columns = slices.shape
    stream = np.pad(slices.reshape(count, -1), ((0, 0), (0, 9 * rows)))
    return stream[:, : rows * (columns + 9)].reshape(count, rows, -1)[..., :columns]


def _lost_high_bits(slices, at):
    """One of the highest bits is stuck at 0."""
    return (np.round(slices * (200 / at.bright)).astype(np.int32) & ~64) * np.float32(at.bright / 200)


def _dithered(slices, at):
    """One bit for each pixel, as on a printed page."""
    cell = max(round(1.5 / at.pixel_mm), 1)
    rows, columns = (np.arange(size) // cell % 2 for size in slices.shape[1:])
    return (slices > at.bright * np.array([[0.15, 0.6], [0.8, 0.35]])[rows[:, None], columns]) * at.bright


def _edges_only(slices, at):
    lag = max(round(1.5 / at.pixel_mm), 1)
    return 2 * np.hypot(*(slices - np.roll(slices, lag, axis) for axis in (1, 2)))


def _real_part(slices, at):
    """The real part was stored in place of the magnitude, and the phase turns across the image."""
    turns = (at.rows**2 - at.columns * at.rows + 40 * at.columns) / at.rng.uniform(250, 450)
    return slices * np.cos(turns).astype(np.float32) + 2 * at.bright


def _clipped_k_space(slices, at):
    """The receiver overflows at the centre of k-space."""
    spectrum = fft.rfft2(slices)
    top = at.rng.uniform(0.004, 0.01) * np.abs(spectrum).max()
    return np.abs(fft.irfft2(spectrum * np.minimum(top / (np.abs(spectrum) + 1e-9), 1), slices.shape[1:]))


def _undersampled(slices, at):
    """Three in four lines of k-space are absent, at random."""
    kept = (at.rng.random(slices.shape[1]) < 0.25) | (np.abs(fft.fftfreq(slices.shape[1])) < 0.008)
    return np.abs(fft.ifft(fft.fft(slices, axis=1) * kept[:, None], axis=1))


def _ruler_grid(slices, at):
    lines = (at.rows % 20 < 1.2) | (at.columns % 20 < 1.2)
    return np.where(lines, 1.5 * at.bright, slices)


def _smeared_from_a_row(slices, at):
    """The transfer broke off, and the last row that arrived fills the rest of each slice."""
    return slices[:, np.minimum(np.arange(slices.shape[1]), at.middle[1])]


def _slices_turned(slices, at):
    """Each slice is turned by an angle of its own."""
    return np.stack([ndimage.rotate(each, at.rng.uniform(-9, 9), reshape=False, order=1) for each in slices])


def _two_stacks_interleaved(slices, at):
    """The second half of the slices lies between those of the first."""
    return slices[np.argsort(np.arange(len(slices)) % ((len(slices) + 1) // 2), kind="stable")]


def _dark_spots(slices, at):
    """Many holes of about 1 cm, in every slice."""
    seeds = at.rng.random((1, *slices.shape[1:])) < at.pixel_mm**2 / 450
    return slices * (ndimage.distance_transform_edt(~seeds[0], at.pixel_mm) > 5)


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
}
