"""Everyday faults of a known strength, put into a pair of phases, real or phantom.

Each function takes the phases in LPS order, the breast to put the fault into, a strength and a random generator.
It returns the new [pre, post].
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from qa_node.imaging.volume import Volume
from qa_node.simulate.faults import noise_level, shifted
from qa_node.simulate.landmarks import Landmarks

Rng = np.random.Generator
EverydayFault = Callable[[Volume, Volume, Landmarks, float, Rng], list[Volume]]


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


def random_direction(rng: Rng) -> np.ndarray:
    """A unit vector."""
    direction = rng.standard_normal(3)
    return direction / np.linalg.norm(direction)


def _with_noise(voxels: np.ndarray, sigma: float | np.ndarray, rng: Rng) -> np.ndarray:
    real, imaginary = rng.standard_normal((2, *voxels.shape), np.float32)
    return np.hypot(voxels + sigma * real, sigma * imaginary)


def _attenuated(pre: Volume, post: Volume, where: Landmarks, kept: np.ndarray, rng: Rng) -> list[Volume]:
    """Multiplies the signal by `kept`. The noise stays as it was, as it comes from the patient and the receiver."""
    sigma = np.float32(np.median(pre.voxels[::2, : max(where.tip - 3, 1)]) / 1.18)
    refill = sigma * np.sqrt(np.maximum(1 - kept**2, 0))
    return [each.with_voxels(_with_noise(each.voxels * kept, refill, rng)) for each in (pre, post)]


def rigid_motion(pre: Volume, post: Volume, where: Landmarks, size_mm: float, rng: Rng) -> list[Volume]:
    """The whole patient moves."""
    return [pre, shifted(post, size_mm * random_direction(rng))]


def moving_part(pre: Volume, where: Landmarks) -> np.ndarray:
    """The share of the whole displacement that `local_motion` gives each voxel."""
    return np.exp(-((distance_mm(pre, where, 0.4) / 55) ** 4))


def local_motion(pre: Volume, post: Volume, where: Landmarks, size_mm: float, rng: Rng) -> list[Volume]:
    """One breast moves by up to `size_mm`, and the rest of the patient stays."""
    weight = moving_part(pre, where)
    moving = np.nonzero(weight > 0.005)
    steps = size_mm * random_direction(rng) / pre.grid.spacing_mm[::-1]
    voxels = post.voxels.copy()
    voxels[moving] = ndimage.map_coordinates(
        post.voxels, moving + steps[:, None] * weight[moving], order=1, mode="nearest"
    )
    return [pre, post.with_voxels(voxels)]


def _unsuppressed_fat(pre: Volume, where: Landmarks, radius_mm: float, rng: Rng) -> np.ndarray:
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


def failed_fat_suppression(pre: Volume, post: Volume, where: Landmarks, radius_mm: float, rng: Rng) -> list[Volume]:
    """The shim is poor in one region, in both phases."""
    gain = _unsuppressed_fat(pre, where, radius_mm, rng)
    return [each.with_voxels(each.voxels + gain) for each in (pre, post)]


def drifting_fat_suppression(pre: Volume, post: Volume, where: Landmarks, radius_mm: float, rng: Rng) -> list[Volume]:
    """The shim drifts between the phases, so the fat of one region is bright after contrast only."""
    return [pre, post.with_voxels(post.voxels + _unsuppressed_fat(pre, where, radius_mm, rng))]


def dead_coil(pre: Volume, post: Volume, where: Landmarks, radius_mm: float, rng: Rng) -> list[Volume]:
    """The tissue next to one coil element fades into the noise."""
    closeness = np.exp(-((distance_mm(pre, where, rng.uniform(0.3, 0.7)) / radius_mm) ** 2))
    return _attenuated(pre, post, where, 1 - 0.95 * np.minimum(1.5 * closeness, 1), rng)


def weak_side(pre: Volume, post: Volume, where: Landmarks, lost_share: float, rng: Rng) -> list[Volume]:
    """One half of the coil loses this share of its signal."""
    width = pre.voxels.shape[2]
    side = np.zeros(width, np.float32)
    side[where.columns] = 1
    kept = 1 - lost_share * ndimage.gaussian_filter1d(side, 12 / pre.grid.spacing_mm[0])
    return _attenuated(pre, post, where, kept, rng)


def ghosting(pre: Volume, post: Volume, where: Landmarks, share: float, rng: Rng) -> list[Volume]:
    """Periodic motion repeats the post-contrast image along the phase-encoding direction."""
    axis = int(rng.integers(1, 3))
    step = round(post.voxels.shape[axis] / rng.uniform(4, 7))
    return [
        pre,
        post.with_voxels(post.voxels + share * (np.roll(post.voxels, step, axis) + np.roll(post.voxels, -step, axis))),
    ]


def blur(pre: Volume, post: Volume, where: Landmarks, sigma_mm: float, rng: Rng) -> list[Volume]:
    """Irregular motion smears the post-contrast image along one direction. The noise is not smeared."""
    axis = int(rng.integers(1, 3))
    smeared = ndimage.gaussian_filter1d(post.voxels, sigma_mm / post.grid.spacing_mm[2 - axis], axis)
    return [pre, post.with_voxels(np.abs(smeared + noise_level(post) * rng.standard_normal(smeared.shape, np.float32)))]


def wrap_around(pre: Volume, post: Volume, where: Landmarks, share: float, rng: Rng) -> list[Volume]:
    """The chest wall and what lies behind it are folded forwards, over about this share of the breasts' length."""
    fold = max(round(share * (where.base - where.tip)), 1)
    pad = ((0, 0), (0, fold), (0, 0))
    behind = np.arange(pre.voxels.shape[1])[:, None] >= where.base - 10 / pre.grid.spacing_mm[1]
    return [each.with_voxels(each.voxels + np.pad((each.voxels * behind)[:, fold:], pad)) for each in (pre, post)]


