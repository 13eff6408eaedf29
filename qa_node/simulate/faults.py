"""Acquisition faults of a known strength, put into a pair of phases, real or phantom."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from qa_node.imaging.volume import Volume
from qa_node.simulate.landmarks import Landmarks

Rng = np.random.Generator
# Takes the phases in LPS order, the breast to put the fault into, and a strength. Returns the new [pre, post].
EverydayFault = Callable[[Volume, Volume, Landmarks, float, Rng], list[Volume]]


def shifted(volume: Volume, shift_mm: np.ndarray) -> Volume:
    """The patient moved by `shift_mm` along the grid's axes, under an unchanged field of view."""
    voxels = ndimage.shift(volume.voxels, (shift_mm / volume.grid.spacing_mm)[::-1], order=1, mode="nearest")
    return volume.with_voxels(voxels)


def noise_level(volume: Volume) -> float:
    """The noise's standard deviation, from the differences between neighbouring slices."""
    return float(1.4826 * np.median(np.abs(np.diff(volume.voxels[:, ::2, ::2], axis=0))) / np.sqrt(2))


def failed_injection(pre: Volume, rng: np.random.Generator) -> Volume:
    """The post-contrast phase of a patient who got no agent: fresh noise, slight motion and another receiver gain."""
    direction = rng.standard_normal(3)
    moved = shifted(pre, rng.uniform(0.3, 1.5) * direction / np.linalg.norm(direction)).voxels
    noisy = moved + max(noise_level(pre), 1) * rng.uniform(1, 1.5) * rng.standard_normal(moved.shape, np.float32)
    return pre.with_voxels(np.round(np.abs(noisy) * rng.uniform(0.8, 1.25)))


def places_mm(volume: Volume, where: Landmarks, depth: float = 0.5) -> list[np.ndarray]:
    """Millimetres along (z, y, x) from a point on the breast's axis, `depth` of the way from its tip to its base."""
    centre = (where.centre[0], where.tip + depth * (where.base - where.tip), where.centre[1])
    axes = np.ogrid[tuple(slice(n) for n in volume.voxels.shape)]
    spacing_mm = volume.grid.spacing_mm[::-1]
    return [((i - c) * s).astype(np.float32) for i, c, s in zip(axes, centre, spacing_mm, strict=True)]


def distance_mm(volume: Volume, where: Landmarks, depth: float) -> np.ndarray:
    """The distance of each voxel from the same point as in `places_mm`."""
    z, y, x = places_mm(volume, where, depth)
    return np.sqrt(z**2 + y**2 + x**2)


def bright_level(volume: Volume, where: Landmarks) -> float:
    """The signal of gland and skin in the breast."""
    return float(np.percentile(volume.voxels[::2, where.tip : where.base : 2, where.columns], 98))


def with_noise(voxels: np.ndarray, sigma: float | np.ndarray, rng: Rng) -> np.ndarray:
    real, imaginary = rng.standard_normal((2, *voxels.shape), np.float32)
    return np.hypot(voxels + sigma * real, sigma * imaginary)


def attenuated(pre: Volume, post: Volume, where: Landmarks, kept: np.ndarray, rng: Rng) -> list[Volume]:
    """Multiplies the signal by `kept`. The noise stays as it was, as it comes from the patient and the receiver."""
    sigma = np.float32(np.median(pre.voxels[::2, : max(where.tip - 3, 1)]) / 1.18)
    refill = sigma * np.sqrt(np.maximum(1 - kept**2, 0))
    return [each.with_voxels(with_noise(each.voxels * kept, refill, rng)) for each in (pre, post)]


def unsuppressed_fat(pre: Volume, where: Landmarks, radius_mm: float, rng: Rng) -> np.ndarray:
    """The signal that fat gains within `radius_mm` of a point in the breast. Darker voxels hold more fat."""
    bright, rows = bright_level(pre, where), np.arange(pre.voxels.shape[1])[:, None]
    in_breast = (rows > where.skin[:, None] + 3 / pre.grid.spacing_mm[1]) & (rows < where.chest[:, None])
    fat = in_breast * np.clip(1 - ndimage.uniform_filter(pre.voxels, (1, 2, 2)) / bright, 0, 1)
    return (
        rng.uniform(1.3, 2.2)
        * bright
        * fat
        * np.exp(-((distance_mm(pre, where, rng.uniform(0.4, 0.7)) / radius_mm) ** 4))
    )


