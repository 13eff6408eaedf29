"""Voxels together with their place in the patient."""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
import SimpleITK as sitk

SAME_PLACE_MM = 0.05


@dataclass(frozen=True, eq=False)
class Grid:
    """`size` is (columns, rows, slices); `affine` maps an index in that order to LPS millimetres."""

    size: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def direction(self) -> np.ndarray:
        return self.affine[:3, :3] / self.spacing_mm

    @property
    def extent_mm(self) -> np.ndarray:
        return self.spacing_mm * self.size

    @property
    def centre_mm(self) -> np.ndarray:
        return self.to_patient((np.array(self.size) - 1) / 2)

    @property
    def corners_mm(self) -> np.ndarray:
        return self.to_patient(np.array(list(product(*((0, n - 1) for n in self.size)))))

    def to_patient(self, index: np.ndarray) -> np.ndarray:
        return index @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, point_mm: np.ndarray) -> np.ndarray:
        return (point_mm - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def window(self, start: np.ndarray, size: tuple[int, ...], step: np.ndarray | float = 1.0) -> "Grid":
        """A grid along the same axes, whose first voxel lies at index `start` and which advances by `step` voxels."""
        affine = self.affine.copy()
        affine[:3, 3] = self.to_patient(np.asarray(start, float))
        affine[:3, :3] *= step
        return Grid(size, affine)

    def matches(self, other: "Grid") -> bool:
        """Whether both have the same voxels at the same indices."""
        return self.size == other.size and bool(np.abs(self.corners_mm - other.corners_mm).max() < SAME_PLACE_MM)

    def share_inside(self, other: "Grid") -> float:
        """The share of this grid's field of view that `other` covers."""
        steps = (np.arange(12) + 0.5) / 12
        lattice = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3) * self.size - 0.5
        there = other.to_index(self.to_patient(lattice))
        return float(((there >= -0.5) & (there <= np.array(other.size) - 0.5)).all(axis=1).mean())

    def axes_towards(self, target: np.ndarray) -> tuple[list[int], np.ndarray]:
        """For each column of the direction matrix `target`: the nearest own axis, and its sign."""
        cosines = target.T @ self.direction
        order = list(max(permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum()))
        return order, np.where(cosines[range(3), order] < 0, -1, 1)

    def reoriented(self, target: np.ndarray) -> "Grid":
        """The same voxels, with the axes swapped and reversed to lie nearest to `target`."""
        order, signs = self.axes_towards(target)
        swapped = Grid(tuple(self.size[axis] for axis in order), self.affine[:, [*order, 3]])
        return swapped.window(np.where(signs < 0, np.array(swapped.size) - 1, 0), swapped.size, signs)


LPS = np.eye(3)
RAS = np.diag([-1.0, -1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Volume:
    """`voxels` is float32, indexed (slice, row, column): the reverse of the grid's order."""

    voxels: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.voxels.shape[::-1], self.affine)

    def with_voxels(self, voxels: np.ndarray) -> "Volume":
        return Volume(voxels.astype(np.float32, copy=False), self.affine)

    def reoriented(self, target: np.ndarray = LPS) -> "Volume":
        """A view with no interpolation. For LPS the array runs (to the head, to the back, to the patient's left)."""
        order, signs = self.grid.axes_towards(target)
        voxels = self.voxels.T.transpose(order)[:: signs[0], :: signs[1], :: signs[2]].T
        return Volume(voxels, self.grid.reoriented(target).affine)

    def resampled(self, grid: Grid, outside: float = 0.0) -> "Volume":
        """The volume on `grid`: exact where the voxels coincide, else linearly interpolated."""
        turned = self.reoriented(grid.direction)
        if turned.grid.matches(grid):
            return Volume(turned.voxels, grid.affine)
        resampler = sitk.ResampleImageFilter()
        resampler.SetSize([int(n) for n in grid.size])
        resampler.SetOutputOrigin(grid.affine[:3, 3].tolist())
        resampler.SetOutputSpacing(grid.spacing_mm.tolist())
        resampler.SetOutputDirection(grid.direction.ravel().tolist())
        resampler.SetDefaultPixelValue(float(outside))
        image = resampler.Execute(self._around(grid).to_image())
        return Volume(sitk.GetArrayFromImage(image), grid.affine)

    def cropped(self, box: tuple[slice, ...]) -> "Volume":
        """`box` indexes the array, and every slice in it has a start."""
        voxels = self.voxels[box]
        return Volume(voxels, self.grid.window(np.array([side.start for side in box[::-1]]), voxels.shape[::-1]).affine)

    def _around(self, grid: Grid) -> "Volume":
        """Only what interpolation onto `grid` reads, since SimpleITK copies its input."""
        corners, last = self.grid.to_index(grid.corners_mm), np.array(self.grid.size) - 1
        low, high = (
            np.clip(np.floor(bound), 0, last).astype(int) for bound in (corners.min(0) - 1, corners.max(0) + 2)
        )
        return self.cropped(tuple(slice(start, end + 1) for start, end in zip(low[::-1], high[::-1], strict=True)))

    def coarsened(self, spacing_mm: float) -> "Volume":
        """Block means of about `spacing_mm` a side. Voxels that fill no whole block are dropped."""
        grid = self.grid
        factors = np.clip(np.round(spacing_mm / grid.spacing_mm), 1, grid.size).astype(int)
        coarse = grid.window((factors - 1) / 2, tuple(map(int, grid.size // factors)), factors)
        means = np.empty(coarse.size[::-1], np.float32)
        for index, target in enumerate(means):  # slab by slab, which stays in the processor's cache
            voxels = self.voxels[index * factors[2] : (index + 1) * factors[2]]
            for axis, factor in enumerate(factors[::-1].tolist()):
                end = voxels.shape[axis] // factor * factor
                parts = [voxels[(slice(None),) * axis + (slice(start, end, factor),)] for start in range(factor)]
                voxels = sum(parts[1:], parts[0])
            target[:] = voxels[0] / np.float32(factors.prod())
        return Volume(means, coarse.affine)

    def to_image(self) -> sitk.Image:
        image = sitk.GetImageFromArray(self.voxels)
        image.SetOrigin(self.affine[:3, 3].tolist())
        image.SetSpacing(self.grid.spacing_mm.tolist())
        image.SetDirection(self.grid.direction.ravel().tolist())
        return image
