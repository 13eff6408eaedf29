"""Undo the motion between the phases. Importing this module imports PyTorch."""

from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from qa_node.dce.scan import Scan
from qa_node.imaging.volume import Volume
from qa_node.quality.breast_in_phase import BreastInPhase
from qa_node.quality.measurements.motion import motion_mm
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.profile import Profile
from qa_node.quality.regions import NotMeasurable, Phase
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import BREAST_TISSUES, VOXEL_MM, Tissue
from qa_node.repairs.correction import CannotRepair, Correction, Deformation, changed, post_phases, with_phases
from qa_node.repairs.deformable import DeformableRegistration
from qa_node.repairs.lattice import Lattice
from qa_node.repairs.warp import warp

_NODE_MM = 9.0  # between the nodes of the field
_BEHIND_BREASTS_VOXELS = 10  # the images are compared as far back as this
# A breast whose measured motion reaches the first length is corrected whole. Any other region is left as it is if
# nothing near it moved that far, and is fully corrected from the second length on.
_STILL_MM, _MOVED_MM = 1.5, 2.5
_NEAR_NODES = 3


def register_phases(scan: Scan, profile: Profile, device: str) -> tuple[Scan, Correction]:
    """Registers every post-contrast phase to the pre-contrast one, on the PyTorch `device`."""
    if scan.pre is None:
        raise CannotRepair("Motion cannot be undone in a subtraction without its phases.")
    prepared = PreparedScan(scan, profile)
    finder = _MotionFinder(prepared, scan.pre, device)
    posts, parameters, deformations = [], {}, {}
    for post in post_phases(scan):
        volume = post.load()
        phase = prepared.post if prepared.post and volume is scan.post else prepared.later_phase(post.name, volume)
        field = finder.field(volume, phase)
        if field is None:
            posts.append(post)
            continue
        parameters[post.name] = finder.describe(field)
        posts.append(changed(post, partial(warp, field=field, outside=scan.pre)))
        grid = scan.pre.grid.window(np.zeros(3), (1, 1, 1), field.step_mm[::-1] / scan.pre.grid.spacing_mm)
        deformations[post.number] = Deformation(tuple(Volume(each, grid.affine) for each in field.values.cpu().numpy()))
    return with_phases(scan, scan.pre, posts), Correction(parameters, deformations=deformations)


class _MotionFinder:
    """Finds the displacement field of each phase of one scan. Its nodes reach from the first voxel to the last."""

    def __init__(self, prepared: PreparedScan, pre: Volume, device: str) -> None:
        self._prepared = prepared
        self._breasts, last_rows = [], []
        for breast in prepared.breasts:
            with suppress(NotMeasurable):  # as after a mastectomy
                last_rows.append(breast.box[1].stop)
                self._breasts.append(breast)
        if not self._breasts:
            raise CannotRepair("Too little of a breast is in view.")
        self._first_mm = (pre.grid.to_index(prepared.grid.to_patient(np.zeros(3))) * pre.grid.spacing_mm)[::-1].copy()
        length_mm = (np.array(pre.voxels.shape) - 1) * pre.grid.spacing_mm[::-1]
        cells = np.ceil(length_mm / _NODE_MM).astype(int)
        self._nodes = Lattice(torch.zeros(3, *(cells + 1)), np.zeros(3), length_mm / cells)
        tissues = prepared.tissues.mask(*BREAST_TISSUES, Tissue.SURROUNDING_FAT, Tissue.FLAT_CHEST, Tissue.CHEST_WALL)
        region = box_mean(tissues, 3) > 0
        region[:, max(last_rows) + _BEHIND_BREASTS_VOXELS :] = False
        self._registration = DeformableRegistration(pre, self._lattice(region[None]), self._nodes, device)
        self._is_in_tissue = (self._at_nodes(self._lattice((tissues & region)[None])) > 0.5).to(device)

    def _lattice(self, values: np.ndarray, first_voxel: list[int] | int = 0) -> Lattice:
        """Takes values (channel, z, y, x) on a part of the working grid."""
        start_mm = self._first_mm + VOXEL_MM * np.array(first_voxel)
        return Lattice(torch.from_numpy(values.astype(np.float32)), start_mm, np.full(3, VOXEL_MM))

    def _at_nodes(self, lattice: Lattice) -> torch.Tensor:
        return lattice.at_positions(self._nodes.positions_mm())

    def field(self, volume: Volume, phase: Phase) -> Lattice | None:
        """Takes a phase on the scan's grid and on the working grid. Returns its field, or None if it is still."""
        views = [BreastInPhase(self._prepared, breast, phase) for breast in self._breasts]
        moved = [seen.breast.mask for seen in views if motion_mm(seen) >= _STILL_MM]
        if not moved:
            return None
        start = torch.zeros_like(self._nodes.values)
        for seen in views:
            measured_mm = self._lattice(VOXEL_MM * seen.displacement, [side.start for side in seen.breast.box])
            on_this_side = self._at_nodes(self._lattice(seen.breast.columns[None, None, None]))
            start += on_this_side * self._at_nodes(measured_mm)
        field = self._registration.register(volume, self._nodes._replace(values=start).smoothed(_NODE_MM / 2))
        return self._only_where_moved(field, np.any(moved, axis=0))

    def _only_where_moved(self, field: Lattice, moved_breasts: np.ndarray) -> Lattice:
        """Sets the field to 0 in still regions, so that their voxels keep their values."""
        share = ((field.values.norm(dim=0, keepdim=True) - _STILL_MM) / (_MOVED_MM - _STILL_MM)).clamp(0, 1)
        in_moved_breast = self._at_nodes(self._lattice(moved_breasts[None])).to(share.device)
        in_tissue = torch.maximum(share * self._is_in_tissue, in_moved_breast)
        nearby = functional.max_pool3d(in_tissue, 2 * _NEAR_NODES + 1, stride=1, padding=_NEAR_NODES)
        return field._replace(values=field.values * torch.maximum(nearby, share))

    def describe(self, field: Lattice) -> dict[str, float]:
        """Returns what a field does to the breast that it changes most. Raises CannotRepair if that is too much."""
        gradients = torch.gradient(field.values, spacing=field.step_mm.tolist(), dim=(1, 2, 3))
        jacobians = torch.stack(gradients, -1).movedim(0, -2) + torch.eye(3, device=field.values.device)
        volume_factors = field._replace(values=torch.linalg.det(jacobians)[None].clamp(min=1e-3))
        found = []
        for breast in self._breasts:
            points_mm = field.values.new_tensor((self._first_mm + VOXEL_MM * np.argwhere(breast.mask)).T)
            shifts_mm = field.at_points(points_mm)
            factor = volume_factors.at_points(points_mm).log().abs().quantile(0.99).exp()
            leaves = field.holds(points_mm) & ~field.holds(points_mm + shifts_mm)
            found.append([float(shifts_mm.norm(dim=0).max()), float(factor), 100 * float(leaves.float().mean())])
        largest_mm, volume_factor, outside_percent = np.max(found, axis=0).round(2).tolist()
        if volume_factor > self._prepared.profile.parameters["registered_volume_ratio"]:
            raise CannotRepair("The phases match only if tissue is squeezed far more than a breast can be.")
        if outside_percent > self._prepared.profile.parameters["left_the_image_percent"]:
            raise CannotRepair(f"{outside_percent:.0f} % of a breast has moved out of the field of view.")
        return {"largest_shift_mm": largest_mm, "volume_factor": volume_factor, "outside_percent": outside_percent}
