"""Estimate how one image has moved against another: a translation, and then a dense, smooth displacement field.

Arrays are indexed (z, y, x), and so are the components of a displacement, which are in voxels.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, sparse

from qa_node.quality.tissues import VOXEL_MM

MAX_SHIFT_MM = 30.0
_CELL = 4  # voxels between the nodes of the field
_POINTS = 6000  # voxels that are compared
_NEAR_CELLS, _FAR_CELLS = 0.75, 2.5  # Gaussian sigmas of the local fit, and of the wider fit that steadies it
_STEADYING = 0.04  # the weight of the wider fit, relative to the mean weight of the local one
_CLEAR_PEAK = 1.5
_TRUSTED_CORRELATIONS = (0.4, 0.65)  # not at all, and fully
_DOUBLE_VOXELS = 3.3  # nearer copies merge into blur
_SELF_MATCH = 1.4  # a margin on how well an edge matches itself when it is shifted along its length
_MAX_STEPS = 6
_CONVERGED_VOXELS = 0.12
_BLOCK_ROWS = 16
ROWS, COLUMNS = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]  # the six different entries of a symmetric 3 x 3 matrix
AS_MATRIX = [0, 3, 4, 3, 1, 5, 4, 5, 2]  # all nine entries, as places among those six


def correlation_peak(surface: np.ndarray, shape: tuple[int, ...], spacing_mm: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the shift in mm, and the height, of the peak of a circular correlation of two images of this shape."""
    reach = np.minimum(MAX_SHIFT_MM / spacing_mm, np.array(shape) / 4).astype(int)
    near = surface[np.ix_(*(np.arange(-r - 1, r + 2) % n for r, n in zip(reach, surface.shape, strict=True)))]
    inner = near[1:-1, 1:-1, 1:-1]
    best = np.array(np.unravel_index(inner.argmax(), inner.shape)) + 1
    shift = (best - reach - 1).astype(float)
    for axis, step in enumerate(np.eye(3, dtype=int)):
        low, top, high = (near[tuple(best + sign * step)] for sign in (-1, 0, 1))
        if (curvature := low + high - 2 * top) < 0:
            shift[axis] += np.clip((low - high) / (2 * curvature), -0.5, 0.5)
    return shift * spacing_mm, float(inner.max())


def box_mean(image: np.ndarray, width: int, times: int = 1) -> np.ndarray:
    """Returns the mean over a cube of this odd width around each voxel, as far as the cube lies in the image.

    `image` may be a mask. The mean is taken `times` times over, which costs no more than once.
    """
    values = np.ascontiguousarray(image, np.result_type(image, np.float32))
    along_z, along_y, along_x = (_box_bands(size, width, times) for size in image.shape)
    result, between = np.empty_like(values), np.empty_like(values)
    slices, _, columns = values.shape
    for target, source, weights in along_x:
        np.matmul(values.reshape(-1, columns)[:, source], weights.T, out=result.reshape(-1, columns)[:, target])
    for target, source, weights in along_y:
        np.matmul(weights, result[:, source], out=between[:, target])
    for target, source, weights in along_z:
        np.matmul(weights, between.reshape(slices, -1)[source], out=result.reshape(slices, -1)[target])
    return result


