"""Small arrays that stand for a scan when it is compared with other scans."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qa_node.checks.view import View
from qa_node.dce.scan import sample
from qa_node.imaging.volume import Grid, Volume
from qa_node.runtime.threads import map_in_two_threads

TEXTURE_MM = 6.0  # the voxel size of a texture
_TEXTURE_SIZE = (64, 56, 24)  # columns, rows, slices
_MIN_TEXTURE_VOXELS = 1000  # fewer could agree by chance
_EMBEDDING_LENGTH = 256
_PERCENTILES = [1, 10, 25, 50, 75, 90, 97]


class Descriptors(NamedTuple):
    """`textures` and `embeddings` tell patients apart, to find duplicates. `site_features` tells scanners apart.

    `textures` is int8, indexed (image, slice, row, column). The images are the subtraction and, if there is one, the
    post-contrast phase. `embeddings` has a unit vector for each texture. `site_features` is one vector.
    """

    textures: np.ndarray
    embeddings: np.ndarray
    site_features: np.ndarray


def compute_descriptors(view: View) -> Descriptors:
    """Returns the descriptors of a scan. A blank image gives no texture."""
    # If a copy's phases were rescaled one by one, its subtraction differs, but its post-contrast texture does not.
    images = [view.subtraction, view.pair[1]] if view.pair else [view.subtraction]
    found = map_in_two_threads(_texture, [Volume(image, view.grid.affine) for image in images])
    textures = np.array([each for each in found if each.any()], np.int8).reshape(-1, *_TEXTURE_SIZE[::-1])
    embeddings = np.array([_embedding(texture) for texture in textures]).reshape(-1, _EMBEDDING_LENGTH)
    return Descriptors(textures, embeddings, _site_features(view))


def _texture(image: Volume) -> np.ndarray:
    """Returns the image's detail of about a centimetre, with its local contrast normalised. Empty if it has none.

    The result does not depend on offset, gain, origin or voxel size. Vessels, glands and noise count as much as the
    outline of the body, which two patients may share.
    """
    sigma = 0.55 * TEXTURE_MM / image.grid.spacing_mm[::-1]
    smooth = image.with_voxels(ndimage.gaussian_filter(image.voxels, sigma, mode="nearest", truncate=2.5))
    low, high = np.percentile(sample(smooth.voxels), [40, 97])
    if high <= low:
        return np.zeros(0)
    tissue = np.clip(smooth.voxels, low, high) - low
    voxels = smooth.resampled(_grid_centred_on(tissue, image.grid), outside=np.nan).voxels
    inside = ndimage.minimum_filter(~np.isnan(voxels), 3)
    voxels = np.nan_to_num(voxels) / np.float32(high - low)
    detail = inside * (voxels - ndimage.uniform_filter(voxels, 3))
    if np.count_nonzero(detail) < _MIN_TEXTURE_VOXELS:
        return np.zeros(0)
    local_power = np.maximum(ndimage.uniform_filter(detail**2, 3), 0)
    local_contrast = np.sqrt(local_power + 0.02 * local_power[inside].mean())
    return np.clip(np.round(32 * detail / local_contrast), -127, 127)


def _grid_centred_on(weights: np.ndarray, grid: Grid) -> Grid:
    """Returns the grid of a texture, around the centre of mass of `weights`, which lie on `grid`."""
    column_row_and_slice_sums = [weights.sum(axes) for axes in ((0, 1), (0, 2), (1, 2))]
    centre = [np.average(np.arange(len(sums)), weights=sums) for sums in column_row_and_slice_sums]
    affine = np.diag([TEXTURE_MM, TEXTURE_MM, TEXTURE_MM, 1.0])
    affine[:3, 3] = grid.to_patient(np.array(centre)) - (np.array(_TEXTURE_SIZE) - 1) / 2 * TEXTURE_MM
    return Grid(_TEXTURE_SIZE, affine)


@cache
def _random_projection() -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each voxel of a texture, a sign and the dimension that it is added to (a count sketch).

    Embeddings are stored, so this uses the one generator whose numbers NumPy promises never to change.
    """
    rng, count = np.random.RandomState(0), int(np.prod(_TEXTURE_SIZE))
    return rng.randint(2, size=count) * 2.0 - 1, rng.randint(_EMBEDDING_LENGTH, size=count)


def _embedding(texture: np.ndarray) -> np.ndarray:
    signs, dimensions = _random_projection()
    blurred = ndimage.uniform_filter(texture.astype(np.float32), 2)
    vector = np.bincount(dimensions, signs * blurred.ravel(), _EMBEDDING_LENGTH)
    return (vector / (np.linalg.norm(vector) or 1)).astype(np.float32)


def _site_features(view: View) -> np.ndarray:
    """Returns features that depend on the scanner and the protocol more than on the patient."""
    # The distribution of the subtraction's values.
    scale = float(np.percentile(np.abs(sample(view.subtraction)), 99)) or 1.0
    features = [*np.arcsinh(10 * np.percentile(sample(view.subtraction), _PERCENTILES) / scale)]

    # Noise and sharpness: the steps between neighbouring voxels, at full and at reduced resolution.
    native = view.native.voxels
    few_slices = native[:: max(len(native) // 4, 1)]
    for image, axes in ((few_slices, (1, 2)), (view.subtraction[:, ::2], (0, 2))):
        for axis in axes:
            steps = np.abs(sample(np.diff(image, axis=axis, prepend=0)))
            features += [*np.log(np.percentile(steps, [50, 95]) / scale + 1e-3)]

    # The distribution of the signal, and how the coil lets it fade from the front to the back.
    bright = float(np.percentile(sample(view.activity), 99)) or 1.0
    by_row = view.activity.mean(axis=(0, 2))
    at_six_depths = np.interp(np.linspace(0, len(by_row) - 1, 6), range(len(by_row)), by_row)
    for signal in (np.percentile(sample(view.activity), _PERCENTILES), at_six_depths):
        features += [*np.log(signal / bright + 1e-2)]
    return np.nan_to_num(np.array(features, np.float32))
