"""Sort frames of one orientation by slice position, drop copies, and check that they form a regular grid."""

import numpy as np

from qa_node.imaging.decoding import pixels_for_comparison
from qa_node.imaging.frames import Frame, Plane, SeriesHeader
from qa_node.imaging.volume import SAME_PLACE_MM, Grid
from qa_node.taxonomy import Code, Finding

FramesByPosition = list[list[Frame]]  # the frames at each slice position, sorted along the slice normal

_MIN_SLAB_SLICES = 8
_MIDLINE_TOLERANCE_MM = 30
# These three are in units of the usual distance between slices.
_MIN_MIDLINE_GAP = 3.5
_MAX_SLICE_STEP = 1.5
_MAX_OFFSET_FROM_GRID = 0.25


def _normal(plane: Plane) -> np.ndarray:
    normal = np.cross(plane.orientation[:3], plane.orientation[3:])
    return normal / np.linalg.norm(normal)


def _positions_mm(by_position: FramesByPosition) -> np.ndarray:
    return np.array([frames[0].position_mm for frames in by_position])


def group_by_position(frames: list[Frame]) -> FramesByPosition:
    """Groups frames of one orientation by their position along the slice normal."""
    depths_mm = np.array([frame.position_mm for frame in frames]) @ _normal(frames[0].plane)
    order = np.argsort(depths_mm, kind="stable")
    new_position = np.flatnonzero(np.diff(depths_mm[order]) > SAME_PLACE_MM) + 1
    return [[frames[index] for index in indices] for indices in np.split(order, new_position)]


def split_at_midline(by_position: FramesByPosition) -> list[FramesByPosition]:
    """Returns one slab for each breast if the slices are sagittal and have a gap at the midline; else one slab."""
    normal = _normal(by_position[0][0].plane)
    is_sagittal = abs(normal[0]) > 0.9
    if not is_sagittal or len(by_position) < 2 * _MIN_SLAB_SLICES:
        return [by_position]
    positions_mm = _positions_mm(by_position)
    gaps_mm, x_mm = np.diff(positions_mm @ normal), positions_mm[:, 0]
    cut = int(gaps_mm.argmax()) + 1
    on_both_sides = np.median(x_mm[:cut]) * np.median(x_mm[cut:]) < 0
    at_midline = abs(x_mm[cut - 1] + x_mm[cut]) / 2 < _MIDLINE_TOLERANCE_MM
    is_wide = gaps_mm.max() > _MIN_MIDLINE_GAP * np.median(gaps_mm)
    if on_both_sides and at_midline and is_wide and min(cut, len(by_position) - cut) >= _MIN_SLAB_SLICES:
        return [by_position[:cut], by_position[cut:]]
    return [by_position]


def grid_of(by_position: FramesByPosition) -> Grid:
    """Returns the grid from the first slice to the last. Slice Thickness is not used: slices may overlap."""
    plane, slices = by_position[0][0].plane, len(by_position)
    first_mm, last_mm = np.array(by_position[0][0].position_mm), np.array(by_position[-1][0].position_mm)
    row_mm, column_mm = plane.spacing_mm
    affine = np.eye(4)
    affine[:3, 0] = np.multiply(plane.orientation[:3], column_mm)
    affine[:3, 1] = np.multiply(plane.orientation[3:], row_mm)
    affine[:3, 2] = (last_mm - first_mm) / (slices - 1) if slices > 1 else _normal(plane)
    affine[:3, 3] = first_mm
    return Grid((plane.columns, plane.rows, slices), affine)


def unequal_counts(header: SeriesHeader, by_position: FramesByPosition) -> Finding | None:
    """Returns a finding if some slice positions have fewer frames than others."""
    count = max(map(len, by_position))
    short = [frames for frames in by_position if len(frames) < count]
    if not short:
        return None
    return Finding(
        Code.MISSING_SLICES,
        f"{header.label} has {count} images at some slice positions and fewer at {len(short)} of "
        f"{len(by_position)}, first at that of file {short[0][0].source.name}. Send the series again, complete.",
    )


def uneven_spacing(header: SeriesHeader, by_position: FramesByPosition) -> Finding | None:
    """Returns a finding if slices are absent from the middle of the stack, or if the frames lie on no regular grid."""
    if len(by_position) == 1:
        return None
    positions_mm = _positions_mm(by_position)
    steps_mm = np.diff(positions_mm @ _normal(by_position[0][0].plane))
    usual_step_mm = np.percentile(steps_mm, 25)
    gaps = np.flatnonzero(steps_mm > _MAX_SLICE_STEP * usual_step_mm)
    if gaps.size:
        absent = int((np.round(steps_mm[gaps] / usual_step_mm) - 1).sum())
        return Finding(
            Code.MISSING_SLICES,
            f"{header.label} lacks {absent} of {len(by_position) + absent} slices, first next to file "
            f"{by_position[gaps[0]][0].source.name}. Send the series again, complete.",
        )
    expected_mm = np.linspace(positions_mm[0], positions_mm[-1], len(by_position))
    frames = [frame for frames in by_position for frame in frames]
    actual_mm = np.array([frame.position_mm for frame in frames])
    offsets_mm = np.abs(actual_mm - np.repeat(expected_mm, list(map(len, by_position)), axis=0)).max(axis=1)
    if offsets_mm.max() > _MAX_OFFSET_FROM_GRID * usual_step_mm:
        return Finding(
            Code.GEOMETRY_MISMATCH,
            f"The slices of {header.label} do not lie on a regular grid: file "
            f"{frames[offsets_mm.argmax()].source.name} is {offsets_mm.max():.3g} mm off. Export the original series.",
        )
    return None


def without_copies(by_position: FramesByPosition) -> FramesByPosition:
    """Returns the frames without those that repeat an earlier one's position, time of acquisition and pixels.

    A resend through an anonymiser gives such copies new UIDs. Pixels are read only for frames whose headers give the
    same time, and at first only at one slice position.
    """
    most = max(map(len, by_position))
    fullest = [frames for frames in by_position if len(frames) == most]
    if len(_distinct(fullest[len(fullest) // 2])) == most:
        return by_position
    distinct = [_distinct(frames) for frames in by_position]
    # Slices that happen to be equal in two phases are no copies, and dropping them would leave holes.
    if _has_equal_counts(by_position) and not _has_equal_counts(distinct):
        return by_position
    return distinct


def _has_equal_counts(by_position: FramesByPosition) -> bool:
    return len(set(map(len, by_position))) == 1


def _distinct(frames: list[Frame]) -> list[Frame]:
    """Returns the frames of one position without copies. Of equal frames, the lowest instance number stays."""
    if len({frame.timing.acquisition for frame in frames}) == len(frames):
        return frames
    first_of_each: dict[tuple, Frame] = {}
    for index, frame in enumerate(sorted(frames, key=lambda frame: frame.timing.instance_number or 0)):
        pixels = pixels_for_comparison(frame)
        if pixels is None:
            identity: tuple = (index,)
        elif not pixels.strip(b"\0"):  # a blank slice looks the same in every phase, so its numbers must agree too
            identity = (frame.timing,)
        else:
            identity = (frame.timing.acquisition, pixels)
        first_of_each.setdefault(identity, frame)
    return list(first_of_each.values())
