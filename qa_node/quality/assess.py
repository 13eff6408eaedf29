"""From one scan to its measurements and faults."""

from dataclasses import dataclass, replace

import numpy as np

from qa_node.dce.scan import Scan
from qa_node.imaging.volume import Volume
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.findings import Fault, all_faults, causes, score_of
from qa_node.quality.measure import Reading, measure
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.profile import Profile
from qa_node.quality.regions import BreastRegion
from qa_node.quality.tissues import BREAST_MASK_DEPTH_MM, VOXEL_MM, Tissue


@dataclass(frozen=True, eq=False)
class ScanQuality:
    """`faults` are the causes, the major ones first. `explained` are the major faults that a cause explains."""

    prepared: PreparedScan
    profile: Profile
    readings: list[Reading]
    faults: list[Fault]
    explained: list[Fault]

    @property
    def tissue_map(self) -> Volume:
        """A Tissue label for each voxel of the working grid.

        No edge shows where the breast mask ends at the flanks. So it is cut at a fixed depth behind the sternum.
        """
        prepared, labels = self.prepared, self.prepared.tissues.labels.copy()
        wall = labels[..., np.abs(np.arange(labels.shape[2]) - prepared.midline) < 4] == Tissue.CHEST_WALL
        if len(prepared.breasts) == 2 and wall.any():
            sternum = np.percentile(wall.argmax(axis=1)[wall.any(axis=1)], 25)
            behind = labels[:, round(sternum + BREAST_MASK_DEPTH_MM / VOXEL_MM) :]
            behind[np.isin(behind, [Tissue.FAT, Tissue.SURROUNDING_FAT])] = Tissue.OTHER
        return Volume(labels, prepared.grid.affine)

    def score(self, breast: BreastRegion) -> float:
        """Returns the breast's worst reading, on the common scale from 0 to 1. Explained faults do not count."""
        explained = {fault.reading for fault in self.explained}
        own = [each for each in self.readings if each.breast in (None, breast) and each not in explained]
        return max(score_of(reading, self.profile) for reading in own)

    def measurements(self, breast: BreastRegion) -> tuple[dict[str, float | None], dict[str, str]]:
        """Returns the worst value of each measurement over the phases, and the reason for each that is None."""
        values: dict[str, float | None] = {}
        reasons = {}
        for name, measurement in MEASUREMENTS.items():
            own = [each for each in self.readings if each.name == name and each.breast in (None, breast)]
            known = [each.value for each in own if each.value is not None]
            values[name] = (max if measurement.higher_is_worse else min)(known, default=None)
            if not known:
                reasons[name] = own[0].reason
        return values, reasons


def assess_quality(scan: Scan, profile: Profile) -> ScanQuality:
    """Finds the anatomy, measures, and compares with the limits of `profile`."""
    prepared = PreparedScan(scan, profile)
    readings = measure(prepared)
    found = all_faults(readings, profile)
    faults = causes(found)
    explained = [fault for fault in found if fault.is_major and not any(fault.is_like(each) for each in faults)]
    if any(fault.is_major and fault.spoils_the_tissue_map for fault in faults):
        reason = "the image shows no breast in its normal position"
        readings = [
            each
            if each.name in {fault.reading.name for fault in faults} or each.name.endswith("_probability")
            else replace(each, value=None, reason=reason)
            for each in readings
        ]
    return ScanQuality(prepared, profile, readings, faults, explained)
