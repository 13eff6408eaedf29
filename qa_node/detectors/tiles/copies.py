"""Altered copies of tiles, from which the detector learns what is harmless and what is not.

Every copy is first varied as another scanner or patient might vary it. Most copies are then corrupted: one random
image operation is applied to a random region, in one phase or in both.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from qa_node.detectors.tiles.images import PIXELS, Tiles, block_means, blurred, bright_level, resampling_matrix

Rng = np.random.Generator
_AXIS = np.arange(PIXELS, dtype=np.float32)
_MIN_CHANGE = 0.04  # root mean square, of the tissue's level; a cell that changes less still counts as normal
_HARMLESS_EVERY = 4  # one copy in so many is not corrupted


class Copies(NamedTuple):
    """`corrupted` is (tile, CELLS, CELLS), and tells which cells a corruption has changed.

    `kinds` holds, for each tile, 0 if it is harmless, and otherwise its corruption's place in CORRUPTIONS, from 1.
    """

    tiles: Tiles
    corrupted: np.ndarray
    kinds: np.ndarray


def altered_copies(tiles: Tiles, count: int, rng: Rng) -> Copies:
    """Returns `count` copies of tiles that are drawn at random."""
    chosen = tiles.take(rng.permutation(max(count, len(tiles.images)))[:count] % len(tiles.images))
    images = chosen.images / bright_level(chosen.images, chosen.inside)[:, :1]
    others = np.roll(images, 1, axis=0)
    corrupted = np.zeros(chosen.inside.shape, bool)
    kinds = np.zeros(count, np.uint8)
    for index, inside in enumerate(chosen.inside):
        images[index] = varied = _varied(images[index], rng)
        if index % _HARMLESS_EVERY != 0:
            kinds[index] = 1 + rng.choice(len(CORRUPTIONS), p=_SHARES)
            images[index] = _corrupted(varied, others[index], CORRUPTIONS[kinds[index] - 1], rng)
            change = block_means(((images[index] - varied) ** 2).max(axis=0))
            corrupted[index] = inside & (change > _MIN_CHANGE**2)
    return Copies(chosen._replace(images=images), corrupted, kinds)


def _log_uniform(low: float, high: float, rng: Rng) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _smooth_field(knots: int, rng: Rng) -> np.ndarray:
    """Returns a random image of about unit size, which varies over PIXELS / `knots` pixels."""
    matrix = resampling_matrix(knots, _AXIS * (knots - 1) / PIXELS)
    return blurred(matrix @ rng.standard_normal((knots, knots), np.float32) @ matrix.T, 5)


def _noise(shape: tuple[int, ...], rng: Rng) -> np.ndarray:
    """Returns noise of unit size. Its grain is random, as scanners interpolate their images in different ways."""
    noise = blurred(rng.random(shape, np.float32) - 0.5, rng.uniform(0.3, 0.9))
    return noise / noise.std()


def _noise_level(image: np.ndarray) -> float:
    """Estimates the standard deviation of the noise from the differences between pixels that are two apart."""
    return float(np.median(np.abs(image[0, ::4, 2::4] - image[0, ::4, :-2:4])))


def _varied(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Varies what differs between sites and patients: size, resolution, contrast, uptake, shading and noise."""
    is_pair, noise_level = len(image) == 2, _noise_level(image)
    if rng.random() < 0.7:
        zoom = _log_uniform(0.9, 1.6, rng)
        rows, columns = (_window(zoom * _log_uniform(0.9, 1.1, rng), rng) for _ in range(2))
        image = rows @ image @ columns.T
    if rng.random() < 0.4:
        image = blurred(image, rng.uniform(0, 1.3), rng.uniform(0, 1.3))
    if is_pair:
        if rng.random() < 0.6:
            image = np.abs(image) ** rng.uniform(0.6, 1.25)
        uptake = blurred(image[1] - image[0], 1)
        image = np.stack([image[0], image[1] + (_log_uniform(0.6, 1.7, rng) - 1) * uptake])
    image = image * np.exp(rng.uniform(0, 0.25) * _smooth_field(2, rng))
    if rng.random() < 0.6:
        image = image + rng.uniform(0, max(noise_level, 0.05)) * _noise(image.shape, rng)
    return np.abs(image) if is_pair else image


def _window(zoom: float, rng: Rng) -> np.ndarray:
    """Returns the matrix that enlarges a random part of a line by `zoom`."""
    spare = PIXELS * (1 - 1 / zoom)
    return resampling_matrix(PIXELS, rng.random() * spare + _AXIS / zoom)


def _corrupted(image: np.ndarray, other: np.ndarray, corruption: "Corruption", rng: Rng) -> np.ndarray:
    is_pair = len(image) == 2
    changed = corruption.apply(image, other, rng)
    result = image + _region(rng.choice(corruption.regions), rng) * (changed - image)
    if is_pair and corruption.in_one_phase:
        untouched = rng.integers(2)
        result[untouched] = image[untouched]
    return np.abs(result) if is_pair else result


