"""What the header of a NIfTI, NRRD or MHA file says, and whether that is a scan that can be read."""

import math
from typing import NamedTuple

import numpy as np

from qa_node.imaging import limits
from qa_node.imaging.read_errors import DamagedFileError
from qa_node.imaging.volume import Grid

LPS_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # turns an LPS affine into a RAS affine, and back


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
