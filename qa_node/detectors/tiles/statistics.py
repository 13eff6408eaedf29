"""The features of a tile: intensity, noise, sharpness, spectra, and how the two phases agree.

No feature depends on the scanner's intensity scale. Rows and columns are treated alike, since either may be the
direction of phase encoding. A bundle's network depends on the features' order and meaning: a change here needs a
new kind of detector, so that stored bundles score as they did.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from qa_node.detectors.tiles.images import (
    CELLS,
    PIXELS,
    Tiles,
    block_means,
    blurred,
    bright_level,
    cell_extremes,
    enlarged,
    mean_inside,
)

LEAST_SPREAD = 0.02  # a smaller difference in a feature means nothing
_BATCH = 8  # this many tiles fit in the processor's cache
_FLOOR = 0.01  # of the tissue's level; a weaker signal counts as none
_QUANTILES = np.array([0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99])
_INTENSITY_BINS = np.array([0.2, 0.45, 0.75, 1.1, 1.6], np.float32)  # of the tissue's level
_LAGS = np.abs(fft.fftfreq(PIXELS, 1 / PIXELS))
_RADIUS = np.hypot(_LAGS[:, None], _LAGS)
_IS_FAR = (_RADIUS > 6).astype(np.float32)  # lags beyond the reach of an image's own texture
_TAPER = np.minimum(np.minimum(np.arange(PIXELS), np.arange(PIXELS)[::-1]) / 6 + 0.1, 1).astype(np.float32)
_WINDOW = _TAPER[:, None] * _TAPER


class FeatureCounts(NamedTuple):
    """How many features each cell has, and how many the whole tile."""

    cells: int
    whole: int


OF_A_SUBTRACTION, OF_A_PAIR = FeatureCounts(19, 34), FeatureCounts(70, 172)


class TileFeatures(NamedTuple):
    """`cells` is (tile, cell, feature), `whole` is (tile, feature), and `inside` is (tile, cell), as in `Tiles`.

    In both, the features of the subtraction come first. A lone subtraction has only those.
    """

    cells: np.ndarray
    whole: np.ndarray
    inside: np.ndarray

    @property
    def is_pair(self) -> bool:
        """Whether it has the features of both phases."""
        return self.whole.shape[1] == OF_A_PAIR.whole

    @staticmethod
    def joined(groups: Sequence["TileFeatures"]) -> "TileFeatures":
        """Returns the tiles of all groups."""
        return TileFeatures(*(np.concatenate(each) for each in zip(*groups, strict=True)))

    def take(self, indices: np.ndarray) -> "TileFeatures":
        """Returns some of the tiles."""
        return TileFeatures(*(each[indices] for each in self))

    def summary(self) -> np.ndarray:
        """Returns the features of each whole tile, with the mean, the lowest and the highest of those of its cells."""
        cells, inside = self.cells.astype(np.float32), self.inside[..., None]
        mean = (cells * inside).sum(axis=1) / inside.sum(axis=1, dtype=np.float32)
        within = np.where(inside, cells, mean[:, None])
        return np.concatenate([self.whole, mean, within.min(axis=1), within.max(axis=1)], axis=1)

    def of_the_subtraction(self) -> "TileFeatures":
        """Returns only the features that a lone subtraction has too."""
        cells, whole = OF_A_SUBTRACTION
        return TileFeatures(self.cells[..., :cells], self.whole[:, :whole], self.inside)

    def widened(self) -> "TileFeatures":
        """Returns all the features of a pair. Those that a lone subtraction lacks are NaN."""
        if self.is_pair:
            return self
        cells, whole = np.subtract(OF_A_PAIR, OF_A_SUBTRACTION)
        return TileFeatures(
            np.pad(self.cells, [(0, 0), (0, 0), (0, cells)], constant_values=np.nan),
            np.pad(self.whole, [(0, 0), (0, whole)], constant_values=np.nan),
            self.inside,
        )


class _Image(NamedTuple):
    """One image of each tile, with a channel axis.

    `pyramid` holds it with pixels of 0.7, 1.4, 2.8 and 5.6 mm. `steps` holds, for the first three of these, the
    differences between neighbours along both axes. `spectrum` is that of its detail.
    """

    pyramid: list[np.ndarray]
    steps: list[np.ndarray]
    spectrum: np.ndarray


def describe(tiles: Tiles) -> TileFeatures:
    """Returns the features of the tiles, in half precision."""
    batches = [_describe(tiles.take(np.s_[start : start + _BATCH])) for start in range(0, len(tiles.images), _BATCH)]
    cells, whole = (np.concatenate(each) for each in zip(*batches, strict=True))
    cells = cells.reshape(len(cells), -1, CELLS**2).transpose(0, 2, 1)
    return TileFeatures(
        cells.astype(np.float16, order="C"), whole.astype(np.float16), tiles.inside.reshape(-1, CELLS**2)
    )


def _describe(tiles: Tiles) -> tuple[np.ndarray, np.ndarray]:
    images, inside = tiles.images, tiles.inside
    is_pair = images.shape[1] == 2
    difference = images[:, 1:] - images[:, :1] if is_pair else images
    subtraction = _prepared(difference / bright_level(difference, inside), inside)
    parts = [_of_one_image(subtraction, inside)]
    if is_pair:
        levels = bright_level(images, inside)
        level = np.maximum(levels[:, :1], _FLOOR * levels[:, 1:])
        pre, post = (_prepared(images[:, phase : phase + 1] / level, inside) for phase in (0, 1))
        of_pre, of_post = _of_one_image(pre, inside), _of_one_image(post, inside)
        change = of_post[0] - of_pre[0], of_post[1] - of_pre[1]  # of the cells, and of the whole tile
        parts += [of_pre, change, _of_the_pair(pre, post, subtraction, inside)]
    cells, whole = zip(*parts, strict=True)
    return np.concatenate([tiles.position, *cells], axis=1), np.concatenate(whole, axis=1)


def _prepared(image: np.ndarray, inside: np.ndarray) -> _Image:
    pyramid = [image]
    for _ in range(3):
        pyramid.append(block_means(pyramid[-1], pyramid[-1].shape[-1] // 2))
    detail = image - blurred(image, 1.5)
    # Dividing by the local contrast keeps a tumour or the skin from outweighing the rest of the tile.
    detail /= blurred(np.abs(detail), 3) + _FLOOR / 4
    detail *= _WINDOW * enlarged(inside, PIXELS)[:, None]
    return _Image(pyramid, [_steps(each) for each in pyramid[:3]], fft.rfft2(detail[:, 0]))


def _steps(image: np.ndarray) -> np.ndarray:
    steps = np.zeros((len(image), 2, *image.shape[2:]), np.float32)
    np.subtract(image[:, 0, 1:], image[:, 0, :-1], out=steps[:, 0, 1:])
    np.subtract(image[:, 0, :, 1:], image[:, 0, :, :-1], out=steps[:, 1, :, 1:])
    return steps


def _joined(values: list[np.ndarray]) -> np.ndarray:
    """Returns (tile, feature), from arrays that each have one or more values for each tile."""
    return np.concatenate([each.reshape(len(each), -1) for each in values], axis=1)


def _compressed(values: np.ndarray) -> np.ndarray:
    """Like a logarithm for large values, but defined for all."""
    return np.arcsinh(10 * values)


def _of_one_image(image: _Image, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the features of each cell and of the whole tile: intensity, noise, sharpness and periodic patterns."""
    fine, coarse = image.pyramid[1], image.pyramid[2]
    above_surroundings = coarse - blurred(coarse, 3)
    cells = [_compressed(block_means(coarse))]
    for choose in (np.minimum, np.maximum):
        cells += [_compressed(cell_extremes(each, choose)) for each in (fine, above_surroundings)]
    along_rows = image.steps[0][:, :1]
    noise = block_means(np.abs(along_rows[..., 1::2, 1::2] - along_rows[..., 1::2, ::2]), 2 * CELLS)
    cells.append(np.log(cell_extremes(noise, np.minimum) + _FLOOR / 2))
    whole = [_compressed(_quantiles(coarse, inside)), np.log(_quantiles(noise, inside)[:, 1::2] + _FLOOR / 2)]
    for steps in image.steps:
        energy = block_means(steps**2) + (_FLOOR / 2) ** 2
        cells += _strength_and_direction(energy)
        whole += _strength_and_direction(mean_inside(energy, inside))
        whole += _strength_and_direction(np.exp(mean_inside(np.log(energy), inside)))
    for level in image.pyramid[1:3]:
        of_cells, of_tile = _shapes(level, inside)
        cells += of_cells
        whole += of_tile
    power = np.abs(image.spectrum) ** 2
    whole += _spectral_peaks(power) + _correlation_peaks(_correlation(image.spectrum, image.spectrum))
    return np.concatenate(cells, axis=1), _joined(whole)


