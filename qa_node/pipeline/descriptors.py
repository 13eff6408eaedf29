"""Small arrays that stand for a scan when it is compared with other scans."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from qa_node.dce.scan import Scan, field_of_view, sample
from qa_node.imaging.volume import Grid, Volume
from qa_node.runtime.threads import map_in_two_threads

_WORKING_MM = 2.5
TEXTURE_MM = 6.0  # the voxel size of a texture
_TEXTURE_SIZE = (64, 56, 24)  # columns, rows, slices
_MIN_TEXTURE_VOXELS = 1000  # fewer could agree by chance
# An embedding holds the waves between these lengths. Shorter ones do not survive resampling, and longer ones are
# alike in all patients.
_WAVELENGTHS_MM = (20.0, 120.0)
EMBEDDING_NORM = 800  # the length of an embedding as a vector; its values then fit in int8
_PERCENTILES = [1, 10, 25, 50, 75, 90, 97]


class Descriptors(NamedTuple):
    """`textures` and `embeddings` tell patients apart, to find duplicates. `site_features` tells scanners apart.

    `textures` is int8, indexed (image, slice, row, column). The images are the subtraction and, if there is one, the
    post-contrast phase. `embeddings` has a row for each texture. `site_features` is one vector.
    """

    textures: np.ndarray
    embeddings: np.ndarray
    site_features: np.ndarray


class _Images(NamedTuple):
    """A scan without its padding. All but `native` have voxels of about _WORKING_MM. Arrays are in LPS order."""

    native: np.ndarray  # the subtraction
    subtraction: Volume
    post: Volume | None
    signal: np.ndarray  # high in tissue and low in air

    @classmethod
    def of(cls, scan: Scan) -> "_Images":
        box = field_of_view((scan.pre or scan.subtraction).voxels)
        if any(side.stop <= side.start for side in box):  # a blank scan is all padding
            box = (slice(0, None),) * 3
        native = scan.subtraction.cropped(box)
        # Without a pre-contrast phase, noise shows the tissue: a subtraction has more of it there than in air.
        source = scan.pre.cropped(box) if scan.pre else native.with_voxels(np.abs(native.voxels))
        subtraction, signal = map_in_two_threads(lambda volume: volume.coarsened(_WORKING_MM), [native, source])
        if scan.pre is None:
            return cls(native.voxels, subtraction, None, signal.voxels)
        pre = signal.voxels - source.voxels[::4].min()  # without any offset that it was stored with
        return cls(native.voxels, subtraction, subtraction.with_voxels(pre + subtraction.voxels), np.abs(pre))


def compute_descriptors(scan: Scan) -> Descriptors:
    """Returns the descriptors of a scan. A blank image gives no texture."""
    images = _Images.of(scan)
    # If a copy's phases were rescaled one by one, its subtraction differs, but its post-contrast texture does not.
    found = map_in_two_threads(_texture, [images.subtraction, images.post] if images.post else [images.subtraction])
    textures = np.array([each for each in found if each.any()], np.int8).reshape(-1, *_TEXTURE_SIZE[::-1])
    return Descriptors(textures, embeddings_of(textures), _site_features(images))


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


def embeddings_of(textures: np.ndarray) -> np.ndarray:
    """Returns an int8 vector for each texture. Those of one scan's copies are similar, and others nearly orthogonal.

    The vector is the fine pattern of the texture's amplitude spectrum, which a shift does not change. The power of
    each wave is added to that of its mirror images, so a flip of any axis does not change it either.
    """
    _, rows, slices = _TEXTURE_SIZE
    power = np.abs(fft.rfftn(textures.astype(np.float32), axes=(1, 2, 3))) ** 2
    for axis, size in ((1, slices), (2, rows)):
        frequencies = np.arange(size // 2 + 1)
        power = power.take(frequencies, axis) + power.take(-frequencies, axis)
    amplitude = np.sqrt(power)
    neighbours = ndimage.uniform_filter(amplitude, 3, mode="mirror", axes=(1, 2, 3))
    pattern = (amplitude / (neighbours + 1e-6) - 1)[:, _embedded_waves()]
    pattern *= EMBEDDING_NORM / (np.linalg.norm(pattern, axis=1, keepdims=True) + 1e-6)
    return np.clip(np.round(pattern), -127, 127).astype(np.int8)


@cache
def _embedded_waves() -> np.ndarray:
    """Returns a mask of the spectrum, without the waves that are constant along an axis: all scans share those."""
    per_mm = np.array(np.meshgrid(*(fft.rfftfreq(size, TEXTURE_MM) for size in _TEXTURE_SIZE[::-1]), indexing="ij"))
    shortest, longest = _WAVELENGTHS_MM
    frequency = np.linalg.norm(per_mm, axis=0)
    return (frequency > 1 / longest) & (frequency < 1 / shortest) & per_mm.all(axis=0)


def _site_features(images: _Images) -> np.ndarray:
    """Returns features that depend on the scanner and the protocol more than on the patient."""
    native, subtraction = images.native, images.subtraction.voxels

    # The distribution of the subtraction's values.
    scale = float(np.percentile(np.abs(sample(subtraction)), 99)) or 1.0
    features = [*np.arcsinh(10 * np.percentile(sample(subtraction), _PERCENTILES) / scale)]

    # Noise and sharpness: the steps between neighbouring voxels, at full and at reduced resolution.
    few_slices = native[:: max(len(native) // 4, 1)]
    for image, axes in ((few_slices, (1, 2)), (subtraction[:, ::2], (0, 2))):
        for axis in axes:
            steps = np.abs(sample(np.diff(image, axis=axis, prepend=0)))
            features += [*np.log(np.percentile(steps, [50, 95]) / scale + 1e-3)]

    # The distribution of the signal, and how the coil lets it fade from the front to the back.
    bright = float(np.percentile(sample(images.signal), 99)) or 1.0
    by_row = images.signal.mean(axis=(0, 2))
    at_six_depths = np.interp(np.linspace(0, len(by_row) - 1, 6), range(len(by_row)), by_row)
    for signal in (np.percentile(sample(images.signal), _PERCENTILES), at_six_depths):
        features += [*np.log(signal / bright + 1e-2)]
    return np.nan_to_num(np.array(features, np.float32))
