"""From a measured scan to what the learned detectors take. Nothing here needs PyTorch."""

import numpy as np

from qa_node.dce.breasts import Breast, cut_breasts
from qa_node.detectors.base import DetectorInput, Need
from qa_node.quality.assess import ScanQuality


def inputs_of_scan(quality: ScanQuality, needs: Need) -> list[DetectorInput]:
    """Returns one input for each breast of the scan, with the parts that `needs` names."""
    scan = quality.prepared.scan
    crops = [crop_of(breast) for breast in cut_breasts(scan)] if Need.CROP in needs else [None] * len(scan.sides)
    return [DetectorInput(crop) for crop in crops]


def crop_of(breast: Breast) -> np.ndarray:
    """Returns the crop as detectors take it. A right breast is mirrored, so a position means the same on both sides."""
    return np.ascontiguousarray(breast.crop.voxels[..., ::-1] if breast.side == "right" else breast.crop.voxels)
