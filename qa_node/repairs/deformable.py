"""Deformable registration of post-contrast phases to the pre-contrast one, by the Gauss-Newton method.

The contrast agent must not move anything. Otherwise a tumour is shrunk, to make it look as it did before the agent.
So the images are compared by their fine detail alone, and tissue that enhances counts for next to nothing. There the
field follows from the tissue around it, because it has to be smooth.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import fft
from torch.nn import functional

from qa_node.imaging.volume import Volume
from qa_node.quality.registration import AS_MATRIX, COLUMNS, ROWS, trilinear_weights
from qa_node.repairs.lattice import Lattice, along_each_axis


class _PyramidLevel(NamedTuple):
    """Images with voxels of `voxel_mm` are compared at one point in each cube of `block_mm`, for so many `steps`."""

    voxel_mm: float
    block_mm: float
    steps: int


_LEVELS = (_PyramidLevel(3, 6, 5), _PyramidLevel(1.5, 3, 4))
_MARGIN_MM = 15  # around the compared region, so that moved tissue is still in the images
# These three Gaussian sigmas are in voxels of a level.
_ANTI_ALIASING, _LOCAL_MEAN, _LOCAL_CONTRAST = 0.45, 1.25, 2.0
_CONTRAST_FLOOR = 0.3  # of the mean power of the detail, so that the noise in flat regions is not amplified
# A point has half of its weight at this difference in detail, and at this gain in the square root of the signal.
_HALF_WEIGHT_RESIDUAL, _HALF_WEIGHT_GAIN = 1.2, 0.18
# The weights of the field's squared third and second derivatives, and of its squared distance from its mean. The last
# one matters only where nothing is compared, as inside the chest.
_THIRD_MM6, _SECOND_MM4, _FROM_MEAN = 5000.0, 20.0, 1e-4
_STEP_FACTOR = 1.5  # noise in the gradients makes a Gauss-Newton step too short
_SOLVER_STEPS = 8

_SparseMatrix = list[torch.Tensor]  # the columns, the start of each row, and the values


class _Points(NamedTuple):
    """The pre-contrast phase at the compared points. Positions and gradients have the shape (3, count)."""

    positions_mm: torch.Tensor
    detail: torch.Tensor
    local_mean: torch.Tensor
    gradient: torch.Tensor
    from_nodes: _SparseMatrix  # interpolates a field linearly at the points
    to_nodes: _SparseMatrix  # its transpose, which shares each point's terms among the eight nodes around it


class DeformableRegistration:
    """Registers phases to `fixed`, which is in LPS order. They are compared where `region` is 1.

    The fields have the lattice of `nodes`, which starts at the first voxel.
    """

    def __init__(self, fixed: Volume, region: Lattice, nodes: Lattice, device: str) -> None:
        self._device, self._spacing_mm = device, fixed.grid.spacing_mm[::-1].copy()
        self._box = []
        for axis, positions_mm in enumerate(region.positions_mm()):
            used_mm = positions_mm[region.values[0].movedim(axis, 0).flatten(1).any(1).numpy()]
            first, last = np.array([used_mm[0] - _MARGIN_MM, used_mm[-1] + _MARGIN_MM]) / self._spacing_mm[axis]
            self._box.append(slice(max(int(first), 0), int(last) + 1))
        region = region._replace(values=region.values.to(device))
        levels = zip(self._features(fixed), _LEVELS, strict=True)
        self._points = [_choose_points(features, region, nodes, level) for features, level in levels]

    def register(self, moving: Volume, start: Lattice) -> Lattice:
        """Refines the field `start`, in mm. The tissue at p in the fixed phase lies at p + field(p) in `moving`."""
        field = start._replace(values=start.values.to(self._device))
        solver = _SmoothSolver(field)
        for level, points, features in zip(_LEVELS, self._points, self._features(moving), strict=True):
            for _ in range(level.steps):
                hessian, force = _linearised(field, points, features, level)
                field = field._replace(values=solver.solve(field.values, hessian, force))
        return field

    def _features(self, phase: Volume) -> list[Lattice]:
        """Returns the detail and the local mean of a phase, for each level."""
        voxels = torch.from_numpy(np.array(phase.voxels[*self._box], order="C")).to(self._device).nan_to_num_()
        voxels -= voxels[::2, ::3, ::3].min()  # a magnitude image starts at 0, whatever offset it was stored with
        image = Lattice(voxels[None], self._spacing_mm * [side.start for side in self._box], self._spacing_mm)
        features: list[Lattice] = []
        for level in reversed(_LEVELS):
            image = image.smoothed(_ANTI_ALIASING * level.voxel_mm, np.maximum(image.step_mm, level.voxel_mm))
            features.insert(0, _detail_and_local_mean(image, level))
        return features


def _detail_and_local_mean(image: Lattice, level: _PyramidLevel) -> Lattice:
    """The detail is edges and strands at an even contrast. Both channels are of the square root of the signal."""
    root = image._replace(values=image.values.clamp(min=0).sqrt())
    local_mean = root.smoothed(_LOCAL_MEAN * level.voxel_mm).values
    detail = root.values - local_mean
    power = image._replace(values=detail.square()).smoothed(_LOCAL_CONTRAST * level.voxel_mm).values
    detail *= (power + (_CONTRAST_FLOOR * power.mean() + 1e-20)).rsqrt()
    return image._replace(values=torch.cat([detail, local_mean]))


def _choose_points(features: Lattice, region: Lattice, nodes: Lattice, level: _PyramidLevel) -> _Points:
    """Takes the voxel with the steepest detail in each block of the region, since it tells most about motion."""
    detail, local_mean = features.values
    gradient = torch.stack(torch.gradient(detail, spacing=features.step_mm.tolist()))
    steepness = gradient.square().sum(0) * (region.at_positions(features.positions_mm())[0] > 0.5)
    block = np.maximum(np.round(level.block_mm / features.step_mm), 1).astype(int).tolist()
    steepest, chosen = functional.max_pool3d(steepness[None], block, ceil_mode=True, return_indices=True)
    chosen = chosen[steepest > 0]
    indices = np.array(np.unravel_index(chosen.cpu().numpy(), detail.shape))
    positions_mm = features.start_mm[:, None] + features.step_mm[:, None] * indices
    weights = trilinear_weights(positions_mm / nodes.step_mm[:, None], nodes.values.shape[1:])
    from_nodes, to_nodes = (
        [torch.from_numpy(array).to(detail.device) for array in (each.indices, each.indptr[:-1], each.data)]
        for each in (weights, weights.T.tocsr())
    )
    values = detail.flatten()[chosen], local_mean.flatten()[chosen], gradient.flatten(1)[:, chosen]
    return _Points(detail.new_tensor(positions_mm), *values, from_nodes, to_nodes)


def _linearised(
    field: Lattice, points: _Points, moving: Lattice, level: _PyramidLevel
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the Hessian (3, 3, *nodes) and the negative gradient (3, *nodes) of the weighted squared residuals."""
    there_mm = points.positions_mm + _product(points.from_nodes, field.values.flatten(1))
    detail, local_mean = moving.at_points(there_mm)
    residual, gradient = detail - points.detail, points.gradient
    gain = (local_mean - points.local_mean) / points.local_mean.mean()
    gain = (gain - gain.median()).clamp(min=0)
    weight = moving.holds(there_mm) / (1 + (residual / _HALF_WEIGHT_RESIDUAL) ** 2)
    weight /= 1 + (gain / _HALF_WEIGHT_GAIN).square().square()
    # With this factor, a node in average tissue has a Hessian whose trace is about 1, at every level.
    weight *= level.block_mm**3 / field.step_mm.prod() / gradient.square().sum(0).mean()
    terms = torch.cat([gradient[ROWS] * gradient[COLUMNS] / _STEP_FACTOR, -gradient * residual]) * weight
    sums = _product(points.to_nodes, terms).unflatten(1, field.values.shape[1:])
    return sums[AS_MATRIX].unflatten(0, (3, 3)), sums[6:]