def _shapes(image: np.ndarray, inside: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Returns the skewness of the detail, which tells bright lines from dark ones, and its contrast."""
    background = blurred(image, 1.5)
    detail = image - background
    contrast = detail / (np.abs(background) + 10 * _FLOOR)
    squares = detail * detail
    sums = block_means(np.concatenate([squares, squares * detail, np.abs(contrast)], axis=1))
    skew = np.arcsinh(sums[:, 1:2] / (sums[:, :1] + _FLOOR**2) ** 1.5)
    cells = [skew, np.log(sums[:, 2:] + _FLOOR)]
    return cells, [mean_inside(each, inside) for each in cells]


def _strength_and_direction(energy: np.ndarray) -> list[np.ndarray]:
    """From a positive value along each of the two axes, returns the log of their sum, and how much they differ."""
    first, second = energy[:, :1], energy[:, 1:]
    return [np.log(first + second), np.abs(first - second) / (first + second)]


def _quantiles(image: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Returns (tile, quantile) of the pixels in the breast."""
    mask = enlarged(inside, image.shape[-1]).reshape(len(image), -1)
    ordered = np.sort(np.where(mask, image.reshape(mask.shape), np.inf), axis=1)
    return np.take_along_axis(ordered, (mask.sum(axis=1, keepdims=True) * _QUANTILES).astype(int), axis=1)


def _spectral_peaks(power: np.ndarray) -> list[np.ndarray]:
    """Returns how far the highest frequency, and the highest line of frequencies, stand above their neighbours."""
    padded = power + 1e-3 * power.mean(axis=(1, 2), keepdims=True) + 1e-6
    relative = padded / np.exp(ndimage.uniform_filter(np.log(padded), (1, 7, 7), mode=("nearest", "wrap", "mirror")))
    lines = np.maximum(relative.mean(axis=1).max(axis=1), relative.mean(axis=2).max(axis=1))
    return [
        np.log(relative.max(axis=(1, 2))),
        np.log(lines),
        np.log(padded.max(axis=(1, 2)) / padded.mean(axis=(1, 2))),
    ]


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the correlation of two images at each lag, from their spectra. Zero lag is at index (0, 0)."""
    norms = [np.sqrt((np.abs(each) ** 2).sum(axis=(1, 2), keepdims=True)) for each in (first, second)]
    cross = first * second.conj() / (norms[0] * norms[1] + 1e-6)
    return fft.irfft2(cross) * (PIXELS**2 / 2)


def _correlation_peaks(correlation: np.ndarray) -> list[np.ndarray]:
    """Returns signs of displaced copies: the largest correlation at a far lag, and those along the image's axes."""
    far = correlation * _IS_FAR
    squares = far**2
    typical = squares.mean(axis=(1, 2)) + 1e-8
    axes = np.stack([squares[:, 0], squares[:, :, 0]], axis=1)
    along_axes = np.sort(axes.mean(axis=2), axis=1) / typical[:, None]
    peaks = [squares.max(axis=(1, 2)) / typical, axes.max(axis=(1, 2)) / typical, along_axes, typical]
    return [np.log(each + 1e-8) for each in peaks]


def _of_the_pair(pre: _Image, post: _Image, subtraction: _Image, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the features of each cell and of the whole tile: enhancement, agreement of detail, and motion."""
    before, after = pre.pyramid[2], post.pyramid[2]
    ratio = np.log((np.abs(after) + 10 * _FLOOR) / (np.abs(before) + 10 * _FLOOR))
    cells = [_compressed(cell_extremes(ratio, choose)) for choose in (np.minimum, np.maximum)]
    cells.append(_compressed(block_means(np.maximum(before - after, 0)) * 3))
    whole = [_compressed(_quantiles(ratio, inside)), *_by_intensity(before, after, inside)]
    for of_pre, of_post in zip(pre.steps, post.steps, strict=True):
        products = [block_means(each) for each in (of_pre**2, of_post**2, of_pre * of_post)]
        cells += _agreement(*products)
        whole += _agreement(*(mean_inside(each, inside) for each in products))
        # Cells that enhance get less weight here.
        weights = 1 / (products[0] + products[1] + _FLOOR**2).sum(axis=1, keepdims=True)
        whole += _agreement(*(mean_inside(each * weights, inside) for each in products))
    for level in (1, 2):
        sums = _flow_sums(pre.pyramid[level], post.pyramid[level])
        cells += _flow(sums)
        whole += _flow(mean_inside(sums / (sums[:, :1] + sums[:, 1:2] + sums[:, 5:] + 1e-6), inside))
    between = _correlation(pre.spectrum, post.spectrum)
    at_zero, flat = between[:, 0, 0], between.reshape(len(between), -1)
    whole += [at_zero, _compressed(flat.max(axis=1) - at_zero), np.log1p(_RADIUS.ravel()[flat.argmax(axis=1)])]
    whole += _correlation_peaks(between)
    for phase in (pre, post):
        with_subtraction = _correlation(phase.spectrum, subtraction.spectrum)
        whole += [with_subtraction[:, 0, 0], *_correlation_peaks(with_subtraction)]
    return np.concatenate(cells, axis=1), _joined(whole)


def _by_intensity(before: np.ndarray, after: np.ndarray, inside: np.ndarray) -> list[np.ndarray]:
    """Sorts the pixels by their brightness before contrast. Returns each bin's share, and how it enhances."""
    weights = np.maximum(1 - np.abs(before - _INTENSITY_BINS[:, None, None]) / 0.3, 0)
    gain = _compressed(after - before)
    share, mean, square = (mean_inside(block_means(weights * each), inside) for each in (1, gain, gain**2))
    return [np.sqrt(share), mean / (share + 0.003), np.sqrt(square / (share + 0.003))]


def _agreement(pre: np.ndarray, post: np.ndarray, both: np.ndarray) -> list[np.ndarray]:
    """From the mean products of the phases' steps along both axes, returns how alike their detail is."""
    pre, post = pre + (_FLOOR / 2) ** 2, post + (_FLOOR / 2) ** 2
    correlation = np.arctanh(0.99 * both / np.sqrt(pre * post))
    sharper = np.log(post / pre)
    slope = both.sum(axis=1, keepdims=True) / pre.sum(axis=1, keepdims=True)
    differences = [np.abs(each[:, :1] - each[:, 1:]) for each in (correlation, sharper)]
    return [correlation.mean(axis=1, keepdims=True), np.arcsinh(slope), *differences]


def _flow_sums(pre: np.ndarray, post: np.ndarray) -> np.ndarray:
    """Returns each cell's sums for the method of Lucas and Kanade, which explains a difference by a shift."""
    difference = post - pre
    difference -= blurred(difference, 2)
    down, right = np.gradient(np.minimum(pre, post), axis=(2, 3))
    products = [down * down, right * right, down * right, down * difference, right * difference, difference**2]
    return block_means(np.concatenate(products, axis=1))


def _flow(sums: np.ndarray) -> list[np.ndarray]:
    """Returns the length of the shift, and the share of the difference that it explains."""
    down, right, mixed, with_down, with_right, difference = np.split(sums, 6, axis=1)
    damping = 0.05 * (down + right) + _FLOOR**2
    down, right = down + damping, right + damping
    determinant = down * right - mixed**2
    shift_down = (right * with_down - mixed * with_right) / determinant
    shift_right = (down * with_right - mixed * with_down) / determinant
    explained = (shift_down * with_down + shift_right * with_right) / (difference + 1e-6)
    return [np.log(np.hypot(shift_down, shift_right) + 0.05), np.sqrt(np.maximum(explained, 0))]
