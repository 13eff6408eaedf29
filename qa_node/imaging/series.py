"""Group a study's frames into series, stacks and volumes, from headers alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qa_node.imaging import limits
from qa_node.imaging.decoding import read_frames
from qa_node.imaging.frames import Frame, Instance, SequenceParameters, SeriesHeader
from qa_node.imaging.ordering import order_in_time
from qa_node.imaging.slices import (
    FramesByPosition,
    grid_of,
    group_by_position,
    split_at_midline,
    unequal_counts,
    uneven_spacing,
    without_copies,
)
from qa_node.imaging.volume import Grid, Volume
from qa_node.imaging.volume_files import VolumeFile
from qa_node.runtime.groups import grouped
from qa_node.taxonomy import Code, Finding, NotAssessable

_MAX_GROUPS_COMPARED = 64
# Scanners round these values differently from slice to slice.
_ECHO_TOLERANCE_MS = 0.3
_PLANE_TOLERANCE = 2e-3


@dataclass(frozen=True, eq=False)
class Stack:
    """The frames of a series that share a plane, a component and an echo. They form one or more volumes on one grid.

    Attributes:
        volumes: The frames, indexed (time, slice). A volume may lack slices; see `StoredPhase.problem`.
        ordered_by: The fields of `Timing` that put the volumes in time order.
        problem: Why the volumes cannot be read. `volumes` and `grid` are then only good for counting and grouping.
        has_copies: Whether the series holds some of these images twice. `volumes` has each once.
        is_slab: Whether it is one of two sagittal slabs of its series, one for each breast.
        file: The volume file that holds its voxels. Its frames then only describe it. None for DICOM.
    """

    header: SeriesHeader
    volumes: list[list[Frame]]
    grid: Grid
    ordered_by: tuple[str, ...] = ()
    problem: Finding | None = None
    has_copies: bool = False
    is_slab: bool = False
    file: VolumeFile | None = None

    @property
    def protocol(self) -> SequenceParameters:
        """The sequence parameters of its first frame."""
        return self.volumes[0][0].protocol

    @property
    def slices(self) -> int:
        """The number of slices in each volume."""
        return self.grid.size[2]

    @property
    def label(self) -> str:
        """What messages call it."""
        return self.header.label


@dataclass(frozen=True, eq=False)
class Series:
    """A DICOM series. It has no stacks if none of its objects is an image with a position."""

    header: SeriesHeader
    instances: list[Instance]
    stacks: list[Stack] = field(default_factory=list)


@dataclass(frozen=True)
class StoredPhase:
    """One volume of a stack. `volume` counts in time order, from 0.

    `index` is the number that a volume file's name gives the phase: 0 before contrast, and n for the nth after it.
    """

    stack: Stack
    volume: int
    index: int | None = None

    @property
    def frames(self) -> list[Frame]:
        """Its frames, in the order of the grid's slices."""
        return self.stack.volumes[self.volume]

    @property
    def label(self) -> str:
        """What messages call it."""
        return f"{self.stack.label} volume {self.volume}" if len(self.stack.volumes) > 1 else self.stack.label

    @property
    def problem(self) -> Finding | None:
        """Why it cannot be read as a whole volume, or None."""
        if self.stack.problem or len(self.frames) == self.stack.slices:
            return self.stack.problem
        return Finding(
            Code.MISSING_SLICES,
            f"{self.label} has {len(self.frames)} of {self.stack.slices} slices. Send the series again, complete.",
        )

    def to_json(self) -> dict[str, Any]:
        """Returns how results.json names it."""
        return {"series_number": self.stack.header.number, "index": self.volume if self.index is None else self.index}

    @property
    def has_philips_scale(self) -> bool:
        """Whether every frame has the private scale slope of Philips."""
        return all(frame.scaling.philips_slope for frame in self.frames)

    def load(self, *, philips_scale: bool = False) -> Volume:
        """Reads its voxels as `read_frames` does. Those of a volume file may hold NaN. Raises NotAssessable."""
        if problem := self.problem:
            raise NotAssessable(problem.code, problem.message)
        if self.stack.file:
            return self.stack.file.read(self.volume, finite=False)
        return Volume(read_frames(self.frames, philips_scale=philips_scale), self.stack.grid.affine)


def phases_of(stacks: Iterable[Stack]) -> list[StoredPhase]:
    """Returns every volume of these stacks, in their order."""
    return [StoredPhase(stack, index) for stack in stacks for index in range(len(stack.volumes))]


