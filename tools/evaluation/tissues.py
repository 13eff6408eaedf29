"""What the simulated faults and preparations need to know about a real scan's anatomy."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from qa_node.dce.scan import scan_of_subtraction
from qa_node.imaging.volume import Volume
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.tissues import BREAST_TISSUES, Tissue


def smoothed(voxels: np.ndarray, volume: Volume, width_mm: float) -> np.ndarray:
    widths = np.maximum(np.round(width_mm / volume.grid.spacing_mm[::-1]), 1).astype(int)
    return ndimage.uniform_filter(voxels.astype(np.float32), widths)


@lru_cache(maxsize=1)
def tissue_labels(pre: Volume) -> np.ndarray:
    """The tissue map on the voxels of `pre`."""
    prepared = PreparedScan(scan_of_subtraction(pre))
    labels = prepared.tissues.labels[np.ix_(*map(prepared.native_indices, range(3)))]
    box = prepared.without_padding(pre).grid
    start = np.round(pre.grid.to_index(box.to_patient(np.zeros(3)))).astype(int)[::-1]
    return np.pad(labels, list(zip(start, np.array(pre.voxels.shape) - start - labels.shape, strict=True)))


def breast_mask(pre: Volume) -> np.ndarray:
    return np.isin(tissue_labels(pre), [*BREAST_TISSUES, Tissue.SURROUNDING_FAT])


@lru_cache(maxsize=1)
def fat_share(pre: Volume) -> np.ndarray:
    """The share of fat in each voxel of a fat-suppressed phase: what is dark under the skin."""
    image, inside = smoothed(pre.voxels, pre, 2), smoothed(breast_mask(pre), pre, 5)
    dark, bright = np.percentile(image[inside > 0.99], [25, 97])
    return np.clip(2 * inside - 1, 0, 1) * np.clip((bright - image) / (bright - dark), 0, 1).astype(np.float32)
