"""What a field of view covers: which breasts, and how much of another phase. DICOM and volume files share this."""

import numpy as np

from qa_node.imaging.volume import LPS, Grid
from qa_node.taxonomy import Code, Finding, Side

# Two breasts side by side span 250 mm or more. The centre of one lies about 90 mm from the midline.
_MIN_WIDTH_ON_MIDLINE_MM = 200
_MIN_WIDTH_ANYWHERE_MM = 280
_MIDLINE_TOLERANCE_MM = 30
# With less of the pre-contrast field of view in the post-contrast one, the table or the field of view has moved.
MIN_COVERED_FRACTION = 0.8


def is_bilateral(grid: Grid) -> bool:
    """Returns whether the field of view is wide enough to hold both breasts."""
    width_mm = grid.reoriented(LPS).extent_mm[0]
    on_midline = abs(grid.centre_mm[0]) < _MIDLINE_TOLERANCE_MM
    return bool(width_mm >= (_MIN_WIDTH_ON_MIDLINE_MM if on_midline else _MIN_WIDTH_ANYWHERE_MM))


def side_of(grid: Grid) -> Side | None:
    """Returns the side of a field of view that holds one breast.

    It is None if the field holds both breasts or lies on the midline, and if its origin was erased to (0, 0, 0).
    """
    centre_x_mm = grid.centre_mm[0]
    origin_erased = not np.any(grid.affine[:3, 3])
    if is_bilateral(grid) or abs(centre_x_mm) < _MIDLINE_TOLERANCE_MM or origin_erased:
        return None
    return "left" if centre_x_mm > 0 else "right"


def sides_in_view(grid: Grid, stated: Side | None) -> tuple[Side | None, ...]:
    """Returns both sides, or the side of the one breast in view: the `stated` one, else the one that `grid` shows."""
    if is_bilateral(grid):
        return ("left", "right")
    return (stated or side_of(grid),)


def coverage_problem(pre: Grid, post: Grid, pre_label: str, post_label: str) -> Finding | None:
    """Returns a finding if `post` covers too little of `pre` for a subtraction. The labels name the two phases."""
    covered = pre.fraction_inside(post)
    if covered >= MIN_COVERED_FRACTION:
        return None
    return Finding(
        Code.GEOMETRY_MISMATCH,
        f"{post_label} covers only {covered:.0%} of {pre_label}, so they cannot be subtracted. "
        "Check that the table and the field of view stayed in place.",
    )


def is_slice_subset(part: Grid, whole: Grid) -> bool:
    """Returns whether `part` has fewer slices than `whole`, each of them at the place of a slice of `whole`."""
    if part.size[2] >= whole.size[2]:
        return False
    first_voxel = whole.to_index(part.affine[:3, 3])
    return bool(np.allclose(first_voxel, np.round(first_voxel), atol=0.05)) and part.fraction_inside(whole) == 1
