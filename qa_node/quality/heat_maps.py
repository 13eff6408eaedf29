"""Show where a fault lies."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from qa_node.imaging.volume import Volume
from qa_node.quality.findings import Fault
from qa_node.quality.measurements import fat, implant, voids, wrap
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import BreastInPhase, BreastRegion, NotMeasurable
from qa_node.quality.tissues import Tissue


def _change(breast: BreastRegion) -> np.ndarray:
    return np.abs(breast.scan.subtraction[breast.box]) * breast.mask[breast.box]


def _bright_fat(breast: BreastRegion) -> np.ndarray:
    found = fat.unsuppressed_fat(breast)
    return found.like_skin | found.over_gland


# Each gives a map of a breast's box. Any other fault of a breast concerns all of it.
_WITHIN_A_BREAST: dict[str, Callable[[BreastRegion], np.ndarray]] = {
    "motion_mm": _change,
    "subtraction_motion_mm": _change,
    "phase_correlation": _change,
    "fat_change_percent": _change,
    "unsuppressed_fat_percent": _bright_fat,
    "signal_loss_percent": lambda breast: voids.lost_region(BreastInPhase(breast, breast.scan.first)),
    "largest_void_mm": voids.void_depth_mm,
    "wrap_percent": wrap.wrapped_region,
    "implant_volume_ml": implant.implant_region,
}


def heat_map(scan: PreparedScan, fault: Fault) -> Volume:
    """Returns a map on the working grid. Its values are 0 or more, on any scale."""
    breast, name = fault.reading.breast, fault.reading.name
    heat = np.zeros(scan.subtraction.shape, np.float32)
    if breast and name in _WITHIN_A_BREAST:
        with suppress(NotMeasurable):  # the fault may be of a stored subtraction, which has a tissue map of its own
            heat[breast.box] = _WITHIN_A_BREAST[name](breast)
    elif breast and name == "flat_chest_percent":
        heat[:] = scan.tissues.mask(Tissue.FLAT_CHEST) & breast.columns
    elif name == "aliased_percent":
        heat[:] = wrap.aliased_region(scan)
    if not heat.any() and not fault.spoils_the_tissue_map:
        heat[:] = np.logical_or.reduce([each.mask for each in ([breast] if breast else scan.breasts)])
    return Volume(heat if heat.any() else np.abs(scan.first.image), scan.grid.affine)