@lru_cache(maxsize=256)
def _box_bands(size: int, width: int, times: int) -> list[tuple[slice, slice, np.ndarray]]:
    """Returns the mean along one axis as a matrix, in blocks without its zeros: the rows, the columns and the weights.

    Multiplying by these is several times as fast as a filter, or as multiplying by the whole matrix.
    """
    near = np.abs(np.arange(size) - np.arange(size)[:, None]) <= width // 2
    matrix = np.linalg.matrix_power(near / near.sum(axis=1, keepdims=True), times).astype(np.float32)
    reach, blocks = times * (width // 2), []
    for start in range(0, size, _BLOCK_ROWS):
        rows, columns = slice(start, start + _BLOCK_ROWS), slice(max(start - reach, 0), start + _BLOCK_ROWS + reach)
        blocks.append((rows, columns, np.asfortranarray(matrix[rows, columns])))
    return blocks


def _along_each_axis(values: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    """Multiplies the last three axes by one matrix each. For small arrays this is far quicker than a filter."""
    along_z, along_y, along_x = matrices
    values = along_y @ (values @ along_x.T)
    flat = along_z @ values.reshape(*values.shape[:-2], -1)
    return flat.reshape(*flat.shape[:-1], *values.shape[-2:])


def fine_detail(image: np.ndarray) -> np.ndarray:
    """Returns edges and strands at an even contrast. Gain, coil shading and most of the enhancement are removed."""
    root = np.sqrt(np.maximum(image, 0))
    detail = root - box_mean(root, 5)
    power = box_mean(detail * detail, 5)
    return detail / np.sqrt(power + 0.3 * power.mean() + 1e-20)


class Displacement(NamedTuple):
    """`nodes` is the field, (3, z, y, x). The tissue at voxel v of the fixed image lies at v + field in the other.

    `correlation` is that of the two images' fine detail, once they are aligned. If the fixed image appears twice
    in the other, `double_ratio` is the strength of that copy over that of the first, and `double_mm` their distance.
    """

    nodes: np.ndarray
    correlation: float
    double_ratio: float = 0.0
    double_mm: float = 0.0

    def at_voxels(self, shape: tuple[int, ...]) -> np.ndarray:
        """Returns the field at each voxel of the fixed image, as (3, *shape)."""
        return _along_each_axis(self.nodes, [_node_weights(np.arange(size), size) for size in shape])


def _node_weights(places: np.ndarray, size: int) -> np.ndarray:
    """Linear interpolation from the nodes along one axis (columns) to these voxel indices (rows)."""
    return np.maximum(1 - np.abs(places[:, None] / _CELL - np.arange(_node_count(size))), 0).astype(np.float32)


def _node_count(size: int) -> int:
    return (size - 1) // _CELL + 2


def trilinear_weights(places: np.ndarray, shape: tuple[int, ...]) -> sparse.csr_array:
    """Returns the matrix that interpolates from a flattened array of this shape to the places (3, count) in it."""
    first = places.astype(int).clip(0, np.array(shape)[:, None] - 2)
    z, y, x = (np.stack([1 - share, share]) for share in (places - first).astype(np.float32))
    weights = (z[:, None, None] * y[:, None] * x).reshape(8, -1).T
    corners = np.ravel_multi_index(tuple(np.indices((2, 2, 2))), shape).ravel()
    columns = np.ravel_multi_index(tuple(first), shape)[:, None] + corners
    row_starts = np.arange(0, columns.size + 1, 8)
    return sparse.csr_array((weights.ravel(), columns.ravel(), row_starts), (len(columns), int(np.prod(shape))))


class _ComparedVoxels(NamedTuple):
    """The fixed image at the compared voxels: its values, and its gradient as (3, voxels)."""

    values: np.ndarray
    gradient: np.ndarray


class Registration:
    """Registers images to `fixed` within `mask`, by the method of Lucas and Kanade. Each side needs three voxels."""

    def __init__(self, fixed: np.ndarray, mask: np.ndarray) -> None:
        detail = fine_detail(fixed)
        self._shape = fixed.shape
        self._fft_shape = [fft.next_fast_len(size + 2, real=True) for size in fixed.shape]
        self._spectrum = fft.rfftn(detail * mask, self._fft_shape).conj()
        self._detail = detail
        self._autocorrelation = self._correlate(detail)
        inner = np.pad(mask[1:-1, 1:-1, 1:-1], 1)
        candidates = np.flatnonzero(inner)
        chosen = np.sort(np.random.default_rng(0).choice(candidates, min(_POINTS, candidates.size), replace=False))
        self._points = np.array(np.unravel_index(chosen, fixed.shape))
        self._levels = [self._level(image) for image in (box_mean(detail, 3), detail)]
        self._node_shape = tuple(map(_node_count, fixed.shape))
        self._to_points = trilinear_weights(self._points / _CELL, self._node_shape)
        self._to_nodes = self._to_points.T.tocsr()
        self._near, self._far = (self._gaussians(sigma) for sigma in (_NEAR_CELLS, _FAR_CELLS))

    def _level(self, image: np.ndarray) -> _ComparedVoxels:
        steps = np.eye(3, dtype=int)[..., None]
        gradient = [(image[tuple(self._points + step)] - image[tuple(self._points - step)]) / 2 for step in steps]
        return _ComparedVoxels(image[tuple(self._points)], np.array(gradient))

    def _gaussians(self, sigma: float) -> list[np.ndarray]:
        distances = (np.arange(size) - np.arange(size)[:, None] for size in self._node_shape)
        return [(np.exp(-0.5 * (each / sigma) ** 2) / sigma).astype(np.float32) for each in distances]

    def register(self, moving: np.ndarray) -> Displacement:
        """`moving` has the shape of the fixed image."""
        detail = fine_detail(moving)
        surface = self._correlate(detail)
        shift_mm, height = correlation_peak(surface, self._shape, np.full(3, VOXEL_MM))
        # Strong enhancement can give a false peak. Most patients lie still, so a shift must be much better than none.
        is_clear = np.linalg.norm(shift_mm) < 2 * VOXEL_MM or height > _CLEAR_PEAK * surface[0, 0, 0]
        shift = shift_mm / VOXEL_MM if is_clear else np.zeros(3)
        nodes = np.tile(shift.astype(np.float32), (self._to_nodes.shape[0], 1))
        field = (self._to_points @ nodes).T
        for level, image in zip(self._levels, (box_mean(detail, 3), detail), strict=True):
            for _ in range(_MAX_STEPS):
                seen = ndimage.map_coordinates(image, self._points + field, order=1, cval=np.nan)
                nodes = self._fit(level, seen - level.values, field, shift)
                earlier, field = field, (self._to_points @ nodes).T
                if np.mean(np.abs(field - earlier) > _CONVERGED_VOXELS) < 0.02:
                    break
        # The fits smooth the field, and so lower its peaks. Fitting what remains once more restores them.
        seen = ndimage.map_coordinates(detail, self._points + field, order=1, cval=np.nan)
        nodes += self._fit(level, seen - level.values, np.zeros_like(field), np.zeros(3))
        fixed = np.where(np.isnan(seen), 0, level.values)
        products = np.stack([fixed * np.nan_to_num(seen), fixed**2, np.nan_to_num(seen) ** 2])
        # Where the detail does not match even now, as when gland turns from dark to bright, the field means nothing.
        local = _along_each_axis((self._to_nodes @ products.T).T.reshape(3, *self._node_shape), self._near)
        trust = np.interp(_correlation(local).ravel(), _TRUSTED_CORRELATIONS, [0, 1])[:, None].astype(np.float32)
        nodes = trust * nodes + (1 - trust) * np.median(field, axis=1)
        correlation = float(_correlation(products.sum(axis=1)))
        double = self._double_image(detail, surface, shift, field, correlation)
        return Displacement(nodes.T.reshape(3, *self._node_shape), correlation, *double)

    def _correlate(self, detail: np.ndarray) -> np.ndarray:
        return fft.irfftn(fft.rfftn(detail, self._fft_shape) * self._spectrum, self._fft_shape)

    def _double_image(
        self, detail: np.ndarray, surface: np.ndarray, shift: np.ndarray, field: np.ndarray, correlation: float
    ) -> tuple[float, float]:
        """Returns the `double_ratio` and the `double_mm` of the second highest peak of the correlation.

        A part of the breast that has moved gives a second peak too. But that peak is gone once the field is undone.
        """
        reach = np.minimum(MAX_SHIFT_MM / VOXEL_MM, np.array(self._shape) / 4).astype(int)
        steps = np.indices(2 * reach + 1).reshape(3, -1) - reach[:, None]
        steps = steps[:, np.linalg.norm(steps, axis=0) >= _DOUBLE_VOXELS]
        if not steps.size:
            return 0.0, 0.0
        peak, sizes = np.round(shift).astype(int)[:, None], np.array(self._fft_shape)[:, None]
        margin = _SELF_MATCH / max(correlation, 0.1)  # noise hides a part of that match in the fixed image
        own = margin * np.maximum(self._autocorrelation[*steps] / (self._autocorrelation[0, 0, 0] + 1e-20), 0)
        step = steps[:, [(surface[*(peak + steps) % sizes] - surface[*peak] * own).argmax()]]

        def agreement(image: np.ndarray, offset: np.ndarray) -> float:
            return float(ndimage.map_coordinates(image, self._points + offset, order=1) @ self._levels[-1].values)

        first, whole = agreement(detail, field), agreement(self._detail, 0 * step)
        if min(first, whole) <= 0:
            return 0.0, 0.0
        # The field may follow either copy, so the other lies on either side.
        ratio = 0.0
        for each in (step, -step):
            expected = margin * max(agreement(self._detail, each) / whole, 0)
            ratio += max(agreement(detail, field + each) / first - expected, 0)
        return ratio, float(np.linalg.norm(step) * VOXEL_MM)

    def _fit(self, level: _ComparedVoxels, residual: np.ndarray, field: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """One step: at each node, the displacement that best explains the residuals near it. Returns (nodes, 3)."""
        gradient = level.gradient
        # Voxels that do not fit, as where a lesion enhances, count little.
        weight = np.nan_to_num(1 / (1 + (residual / (level.values.std() + 1e-20)) ** 2))
        target = (gradient * field).sum(axis=0) - np.nan_to_num(residual)
        terms = np.concatenate([gradient[ROWS] * gradient[COLUMNS], gradient * target]) * weight
        sums = (self._to_nodes @ terms.T).T.reshape(9, *self._node_shape)
        estimate = shift[:, None]
        for gaussians in (self._far, self._near):
            local = _along_each_axis(sums, gaussians).reshape(9, -1).astype(float)
            trace = local[:3].sum(axis=0)
            steadying = _STEADYING * (trace @ trace) / (3 * trace.sum() + 1e-20) + 1e-12
            local[:3] += steadying
            estimate = _solve(local[:6], local[6:] + steadying * estimate)
        return estimate.T.astype(np.float32)


def _correlation(sums: np.ndarray) -> np.ndarray:
    """From the sums of the products of two images, of the squares of the first, and of those of the second."""
    return sums[0] / (np.sqrt(sums[1] * sums[2]) + 1e-20)


def _solve(matrices: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solves many symmetric 3 x 3 systems by Cramer's rule, which takes a tenth of the time of `numpy.linalg.solve`."""
    a, b, c, d, e, f = matrices
    cofactors = np.array([b * c - f * f, a * c - e * e, a * b - d * d, e * f - c * d, d * f - b * e, d * e - a * f])
    adjugate = cofactors[AS_MATRIX].reshape(3, 3, -1)
    determinant = a * cofactors[0] + d * cofactors[3] + e * cofactors[4]
    return (adjugate * right).sum(axis=1) / determinant
