"""Resample a phase along a displacement field, with cubic interpolation.

Linear interpolation would blur the phase, and a blurred phase minus a sharp one shows every edge. PyTorch has cubic
interpolation only in planes. So the phase is first moved along z, and then within each axial plane.
"""

import numpy as np
import torch
from torch.nn import functional

from qa_node.imaging.volume import Volume
from qa_node.repairs.lattice import Lattice, linear_weights, span

_INVERSION_STEPS = 8
_PLANES_AT_ONCE = 4  # on a processor, so that the work stays in its cache


def warp(moving: Volume, field: Lattice, outside: Volume) -> Volume:
    """Returns the value of `moving` at p + field(p) for each voxel p. Where the field is 0, a voxel stays as it is.

    `field` has three channels, (z, y, x) in mm, and its nodes reach from the first voxel to the last. Where
    p + field(p) lies outside the image, the value is that of `outside`, which has the same grid.
    """
    spacing_mm, device = moving.grid.spacing_mm[::-1], field.values.device
    voxels = torch.from_numpy(np.array(moving.voxels, order="C")).to(device)
    lowest = float(np.fmin.reduce(moving.voxels[::2, ::2], axis=None))
    in_voxels = 1 / field.values.new_tensor(spacing_mm.copy())[:, None, None, None]
    positions = [each / step for each, step in zip(field.positions_mm(), spacing_mm, strict=True)]
    along_z = torch.stack([_z_shift_at_source(field), torch.zeros_like(field.values[0])]) * in_voxels[0]
    coronal = [1, 0, 2]
    _shift_in_planes(voxels.transpose(0, 1), along_z.transpose(1, 2), [positions[axis] for axis in coronal], lowest)
    _shift_in_planes(voxels, (field.values * in_voxels)[1:], positions, lowest)
    warped = voxels.cpu().numpy()
    _fill_outside(warped, outside.voxels, field, spacing_mm)
    return moving.with_voxels(warped)


def _z_shift_at_source(field: Lattice) -> torch.Tensor:
    """The first pass comes before the shift within the plane, so it needs each z shift where that tissue still lies."""
    axes = [field.values.new_tensor(each) for each in field.positions_mm()]
    nodes = torch.stack(torch.meshgrid(*axes, indexing="ij")).flatten(1)
    in_plane = nodes.new_tensor([[0], [1], [1]])
    shift = field.values.flatten(1)
    for _ in range(_INVERSION_STEPS):
        shift = field.at_points(nodes - in_plane * shift)
    return shift[0].view(field.values.shape[1:])


def _shift_in_planes(voxels: torch.Tensor, shifts: torch.Tensor, nodes: list[np.ndarray], lowest: float) -> None:
    """Changes `voxels` (plane, row, column) in place. `shifts` (2, ...) is along rows and columns, in voxels.

    `nodes` has the voxel index of each node along each axis. Cubic interpolation overshoots, but not below `lowest`.
    """
    to_planes, to_rows, to_columns = (
        shifts.new_tensor(linear_weights(each, np.arange(count)))
        for each, count in zip(nodes, voxels.shape, strict=True)
    )
    rows, columns = (shifts.new_tensor(each) for each in nodes[1:])
    sources = torch.stack([(columns + shifts[1]) / columns[-1], (rows[:, None] + shifts[0]) / rows[-1]], -1) * 2 - 1
    has_moved = (shifts != 0).any(0).float()
    to_column_pairs = torch.kron(to_columns, torch.eye(2, device=shifts.device))
    at_once = _PLANES_AT_ONCE if voxels.is_cpu else len(voxels)
    for first in range(0, len(voxels), at_once):
        planes = slice(first, first + at_once)
        moved = torch.tensordot(to_planes[planes], has_moved, 1).sum(0)
        if not moved.any():
            continue
        down, across = span(to_rows @ moved.sum(1)), span(to_columns @ moved.sum(0))
        coarse = torch.tensordot(to_planes[planes], sources, 1).flatten(2)
        grid = to_rows[down] @ coarse @ to_column_pairs[2 * across.start : 2 * across.stop].T
        values = functional.grid_sample(
            voxels[planes, None], grid.unflatten(-1, (-1, 2)), "bicubic", padding_mode="border", align_corners=True
        )
        voxels[planes, down, across] = values[:, 0].clamp_(min=lowest)


def _fill_outside(voxels: np.ndarray, fill: np.ndarray, field: Lattice, spacing_mm: np.ndarray) -> None:
    """Takes `fill` for the voxels whose tissue has left the field of view. These lie near the six faces."""
    positions_mm = [step * np.arange(count) for step, count in zip(spacing_mm, voxels.shape, strict=True)]
    for axis, (along, step) in enumerate(zip(positions_mm, spacing_mm, strict=True)):
        shift = field._replace(values=field.values[axis : axis + 1])
        depth = min(int(float(shift.values.abs().max()) / step + 0.5), len(along))
        for face in (slice(0, depth), slice(len(along) - depth, None)):
            box = tuple(face if each == axis else slice(None) for each in range(3))
            shifts = shift.at_positions([each[side] for each, side in zip(positions_mm, box, strict=True)])[0]
            sources = shifts.movedim(axis, -1) + shifts.new_tensor(along[face])
            is_outside = ((sources < -step / 2) | (sources > along[-1] + step / 2)).movedim(-1, axis)
            np.copyto(voxels[box], fill[box], where=is_outside.cpu().numpy())
