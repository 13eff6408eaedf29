"""The images that are judged: a subtraction and, where there are any, the two phases behind it."""

from dataclasses import dataclass

import numpy as np

from qa_node.dce import coverage
from qa_node.dce.pairing import MIN_SHARED_FIELD, apart
from qa_node.imaging.volume import Volume
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import NotAssessable, Side

_SAMPLE = 200_000


@dataclass(frozen=True, eq=False)
class Scan:
    """All volumes share one grid, in LPS order. No enhancement is 0 in `subtraction`; `zero_level` was taken off.

    `sides` are the breasts in view: both, or one, which is None where nothing tells which.
    """

    subtraction: Volume
    sides: tuple[Side | None, ...]
    native_direction: np.ndarray  # the axes as they were stored
    pre: Volume | None = None
    post: Volume | None = None
    zero_level: float = 0.0


def _sides(volume: Volume, stated: Side | None) -> tuple[Side | None, ...]:
    if coverage.is_bilateral(volume.grid):
        return ("left", "right")
    return (stated or coverage.side_of(volume.grid),)


def on_grid_of(pre: Volume, post: Volume) -> Volume:
    """Where `post` does not reach, it takes the value of `pre`, so that nothing is left after subtracting."""
    if (turned := post.reoriented(pre.grid.direction)).grid.matches(pre.grid):
        return pre.with_voxels(turned.voxels)
    moved = post.resampled(pre.grid, outside=np.nan).voxels
    outside = np.isnan(moved)
    if (shared := 1 - float(outside.mean())) < MIN_SHARED_FIELD:
        finding = apart("the pre-contrast phase", "The post-contrast phase", shared)
        raise NotAssessable(finding.code, finding.message)
    return pre.with_voxels(np.where(outside, pre.voxels, moved) if shared < 1 else moved)


def scan_of_pair(pre: Volume, post: Volume, side: Side | None = None) -> Scan:
    sides, direction = _sides(pre, side), pre.grid.direction
    pre = pre.reoriented()
    post = on_grid_of(pre, post)
    change = np.empty(pre.voxels.shape, np.float32)
    map_in_two_threads(np.subtract, *(np.array_split(each, 2) for each in (post.voxels, pre.voxels, change)))
    return Scan(pre.with_voxels(change), sides, direction, pre, post)


def scan_of_subtraction(volume: Volume, side: Side | None = None) -> Scan:
    """Scanners and ODELIA add a constant to keep a subtraction positive, and pad it with another. Both are undone."""
    sides, direction = _sides(volume, side), volume.grid.direction
    volume = volume.reoriented()
    measured = _measured(volume.voxels)
    values = volume.voxels[measured]
    zero = most_common(values) if values.size else float(volume.voxels.flat[0])
    return Scan(
        volume.with_voxels(np.where(measured, volume.voxels - np.float32(zero), 0)), sides, direction, zero_level=zero
    )


def field_of_view(voxels: np.ndarray) -> tuple[slice, ...]:
    """The box left after cutting off constant planes, which are padding."""
    box = []
    for axis in range(3):
        planes = np.moveaxis(voxels, axis, 0)
        first = next((i for i, plane in enumerate(planes) if np.ptp(plane)), len(planes))
        after = next((i for i in range(len(planes), first, -1) if np.ptp(planes[i - 1])), first)
        box.append(slice(first, after))
    return tuple(box)


def _measured(voxels: np.ndarray) -> np.ndarray:
    mask = np.zeros(voxels.shape, bool)
    box = field_of_view(voxels)
    inner = voxels[box]
    mask[box] = True
    if inner.size:
        # An oblique or round field of view is padded in its corners too, with a value far below its noise.
        floor = inner == inner.min()
        if 0.001 < floor.mean() < 0.25:
            rest = sample(inner[~floor])
            low, middle = np.percentile(rest, [5, 50])
            if low - inner.min() > max(2 * (middle - low), 2 * (rest.min() - inner.min())):
                mask[box] = ~floor
    return mask


def sample(values: np.ndarray) -> np.ndarray:
    """An even, repeatable sample; the odd step keeps it from falling on the same few columns."""
    return values.ravel()[:: values.size // _SAMPLE | 1]


def most_common(values: np.ndarray) -> float:
    """The half-sample mode, which needs no bin width."""
    values = np.sort(sample(values))
    enough = max(values.size // 16, 2)
    while values.size > enough:
        half = (values.size + 1) // 2
        widths = values[half - 1 :] - values[: values.size - half + 1]
        narrowest = np.flatnonzero(widths == widths.min())
        start = narrowest[narrowest.size // 2]
        values = values[start : start + half]
    return float(np.median(values))
