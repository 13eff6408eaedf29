"""What a field of view covers: which breasts, and how much of another phase. DICOM and volume files share this."""

from itertools import product

import numpy as np

from qa_node.imaging.volume import LPS, Grid
from qa_node.taxonomy import Code, Finding, NotAssessable, Note, Side

# Two breasts side by side span 250 mm or more. The centre of one lies about 90 mm from the midline.
_MIN_WIDTH_ON_MIDLINE_MM = 200
_MIN_WIDTH_ANYWHERE_MM = 280
_MIDLINE_TOLERANCE_MM = 30
# With less of the pre-contrast field of view in the post-contrast one, the table or the field of view has moved.
_MIN_COVERED_FRACTION = 0.8
_FRACTION_WITHOUT_NOTE = 0.99
_HALF_VOXEL = 0.499  # a volume reaches half a voxel past the centres of its outer voxels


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


def on_opposite_sides(a: Grid, b: Grid) -> bool:
    """Returns whether one field of view holds the left breast alone, and the other the right breast alone."""
    return {side_of(a), side_of(b)} == {"left", "right"}


def geometry_doubt(grid: Grid, stated_side: Side | None) -> str | None:
    """Returns a sentence that says why a grid is not the patient's true one, or None if it may be.

    `stated_side` is the side that the case's name gives.
    """
    if grid.default_geometry:
        return grid.default_geometry
    if stated_side and side_of(grid) not in (None, stated_side):
        return f"Its name says {stated_side}, but its coordinates lie on the patient's {side_of(grid)}."
    return None


def sides_in_view(grid: Grid, stated: Side | None, *, geometry_is_known: bool) -> tuple[Side | None, ...]:
    """Returns both sides, or the side of the one breast in view: the `stated` one, else the one that `grid` shows."""
    if is_bilateral(grid):
        return ("left", "right")
    return (stated or side_of(grid),) if geometry_is_known else (None,)


def coverage_problem(pre: Grid, post: Grid, pre_label: str, post_label: str) -> Finding | None:
    """Returns why two phases on these grids cannot be subtracted, or None if they can. The labels name the phases."""
    for part, whole, part_label, whole_label in (
        (post, pre, post_label, pre_label),
        (pre, post, pre_label, post_label),
    ):
        if counts := missing_slices(part, whole):
            return Finding(
                Code.MISSING_SLICES,
                f"{part_label} has {counts[0]} slices, and {whole_label} has {counts[1]} on the same "
                "grid. Send or export it again, complete.",
            )
    covered = _covered_fraction(pre, post)
    if covered >= _MIN_COVERED_FRACTION:
        return None
    return Finding(
        Code.GEOMETRY_MISMATCH,
        f"{post_label} covers only {covered:.0%} of {pre_label}, so they cannot be subtracted. "
        "Check that the table and the field of view stayed in place.",
    )


def notes_on_overlap(pre: Grid, post: Grid) -> list[Note]:
    """Returns a note if the pair loses more than its outermost voxels when it is cropped to what both phases cover."""
    covered = _covered_fraction(pre, post)
    if covered >= _FRACTION_WITHOUT_NOTE:
        return []
    message = f"The post-contrast phase covers {covered:.0%} of the pre-contrast one. Both were cropped to fit."
    return [Note("partial_overlap", message)]


def _covered_fraction(pre: Grid, post: Grid) -> float:
    return 1.0 if pre.matches(post) else pre.fraction_inside(post, points_per_axis=40)


def missing_slices(part: Grid, whole: Grid) -> tuple[int, int] | None:
    """Returns the two slice counts if `part` is `whole` without some of its slices, and otherwise None."""
    part = part.reoriented(whole.direction)
    differing = [axis for axis in range(3) if part.size[axis] != whole.size[axis]]
    # A volume file that has been reoriented may have its slices along any axis. They are then the thickest.
    if differing not in ([2], [int(whole.spacing_mm.argmax())]):
        return None
    corners = whole.to_index(part.corners_mm)
    voxels = np.round(corners)
    on_grid = np.allclose(corners, voxels, rtol=0, atol=0.05) and (voxels >= 0).all() and (voxels < whole.size).all()
    (axis,) = differing
    # Four or more evenly spaced slices that lie further apart are a phase of their own with thicker slices.
    is_thicker = part.size[axis] > 3 and part.spacing_mm[axis] > 1.5 * whole.spacing_mm[axis]
    if on_grid and part.size[axis] < whole.size[axis] and not is_thicker:
        return part.size[axis], whole.size[axis]
    return None


def shared_box(pre: Grid, post: Grid) -> tuple[slice, ...]:
    """Returns a large box of the array of `pre` in which `post` has a value for every voxel.

    The box starts as the whole array. One plane at a time is taken from the face where that helps most.
    """
    last_inside = np.array(post.size) - 1

    def overhang(bounds: np.ndarray) -> float:
        """Sums how far the corners of a box lie outside `post`, in its voxels."""
        corners = post.to_index(pre.to_patient(np.array(list(product(*bounds)))))
        return float(np.maximum(np.maximum(-corners, corners - last_inside) - _HALF_VOXEL, 0).sum())

    bounds = np.array([(0, count - 1) for count in pre.size])  # the first and last index along each axis
    while remaining := overhang(bounds):
        options = []
        for axis, end in product(range(3), range(2)):
            smaller = bounds.copy()
            smaller[axis, end] += -1 if end else 1
            planes = bounds[axis, 1] - bounds[axis, 0]
            options.append(((remaining - overhang(smaller)) * planes, smaller))
        gain, bounds = max(options, key=lambda option: option[0])
        if gain <= 0:
            raise NotAssessable(Code.GEOMETRY_MISMATCH, "The two phases share no slab that could be subtracted.")
    return tuple(slice(int(first), int(last) + 1) for first, last in bounds[::-1])
