"""What a study's headers tell about its protocol. `requirements` compares that with a profile.

Headers often give only a bound. For example, the acquired pixel is at least as large as the stored one. So each number
is a `Range`, and nothing here guesses a value that the headers do not state.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qa_node.dce import timeline
from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.roles import Role, is_processed_copy
from qa_node.dce.scan import Scan
from qa_node.dce.series_table import series_table
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.headers import attributes_of
from qa_node.imaging.ordering import DAY_SECONDS
from qa_node.imaging.series import Stack, StoredPhase
from qa_node.imaging.study import DicomStudy

_PLANES = ("sagittal", "coronal", "axial")  # by the LPS axis that is nearest to the slice normal

_GAUSS_PER_TESLA = 10_000
_SAME_VALUE_TOLERANCE = 0.05  # scanners adapt TR and TE slightly, and call a field of 2.89 T "3 T"
_LONGEST_INJECTION_SECONDS = 60  # a dose and its saline flush at 1 mL/s


class Range(NamedTuple):
    """A number that is known to lie from `low` to `high`. By default, nothing is known."""

    low: float = 0.0
    high: float = math.inf

    @classmethod
    def exactly(cls, value: float | None) -> "Range":
        """Returns the range of one value. None stands for an unknown value."""
        return cls() if value is None else cls(value, value)


UNKNOWN = Range()


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    """The protocol of one dynamic run, and what else the study holds. None means that the study does not tell.

    Attributes:
        pixel_mm: The longer side of the acquired pixel: the field of view over the acquired matrix.
        early_phase_seconds: From the end of the injection to the end of the first post-contrast phase.
        phase_interval_seconds: From the start of the first post-contrast phase to the start of the second.
        last_phase_seconds: From the start of the first post-contrast phase to the start of the last.
        same_technique: Whether all phases have the same TR, TE, flip angle and voxel size.
        both_breasts: Whether this one run shows both breasts.
    """

    has_t2: bool | None = None
    has_diffusion: bool | None = None
    has_subtraction: bool | None = None
    field_tesla: Range = UNKNOWN
    plane: str | None = None
    slice_thickness_mm: Range = UNKNOWN
    slice_gap_mm: Range = UNKNOWN
    pixel_mm: Range = UNKNOWN
    post_contrast_phases: Range = UNKNOWN
    early_phase_seconds: Range = UNKNOWN
    phase_interval_seconds: Range = UNKNOWN
    last_phase_seconds: Range = UNKNOWN
    same_technique: bool | None = None
    fat_suppressed: bool | None = None
    both_breasts: bool | None = None

    @property
    def fat_suppressed_or_subtracted(self) -> bool | None:
        """Whether fat is suppressed, or else a subtraction is supplied."""
        if self.fat_suppressed or self.has_subtraction:
            return True
        return None if None in (self.fat_suppressed, self.has_subtraction) else False


def read_acquisitions(plan: PhasePlan | None, scans: Sequence[Scan]) -> list[Acquisition]:
    """Returns one acquisition for each of the plan's scans. Arrays that come from no file have no plan."""
    acquisitions = []
    for index, scan in enumerate(scans):
        acquisition = _from_scan(scan)
        if plan:
            acquisition = _with_series(acquisition, plan, index)
        if plan and isinstance(plan.study, DicomStudy):
            acquisition = _with_headers(acquisition, plan, index)
        acquisitions.append(acquisition)
    return acquisitions


def plane_of(direction: np.ndarray) -> str:
    """Returns the plane of the slices. The last column of the 3 x 3 matrix `direction` is their normal, in LPS."""
    return _PLANES[int(np.abs(direction[:, 2]).argmax())]


def field_tesla(header: Attributes) -> float | None:
    """Returns the stated field strength. Older GE scanners give it in gauss."""
    field = header.number("MagneticFieldStrength")
    if not field:
        return None
    return field / _GAUSS_PER_TESLA if field > 100 else field


