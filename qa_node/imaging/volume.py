"""A volume together with its position in the patient.

Positions are in DICOM's LPS millimetres: x rises to the patient's left, y to the back, and z to the head. A grid's
indices are in the order (column, row, slice), and an array's in the reverse order, (slice, row, column).
"""

import math
from dataclasses import dataclass
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from qa_node.imaging import limits
from qa_node.imaging.read_errors import DamagedFileError

SAME_PLACE_MM = 0.05

# Direction matrices: each column is the direction of one axis of a grid.
LPS = np.eye(3)
RAS = np.diag([-1.0, -1.0, 1.0])
LPS_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # turns an LPS affine into a RAS affine, and back


@dataclass(frozen=True, eq=False)
class Grid:
    """Where a volume's voxels lie. `size` is (columns, rows, slices); the 4 x 4 `affine` maps an index to LPS mm."""

    size: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing_mm(self) -> np.ndarray:
        """The distance between columns, between rows and between slices."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def direction(self) -> np.ndarray:
        """A 3 x 3 matrix whose columns are the unit vectors of the three axes."""
        return self.affine[:3, :3] / self.spacing_mm

    @property
    def extent_mm(self) -> np.ndarray:
        """The size of the field of view along each axis."""
        return self.spacing_mm * self.size

    @property
    def centre_mm(self) -> np.ndarray:
        """The position of the centre of the field of view."""
        return self.to_patient((np.array(self.size) - 1) / 2)

    @property
    def corners_mm(self) -> np.ndarray:
        """The positions of the eight corner voxels, with the shape (8, 3)."""
        first_and_last = [(0, count - 1) for count in self.size]
        return self.to_patient(np.array(list(product(*first_and_last))))

    @property
    def default_geometry(self) -> str | None:
        """If it has the values that a library writes when given only an array, a sentence that says so; else None."""
        if self.affine[:3, 3].any():  # no scanner puts its first voxel at the isocentre
            return None
        if np.allclose(self.spacing_mm, 1):
            return "Its voxels of 1 mm at the origin (0, 0, 0) are a library's default, so the true geometry is lost."
        if np.allclose(self.direction, LPS) or np.allclose(self.direction, RAS):
            return "Its origin (0, 0, 0) and its axes are a library's default, so the true orientation is lost."
        return None

    def to_patient(self, index: np.ndarray) -> np.ndarray:
        """Maps indices of the shape (..., 3) to positions in LPS mm."""
        return index @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, point_mm: np.ndarray) -> np.ndarray:
        """Maps positions of the shape (..., 3) to indices, which are not rounded."""
        return (point_mm - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def window(self, start: np.ndarray, size: tuple[int, ...], step: np.ndarray | float = 1.0) -> "Grid":
        """Returns a grid along the same axes, which begins at the index `start` and advances by `step` voxels."""
        affine = self.affine.copy()
        affine[:3, 3] = self.to_patient(np.asarray(start, float))
        affine[:3, :3] *= step
        return Grid(size, affine)

    def matches(self, other: "Grid") -> bool:
        """Returns whether both grids have the same voxels at the same indices."""
        return self.size == other.size and bool(np.abs(self.corners_mm - other.corners_mm).max() < SAME_PLACE_MM)

    def fraction_inside(self, other: "Grid", points_per_axis: int = 12) -> float:
        """Returns the fraction of this field of view that lies in `other`, estimated from a lattice of points."""
        steps = (np.arange(points_per_axis) + 0.5) / points_per_axis
        own_indices = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3) * self.size - 0.5
        return float(other.holds(self.to_patient(own_indices)).mean())

    def holds(self, points_mm: np.ndarray) -> np.ndarray:
        """Returns, for positions of the shape (..., 3), whether each lies in the field of view."""
        indices = self.to_index(points_mm)
        return ((indices >= -0.5) & (indices <= np.array(self.size) - 0.5)).all(axis=-1)

    def axes_towards(self, target: np.ndarray) -> tuple[list[int], np.ndarray]:
        """Returns, for each axis of the direction matrix `target`, the nearest axis of this grid and its sign."""
        cosines = target.T @ self.direction
        order = list(max(permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum()))
        return order, np.where(cosines[range(3), order] < 0, -1, 1)

    def reoriented(self, target: np.ndarray) -> "Grid":
        """Returns the same voxels, with the axes swapped and reversed to lie nearest to the direction `target`."""
        order, signs = self.axes_towards(target)
        swapped = Grid(tuple(self.size[axis] for axis in order), self.affine[:, [*order, 3]])
        first_index = np.where(signs < 0, np.array(swapped.size) - 1, 0)
        return swapped.window(first_index, swapped.size, signs)


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D image. `voxels` is float32 and indexed (slice, row, column). `affine` is that of its `grid`."""

    voxels: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        """Where its voxels lie."""
        return Grid(self.voxels.shape[::-1], self.affine)

    def with_voxels(self, voxels: np.ndarray) -> "Volume":
        """Returns other values on the same grid."""
        return Volume(voxels.astype(np.float32, copy=False), self.affine)

    def reoriented(self, target: np.ndarray = LPS) -> "Volume":
        """Returns a view with the axes swapped and reversed to lie nearest to `target`. Nothing is interpolated.

        In LPS order, the array's three axes run to the head, to the back, and to the patient's left.
        """
        order, signs = self.grid.axes_towards(target)
        voxels = self.voxels.T.transpose(order)[:: signs[0], :: signs[1], :: signs[2]].T
        return Volume(voxels, self.grid.reoriented(target).affine)

    def resampled(self, grid: Grid, outside: float = 0.0, *, nearest: bool = False) -> "Volume":
        """Returns the volume on `grid`, with the value `outside` where it does not reach.

        Values are interpolated linearly, unless the two grids have the same voxels. Labels need `nearest`.
        """
        reoriented = self.reoriented(grid.direction)
        if reoriented.grid.matches(grid):
            return Volume(reoriented.voxels, grid.affine)
        resampler = sitk.ResampleImageFilter()
        resampler.SetSize([int(count) for count in grid.size])
        resampler.SetOutputOrigin(grid.affine[:3, 3].tolist())
        resampler.SetOutputSpacing(grid.spacing_mm.tolist())
        resampler.SetOutputDirection(grid.direction.ravel().tolist())
        resampler.SetDefaultPixelValue(float(outside))
        resampler.SetInterpolator(sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear)
        image = resampler.Execute(self._cropped_around(grid).to_image())
        return Volume(sitk.GetArrayFromImage(image), grid.affine)

    def cropped(self, box: tuple[slice, ...]) -> "Volume":
        """Returns a view of a part. `box` indexes the array, and each of its three slices must have a start."""
        voxels = self.voxels[box]
        first_index = np.array([axis.start for axis in reversed(box)])
        return Volume(voxels, self.grid.window(first_index, voxels.shape[::-1]).affine)

    def _cropped_around(self, grid: Grid) -> "Volume":
        """Returns only the part that interpolation onto `grid` reads, since SimpleITK copies its input."""
        corners, last_index = self.grid.to_index(grid.corners_mm), np.array(self.grid.size) - 1
        first = np.clip(np.floor(corners.min(axis=0)) - 1, 0, last_index).astype(int)
        last = np.clip(np.floor(corners.max(axis=0)) + 2, 0, last_index).astype(int)
        return self.cropped(tuple(slice(first[axis], last[axis] + 1) for axis in (2, 1, 0)))

    def coarsened(self, spacing_mm: float) -> "Volume":
        """Returns the means of blocks of about `spacing_mm` a side. Voxels that fill no whole block are dropped."""
        grid = self.grid
        block = np.clip(np.round(spacing_mm / grid.spacing_mm), 1, grid.size).astype(int)
        coarse = grid.window((block - 1) / 2, tuple(map(int, grid.size // block)), block)
        means = np.empty(coarse.size[::-1], np.float32)
        # One slab at a time is faster, since a slab fits in the processor's cache.
        for index, target in enumerate(means):
            sums = self.voxels[index * block[2] : (index + 1) * block[2]]
            for axis, count in enumerate(block[::-1].tolist()):
                sums = _sum_neighbours(sums, axis, count)
            target[:] = sums[0] / np.float32(block.prod())
        return Volume(means, coarse.affine)

    def to_image(self) -> sitk.Image:
        """Returns a copy as a SimpleITK image."""
        image = sitk.GetImageFromArray(self.voxels)
        image.SetOrigin(self.affine[:3, 3].tolist())
        image.SetSpacing(self.grid.spacing_mm.tolist())
        image.SetDirection(self.grid.direction.ravel().tolist())
        return image


def _sum_neighbours(array: np.ndarray, axis: int, count: int) -> np.ndarray:
    """Sums each `count` neighbours along an axis. Adding strided views is much faster than `reshape` and `sum`."""
    end = array.shape[axis] // count * count
    earlier_axes = (slice(None),) * axis
    first, *others = (array[(*earlier_axes, slice(start, end, count))] for start in range(count))
    return sum(others, first)


class VolumeHeader(NamedTuple):
    """The header of a volume file.

    Attributes:
        volumes: How many 3D volumes the file holds. In a 4D file they are in time order.
        geometry_doubt: A sentence that says why `grid` cannot be trusted, or None.
        description: The free text of a NIfTI header.
    """

    grid: Grid
    volumes: int = 1
    geometry_doubt: str | None = None
    description: str = ""


def checked_grid(shape: tuple[int, ...], affine: np.ndarray) -> tuple[Grid, int]:
    """Returns the grid and the number of volumes of an image with this (x, y, z, ...) shape and LPS affine.

    Raises DamagedFileError if it is neither a 3D scan nor a series of them.
    """
    further_axes = [length for length in shape[3:] if length != 1]
    if len(shape) < 3 or len(further_axes) > 1 or min(further_axes, default=1) < 1:
        size = " x ".join(map(str, shape))
        raise DamagedFileError(f"it has {size} voxels, and is neither a 3D volume nor a series of 3D volumes")
    grid = Grid(shape[:3], affine)
    if cause := limits.grid_problem(grid.size, tuple(grid.spacing_mm)):
        raise DamagedFileError(cause)
    if not (np.isfinite(affine).all() and abs(np.linalg.det(grid.direction)) > 0.5):
        raise DamagedFileError("its orientation matrix does not describe three directions")
    return grid, math.prod(further_axes)