def _product(matrix: _SparseMatrix, values: torch.Tensor) -> torch.Tensor:
    """Multiplies each channel of `values` (channel, count) by the matrix. `embedding_bag` does that fastest."""
    columns, row_starts, weights = matrix
    rows = functional.embedding_bag(columns, values.T.contiguous(), row_starts, mode="sum", per_sample_weights=weights)
    return rows.T.contiguous()


class _SmoothSolver:
    """Finds a Gauss-Newton step by conjugate gradients, on cosine series, where the penalty is diagonal."""

    def __init__(self, field: Lattice) -> None:
        counts, tensor = field.values.shape[1:], field.values.new_tensor
        self._to_cosines = [tensor(fft.dct(np.eye(count), axis=0, norm="ortho")) for count in counts]
        self._to_nodes = [each.T.contiguous() for each in self._to_cosines]
        second_differences = [
            (2 - 2 * np.cos(np.pi * np.arange(count) / count)) / step_mm**2
            for count, step_mm in zip(counts, field.step_mm, strict=True)
        ]
        laplacian = tensor(sum(np.ix_(*second_differences)))
        self._penalty = _THIRD_MM6 * laplacian**3 + _SECOND_MM4 * laplacian**2 + _FROM_MEAN * (laplacian > 0)

    def solve(self, nodes: torch.Tensor, hessian: torch.Tensor, force: torch.Tensor) -> torch.Tensor:
        """Returns the field after the step. `hessian` and `force` are those of `_linearised` at `nodes`."""
        penalty = self._penalty
        preconditioner = 1 / (penalty + 0.3 * hessian.diagonal().mean() + 1e-9)
        cosines = along_each_axis(nodes, self._to_cosines)
        residual = along_each_axis(force, self._to_cosines) - penalty * cosines
        direction = preconditioner * residual
        size = (residual * direction).sum()
        for _ in range(_SOLVER_STEPS):
            at_nodes = (hessian * along_each_axis(direction, self._to_nodes)).sum(1)
            response = along_each_axis(at_nodes, self._to_cosines) + penalty * direction
            length = size / ((direction * response).sum() + 1e-20)
            cosines += length * direction
            residual -= length * response
            earlier_size, size = size, (residual.square() * preconditioner).sum()
            direction = preconditioner * residual + size / (earlier_size + 1e-20) * direction
        return along_each_axis(cosines, self._to_nodes)
