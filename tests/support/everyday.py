"""Everyday faults of a known strength. Each is an `EverydayFault`. Those that the benchmark uses are imported."""

import numpy as np
from scipy import ndimage

from qa_node.imaging.volume import Volume
from qa_node.simulate.faults import (  # noqa: F401
    Rng,
    attenuated,
    bright_level,
    dead_coil,
    distance_mm,
    drifting_fat_suppression,
    ghosting,
    metal_void,
    noise_level,
    places_mm,
    shifted,
    spikes,
    unsuppressed_fat,
    with_noise,
    wrap_around,
)
from qa_node.simulate.landmarks import Landmarks


def random_direction(rng: Rng) -> np.ndarray:
    """A unit vector."""
    direction = rng.standard_normal(3)
    return direction / np.linalg.norm(direction)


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


def failed_fat_suppression(pre: Volume, post: Volume, where: Landmarks, radius_mm: float, rng: Rng) -> list[Volume]:
    """The shim is poor in one region, in both phases."""
    gain = unsuppressed_fat(pre, where, radius_mm, rng)
    return [each.with_voxels(each.voxels + gain) for each in (pre, post)]


def weak_side(pre: Volume, post: Volume, where: Landmarks, lost_share: float, rng: Rng) -> list[Volume]:
    """One half of the coil loses this share of its signal."""
    width = pre.voxels.shape[2]
    side = np.zeros(width, np.float32)
    side[where.columns] = 1
    kept = 1 - lost_share * ndimage.gaussian_filter1d(side, 12 / pre.grid.spacing_mm[0])
    return attenuated(pre, post, where, kept, rng)


def blur(pre: Volume, post: Volume, where: Landmarks, sigma_mm: float, rng: Rng) -> list[Volume]:
    """Irregular motion smears the post-contrast image along one direction. The noise is not smeared."""
    axis = int(rng.integers(1, 3))
    smeared = ndimage.gaussian_filter1d(post.voxels, sigma_mm / post.grid.spacing_mm[2 - axis], axis)
    return [pre, post.with_voxels(np.abs(smeared + noise_level(post) * rng.standard_normal(smeared.shape, np.float32)))]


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


def noise(pre: Volume, post: Volume, where: Landmarks, sigma: float, rng: Rng) -> list[Volume]:
    """More noise in both phases. `sigma` is a share of the signal of gland."""
    return [each.with_voxels(with_noise(each.voxels, sigma * bright_level(pre, where), rng)) for each in (pre, post)]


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
