"""Frames -> series -> stacks of equal volumes, from headers alone."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from qa_node.imaging import limits
from qa_node.imaging.headers import Frame, Instance, Plane, Protocol, SeriesHeader
from qa_node.imaging.ordering import order_in_time
from qa_node.imaging.volume import SAME_PLACE_MM, Grid
from qa_node.taxonomy import Code, Finding

_MIN_SLAB_SLICES = 8
_MAX_STACKS = 64


@dataclass(frozen=True, eq=False)
class Stack:
    """The frames of a series that share a plane, a component and an echo. `volumes` is indexed (time, slice).

    With a `problem`, `volumes` and `grid` are the best guess, good for counting and grouping only.
    """

    header: SeriesHeader
    volumes: list[list[Frame]]
    grid: Grid
    ordered_by: tuple[str, ...] = ()
    problem: Finding | None = None

    @property
    def protocol(self) -> Protocol:
        return self.volumes[0][0].protocol

    @property
    def slices(self) -> int:
        return self.grid.size[2]

    @property
    def label(self) -> str:
        return label(self.header)


@dataclass(frozen=True, eq=False)
class Series:
    header: SeriesHeader
    instances: list[Instance]
    stacks: list[Stack] = field(default_factory=list)


class Phase(NamedTuple):
    """One volume of a stack."""

    stack: Stack
    volume: int

    @property
    def frames(self) -> list[Frame]:
        return self.stack.volumes[self.volume]

    @property
    def label(self) -> str:
        return self.stack.label + (f" volume {self.volume}" if len(self.stack.volumes) > 1 else "")


def label(header: SeriesHeader) -> str:
    number = "without a number" if header.number is None else header.number
    return f"series {number}" + (f" ({header.description})" if header.description else "")


def build_series(instances: Iterable[Instance]) -> list[Series]:
    """Sorted by number, so that the order of the files never matters."""
    groups: defaultdict[tuple, list[Instance]] = defaultdict(list)
    for instance in sorted(instances, key=lambda instance: instance.sop_uid):
        header = instance.series
        groups[header.number is None, header.number or 0, header.description, header.uid].append(instance)
    return [Series(group[0].series, group, _stacks(group)) for _, group in sorted(groups.items())]


def _stacks(instances: Sequence[Instance]) -> list[Stack]:
    kinds: defaultdict[tuple[Plane, Protocol], list[Frame]] = defaultdict(list)
    for instance in instances:
        for frame in instance.frames:
            kinds[frame.plane, frame.protocol].append(frame)
    groups: list[list[Frame]] = []
    for frames in kinds.values():
        # Rotating projections have a plane each; looking back only so far keeps the time linear.
        home = next((group for group in groups[-_MAX_STACKS:] if _belong_together(group[0], frames[0])), None)
        if home is None:
            groups.append(frames)
        else:
            home.extend(frames)
    groups.sort(key=lambda group: (-len(group), group[0].protocol.image_type, group[0].protocol.echo_ms or 0))
    return [_stack(instances[0].series, slab) for group in groups for slab in _slabs(group)]


def _belong_together(a: Frame, b: Frame) -> bool:
    """Scanners round orientation, spacing and echo time differently from slice to slice."""
    close = zip(a.plane.orientation + a.plane.spacing_mm, b.plane.orientation + b.plane.spacing_mm, strict=True)
    return (
        a.plane[:2] == b.plane[:2]
        and a.protocol.image_type == b.protocol.image_type
        and a.protocol.flip_degrees == b.protocol.flip_degrees
        and abs((a.protocol.echo_ms or 0) - (b.protocol.echo_ms or 0)) < 0.3
        and all(abs(first - second) < 2e-3 for first, second in close)
    )


def _normal(plane: Plane) -> np.ndarray:
    normal = np.cross(plane.orientation[:3], plane.orientation[3:])
    return normal / np.linalg.norm(normal)


def _slabs(frames: list[Frame]) -> list[list[list[Frame]]]:
    """Frames by position along the normal. A sagittal series with a gap at the midline is one slab per breast."""
    normal = _normal(frames[0].plane)
    positions = np.array([frame.position_mm for frame in frames])
    depths = positions @ normal
    order = np.argsort(depths, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(depths[order]) > SAME_PLACE_MM) + 1)
    columns = [[frames[i] for i in part] for part in parts]
    if abs(normal[0]) > 0.9 and len(columns) >= 2 * _MIN_SLAB_SLICES:
        firsts = [part[0] for part in parts]
        gaps = np.diff(depths[firsts])
        cut = int(gaps.argmax()) + 1
        sides = np.median(positions[firsts[:cut], 0]) * np.median(positions[firsts[cut:], 0])
        at_midline = sides < 0 and abs(positions[firsts[cut - 1 : cut + 1], 0].mean()) < 30
        if at_midline and gaps.max() > 3.5 * np.median(gaps) and min(cut, len(columns) - cut) >= _MIN_SLAB_SLICES:
            return [columns[:cut], columns[cut:]]
    return [columns]


def _stack(header: SeriesHeader, columns: list[list[Frame]]) -> Stack:
    plane = columns[0][0].plane
    positions = np.array([column[0].position_mm for column in columns])
    affine = np.eye(4)
    affine[:3, 0] = np.multiply(plane.orientation[:3], plane.spacing_mm[1])
    affine[:3, 1] = np.multiply(plane.orientation[3:], plane.spacing_mm[0])
    affine[:3, 2] = (positions[-1] - positions[0]) / (len(columns) - 1) if len(columns) > 1 else _normal(plane)
    affine[:3, 3] = positions[0]
    grid = Grid((plane.columns, plane.rows, len(columns)), affine)
    if cause := limits.grid_problem(grid.size, (*plane.spacing_mm[::-1], grid.spacing_mm[2])):
        message = f"{label(header)} cannot be a scan (see file {columns[0][0].source.name}): {cause}."
        affine[:3, :3] = np.eye(3)
        return Stack(header, [[column[0] for column in columns]], grid, problem=Finding(Code.UNREADABLE, message))
    count = max(map(len, columns))
    if problem := _gap(header, columns, positions, _normal(plane)):
        usual = int(np.median([len(column) for column in columns]) + 0.5)
        volumes = [[column[i] for column in columns if i < len(column)] for i in range(usual)]
        return Stack(header, volumes, grid, problem=problem)
    if count == 1:
        return Stack(header, [[column[0] for column in columns]], grid)
    volumes, keys = order_in_time(columns)
    if not keys:
        problem = Finding(
            Code.AMBIGUOUS_PHASES,
            f"{label(header)} holds {count} volumes, and its time tags are absent, constant, shuffled or at odds "
            "with each other. Export it again with its temporal position or acquisition time kept.",
        )
    return Stack(header, volumes, grid, keys, problem)


def _gap(header: SeriesHeader, columns: list[list[Frame]], positions: np.ndarray, normal: np.ndarray) -> Finding | None:
    """Why the frames do not make whole, evenly spaced volumes, or None."""
    count = max(map(len, columns))
    short = [column for column in columns if len(column) < count]
    if short:
        return Finding(
            Code.MISSING_SLICES,
            f"{label(header)} has {count} images at some slice positions and fewer at {len(short)} of "
            f"{len(columns)}, first at that of file {short[0][0].source.name}. Send the series again, complete.",
        )
    if len(columns) == 1:
        return None
    steps = np.diff(positions @ normal)
    usual = np.percentile(steps, 25)
    if (wide := np.flatnonzero(steps > 1.5 * usual)).size:
        absent = int((np.round(steps[wide] / usual) - 1).sum())
        return Finding(
            Code.MISSING_SLICES,
            f"{label(header)} lacks {absent} of {len(columns) + absent} slices, first next to file "
            f"{columns[wide[0]][0].source.name}. Send the series again, complete.",
        )
    expected = np.linspace(positions[0], positions[-1], len(columns))
    offsets = np.abs(np.array([[frame.position_mm for frame in column] for column in columns]) - expected[:, None])
    if offsets.max() > 0.25 * usual:
        worst = np.unravel_index(offsets.argmax(), offsets.shape)
        return Finding(
            Code.GEOMETRY_MISMATCH,
            f"The slices of {label(header)} do not lie on a regular grid: file "
            f"{columns[worst[0]][worst[1]].source.name} is {offsets.max():.3g} mm off. Export the original series.",
        )
    return None
