"""Faults that can be put into any pair of phases, real or phantom."""

import numpy as np
from scipy import ndimage

from qa_node.imaging.volume import Volume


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