def drifting_fat_suppression(pre: Volume, post: Volume, where: Landmarks, radius_mm: float, rng: Rng) -> list[Volume]:
    """The shim drifts between the phases, so the fat of one region is bright after contrast only."""
    return [pre, post.with_voxels(post.voxels + unsuppressed_fat(pre, where, radius_mm, rng))]


def dead_coil(pre: Volume, post: Volume, where: Landmarks, radius_mm: float, rng: Rng) -> list[Volume]:
    """The tissue next to one coil element fades into the noise."""
    closeness = np.exp(-((distance_mm(pre, where, rng.uniform(0.3, 0.7)) / radius_mm) ** 2))
    return attenuated(pre, post, where, 1 - 0.95 * np.minimum(1.5 * closeness, 1), rng)


def ghosting(pre: Volume, post: Volume, where: Landmarks, share: float, rng: Rng) -> list[Volume]:
    """Periodic motion repeats the post-contrast image along the phase-encoding direction."""
    axis = int(rng.integers(1, 3))
    step = round(post.voxels.shape[axis] / rng.uniform(4, 7))
    return [
        pre,
        post.with_voxels(post.voxels + share * (np.roll(post.voxels, step, axis) + np.roll(post.voxels, -step, axis))),
    ]


def wrap_around(pre: Volume, post: Volume, where: Landmarks, share: float, rng: Rng) -> list[Volume]:
    """The chest wall and what lies behind it are folded forwards, over about this share of the breasts' length."""
    fold = max(round(share * (where.base - where.tip)), 1)
    pad = ((0, 0), (0, fold), (0, 0))
    behind = np.arange(pre.voxels.shape[1])[:, None] >= where.base - 10 / pre.grid.spacing_mm[1]
    return [each.with_voxels(each.voxels + np.pad((each.voxels * behind)[:, fold:], pad)) for each in (pre, post)]


def spikes(pre: Volume, post: Volume, where: Landmarks, amplitude: float, rng: Rng) -> list[Volume]:
    """One bad point in k-space lays stripes over the whole image. `amplitude` is a share of the signal of gland."""
    y, x = (np.arange(n) * s for n, s in zip(post.voxels.shape[1:], post.grid.spacing_mm[1::-1], strict=True))
    angle, period = rng.uniform(0, np.pi), rng.uniform(6, 22)
    wave = np.exp(2j * np.pi * (y[:, None] * np.sin(angle) + x * np.cos(angle)) / period).astype(np.complex64)
    return [pre, post.with_voxels(np.abs(post.voxels + np.float32(amplitude * bright_level(pre, where)) * wave))]


def metal_void(pre: Volume, post: Volume, where: Landmarks, diameter_mm: float, rng: Rng) -> list[Volume]:
    """No signal near the metal, and the displaced signal piled up in a rim."""
    distance = distance_mm(pre, where, rng.uniform(0.45, 0.7)) / (diameter_mm / 2)
    factor = np.where(distance < 1, 0.03, 1 + rng.uniform(0.5, 2) * np.exp(-(((distance - 1.1) / 0.12) ** 2)))
    return attenuated(pre, post, where, factor.astype(np.float32), rng)


# The faults that the benchmark reports beside the paper's groups, each with its range of strengths.
ARTEFACTS: dict[str, tuple[EverydayFault, float, float]] = {
    "ghosting": (ghosting, 0.15, 0.3),
    "wrap_around": (wrap_around, 0.5, 0.9),
    "spikes": (spikes, 0.08, 0.2),
    "dead_coil": (dead_coil, 50, 70),
    "failed_fat_suppression": (drifting_fat_suppression, 35, 55),
    "metal_void": (metal_void, 38, 60),
}
