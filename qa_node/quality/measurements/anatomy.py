"""Volumes and positions from the tissue map."""

import numpy as np

from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import MIN_VOXELS, BreastRegion, NotMeasurable
from qa_node.quality.tissues import BREAST_TISSUES, VOXEL_ML, VOXEL_MM, Tissue

_BESIDE_STERNUM_MM, _BEHIND_WALL_MM = 90, (30, 90)  # where liver or lung lies
# Each of these is one unit of evidence that the head is up. Patients have 3 units or more.
_LIVER_RATIO, _WALL_SLOPE_DEGREES = 1.2, 4.0


def breast_volume_ml(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns the volume of fat, skin, gland and implant."""
    return float(breast.mask.sum() * VOXEL_ML)


def flat_chest_percent(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns flat chest over flat chest and breast, on this side of the sternum."""
    tissues = scan.tissues
    flat = (tissues.mask(Tissue.FLAT_CHEST) & breast.columns).sum()
    present = (tissues.mask(*BREAST_TISSUES) & breast.columns).sum()
    if flat + present < 4 * MIN_VOXELS:
        raise NotMeasurable("neither a breast nor a flat chest is in view")
    return float(100 * flat / (flat + present))


def heart_offset_mm(scan: PreparedScan) -> float:
    """Returns how far the blood pool lies to the left of the point midway between the breasts.

    Its voxels are weighted by their enhancement, so that liver that was taken for blood counts little.
    """
    blood = scan.tissues.mask(Tissue.BLOOD_POOL)
    by_level = blood.sum(axis=(1, 2))
    if (
        len(scan.breasts) == 1
        or blood.sum() * VOXEL_ML < scan.parameters["whole_heart_ml"]
        or by_level[0] > 0.5 * by_level.max()
    ):
        raise NotMeasurable("the image does not show the whole heart")
    gains = scan.subtraction[blood]
    if np.median(gains) < 0.3 * scan.tissue_signal:
        raise NotMeasurable("the heart does not stand out")
    middle = np.mean([breast.box[2].start + np.nonzero(breast.inner)[2].mean() for breast in scan.breasts])
    return float(np.average(np.nonzero(blood)[2], weights=gains.clip(min=0) ** 2) - middle) * VOXEL_MM


def head_is_up(scan: PreparedScan) -> float:
    """Returns the evidence that the last slices are the upper ones. It is negative if they are the lower ones.

    Behind the chest wall, the liver is brighter than the lungs above it. And the chest wall recedes towards the neck.
    """
    near_sternum = np.abs(np.arange(scan.first.image.shape[2]) - scan.midline) * VOXEL_MM < _BESIDE_STERNUM_MM
    labels, image = scan.tissues.labels[..., near_sternum], scan.first.image[..., near_sternum]
    wall = labels == Tissue.CHEST_WALL
    levels = np.flatnonzero(wall.any(axis=(1, 2)))
    if len(levels) < 8:
        return 0.0
    front = np.where(wall.any(axis=1), wall.argmax(axis=1), np.nan)
    slope_degrees = np.degrees(np.arctan(np.polyfit(levels, np.nanmedian(front[levels], axis=1), 1)[0]))
    depth_mm = (np.arange(labels.shape[1])[:, None] - front[:, None]) * VOXEL_MM
    inside = (depth_mm > _BEHIND_WALL_MM[0]) & (depth_mm < _BEHIND_WALL_MM[1]) & (labels == Tissue.OTHER)
    ends = np.s_[: len(labels) // 4], np.s_[-(len(labels) // 4) :]
    if not all(inside[end].any() for end in ends):
        return 0.0
    # In a subtraction, the lungs may be 0 or less.
    lower, upper = (max(np.median(image[end][inside[end]]), 0.02 * scan.tissue_signal) for end in ends)
    return float(np.log(lower / upper) / np.log(_LIVER_RATIO) + slope_degrees / _WALL_SLOPE_DEGREES)
