"""From one scan to its measurements and faults."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qa_node.dce.scan import Scan
from qa_node.imaging.volume import Volume
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.causes import Fault, faults_among, without_meaningless
from qa_node.quality.measure import measure
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.profile import Profile
from qa_node.quality.readings import Reading
from qa_node.quality.regions import BreastRegion
from qa_node.quality.tissues import BREAST_MASK_DEPTH_MM, VOXEL_MM, Tissue
from qa_node.taxonomy import Side


@dataclass(frozen=True, eq=False)
class ScanQuality:
    """`faults` are all the readings that reach a limit: the major ones first, and among them the causes.

    `measured` are the readings before a fault has made any meaningless. They do not depend on the limits.
    """

    prepared: PreparedScan
    readings: list[Reading]
    faults: list[Fault]
    measured: list[Reading]

    @property
    def profile(self) -> Profile:
        return self.prepared.profile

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

    def measurements(self, breast: BreastRegion) -> tuple[dict[str, float | None], dict[str, str]]:
        """Returns what `worst_values` does, for one breast."""
        return worst_values(self.readings, breast.side)


def worst_score(readings: Sequence[Reading], profile: Profile, side: Side | None) -> float:
    """Returns the worst reading of the breast on this side, on the common scale from 0 to 1."""
    own = [each for each in readings if each.touches(side) and each.name in profile.limits]
    return max(profile.limits[each.name].score(each.value) for each in own)


def worst_values(readings: Sequence[Reading], side: Side | None) -> tuple[dict[str, float | None], dict[str, str]]:
    """Returns a breast's worst value of each measurement over the phases, and the reason for each that is None."""
    values: dict[str, float | None] = {}
    reasons = {}
    for name, measurement in MEASUREMENTS.items():
        own = [each for each in readings if each.name == name and each.touches(side)]
        known = [each.value for each in own if each.value is not None]
        values[name] = (max if measurement.higher_is_worse else min)(known, default=None)
        if not known:
            reasons[name] = own[0].reason
    return values, reasons


def assess_quality(scan: Scan, profile: Profile) -> ScanQuality:
    """Finds the anatomy, measures, and compares with the limits of `profile`."""
    prepared = PreparedScan(scan, profile)
    measured = measure(prepared)
    readings = without_meaningless(measured, profile, scan.sides)
    return ScanQuality(prepared, readings, faults_among(readings, profile), measured)