def side_wrap(pre: Volume, post: Volume, where: Landmarks, overlap_mm: float, rng: Rng) -> list[Volume]:
    """The field of view is too narrow by `overlap_mm`, so each side of the body is folded over the other."""
    fold = pre.voxels.shape[2] - round(overlap_mm / pre.grid.spacing_mm[0])
    folded = []
    for each in (pre, post):
        voxels = each.voxels.copy()
        voxels[..., fold:] += each.voxels[..., :-fold]
        voxels[..., :-fold] += each.voxels[..., fold:]
        folded.append(each.with_voxels(voxels))
    return folded


def spikes(pre: Volume, post: Volume, where: Landmarks, amplitude: float, rng: Rng) -> list[Volume]:
    """One bad point in k-space lays stripes over the whole image. `amplitude` is a share of the signal of gland."""
    y, x = (np.arange(n) * s for n, s in zip(post.voxels.shape[1:], post.grid.spacing_mm[1::-1], strict=True))
    angle, period = rng.uniform(0, np.pi), rng.uniform(6, 22)
    wave = np.exp(2j * np.pi * (y[:, None] * np.sin(angle) + x * np.cos(angle)) / period).astype(np.complex64)
    return [pre, post.with_voxels(np.abs(post.voxels + np.float32(amplitude * bright_level(pre, where)) * wave))]


def noise(pre: Volume, post: Volume, where: Landmarks, sigma: float, rng: Rng) -> list[Volume]:
    """More noise in both phases. `sigma` is a share of the signal of gland."""
    return [each.with_voxels(_with_noise(each.voxels, sigma * bright_level(pre, where), rng)) for each in (pre, post)]


def metal_void(pre: Volume, post: Volume, where: Landmarks, diameter_mm: float, rng: Rng) -> list[Volume]:
    """No signal near the metal, and the displaced signal piled up in a rim."""
    distance = distance_mm(pre, where, rng.uniform(0.45, 0.7)) / (diameter_mm / 2)
    factor = np.where(distance < 1, 0.03, 1 + rng.uniform(0.5, 2) * np.exp(-(((distance - 1.1) / 0.12) ** 2)))
    return _attenuated(pre, post, where, factor.astype(np.float32), rng)


def low_dose(pre: Volume, post: Volume, where: Landmarks, lost_share: float, rng: Rng) -> list[Volume]:
    """This share of the agent misses the vein."""
    weak = pre.voxels + (1 - lost_share) * (post.voxels - pre.voxels)
    return [
        pre,
        post.with_voxels(np.abs(weak + lost_share * noise_level(pre) * rng.standard_normal(weak.shape, np.float32))),
    ]


def early_injection(pre: Volume, post: Volume, where: Landmarks, share: float, rng: Rng) -> list[Volume]:
    """The first phase already shows this share of the enhancement."""
    early = pre.voxels + share * (post.voxels - pre.voxels)
    return [
        pre.with_voxels(np.abs(early + share * noise_level(pre) * rng.standard_normal(early.shape, np.float32))),
        post,
    ]


def other_scale(pre: Volume, post: Volume, where: Landmarks, ratio: float, rng: Rng) -> list[Volume]:
    """The post-contrast phase is multiplied or divided by `ratio`."""
    return [pre, post.with_voxels(post.voxels * ratio ** float(rng.choice([-1, 1])))]


def blank_slices(pre: Volume, post: Volume, where: Landmarks, count: float, rng: Rng) -> list[Volume]:
    """So many axial slices through the breast are zero in one phase."""
    phases = [pre, post]
    index = int(rng.integers(2))
    voxels = phases[index].voxels.copy()
    voxels[where.centre[0] : where.centre[0] + round(count)] = 0
    phases[index] = phases[index].with_voxels(voxels)
    return phases


def cut_in_front(pre: Volume, post: Volume, where: Landmarks, share: float, rng: Rng) -> list[Volume]:
    """The field of view misses this share of the breast's length."""
    first = round(where.tip + share * (where.base - where.tip))
    return [each.cropped(np.s_[0:, first:, 0:]) for each in (pre, post)]


def cut_above_or_below(pre: Volume, post: Volume, where: Landmarks, share: float, rng: Rng) -> list[Volume]:
    """The slices miss this share of the way from one end of the image to the nipple."""
    centre, count = where.centre[0], len(pre.voxels)
    kept = (
        slice(round(share * centre), count) if rng.random() < 0.5 else slice(0, round(count - share * (count - centre)))
    )
    return [each.cropped((kept, slice(0, None), slice(0, None))) for each in (pre, post)]
