"""Volumes and positions from the tissue map."""

import numpy as np

from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import BreastRegion, NotMeasurable
from qa_node.quality.tissues import BREAST_TISSUES, VOXEL_ML, VOXEL_MM, Tissue


def breast_volume_ml(breast: BreastRegion) -> float:
    """Returns the volume of fat, skin, gland and implant."""
    return float(breast.mask.sum() * VOXEL_ML)


def flat_chest_percent(breast: BreastRegion) -> float:
    """Returns flat chest over flat chest and breast, on this side of the sternum."""
    tissues = breast.scan.tissues
    flat = (tissues.mask(Tissue.FLAT_CHEST) & breast.columns).sum()
    present = (tissues.mask(*BREAST_TISSUES) & breast.columns).sum()
    # Where the map shows neither, nothing has the look of a breast.
    return float(100 * (flat + 1) / (flat + present + 1))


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
