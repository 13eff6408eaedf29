"""The numbers of a whole breast that the detector `tiles` compares with those of normal breasts.

Tiles cannot show what is wrong with a breast as a whole, such as a weak side or a cut. These numbers can. They are
the measurements, and contrasts between the regions of the tissue map. In each, higher is worse, and the unit is about
the least by which normal patients differ. That keeps a trifle from standing out among very similar scans.
"""

from collections.abc import Iterator

import numpy as np

from qa_node.quality.assess import ScanQuality
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.profile import default_profile
from qa_node.quality.regions import BreastRegion
from qa_node.quality.tissues import Tissue

_UNITS_TO_MAJOR, _UNITS_TO_MINOR = 6, 3  # from a measurement's typical value to its limit
_LOG_RATIO_UNIT = 0.1  # 10 %
_CUT_UNIT = 0.08  # of the breast's largest cross-section
_FLOOR = 0.05  # of the tissue's signal; it keeps the ratio of two dark regions from being noise
_MIN_VOXELS = 50
# These change with the image network's weights, so a later release would move the scores of a stored bundle.
_OF_THE_IMAGE_NETWORK = {"anomaly_score", "upside_down_probability"}


def breast_values(quality: ScanQuality, breast: BreastRegion) -> dict[str, float]:
    """Returns the numbers by name. One that the scan does not show is absent."""
    values = dict(_measurements(quality, breast))
    if breast.mask.sum() >= _MIN_VOXELS:
        values |= dict(_cuts(breast))
        if quality.prepared.post:
            values |= dict(_jumps(quality.prepared, breast))
            for name, log_ratio in _contrasts(quality.prepared, breast):
                values[f"high {name}"], values[f"low {name}"] = np.array([1, -1]) * log_ratio / _LOG_RATIO_UNIT
    return {name: float(value) for name, value in values.items() if np.isfinite(value)}


def _measurements(quality: ScanQuality, breast: BreastRegion) -> Iterator[tuple[str, float]]:
    """Yields each measurement that has a limit. So one that the profile switches off is left out here too."""
    measured, _ = quality.measurements(breast)
    for name, limit in quality.profile.limits.items():
        shipped = default_profile().limits.get(name)  # a user's own limits must not change the unit
        value = None if name in _OF_THE_IMAGE_NETWORK else measured[name]
        if value is None or shipped is None or (limit.minor is None and limit.major is None):
            continue
        end, units = (shipped.minor, _UNITS_TO_MINOR) if shipped.major is None else (shipped.major, _UNITS_TO_MAJOR)
        if end is not None:
            # Values that are better than typical all count as typical.
            yield name, max(units * (value - shipped.typical) / (end - shipped.typical), 0)


def _contrasts(scan: PreparedScan, breast: BreastRegion) -> Iterator[tuple[str, float]]:
    """Yields the logarithms of ratios: of each region to the tissue's signal, and of its two phases."""
    assert scan.post
    regions = {
        "fat": breast.tissue(Tissue.FAT),
        "gland": breast.tissue(Tissue.GLAND),
        "chest wall": scan.tissues.mask(Tissue.CHEST_WALL) & breast.columns,
        "blood": scan.tissues.mask(Tissue.BLOOD_POOL),
        "air": scan.air & breast.columns,
    }
    for name, region in regions.items():
        voxels = np.flatnonzero(region)
        if voxels.size < _MIN_VOXELS:
            continue
        voxels = voxels[:: voxels.size // 3000 + 1]
        pre, post = (_logs(scan, phase.image.ravel()[voxels]) for phase in (scan.first, scan.post))
        yield f"{name} signal", np.median(pre)
        yield f"{name} enhancement", np.median(post - pre)
        if name == "air":  # whatever lies in the air has been displaced from the body
            yield "brightest air", np.percentile(np.maximum(pre, post), 98) - np.median(pre)
    for other in scan.breasts:
        if other is not breast and other.mask.sum() >= _MIN_VOXELS:
            own, others = (np.percentile(_logs(scan, scan.first.image[each.mask]), 75) for each in (breast, other))
            yield "signal beside the other breast", min(own - others, 0)


def _logs(scan: PreparedScan, values: np.ndarray) -> np.ndarray:
    return np.log(np.abs(values) / scan.tissue_signal + _FLOOR)


def _jumps(scan: PreparedScan, breast: BreastRegion) -> Iterator[tuple[str, float]]:
    """Yields, for each axis, the most by which the enhancement of one plane differs from that of the next."""
    assert scan.post
    voxels = np.nonzero(breast.mask)
    for axis, planes in zip("zyx", voxels, strict=True):
        areas = np.bincount(planes)
        is_large = areas >= 0.25 * areas.max()
        pre, post = (
            _logs(scan, np.bincount(planes, phase.image[voxels])[is_large] / areas[is_large])
            for phase in (scan.first, scan.post)
        )
        yield f"jump along {axis}", np.abs(np.diff(post - pre)).max(initial=0) / (_LOG_RATIO_UNIT / 2)


def _cuts(breast: BreastRegion) -> Iterator[tuple[str, float]]:
    """Yields, for each axis, how much of the breast lies in the first or last plane of the image."""
    for axis, name in enumerate("zyx"):
        areas = breast.mask.sum(axis=tuple({0, 1, 2} - {axis}))
        yield f"cut along {name}", max(areas[0], areas[-1]) / areas.max() / _CUT_UNIT
