"""Show where a fault lies."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
from scipy import ndimage

from qa_node.imaging.volume import Volume
from qa_node.quality.artefacts import Artefact
from qa_node.quality.breast_in_phase import BreastInPhase
from qa_node.quality.causes import Fault
from qa_node.quality.measurements import anomaly, fat, implant, voids, wrap
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import BreastRegion, NotMeasurable
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import Tissue
from qa_node.taxonomy import Code

_SEEN_PROBABILITY = 0.2  # below this, the network does not see the fault, and its map would point elsewhere
_EDGE_VOXELS = 4  # so much of a breast is marked at an edge that cuts it


def _change(scan: PreparedScan, breast: BreastRegion) -> np.ndarray:
    return np.abs(scan.subtraction[breast.box]) * breast.mask[breast.box]


def _moved_edges(scan: PreparedScan, breast: BreastRegion) -> np.ndarray:
    assert scan.post
    return _change(scan, breast) * np.square(BreastInPhase(scan, breast, scan.post).displacement).sum(axis=0)


def _bright_fat(scan: PreparedScan, breast: BreastRegion) -> np.ndarray:
    found = fat.unsuppressed_fat(scan, breast)
    return found.like_skin | found.over_gland


# Each gives a map of a breast's box, from the first pair of phases.
_WITHIN_A_BREAST: dict[str, Callable[[PreparedScan, BreastRegion], np.ndarray]] = {
    "motion_mm": _moved_edges,
    "subtraction_motion_mm": _change,
    "phase_correlation": _change,
    "fat_change_percent": _change,
    "unsuppressed_fat_percent": _bright_fat,
    "largest_void_mm": voids.void_depth_mm,
    "wrap_percent": wrap.wrapped_region,
    "implant_volume_ml": implant.implant_region,
}
_OF_THE_HEART = {"heart_offset_mm", "blood_enhancement_percent", "pre_blood_to_muscle_ratio"}
_OF_THE_WHOLE_BREAST = {"side_signal_ratio", "breast_to_muscle_ratio"}
_AXIS_OF_MARGIN = {"head_foot_margin_mm": 0, "front_margin_mm": 1, "side_margin_mm": 2}
_SEEN_BY_THE_NETWORK = {Code.GHOSTING, Code.STRIPES, Code.BLANK_SLICES, Code.SIGNAL_LOSS, Code.FAT_SUPPRESSION_FAILURE}


def heat_map(scan: PreparedScan, fault: Fault) -> Volume | None:
    """Returns a map on the working grid, with values from 0 to 1. None if the fault has no place."""
    heat = np.zeros(scan.subtraction.shape, np.float32)
    for breast in scan.breasts:
        if fault.reading.touches(breast.side):
            with suppress(NotMeasurable):
                heat = np.maximum(heat, _heat_of(scan, breast, fault), dtype=np.float32)
    return Volume(heat / heat.max(), scan.grid.affine) if heat.any() else None


def _heat_of(scan: PreparedScan, breast: BreastRegion, fault: Fault) -> np.ndarray:
    name = fault.reading.name
    heat = np.zeros(breast.mask.shape, np.float32)
    # Later phases are no longer in memory. Only their anomaly maps are.
    phases = {phase.name: phase for phase in (scan.first, scan.post) if phase}
    if name == "signal_loss_percent" and fault.reading.phase in phases:
        heat[breast.box] = voids.lost_region(BreastInPhase(scan, breast, phases[fault.reading.phase]))
    elif name in _WITHIN_A_BREAST and fault.reading.phase in (None, *phases):
        heat[breast.box] = _WITHIN_A_BREAST[name](scan, breast)
    elif name in _OF_THE_HEART:
        return scan.tissues.mask(Tissue.BLOOD_POOL)
    elif name in _OF_THE_WHOLE_BREAST:
        return breast.mask
    elif name == "flat_chest_percent":
        return scan.tissues.mask(Tissue.FLAT_CHEST) & breast.columns
    elif name == "aliased_percent":
        return wrap.aliased_region(scan)
    elif name in _AXIS_OF_MARGIN:
        faces = np.moveaxis(heat, _AXIS_OF_MARGIN[name], 0)
        faces[:_EDGE_VOXELS] = 1
        faces[-_EDGE_VOXELS:] = name != "front_margin_mm"
        return heat * breast.mask
    elif (name == "anomaly_score" or fault.code in _SEEN_BY_THE_NETWORK) and fault.reading.phase in breast.anomaly_maps:
        artefacts = fault.reading.artefacts or anomaly.visible_artefacts(scan, fault.reading.phase)
        probability = anomaly_volume(breast, fault.reading.phase, artefacts)
        return np.maximum(probability - max(probability.max() / 2, _SEEN_PROBABILITY), 0)
    return heat


def anomaly_volume(breast: BreastRegion, image: str, artefacts: Iterable[Artefact]) -> np.ndarray:
    """Returns, on the working grid, the probability of any of `artefacts` in one image of a breast."""
    near_breast = box_mean(breast.region, 3) > 0
    return box_mean(breast.anomaly_maps[image].volume(artefacts, breast.mask.shape), 3) * near_breast


def hottest_point_mm(heat: Volume) -> tuple[float, ...]:
    """Returns the LPS position where the heat is densest. It is the middle of a region that is evenly hot."""
    density = ndimage.gaussian_filter(heat.voxels[::2, ::2, ::2], 2, mode="constant") * (heat.voxels[::2, ::2, ::2] > 0)
    index = 2 * np.array(np.unravel_index(density.argmax(), density.shape))
    if not density.any():
        index = np.array(np.unravel_index(heat.voxels.argmax(), heat.voxels.shape))
    return tuple(heat.grid.to_patient(index[::-1]).round(1).tolist())
