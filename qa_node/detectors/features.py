"""The numbers that describe one breast to the default detector."""

from typing import NamedTuple

import numpy as np


class BreastFeatures(NamedTuple):
    """The features of a breast's tiles."""

    tiles: np.ndarray
