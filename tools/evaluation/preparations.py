"""Ordinary protocols, preparations and findings, which must pass. Each takes and returns the two phases."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from qa_node.imaging.volume import Volume
from qa_node.quality.tissues import Tissue
from qa_node.simulate.faults import Rng, bright_level, places_mm
from qa_node.simulate.landmarks import Landmarks
from tools.evaluation.pairs import Change
from tools.evaluation.tissues import breast_mask, fat_share, smoothed, tissue_labels


def _in_both(change: Callable[[np.ndarray, Volume, Landmarks, Rng], np.ndarray]) -> Change:
    """`change(voxels, pre, where, rng)` gets the same random numbers for each phase."""

    def prepare(pre: Volume, post: Volume, where: Landmarks, rng: Rng) -> list[Volume]:
        seed = rng.integers(2**32)
        changed = (change(each.voxels, pre, where, np.random.default_rng(seed)) for each in (pre, post))
        return [pre.with_voxels(each.astype(np.float32)) for each in changed]

    return prepare


def _ball(pre: Volume, where: Landmarks, rng: Rng, diameter_mm: float, depth: float = 0.55) -> np.ndarray:
    offsets = rng.uniform(-8, 8, 3).astype(np.float32)
    distance = np.sqrt(sum((each - by) ** 2 for each, by in zip(places_mm(pre, where, depth), offsets, strict=True)))
    return np.clip((diameter_mm / 2 - distance) / 1.5 + 0.5, 0, 1)


def _without_fat_suppression(voxels: np.ndarray, pre: Volume, where: Landmarks, rng: Rng) -> np.ndarray:
    return voxels + rng.uniform(1.5, 2.3) * bright_level(pre, where) * fat_share(pre)


def _air_set_to_zero(voxels: np.ndarray, pre: Volume, where: Landmarks, rng: Rng) -> np.ndarray:
    return voxels * (smoothed(tissue_labels(pre) != Tissue.AIR, pre, 6) > 0.15)


def _dark_voxels_set_to_zero(voxels: np.ndarray, pre: Volume, where: Landmarks, rng: Rng) -> np.ndarray:
    air = pre.voxels[::2, ::2, ::2][tissue_labels(pre)[::2, ::2, ::2] == Tissue.AIR]
    return voxels * (smoothed(pre.voxels, pre, 4) > 1.3 * np.percentile(air, 75))


def _masked_to_the_breasts(voxels: np.ndarray, pre: Volume, where: Landmarks, rng: Rng) -> np.ndarray:
    return voxels * (smoothed(breast_mask(pre), pre, 6) > 0.4)


def _saturation_band(voxels: np.ndarray, pre: Volume, where: Landmarks, rng: Rng) -> np.ndarray:
    behind_mm = places_mm(pre, where, 1)[1] - rng.uniform(12, 25)
    return voxels * (1 - 0.9 * np.clip(behind_mm / 6, 0, 1) * (behind_mm < 90))


def _denoised(voxels: np.ndarray, pre: Volume, where: Landmarks, rng: Rng) -> np.ndarray:
    return ndimage.gaussian_filter(voxels, rng.uniform(0.7, 1.1) / pre.grid.spacing_mm[::-1])


def _uniformity_corrected(voxels: np.ndarray, pre: Volume, where: Landmarks, rng: Rng) -> np.ndarray:
    body = tissue_labels(pre) != Tissue.AIR
    level = smoothed(pre.voxels * body, pre, 70) / np.maximum(smoothed(body, pre, 70), 0.2)
    usual = np.median(level[body])
    return voxels * np.clip(usual / np.maximum(level, 1e-6), 0.5, 2.5)


def _clip(voxels: np.ndarray, pre: Volume, where: Landmarks, rng: Rng) -> np.ndarray:
    return voxels * (1 - 0.95 * _ball(pre, where, rng, rng.uniform(7, 13)))


def _marker(voxels: np.ndarray, pre: Volume, where: Landmarks, rng: Rng) -> np.ndarray:
    return voxels + 1.8 * bright_level(pre, where) * _ball(pre, where, rng, 10, depth=0)


def _fluid(lowest: float, highest: float) -> Change:
    def fill(pre: Volume, post: Volume, where: Landmarks, rng: Rng) -> list[Volume]:
        ball = _ball(pre, where, rng, rng.uniform(22, 36))
        level = np.float32(rng.uniform(lowest, highest) * bright_level(pre, where))
        noises = (1 + 0.04 * rng.standard_normal(ball.shape, np.float32) for _ in range(2))
        return [each.with_voxels(each.voxels + ball * (level * next(noises) - each.voxels)) for each in (pre, post)]

    return fill


def _large_tumour(pre: Volume, post: Volume, where: Landmarks, rng: Rng) -> list[Volume]:
    gain = _ball(pre, where, rng, rng.uniform(45, 65)) * breast_mask(pre) * np.float32(bright_level(pre, where))
    return [pre, post.with_voxels(post.voxels + rng.uniform(0.8, 1.5) * gain)]


def _thick_slices(pre: Volume, post: Volume, where: Landmarks, rng: Rng) -> list[Volume]:
    step = np.where(np.arange(3) == pre.grid.spacing_mm.argmax(), 4.5 / pre.grid.spacing_mm, 1)
    grid = pre.grid.window((step - 1) / 2, tuple((np.array(pre.grid.size) / step).astype(int).tolist()), step)
    return [each.resampled(grid) for each in (pre, post)]


def _clipped_to_8_bits(pre: Volume, post: Volume, where: Landmarks, rng: Rng) -> list[Volume]:
    top = np.percentile(post.voxels[::2, ::2, ::2], 99.7)
    return [
        each.with_voxels(np.round(np.minimum(each.voxels / top, 1) * 255).astype(np.float32)) for each in (pre, post)
    ]


PREPARATIONS: dict[str, Change] = {
    "no fat suppression": _in_both(_without_fat_suppression),
    "air set to zero": _in_both(_air_set_to_zero),
    "dark voxels set to zero": _in_both(_dark_voxels_set_to_zero),
    "masked to the breasts": _in_both(_masked_to_the_breasts),
    "saturation band": _in_both(_saturation_band),
    "denoised": _in_both(_denoised),
    "uniformity corrected": _in_both(_uniformity_corrected),
    "biopsy clip": _in_both(_clip),
    "skin marker": _in_both(_marker),
    "cyst": _fluid(0.35, 0.6),
    "haematoma": _fluid(1.3, 1.9),
    "large tumour": _large_tumour,
    "slices of 4.5 mm": _thick_slices,
    "clipped to 8 bits": _clipped_to_8_bits,
}
