"""From a measured scan to what the learned detectors take. Nothing here needs PyTorch."""

from functools import partial

import numpy as np

from qa_node.dce.breasts import Breast, cut_breasts
from qa_node.detectors.base import DetectorInput, Need
from qa_node.detectors.features import BreastFeatures, features_of_tiles
from qa_node.detectors.phase_slices import PhaseSlices, network_images
from qa_node.detectors.tiles.images import CELL_MM, CELLS
from qa_node.detectors.tiles.slices import tiles_of_slices
from qa_node.pipeline.breast_values import breast_values
from qa_node.quality.assess import ScanQuality
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import BreastRegion
from qa_node.quality.registration import box_mean
from qa_node.quality.slice_stacks import AXIAL, SAGITTAL, SliceStack
from qa_node.runtime.threads import map_in_two_threads

_SLICE_DISTANCE_MM = 15
_MAX_SLICES = 8
_MIN_BREAST_SHARE = 0.5  # of a cell of the image network
_MIN_BREAST_VOXELS = 400  # of the working grid; 11 mL


def inputs_of_scan(quality: ScanQuality, needs: Need) -> list[DetectorInput]:
    """Returns one input for each breast of the scan, with the parts that `needs` names."""
    prepared = quality.prepared
    inputs = [DetectorInput()] * len(prepared.breasts)
    if Need.CROP in needs:
        inputs = [DetectorInput(crop_of(breast)) for breast in cut_breasts(prepared.scan)]
    if Need.FEATURES in needs:
        features = map_in_two_threads(partial(_features, quality, copies=Need.COPIES in needs), prepared.breasts)
        inputs = [each._replace(features=found) for each, found in zip(inputs, features, strict=True)]
    if Need.SLICES in needs:
        slices = map_in_two_threads(partial(phase_slices, prepared), prepared.breasts)
        inputs = [each._replace(slices=found) for each, found in zip(inputs, slices, strict=True)]
    return inputs


def crop_of(breast: Breast) -> np.ndarray:
    """Returns the crop as detectors take it. A right breast is mirrored, so a position means the same on both sides."""
    return np.ascontiguousarray(breast.crop.voxels[..., ::-1] if breast.side == "right" else breast.crop.voxels)


def _features(quality: ScanQuality, breast: BreastRegion, *, copies: bool) -> BreastFeatures:
    """Describes evenly spaced slices through the whole breast. They are the scanner's own, where artefacts lie."""
    scan, region = quality.prepared, _region(breast)
    axes = [scan.slice_axis, *(axis for axis in range(3) if axis != scan.slice_axis)]
    grid = scan.first.native.grid
    spacing_mm = grid.spacing_mm[::-1][axes]
    indices = [scan.native_indices(axis) for axis in axes]
    region = region.transpose(axes)
    chosen = _chosen_slices(region.sum(axis=(1, 2))[indices[0]], spacing_mm[0])
    mask = region[indices[0][chosen]].take(indices[1], axis=1).take(indices[2], axis=2)
    phases = [phase for phase in (scan.first, scan.post) if phase]
    slices = [phase.native.voxels.transpose(axes)[chosen] - np.float32(phase.floor) for phase in phases]
    tiles, places, first_cell = tiles_of_slices(slices, (spacing_mm[1], spacing_mm[2]), mask)

    # The heat map has the same axes as `slices`. A grid lists its axes in the reverse order of an array.
    start, step = np.array([chosen.start, *first_cell]), np.array([chosen.step, *(CELL_MM / spacing_mm[1:])])
    affine = grid.affine[:, [*(2 - axis for axis in reversed(axes)), 3]] @ _index_map(start[::-1], step[::-1])
    position = _positions(places, tiles.inside)[:, np.argsort(axes)]
    if breast.side == "right":
        position[:, 2] *= -1
    values = breast_values(quality, breast)
    return features_of_tiles(tiles._replace(position=position), places, affine, values, copies=copies)


def phase_slices(scan: PreparedScan, breast: BreastRegion) -> PhaseSlices:
    """Cuts slices through the breast for the image network. They are the scanner's own, unless those are coronal."""
    axis = SAGITTAL if scan.slice_axis == SAGITTAL else AXIAL
    is_reformatted = axis != scan.slice_axis
    stack = SliceStack(_region(breast), scan.first.native.grid, axis, across_slices=is_reformatted)
    phases = [stack.cut(phase.native, phase.floor) for phase in (scan.first, scan.post) if phase]
    shares, places = stack.breast_shares, stack.cell_places
    inside = shares >= min(_MIN_BREAST_SHARE, shares.max())
    low, high = places[inside].min(axis=0), places[inside].max(axis=0)
    position = ((2 * places - low - high) / np.maximum(high - low, 1)).astype(np.float32)
    if breast.side == "right":
        position[..., 2] *= -1
    first_mm, *next_mm = scan.grid.to_patient(places[[0, 0, 0, 1], [0, 0, 1, 0], [0, 1, 0, 0], ::-1])
    affine = np.eye(4)
    affine[:3] = np.column_stack([*(next_mm - first_mm), first_mm])
    return PhaseSlices(network_images(phases, stack.mask), inside, position, affine, is_reformatted)


def _region(breast: BreastRegion) -> np.ndarray:
    """Returns the breast with a margin, on the working grid. If no breast was found, returns its side of the image.

    The margin holds the skin, and closes holes: the tissue map may take a part without signal for air.
    """
    if breast.mask.sum() >= _MIN_BREAST_VOXELS:
        return box_mean(breast.mask.astype(np.float32), 5) > 0.15
    columns = breast.columns if breast.columns.any() else ~breast.columns
    return np.broadcast_to(columns, breast.mask.shape)


def _chosen_slices(areas: np.ndarray, spacing_mm: float) -> slice:
    """Chooses slices from the breast's area in each. Those that only touch the breast are left out."""
    first, last = np.flatnonzero(areas >= 0.25 * areas.max())[[0, -1]].tolist()
    step = max(round(_SLICE_DISTANCE_MM / spacing_mm), (last - first) // _MAX_SLICES + 1)
    return slice(first + (last - first) % step // 2, last + 1, step)


def _index_map(start: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Returns the 4 x 4 matrix that maps an index to `start + step * index`."""
    matrix = np.diag([*step, 1.0])
    matrix[:3, 3] = start
    return matrix


def _positions(places: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Returns (tile, axis, row, column): each cell's place, from -1 to 1 between the ends of the breast."""
    cells = places[:, :, None, None] + np.indices((1, CELLS, CELLS))[:, 0]
    in_breast = cells.transpose(1, 0, 2, 3)[:, inside]
    low, high = (each[:, None, None] for each in (in_breast.min(axis=1), in_breast.max(axis=1)))
    return ((2 * cells - low - high) / np.maximum(high - low, 1)).astype(np.float32)
