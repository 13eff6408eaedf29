"""Gross faults that no measurement was written for. Each takes and returns the two phases, in LPS order.

The anomaly network has learned from faults like these, which were made by other code and in 2D.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import fft, ndimage

from qa_node.imaging.volume import Volume
from qa_node.simulate.faults import Rng, bright_level, places_mm
from qa_node.simulate.landmarks import Landmarks
from tools.evaluation.pairs import Change
from tools.evaluation.tissues import fat_share


class SliceContext:
    """Millimetres from the middle of the breast along each axis, the signal of gland, and a random generator."""

    def __init__(self, across: np.ndarray, rows: np.ndarray, columns: np.ndarray, bright: float, rng: Rng) -> None:
        self.across, self.rows, self.columns, self.bright, self.rng = across, rows, columns, bright, rng
        self.middle = [int(np.abs(each).argmin()) for each in (across, rows, columns)]
        self.pixel_mm = float(abs(columns.flat[1] - columns.flat[0]))


def slice_wise(change: Callable[[np.ndarray, SliceContext], np.ndarray]) -> Change:
    """Makes a fault from `change(slices, context)`, which gets a phase as (slice, row, column) of the scanner's."""

    def fault(pre: Volume, post: Volume, where: Landmarks, rng: Rng) -> list[Volume]:
        axis = int(np.argmax(pre.grid.spacing_mm[::-1]))
        places = [np.moveaxis(each, axis, 0) for each in places_mm(pre, where)]
        across, (rows, columns) = places.pop(axis), places
        seed, in_both = rng.integers(2**32), rng.random() < 0.6
        changed = [
            change(
                np.moveaxis(each.voxels, axis, 0),
                SliceContext(across, rows, columns, bright_level(pre, where), np.random.default_rng(seed)),
            )
            for each in ((pre, post) if in_both else (post,))
        ]
        volumes = [pre.with_voxels(np.moveaxis(each, 0, axis).astype(np.float32)) for each in changed]
        return volumes if in_both else [pre, *volumes]

    return fault


