"""Tell a CT from an MR image by its values."""

import numpy as np

from qa_node.dce.scan import most_common, sample
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import NotMeasurable

_AIR_HU, _SOFT_TISSUE_HU = -1000, 150


def ct_soft_tissue_percent(scan: PreparedScan) -> float:
    """Returns the share of the body within 150 HU of water, once air is scaled to -1000 and the body's median to 0.

    In CT, fat and all soft tissues lie that close together. In MR they differ far more, and so does the coil's signal.
    """
    if scan.post and scan.first.floor >= 0:
        raise NotMeasurable("two phases without negative values are no CT")
    values = sample(scan.first.image)
    dim, bright = np.percentile(values, [25, 90])
    dark = values[values < bright - 0.6 * (bright - dim)]
    if dark.size < 0.1 * values.size:
        return 0.0
    # Outside its circle, a CT is padded with a value far below that of air.
    upper_dark = np.percentile(dark, 75)
    air = most_common(dark[dark > upper_dark - 0.3 * (bright - upper_dark)])
    water = float(np.median(values[values > (air + bright) / 2]))
    units = -_AIR_HU * (values - water) / (water - air)
    if np.mean(np.abs(units - _AIR_HU) < 60) < 0.08:  # air has no one even value
        return 0.0
    return float(100 * np.mean(np.abs(units[units > 0.75 * _AIR_HU]) < _SOFT_TISSUE_HU))