def _region(shape: str, rng: Rng) -> np.ndarray:
    """Returns a weight from 0 to 1 for each pixel. `shape` is "all", "blob", "side" (of a line) or "band"."""
    if shape == "all":
        return np.ones((), np.float32)
    rows, columns = _AXIS[:, None] - rng.uniform(25, 87), _AXIS - rng.uniform(25, 87)
    if shape == "blob":
        size = _log_uniform(12, 45, rng)
        stretch = _log_uniform(0.75, 1.33, rng)
        depth = size - np.hypot(rows * stretch, columns / stretch)
    else:
        angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.6 else rng.integers(4) * np.pi / 2
        across = rows * float(np.cos(angle)) + columns * float(np.sin(angle))
        size = 45 if shape == "side" else _log_uniform(2, 25, rng)
        depth = across + 10 if shape == "side" else size - np.abs(across)
    depth = depth + rng.uniform(0, 0.15) * size * _smooth_field(5, rng)
    return (1 + np.tanh(depth / _log_uniform(0.7, 0.4 * size, rng))) / 2


def _scale(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Multiplies the signal by a factor. Noise comes from the receiver, so a weaker signal mostly keeps its noise."""
    factor = _log_uniform(1.25, 3, rng) if rng.random() < 0.35 else rng.uniform(0, 0.75)
    lost_noise = _noise_level(image) * max(1 - factor**2, 0) ** 0.5 * (rng.random() < 0.8)
    return factor * image + lost_noise * _noise(image.shape, rng)


def _erase(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Leaves little but noise."""
    return 0.3 * rng.random() ** 2 * image + rng.uniform(0.3, 1.5) * _noise_level(image) * _noise(image.shape, rng)


def _remap(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Changes the contrast between tissues with a random curve, which need not rise."""
    knots = np.array([0, 0.15, 0.4, 0.8, 1.3, 2.5])
    offsets = rng.uniform(-0.5, 2, len(knots)) * (rng.random(len(knots)) < 0.6)
    offsets[0] = 0
    offsets[rng.integers(1, 3)] = rng.uniform(0.7, 2.5)
    brightness = blurred(np.abs(image).mean(axis=0), rng.uniform(0.5, 1.5))
    return image + np.interp(brightness, knots, offsets).astype(np.float32)


def _clip(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Cuts off the bright values."""
    return np.minimum(image, float(np.quantile(image[-1, ::4, ::4], rng.uniform(0.5, 0.95))))


def _warp(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Moves the pixels along a smooth random field."""
    size, angle, bend = _log_uniform(3, 14, rng), rng.uniform(0, 2 * np.pi), rng.uniform(0, 0.6)
    shifts = [size * (part + bend * _smooth_field(3, rng)) for part in (np.cos(angle), np.sin(angle))]
    rows, columns = (np.abs(np.rint(each)).astype(int) for each in (_AXIS[:, None] + shifts[0], _AXIS + shifts[1]))
    last = PIXELS - 1
    return image[:, last - np.abs(last - rows), last - np.abs(last - columns)]


def _blur(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Smooths along one axis or both."""
    sigma = _log_uniform(2, 6, rng)
    smooth = blurred(image, *rng.permutation([sigma, sigma * rng.integers(2)]))
    return smooth + rng.uniform(0, 1) * rng.integers(2) * _noise_level(image) * _noise(image.shape, rng)


def _filter(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Convolves along one axis with a random kernel: a few taps, a random spectrum, or a sharp cut in frequency."""
    frequencies = fft.rfftfreq(2 * PIXELS)
    kind = rng.choice(["taps", "random", "cut"], p=[0.55, 0.3, 0.15])
    if kind == "taps":
        lags = rng.uniform(6, 56) * np.array([1, -1, 2, -2])[: rng.integers(1, 5)]
        taps = rng.uniform(0.15, 0.5) * rng.choice([-1, 1], len(lags)) / len(lags) ** 0.5
        weights = 1 + taps @ np.exp(2j * np.pi * lags[:, None] * frequencies)
        weights = 1 + (weights - 1) * np.minimum(frequencies / _log_uniform(0.002, 0.1, rng), 2) ** 0.7
    elif kind == "random":
        errors = rng.normal(size=len(frequencies)) * np.minimum(frequencies / _log_uniform(0.01, 0.15, rng), 1)
        weights = np.exp(1j * rng.uniform(0.4, 1.2) * errors)
    else:
        weights = frequencies < _log_uniform(0.05, 0.15, rng)
    turned = rng.random() < 0.5
    lines = image.swapaxes(1, 2) if turned else image
    spectrum = fft.rfft(np.concatenate([lines, lines[..., ::-1]], axis=-1))
    lines = fft.irfft(spectrum * weights.astype(np.complex64))[..., :PIXELS]
    return lines.swapaxes(1, 2) if turned else lines


def _add_noise(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Adds noise that is much stronger than the tile's own."""
    size = max(_log_uniform(0.17, 0.6, rng), 2 * _noise_level(image))
    noisy = image + size * _noise(image.shape, rng)
    return np.hypot(noisy, size * _noise(image.shape, rng)) if len(image) == 2 else noisy


def _add_lines(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Adds noise in a few rows or columns."""
    lines = np.zeros(PIXELS, np.float32)
    lines[rng.integers(5, PIXELS - 5, rng.integers(1, 4))] = _log_uniform(0.4, 2.5, rng)
    lines = ndimage.maximum_filter1d(lines, rng.integers(1, 4))
    return image + _noise(image.shape, rng) * (lines if rng.random() < 0.5 else lines[:, None])


def _add_waves(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Adds one or two plane waves."""
    for _ in range(rng.integers(1, 3)):
        frequency, angle = 2 * np.pi / _log_uniform(2.5, 25, rng), rng.uniform(0, np.pi)
        along = frequency * (_AXIS[:, None] * float(np.cos(angle)) + _AXIS * float(np.sin(angle)))
        starts = rng.uniform(0, 2 * np.pi, (len(image), 1, 1)).astype(np.float32)
        image = image + _log_uniform(0.07, 0.5, rng) * np.sin(along + starts)
    return image


def _overlay(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Adds another tile, turned and shifted."""
    foreign = np.roll(_replace(image, other, rng), rng.integers(-30, 30), axis=rng.integers(1, 3))
    return image + rng.uniform(0.4, 1.2) * foreign


def _replace(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Returns the other tile, turned."""
    return np.rot90(other, int(rng.integers(1, 4)), axes=(1, 2))


def _mix_phases(image: np.ndarray, other: np.ndarray, rng: Rng) -> np.ndarray:
    """Replaces each phase by a mixture of both, so that their difference shrinks or changes its sign."""
    kept = rng.uniform(-1, -0.3) if rng.random() < 0.2 else 0.3 * rng.random() ** 3
    lost_noise = _noise_level(image) * (1 - kept**2) ** 0.5 * rng.uniform(0.4, 2)
    if len(image) == 1:
        return kept * image + lost_noise * _noise(image.shape, rng)
    # Each new phase lies this share of the way from pre to post: `start` for the first, and `kept` more for the second.
    start = (1 - max(kept, 0)) * rng.integers(2) if kept > -0.3 else 1
    mixed = np.stack([image[0] + share * (image[1] - image[0]) for share in (float(start), float(start + kept))])
    return mixed + 0.7 * lost_noise * _noise(image.shape, rng)


class Corruption(NamedTuple):
    """`apply` takes a tile, and another of the same breast. It changes a region whose shape is one of `regions`.

    `weight` says how often it is drawn. What is hard to tell from anatomy needs more examples.
    """

    apply: Callable[[np.ndarray, np.ndarray, Rng], np.ndarray]
    regions: tuple[str, ...]
    in_one_phase: bool
    weight: float = 1


_ANYWHERE = ("all", "all", "side", "blob")
# A bundle's network has one output for each of these, in this order.
CORRUPTIONS = (
    Corruption(_scale, ("all",), True),
    Corruption(_scale, ("side", "blob", "band"), True, 0.5),
    Corruption(_erase, ("side", "side", "side", "band"), False, 1.5),
    Corruption(_erase, ("blob",), False, 2),
    Corruption(_remap, _ANYWHERE, True, 0.5),
    Corruption(_remap, ("all", "side", "side", "blob"), False, 2),
    Corruption(_clip, ("all",), False, 0.5),
    Corruption(_warp, ("all", "side", "blob", "blob"), True, 1.5),
    Corruption(_blur, ("all",), True),
    Corruption(_blur, ("all",), False, 0.3),
    Corruption(_filter, ("all",), True),
    Corruption(_filter, ("all",), False),
    Corruption(_add_noise, _ANYWHERE, True, 0.5),
    Corruption(_add_noise, ("all",), False),
    Corruption(_add_lines, ("all",), True, 0.3),
    Corruption(_add_lines, ("all",), False, 0.3),
    Corruption(_add_waves, ("all",), True, 0.7),
    Corruption(_add_waves, ("all",), False, 0.3),
    Corruption(_overlay, ("all", "side", "side", "blob"), False, 2),
    Corruption(_replace, _ANYWHERE, True, 0.5),
    Corruption(_mix_phases, ("all",), False, 1.5),
)
_SHARES = np.array([each.weight for each in CORRUPTIONS]) / sum(each.weight for each in CORRUPTIONS)