def _moire(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    first, second = (np.hypot(at.rows - at.rng.uniform(-150, 150), at.columns + each) for each in (-170, 90))
    return slices * (1 + at.rng.uniform(0.5, 0.8) * np.cos((first - second) * at.rng.uniform(0.5, 1.1)))


def _repeated_slices(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    block = np.abs(at.across.ravel()) < at.rng.uniform(12, 22)
    return np.where(block[:, None, None], slices[np.flatnonzero(block)[0]], slices)


def _shuffled_slices(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    order, block = np.arange(len(slices)), np.flatnonzero(np.abs(at.across.ravel()) < 35)
    order[block] = at.rng.permutation(block)
    return slices[order]


def _coarse(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    rows, columns = (np.abs(fft.fftfreq(size, at.pixel_mm)) < 1 / 12 for size in slices.shape[1:])
    return np.abs(fft.irfft2(fft.rfft2(slices) * rows[:, None] * columns[: len(columns) // 2 + 1], slices.shape[1:]))


def _saturated(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    return np.minimum(slices, at.rng.uniform(0.3, 0.45) * at.bright)


def _text(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    page, size = Image.new("L", slices.shape[:0:-1]), round(at.rng.uniform(7, 12) / at.pixel_mm)
    font, middle = ImageFont.load_default(size), (at.middle[2], at.middle[1])
    ImageDraw.Draw(page).text(middle, "DOE^JANE 0042\nNOT FOR DIAGNOSIS", 255, font, anchor="mm")
    return np.maximum(slices, np.asarray(page) * np.float32(2.5 * at.bright / 255))


def _zipper(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    line = np.abs(at.columns) < 1.6
    return slices + line * at.bright * np.abs(at.rng.standard_normal((*slices.shape[:2], 1), np.float32))


def _upside_down(pre: Volume, post: Volume, where: Landmarks, rng: Rng) -> list[Volume]:
    return [each.with_voxels(each.voxels[::-1]) for each in (pre, post)]


def _water_suppressed(pre: Volume, post: Volume, where: Landmarks, rng: Rng) -> list[Volume]:
    fat, kept = fat_share(pre) * np.float32(1.5 * bright_level(pre, where)), rng.uniform(0.05, 0.15)
    sigma = np.float32(0.03 * bright_level(pre, where))
    return [
        each.with_voxels(np.abs(fat + kept * each.voxels + sigma * rng.standard_normal(fat.shape, np.float32)))
        for each in (pre, post)
    ]


def _few_grey_levels(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    step = np.float32(at.rng.uniform(0.35, 0.55) * at.bright)
    return np.round(slices / step) * step


def _jpeg(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    def compressed(plane: np.ndarray) -> np.ndarray:
        stream = io.BytesIO()
        Image.fromarray(np.clip(plane * (100 / at.bright), 0, 255).astype(np.uint8)).save(stream, "JPEG", quality=2)
        return np.asarray(Image.open(stream), np.float32) * (at.bright / 100)

    return np.stack([compressed(plane) for plane in slices])


def _chessboard(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    size_mm = at.rng.uniform(10, 22)
    return slices * np.where((at.rows // size_mm + at.columns // size_mm) % 2, 0.35, 1).astype(np.float32)


def _overflow(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    return slices % np.float32(at.rng.uniform(0.4, 0.6) * at.bright)


def _swapped_bytes(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    return np.round(slices * (400 / at.bright)).astype(np.uint16).byteswap() * np.float32(at.bright / 40000)


def _dead_pixels(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    draw = at.rng.random(slices.shape, np.float32)
    return np.where(draw < 0.06, 0, np.where(draw > 0.96, 3 * at.bright, slices))


def _radial_streaks(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    angles = np.arctan2(at.rows - at.rng.uniform(-15, 15), at.columns - at.rng.uniform(-15, 15))
    spokes = np.interp(angles, np.linspace(-np.pi, np.pi, 160), at.rng.standard_normal(160)).astype(np.float32)
    return np.abs(slices + 0.35 * at.bright * spokes)


def _lost_half_of_k_space(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """The lost half holds the central lines."""
    return np.abs(fft.ifft(fft.fft(slices, axis=1) * (fft.fftfreq(slices.shape[1]) > 0.012)[:, None], axis=1))


def _swirl(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    angle = at.rng.uniform(2.5, 4) * np.exp(-(at.rows[0] ** 2 + at.columns[0] ** 2) / 35**2)
    turned = (at.rows[0] + 1j * at.columns[0]) * np.exp(1j * angle) / at.pixel_mm
    places = [at.middle[1] + turned.real, at.middle[2] + turned.imag]
    return np.stack([ndimage.map_coordinates(plane, places, order=1) for plane in slices])


def _shuffled_tiles(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    size, result = round(at.rng.uniform(14, 24) / at.pixel_mm), slices.copy()
    top, left = (int(np.clip(at.middle[axis] - 2 * size, 0, slices.shape[axis] - 4 * size)) for axis in (1, 2))
    tiles = [np.s_[:, top + row * size :, left + column * size :] for row in range(4) for column in range(4)]
    for target, source in zip(tiles, at.rng.permutation(16), strict=True):
        result[target][:, :size, :size] = slices[tiles[source]][:, :size, :size]
    return result


def _every_second_slice_mirrored(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    result = slices.copy()
    result[::2] = slices[::2, ::-1]
    return result


def _each_slice_rescaled(slices: np.ndarray, at: SliceContext) -> np.ndarray:
    """Each slice has another gamma, as if a viewer had exported it."""
    gammas = np.exp(at.rng.uniform(-0.8, 0.8, (len(slices), 1, 1))).astype(np.float32)
    return at.bright * np.clip(slices / at.bright, 0, 1.5) ** gammas


TRAINED_KINDS: dict[str, Change] = {
    "moiré fringes": slice_wise(_moire),
    "repeated slices": slice_wise(_repeated_slices),
    "shuffled slices": slice_wise(_shuffled_slices),
    "resolution of 6 mm": slice_wise(_coarse),
    "saturated": slice_wise(_saturated),
    "burned-in text": slice_wise(_text),
    "zipper": slice_wise(_zipper),
    "head and feet exchanged": _upside_down,
    "water suppressed": _water_suppressed,
    "few grey levels": slice_wise(_few_grey_levels),
    "JPEG blocks": slice_wise(_jpeg),
    "chessboard": slice_wise(_chessboard),
    "integer overflow": slice_wise(_overflow),
    "swapped bytes": slice_wise(_swapped_bytes),
    "dead pixels": slice_wise(_dead_pixels),
    "radial streaks": slice_wise(_radial_streaks),
    "half of k-space lost": slice_wise(_lost_half_of_k_space),
    "swirl": slice_wise(_swirl),
    "shuffled tiles": slice_wise(_shuffled_tiles),
    "every second slice mirrored": slice_wise(_every_second_slice_mirrored),
    "a gamma for each slice": slice_wise(_each_slice_rescaled),
}
