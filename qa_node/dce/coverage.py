"""Which breasts a field of view holds."""

import numpy as np

from qa_node.imaging.volume import LPS, Grid
from qa_node.taxonomy import Side

# Two breasts side by side span 250 mm or more; the centre of one lies about 90 mm from the midline.
_ONE_BREAST_MM = 200
_TWO_BREASTS_MM = 280
_OFF_MIDLINE_MM = 30


def is_bilateral(grid: Grid) -> bool:
    width = grid.reoriented(LPS).extent_mm[0]
    return bool(width >= _TWO_BREASTS_MM or (width >= _ONE_BREAST_MM and abs(grid.centre_mm[0]) < _OFF_MIDLINE_MM))


def side_of(grid: Grid) -> Side | None:
    """The side of a one-breast field of view. None for both breasts, on the midline, or with the origin erased."""
    x = grid.centre_mm[0]
    if is_bilateral(grid) or abs(x) < _OFF_MIDLINE_MM or not np.any(grid.affine[:3, 3]):
        return None
    return "left" if x > 0 else "right"