def build_series(instances: Iterable[Instance]) -> list[Series]:
    """Groups instances into series, sorted by series number. The order of `instances` has no effect.

    Some scanners and anonymisers give each slice or each volume its own series UID, and so does a resend. Instances
    with the same series number and description are therefore one series, unless only their parts make sense.
    """
    ordered = sorted(instances, key=lambda instance: (instance.series.uid, instance.sop_uid))
    all_series = []
    for _, group in sorted(grouped(ordered, lambda instance: _series_key(instance.series)).items()):
        joined = _build_one_series(group)
        parts = grouped(group, lambda instance: instance.series.uid).values()
        if len(parts) > 1 and any(stack.problem for stack in joined.stacks):
            separate = [_build_one_series(part) for part in parts]
            if all(not stack.problem and stack.slices > 1 for series in separate for stack in series.stacks):
                all_series += separate
                continue
        all_series.append(joined)
    return all_series


def _series_key(header: SeriesHeader) -> tuple:
    return header.number is None, header.number or 0, header.description, header.modality


def _build_one_series(instances: list[Instance]) -> Series:
    """Its stacks are sorted with the largest first, and of several echoes with the shortest first."""
    header, stacks = instances[0].series, []
    groups = _group_frames([frame for instance in instances for frame in instance.frames])
    groups.sort(key=lambda frames: (-len(frames), frames[0].protocol.image_type, frames[0].protocol.echo_ms or 0))
    for frames in groups:
        slabs = split_at_midline(group_by_position(frames))
        for slab in slabs:
            distinct = without_copies(slab)
            has_copies = sum(map(len, distinct)) < sum(map(len, slab))
            stacks.append(replace(_build_stack(header, distinct), has_copies=has_copies, is_slab=len(slabs) > 1))
    return Series(header, instances, stacks)


def _group_frames(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Groups frames by plane, component and echo: first those with equal values, then those with nearly equal ones."""
    groups: list[list[Frame]] = []
    for same in grouped(frames, lambda frame: (frame.plane, frame.protocol)).values():
        # Each frame of a rotating projection has its own plane. Looking back only so far keeps the time linear.
        for group in groups[-_MAX_GROUPS_COMPARED:]:
            if _belong_together(group[0], same[0]):
                group.extend(same)
                break
        else:
            groups.append(same)
    return groups


def _belong_together(a: Frame, b: Frame) -> bool:
    plane_values = zip(a.plane.orientation + a.plane.spacing_mm, b.plane.orientation + b.plane.spacing_mm, strict=True)
    return (
        (a.plane.rows, a.plane.columns) == (b.plane.rows, b.plane.columns)
        and a.protocol.image_type == b.protocol.image_type
        and a.protocol.options == b.protocol.options
        and a.protocol.flip_degrees == b.protocol.flip_degrees
        and abs((a.protocol.echo_ms or 0) - (b.protocol.echo_ms or 0)) < _ECHO_TOLERANCE_MS
        and all(abs(first - second) < _PLANE_TOLERANCE for first, second in plane_values)
    )


def _build_stack(header: SeriesHeader, by_position: FramesByPosition) -> Stack:
    grid = grid_of(by_position)
    first_frames = [frames[0] for frames in by_position]
    row_mm, column_mm = first_frames[0].plane.spacing_mm
    if cause := limits.grid_problem(grid.size, (column_mm, row_mm, grid.spacing_mm[2])):
        message = f"{header.label} cannot be a scan (see file {first_frames[0].source.name}): {cause}."
        grid.affine[:3, :3] = np.eye(3)  # so that comparing it with other grids cannot fail
        return Stack(header, [first_frames], grid, problem=Finding(Code.UNREADABLE, message))
    uneven, unequal = uneven_spacing(header, by_position), unequal_counts(header, by_position)
    if unequal and not uneven and (order := order_in_time(by_position)).tags:
        return Stack(header, order.volumes, grid, order.tags)
    if problem := unequal or uneven:
        usual_count = int(np.median([len(frames) for frames in by_position]) + 0.5)
        volumes = [[frames[index] for frames in by_position if index < len(frames)] for index in range(usual_count)]
        return Stack(header, volumes, grid, problem=problem)
    if len(by_position[0]) == 1:
        return Stack(header, [first_frames], grid)
    volumes, tags = order_in_time(by_position)
    if not tags:
        problem = Finding(
            Code.AMBIGUOUS_PHASES,
            f"{header.label} holds {len(volumes)} volumes, and its time tags are absent, constant, shuffled or at odds "
            "with each other. Export it again with its temporal position or acquisition time kept.",
        )
    return Stack(header, volumes, grid, tags, problem)
