"""Statistics that a few extreme values do not disturb."""

import numpy as np
from numpy.typing import ArrayLike

_MAD_TO_STANDARD_DEVIATION = 1.4826  # for normally distributed values


def robust_spread(values: ArrayLike, centre: float | None = None) -> float:
    """Estimates the standard deviation from the median absolute deviation (MAD), in the unit of `values`.

    Deviations are taken from `centre`, or from the median if no centre is given. No values give 0.
    """
    array = np.asarray(values)
    if not array.size:
        return 0.0
    deviations = array - (np.median(array) if centre is None else centre)
    return float(_MAD_TO_STANDARD_DEVIATION * np.median(np.abs(deviations)))
