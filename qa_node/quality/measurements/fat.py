"""Is fat suppressed evenly, and equally in all phases?"""

import numpy as np
from scipy import ndimage

from qa_node.quality.prepared import VOXEL_ML, BreastInPhase, BreastRegion, NotMeasurable
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import Tissue

_AS_BRIGHT_AS_SKIN = 0.7  # of the brightest signal nearby; suppressed fat has a third to a half of it
_OVER_DARK_FAT = 1.8  # fat that has failed to be suppressed is at least this many times as bright as suppressed fat
_MAX_FAT_GAIN = 0.1  # what enhances by more than this share is gland
_CHANGED_SHARE = 0.5  # of the tissue signal
_LESION_ML = 65  # a ball of 5 cm
_BELOW_GLAND = 0.75  # of the tissue signal


def unsuppressed_fat(breast: BreastRegion) -> tuple[np.ndarray, np.ndarray]:
    """Returns, within the breast's box, the layer 6 to 9 mm under the skin, and where it holds unsuppressed fat.

    That layer is fat in nearly every breast. It is compared with the skin over it, so that coil shading drops out.
    """
    scan = breast.scan
    if not scan.post:
        raise NotMeasurable("the study has a subtraction and no phases")
    image, air = scan.first.image[breast.box], (scan.tissues.labels[breast.box] == Tissue.AIR).astype(np.float32)
    layer = breast.inner & (box_mean(air, 7) > 0) & (box_mean(air, 5) == 0)
    if layer.sum() < 100:
        raise NotMeasurable("too little of a breast is in view")
    like_skin = image > _AS_BRIGHT_AS_SKIN * ndimage.maximum_filter(image, 7)
    # Unsuppressed fat is brighter than muscle, and suppressed fat is darker.
    some_is_suppressed = scan.dark_fat_signal < scan.muscle_signal or like_skin[layer].mean() < 0.5
    none_is_suppressed = not some_is_suppressed and like_skin[layer].mean() > 0.75 and scan.muscle_signal > 0
    stated = scan.scan.fat_suppressed
    if stated is False or not (some_is_suppressed or (stated and none_is_suppressed)):
        raise NotMeasurable("the protocol does not suppress fat")
    bright = like_skin & breast.tissue(Tissue.FAT)[breast.box]
    bright &= box_mean(scan.subtraction[breast.box], 3) < _MAX_FAT_GAIN * image
    if some_is_suppressed:
        bright &= image > _OVER_DARK_FAT * scan.dark_fat_signal
    return layer, bright


def unsuppressed_fat_percent(breast: BreastRegion) -> float:
    """Returns the share of the fat under the skin that is not suppressed, in the pre-contrast phase."""
    layer, bright = unsuppressed_fat(breast)
    return float(100 * bright[layer].mean())


def fat_change_percent(seen: BreastInPhase) -> float:
    """Returns the share of the breast in which fat is suppressed in only one of this and the pre-contrast phase.

    That is where the signal falls by half of the tissue signal, which the agent never causes; or where it rises by as
    much from the level of suppressed fat. A lesion can rise so too, so the volume of a large one is not counted.
    """
    scan, inner = seen.scan, seen.breast.inner
    pre, post = seen.aligned(inner, 4000)
    change = (post - pre) / scan.tissue_signal
    share = np.mean(change < -_CHANGED_SHARE)
    if scan.dark_fat_signal < max(scan.muscle_signal, _CHANGED_SHARE * scan.tissue_signal):
        was_fat = pre < min(_OVER_DARK_FAT * scan.dark_fat_signal, _BELOW_GLAND * scan.tissue_signal)
        share += max(np.mean(was_fat & (change > _CHANGED_SHARE)) - _LESION_ML / (inner.sum() * VOXEL_ML), 0)
    return float(100 * share)
