"""What stands for a scan when it is compared with others."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qa_node.checks.view import View
from qa_node.dce.scan import sample
from qa_node.imaging.volume import Grid, Volume
from qa_node.runtime.threads import map_in_two_threads

PRINT_MM = 6.0
_PRINT_SIZE = (64, 56, 24)
_MIN_VOXELS = 1000  # fewer could agree by chance
_EMBEDDING = 256
_QUANTILES = [1, 10, 25, 50, 75, 90, 97]


class Descriptors(NamedTuple):
    """`prints` are the texture of the subtraction and, if there is one, of the post-contrast phase.

    `embeddings` has a unit vector for each print. `looks` tells scanners apart rather than patients.
    """

    prints: np.ndarray
    embeddings: np.ndarray
    looks: np.ndarray


def compute_descriptors(view: View) -> Descriptors:
    """Phases that were rescaled one by one change the subtraction, and leave the post-contrast texture as it was."""
    images = [view.subtraction, *([view.pair[1]] if view.pair else [])]
    found = [
        each for each in map_in_two_threads(_print, [Volume(image, view.grid.affine) for image in images]) if each.any()
    ]
    prints = np.array(found, np.int8).reshape(-1, *_PRINT_SIZE[::-1])
    return Descriptors(prints, np.array([_embedding(each) for each in prints]).reshape(-1, _EMBEDDING), _looks(view))


def _print(image: Volume) -> np.ndarray:
    """Detail of about a centimetre at even contrast, on a grid that is centred on the tissue.

    Offset, gain, origin and voxel size drop out. Vessels, glands and noise count as much as the body's outline, which
    two patients may share.
    """
    sigma = 0.55 * PRINT_MM / image.grid.spacing_mm[::-1]
    smooth = image.with_voxels(ndimage.gaussian_filter(image.voxels, sigma, mode="nearest", truncate=2.5))
    low, high = np.percentile(sample(smooth.voxels), [40, 97])
    if high <= low:
        return np.zeros(0)
    weight = np.clip(smooth.voxels, low, high) - low
    middle = [np.average(np.arange(len(each)), weights=each) for each in map(weight.sum, [(0, 1), (0, 2), (1, 2)])]
    affine = np.diag([PRINT_MM] * 3 + [1.0])
    affine[:3, 3] = image.grid.to_patient(np.array(middle)) - (np.array(_PRINT_SIZE) - 1) / 2 * PRINT_MM
    voxels = smooth.resampled(Grid(_PRINT_SIZE, affine), outside=np.nan).voxels
    inside = ndimage.minimum_filter(~np.isnan(voxels), 3)
    voxels = np.nan_to_num(voxels) / np.float32(high - low)
    detail = inside * (voxels - ndimage.uniform_filter(voxels, 3))
    power = np.maximum(ndimage.uniform_filter(detail**2, 3), 0)
    if np.count_nonzero(detail) < _MIN_VOXELS:
        return np.zeros(0)
    return np.clip(np.round(32 * detail / np.sqrt(power + 0.02 * power[inside].mean())), -127, 127)


@cache
def _projection() -> tuple[np.ndarray, np.ndarray]:
    """For each voxel, a sign and the dimension that it is added to. NumPy never changes this generator's stream."""
    rng, count = np.random.RandomState(0), int(np.prod(_PRINT_SIZE))
    return rng.randint(2, size=count) * 2.0 - 1, rng.randint(_EMBEDDING, size=count)


def _embedding(texture: np.ndarray) -> np.ndarray:
    signs, places = _projection()
    blurred = ndimage.uniform_filter(texture.astype(np.float32), 2)
    vector = np.bincount(places, signs * blurred.ravel(), _EMBEDDING)
    return (vector / (np.linalg.norm(vector) or 1)).astype(np.float32)


def _looks(view: View) -> np.ndarray:
    """The spread of the values, sharpness and noise, and how the signal fades from the front to the back."""
    native = view.native.voxels
    slices = native[:: max(len(native) // 4, 1)]
    top = float(np.percentile(np.abs(sample(view.subtraction)), 99)) or 1.0
    features = [*np.arcsinh(10 * np.percentile(sample(view.subtraction), _QUANTILES) / top)]
    for image, axes in ((slices, (1, 2)), (view.subtraction[:, ::2], (0, 2))):
        for axis in axes:
            steps = np.abs(sample(np.diff(image, axis=axis, prepend=0)))
            features += [*np.log(np.percentile(steps, [50, 95]) / top + 1e-3)]
    bright = float(np.percentile(sample(view.activity), 99)) or 1.0
    features += [*np.log(np.percentile(sample(view.activity), _QUANTILES) / bright + 1e-2)]
    profile = view.activity.mean(axis=(0, 2))
    features += [*np.log(np.interp(np.linspace(0, len(profile) - 1, 6), range(len(profile)), profile) / bright + 1e-2)]
    return np.nan_to_num(np.array(features, np.float32))
