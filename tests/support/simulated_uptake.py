"""Make pairs of phases from the samples that have only one phase. The anatomy is real, and the uptake is simulated."""

import numpy as np
from scipy import ndimage

from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.imaging.volume_files import read_volume
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.tissues import Tissue
from tests.support.real_cases import split


def single_phases(samples):
    """The T1-weighted scans that were looked at during development, and those that were set aside."""
    bilateral = [path for path in (samples / "single-phase").glob("*.nii") if "t2" not in path.name]
    parts = split(bilateral), split((samples / "one-breast").glob("*.nii"))
    return [first + second for first, second in zip(*parts, strict=True)]


def with_uptake(path, rng):
    """Returns a scan whose one phase is the real image, and whose other has more or less of the agent."""
    stored = read_volume(path)
    volume = stored.reoriented()
    image = volume.voxels.astype(np.float32)
    prepared = PreparedScan(scan_of_subtraction(volume))
    labels = prepared.tissues.labels[np.ix_(*map(prepared.native_indices, range(3)))]
    volume = prepared.without_padding(volume.with_voxels(image))
    factor = 1 + _uptake(volume, labels, rng)
    phases = (volume.voxels / factor, volume.voxels) if "post" in path.name else (volume.voxels, volume.voxels * factor)
    sigma = 0.5 * np.median(np.abs(np.diff(volume.voxels, axis=1))[labels[:, 1:] == Tissue.FAT])
    noisy = (np.abs(each + sigma * rng.standard_normal(each.shape, np.float32)) for each in phases)
    return scan_of_pair(*(volume.with_voxels(each).reoriented(stored.grid.direction) for each in noisy))


def _uptake(volume, labels, rng):
    """The share by which each voxel gains. In the breast, only bright strands and gland take up the agent."""
    width = np.maximum(np.round(7 / volume.grid.spacing_mm[::-1]), 1).astype(int)
    image = ndimage.uniform_filter(volume.voxels, np.maximum(width // 3, 1))
    in_breast = np.isin(labels, [Tissue.FAT, Tissue.GLAND])
    deep = ndimage.minimum_filter(in_breast, width)
    dark, bright = np.percentile(image[deep if deep.any() else in_breast], [50, 99])
    water = np.clip((image - dark) / (bright - dark), 0, 1) * deep
    by_tissue = np.zeros(len(Tissue), np.float32)
    by_tissue[[Tissue.FAT, Tissue.GLAND, Tissue.SURROUNDING_FAT]] = rng.uniform(0.01, 0.06)
    by_tissue[[Tissue.CHEST_WALL, Tissue.OTHER, Tissue.BLOOD_POOL]] = rng.uniform((0.1, 0.2, 2), (0.25, 0.5, 3.2))
    return ndimage.uniform_filter(by_tissue[labels], width) + rng.uniform(0.2, 0.6) * water + water**4
