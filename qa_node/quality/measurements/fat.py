"""Is fat suppressed evenly, and equally in all phases?"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qa_node.quality.breast_in_phase import BreastInPhase
from qa_node.quality.measurements.enhancement import above_noise
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import MIN_VOXELS, BreastRegion, NotMeasurable
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import VOXEL_ML, Tissue

_GAINING_VOXELS = round(2 / VOXEL_ML)


class UnsuppressedFat(NamedTuple):
    """Masks of a breast's box.

    Attributes:
        layer: What lies 6 to 9 mm under the skin. That is fat in nearly every breast.
        like_skin: Fat that is about as bright as the skin near it, so that coil shading drops out.
        over_gland: What is brighter than any gland, at any depth.
    """

    layer: np.ndarray
    like_skin: np.ndarray
    over_gland: np.ndarray


def unsuppressed_fat(scan: PreparedScan, breast: BreastRegion) -> UnsuppressedFat:
    """Returns where the fat of the pre-contrast phase is not suppressed."""
    if not scan.post:
        raise NotMeasurable("the study has a subtraction and no phases")
    image, air = scan.first.image[breast.box], scan.tissues.labels[breast.box] == Tissue.AIR
    layer = breast.inner & (box_mean(air, 7) > 0) & (box_mean(air, 5) == 0)
    if layer.sum() < 100:
        raise NotMeasurable("too little of a breast is in view")
    like_skin = image > scan.parameters["bright_fat_share"] * ndimage.maximum_filter(image, 7)
    # Unsuppressed fat is brighter than muscle, and suppressed fat is darker.
    some_is_suppressed = scan.dark_fat_signal < scan.muscle_signal or like_skin[layer].mean() < 0.5
    none_is_suppressed = not some_is_suppressed and like_skin[layer].mean() > 0.75 and scan.muscle_signal > 0
    stated = scan.scan.fat_suppressed
    if stated is False or not (some_is_suppressed or (stated and none_is_suppressed)):
        raise NotMeasurable("the protocol does not suppress fat")
    may_be_fat = box_mean(scan.subtraction[breast.box], 3) < scan.parameters["fat_gain_share"] * image
    bright = like_skin & breast.tissue(Tissue.FAT)[breast.box]
    if not some_is_suppressed:
        return UnsuppressedFat(layer, bright & may_be_fat, np.zeros_like(bright))
    is_dark = image <= scan.parameters["bright_to_dark_fat_ratio"] * scan.dark_fat_signal
    may_be_fat &= ~is_dark & (box_mean(is_dark & breast.inner, 5) < scan.parameters["dark_neighbours_share"])
    # The tissue map takes some unsuppressed fat for gland. But no gland is that much brighter than the rest.
    gland = _gland_signal(scan)
    bright |= layer & (image > scan.parameters["fat_to_gland_ratio_under_skin"] * gland)
    over_gland = breast.inner & (image > scan.parameters["fat_to_gland_ratio"] * gland)
    return UnsuppressedFat(layer, bright & may_be_fat, over_gland & may_be_fat)


def _gland_signal(scan: PreparedScan) -> float:
    """The level of the brightest water: of skin, of muscle, or of the gland that touches suppressed fat."""
    levels = [scan.muscle_signal]
    for breast in scan.breasts:
        with suppress(NotMeasurable):
            image = scan.first.image[breast.box]
            levels.append(np.median(image[breast.skin]))
            is_dark = breast.inner & (image < scan.parameters["suppressed_to_dark_fat_ratio"] * scan.dark_fat_signal)
            beside = image[breast.mask[breast.box] & (box_mean(is_dark, 3) > 0.1)]
            if beside.size >= 1000:
                levels.append(np.percentile(beside, 98))
    return float(max(levels))


def unsuppressed_fat_percent(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns the share of the fat under the skin that is not suppressed, in the pre-contrast phase.

    If a larger share of the whole breast is brighter than any gland, that is returned.
    """
    found = unsuppressed_fat(scan, breast)
    return float(100 * max(found.like_skin[found.layer].mean(), found.over_gland[breast.inner].mean()))


def fat_change_percent(seen: BreastInPhase) -> float:
    """Returns the share of the breast in which fat is suppressed in only one of this and the pre-contrast phase.

    That is where the signal falls by half of the tissue signal, which the agent never causes; or where it rises by as
    much from the level of suppressed fat. A lesion can rise so too, so the volume of a large one is not counted.
    Blur and ghosts move signal from one place to another, so gain and loss are set against each other.
    """
    scan, inner = seen.scan, seen.breast.inner
    pre, post = seen.aligned(inner, 4000)
    change = (post - pre) / scan.tissue_signal
    changed = scan.parameters["changed_fat_share"]
    lost, gained = np.mean(change < -changed), 0.0
    if scan.dark_fat_signal < max(scan.muscle_signal, changed * scan.tissue_signal):
        lesion = scan.parameters["lesion_ml"] / (inner.sum() * VOXEL_ML)
        gained = max(np.mean(_was_fat(scan, pre, change) & (change > changed)) - lesion, 0)
    return float(100 * abs(gained - lost))


def _was_fat(scan: PreparedScan, pre: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Which voxels were as dark as suppressed fat, or gain more than their share of gland can explain."""
    is_dark = pre < scan.parameters["bright_to_dark_fat_ratio"] * scan.dark_fat_signal
    gland_share = (pre - scan.fat_signal) / max(scan.tissue_signal - scan.fat_signal, 1e-20)
    gains_too_much = change > scan.parameters["gland_gain_ratio"] * gland_share
    return (is_dark | gains_too_much) & (pre < scan.parameters["fat_below_gland_share"] * scan.tissue_signal)


def water_to_fat_ratio(scan: PreparedScan) -> float:
    """Returns the brightest sign of water after contrast over the fat under the skin, both above the noise floor.

    The signs are the signal of the chest wall, and the gain of the 2 mL of the heart or the breasts that gain most.
    Even without fat suppression, one of them has a third of the signal of fat. An image of fat alone shows neither.
    """
    if not scan.post:
        raise NotMeasurable("the study has a subtraction and no phases")
    air, is_air = scan.air_level(scan.post), scan.tissues.labels == Tissue.AIR
    under_skin = scan.front & (box_mean(is_air, 7) > 0) & (box_mean(is_air, 3) == 0)
    wall = scan.post.image[scan.tissues.mask(Tissue.CHEST_WALL)]
    if min(under_skin.sum(), np.count_nonzero(wall)) < 4 * MIN_VOXELS:
        raise NotMeasurable("too little fat or chest wall is in view")
    gains = box_mean(scan.subtraction, 3)[scan.front | scan.tissues.mask(Tissue.BLOOD_POOL)]
    signs = above_noise(np.percentile(wall, 60), air), np.partition(gains, -_GAINING_VOXELS)[-_GAINING_VOXELS]
    return float(max(signs) / max(above_noise(np.median(scan.post.image[under_skin]), air), 0.01 * scan.tissue_signal))