def _from_scan(scan: Scan) -> Acquisition:
    """Stored voxels may have been interpolated, so they show only that the resolution is no finer than they are."""
    stated = Acquisition(fat_suppressed=scan.fat_suppressed)
    if scan.geometry_doubt:
        return stated
    _, pixel_mm, slice_mm = np.sort(scan.subtraction.grid.spacing_mm).tolist()
    both_breasts = len(scan.sides) == 2
    return replace(stated, pixel_mm=Range(pixel_mm), slice_thickness_mm=Range(slice_mm), both_breasts=both_breasts)


def _with_series(acquisition: Acquisition, plan: PhasePlan, index: int) -> Acquisition:
    """Adds the series that the study holds. Volume files may have any name, so they never show that one is absent."""
    roles = {row.role for row in series_table(plan)}
    if_not_found = False if isinstance(plan.study, DicomStudy) else None
    return replace(
        acquisition,
        has_t2=Role.T2 in roles or if_not_found,
        has_diffusion=Role.DIFFUSION in roles or if_not_found,
        has_subtraction=Role.SUBTRACTION in roles or if_not_found,
        post_contrast_phases=Range.exactly(len(plan.pairings[index].phases) - 1) if plan.pairings else UNKNOWN,
    )


def _with_headers(acquisition: Acquisition, plan: PhasePlan, index: int) -> Acquisition:
    """`index` picks the run, of which there are two if each breast was scanned by itself."""
    phases = plan.pairings[index].phases if plan.pairings else plan.used
    first_post = phases[1] if plan.pairings else phases[0]
    stack, header = first_post.stack, attributes_of(first_post.frames[0].source)
    spacing_mm = float(stack.grid.spacing_mm[2])
    thickness_mm = header.number("SliceThickness") or None
    acquisition = replace(
        acquisition,
        field_tesla=Range.exactly(_nominal(field_tesla(header))),
        plane=plane_of(stack.grid.direction),
        slice_thickness_mm=Range.exactly(thickness_mm) if thickness_mm else Range(spacing_mm),
        # To a tenth of a millimetre, because the positions of the slices are rounded.
        slice_gap_mm=Range.exactly(max(0.0, round(spacing_mm - thickness_mm, 1))) if thickness_mm else UNKNOWN,
        pixel_mm=_acquired_pixel_mm(stack, header),
    )
    if not plan.pairings:
        return acquisition
    acquisition = replace(acquisition, same_technique=_same_technique(phases))
    starts = timeline.seconds_from_start(phases)
    if starts is None:
        return acquisition
    injection_end = _injection_end(phases, header)
    return with_timing(acquisition, starts.tolist(), injection_end, header.number("AcquisitionDuration"))


def _nominal(tesla: float | None) -> float | None:
    """Rounds a field such as 1.494 T or 2.89 T to the strength that its scanner is sold as."""
    if tesla is None:
        return None
    nearest_half = round(2 * tesla) / 2
    return nearest_half if math.isclose(tesla, nearest_half, rel_tol=_SAME_VALUE_TOLERANCE) else tesla


def _acquired_pixel_mm(stack: Stack, header: Attributes) -> Range:
    stored_mm = float(stack.grid.spacing_mm[:2].max())
    matrix = header.numbers("AcquisitionMatrix", 4) or _enhanced_matrix(header)
    if matrix is None or is_processed_copy(stack):  # a cropped copy keeps the matrix of the whole field of view
        return Range(stored_mm)
    # The four values are the frequency steps along a row and down a column, and then the phase steps. Two are zero.
    frequency_steps, phase_steps = max(matrix[:2]), max(matrix[2:])
    if not (frequency_steps and phase_steps):
        return Range(stored_mm)
    width_mm, height_mm = stack.grid.extent_mm[:2].tolist()
    frequency_fov_mm, phase_fov_mm = (width_mm, height_mm) if matrix[0] else (height_mm, width_mm)
    # Some scanners pad a narrow phase field of view to a square image. The steps may then refer to either width.
    percent = header.number("PercentPhaseFieldOfView") or 100
    narrow_phase_fov_mm = min(phase_fov_mm, frequency_fov_mm * percent / 100) if percent < 100 else phase_fov_mm
    at_least_mm = max(stored_mm, frequency_fov_mm / frequency_steps)
    return Range(max(at_least_mm, narrow_phase_fov_mm / phase_steps), max(at_least_mm, phase_fov_mm / phase_steps))


