"""Acquisition faults that no check was written for. Each takes [pre, post] in LPS order and returns the same."""

from collections.abc import Callable

import numpy as np

from qa_node.imaging.volume import Volume
from qa_node.simulate.landmarks import Landmarks

Artefact = Callable[[Volume, Volume, Landmarks, np.random.Generator], tuple[np.ndarray, np.ndarray]]


def _closeness(volume: Volume, where: Landmarks, depth: float, radius_mm: float) -> np.ndarray:
    """1 at a point on the breast's axis, `depth` of the way from its tip to its base, and 1/e at `radius_mm`."""
    centre = (where.centre[0], where.tip + depth * (where.base - where.tip), where.centre[1])
    axes = np.ogrid[tuple(slice(n) for n in volume.voxels.shape)]
    terms = (((i - c) * s / radius_mm) ** 2 for i, c, s in zip(axes, centre, volume.grid.spacing_mm[::-1], strict=True))
    return np.exp(-sum(term.astype(np.float32) for term in terms))


def ghosting(pre: Volume, post: Volume, where: Landmarks, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Periodic motion repeats the image along the phase-encoding direction, here front to back."""
    step, share = round(post.voxels.shape[1] / rng.uniform(4, 7)), rng.uniform(0.15, 0.3)
    return pre.voxels, post.voxels + share * (np.roll(post.voxels, step, 1) + np.roll(post.voxels, -step, 1))


def wrap_around(pre: Volume, post: Volume, where: Landmarks, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Too small a field of view folds the thorax into the breasts."""
    fold = round(rng.uniform(100, 140) / pre.grid.spacing_mm[1])
    first, second = (each.voxels + np.pad(each.voxels[:, fold:], ((0, 0), (0, fold), (0, 0))) for each in (pre, post))
    return first, second


def spikes(pre: Volume, post: Volume, where: Landmarks, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One bad point in k-space lays stripes over the whole image."""
    y, x = (np.arange(n) * s for n, s in zip(post.voxels.shape[1:], post.grid.spacing_mm[1::-1], strict=True))
    angle, period = rng.uniform(0, np.pi), rng.uniform(8, 25)
    wave = np.exp(2j * np.pi * (y[:, None] * np.sin(angle) + x * np.cos(angle)) / period).astype(np.complex64)
    return pre.voxels, np.abs(post.voxels + np.float32(rng.uniform(0.08, 0.2) * np.percentile(pre.voxels, 99)) * wave)


def dead_coil(pre: Volume, post: Volume, where: Landmarks, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The tissue next to the element fades into the noise."""
    kept = 1 - 0.95 * np.minimum(1.5 * _closeness(pre, where, rng.uniform(0.3, 0.7), rng.uniform(50, 70)), 1)
    noise = np.percentile(pre.voxels[:, : max(where.tip - 3, 1)], 50) / 1.18 * np.sqrt(1 - kept**2)
    first, second = (
        np.hypot(each.voxels * kept + noise * rng.standard_normal(kept.shape), noise * rng.standard_normal(kept.shape))
        for each in (pre, post)
    )
    return first, second


def failed_fat_suppression(
    pre: Volume, post: Volume, where: Landmarks, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The shim drifts between the phases, and dark fat lights up in one region."""
    bright = np.percentile(pre.voxels, 99)
    body = np.arange(pre.voxels.shape[1])[:, None] > where.skin[:, None] + 3
    fat = (
        body
        * np.clip(1 - pre.voxels / bright, 0, 1)
        * _closeness(pre, where, rng.uniform(0.3, 0.8), rng.uniform(35, 55))
    )
    return pre.voxels, post.voxels + rng.uniform(0.8, 1.5) * bright * fat


def metal_void(pre: Volume, post: Volume, where: Landmarks, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """No signal near the metal, and the displaced signal piled up in a rim."""
    close = _closeness(pre, where, rng.uniform(0.5, 0.8), rng.uniform(20, 32))
    factor = np.where(close > 0.4, 0.05, 1 + 3 * np.exp(-(((close - 0.33) / 0.07) ** 2)))
    return pre.voxels * factor, post.voxels * factor


ARTEFACTS: dict[str, Artefact] = {
    each.__name__: each for each in (ghosting, wrap_around, spikes, dead_coil, failed_fat_suppression, metal_void)
}