def _enhanced_matrix(header: Attributes) -> tuple[float, ...] | None:
    """Returns the encoding steps of an Enhanced MR object in the form of Acquisition Matrix, or None."""
    frequency = header.number("MRAcquisitionFrequencyEncodingSteps") or 0
    phase = header.number("MRAcquisitionPhaseEncodingStepsInPlane") or 0
    by_phase_direction = {"COLUMN": (frequency, 0, 0, phase), "ROW": (0, frequency, phase, 0)}
    return by_phase_direction.get(header.text("InPlanePhaseEncodingDirection"))


def _same_technique(phases: Sequence[StoredPhase]) -> bool | None:
    def factors(stack: Stack) -> list[float | None]:
        protocol = stack.protocol
        return [protocol.repetition_ms, protocol.echo_ms, protocol.flip_degrees, *stack.grid.spacing_mm]

    table = np.array([factors(phase.stack) for phase in phases], float)  # None becomes NaN
    if (np.abs(table / table[0] - 1) > _SAME_VALUE_TOLERANCE).any():
        return False
    return None if np.isnan(table).any() else True


def _injection_end(phases: Sequence[StoredPhase], header: Attributes) -> Range:
    """Returns when the injection ended, in seconds after the start of the pre-contrast phase."""
    clock = timeline.start_times(phases)
    if clock is None:
        return UNKNOWN
    most_seconds_left = {"ContrastBolusStopTime": 0, "ContrastBolusStartTime": _LONGEST_INJECTION_SECONDS}
    for keyword, seconds_to_end in most_seconds_left.items():
        if stated := header.seconds_of_day(keyword):
            seconds = float(stated - clock[0]) % DAY_SECONDS
            # Some scanners fill these attributes with another time, such as the start of the series or of the study.
            if 0 < seconds < clock[1] - clock[0] + _LONGEST_INJECTION_SECONDS:
                return Range(seconds, seconds + seconds_to_end)
    return UNKNOWN


def with_timing(
    acquisition: Acquisition,
    starts: Sequence[float],
    injection_end: Range = UNKNOWN,
    duration_seconds: float | None = None,
) -> Acquisition:
    """Returns the acquisition with the timing of its phases.

    `starts` and `injection_end` are in seconds after the start of the pre-contrast phase. `duration_seconds` is how
    long one phase takes, if that is stated.
    """
    shortest_interval = float(np.diff(starts).min())
    # A phase cannot take longer than the time to the next one. A stated duration that does is that of the whole run.
    is_stated = duration_seconds and duration_seconds <= shortest_interval * (1 + _SAME_VALUE_TOLERANCE)
    duration = Range.exactly(duration_seconds) if is_stated else Range(0, shortest_interval)
    # The injection ends after the pre-contrast phase does, and all phases take equally long. So the early phase ends
    # at most `starts[1]` after the injection, even if the headers give no time for the injection.
    latest = min(starts[1], starts[1] + duration.high - injection_end.low)
    earliest = max(0.0, starts[1] + duration.low - injection_end.high)
    return replace(
        acquisition,
        early_phase_seconds=Range(min(earliest, latest), latest),
        phase_interval_seconds=Range.exactly(starts[2] - starts[1]) if len(starts) > 2 else UNKNOWN,
        last_phase_seconds=Range.exactly(starts[-1] - starts[1]),
    )
