"""The images that are assessed: a subtraction and, where there are any, the two phases behind it."""

from dataclasses import dataclass

import numpy as np

from qa_node.dce.coverage import coverage_problem, sides_in_view
from qa_node.imaging.volume import Volume
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import NotAssessable, Side

_SAMPLE_SIZE = 200_000


@dataclass(frozen=True, eq=False)
class Scan:
    """One subtraction with its phases. All volumes share one grid, and their arrays are in LPS order.

    Attributes:
        subtraction: The first post-contrast phase minus the pre-contrast phase. No enhancement is 0.
        sides: The breasts in view: left and right, or one. That one is None if nothing tells its side.
        native_direction: The direction matrix of the axes as they were stored.
        pre: The pre-contrast phase; None if only a subtraction was given.
        post: The first post-contrast phase; None if only a subtraction was given.
        zero_level: The stored value that stood for no enhancement. It has been taken off `subtraction`.
    """

    subtraction: Volume
    sides: tuple[Side | None, ...]
    native_direction: np.ndarray
    pre: Volume | None = None
    post: Volume | None = None
    zero_level: float = 0.0


def on_grid_of(pre: Volume, post: Volume) -> Volume:
    """Returns `post` on the grid of `pre`. Raises NotAssessable if it covers too little of that grid.

    Where `post` does not reach, it takes the value of `pre`, so that the subtraction is 0 there.
    """
    reoriented = post.reoriented(pre.grid.direction)
    if reoriented.grid.matches(pre.grid):
        return pre.with_voxels(reoriented.voxels)
    if problem := coverage_problem(pre.grid, post.grid, "the pre-contrast phase", "The post-contrast phase"):
        raise NotAssessable(problem.code, problem.message)
    resampled = post.resampled(pre.grid, outside=np.nan).voxels
    return pre.with_voxels(np.where(np.isnan(resampled), pre.voxels, resampled))


def scan_of_pair(pre: Volume, post: Volume, side: Side | None = None) -> Scan:
    """Subtracts `pre` from `post`, on the grid of `pre`. `side` is the stated side, if there is only one breast."""
    sides, native_direction = sides_in_view(pre.grid, side), pre.grid.direction
    pre = pre.reoriented()
    post = on_grid_of(pre, post)
    difference = np.empty(pre.voxels.shape, np.float32)
    post_halves, pre_halves, output_halves = (np.array_split(each, 2) for each in (post.voxels, pre.voxels, difference))
    map_in_two_threads(np.subtract, post_halves, pre_halves, output_halves)
    return Scan(pre.with_voxels(difference), sides, native_direction, pre, post)


def scan_of_subtraction(volume: Volume, side: Side | None = None) -> Scan:
    """Makes a scan from a stored subtraction. `side` is the stated side, if there is only one breast.

    Scanners and ODELIA add a constant to keep a subtraction positive, and pad it with another constant. In the scan,
    both the unenhanced tissue and the padding are 0.
    """
    sides, native_direction = sides_in_view(volume.grid, side), volume.grid.direction
    volume = volume.reoriented()
    is_image = _without_padding(volume.voxels)
    values = volume.voxels[is_image]
    zero_level = most_common(values) if values.size else float(volume.voxels.flat[0])
    subtraction = volume.with_voxels(np.where(is_image, volume.voxels - np.float32(zero_level), 0))
    return Scan(subtraction, sides, native_direction, zero_level=zero_level)


def field_of_view(voxels: np.ndarray) -> tuple[slice, ...]:
    """Returns the box of a 3D array that remains without the constant planes at its faces, which are padding."""
    box = []
    for axis in range(3):
        planes = np.moveaxis(voxels, axis, 0)
        start, stop = 0, len(planes)
        while start < stop and not np.ptp(planes[start]):
            start += 1
        while start < stop and not np.ptp(planes[stop - 1]):
            stop -= 1
        box.append(slice(start, stop))
    return tuple(box)


def _without_padding(voxels: np.ndarray) -> np.ndarray:
    """Returns a mask of a stored subtraction that is True for the image and False for the padding around it."""
    mask = np.zeros(voxels.shape, bool)
    box = field_of_view(voxels)
    inner = voxels[box]
    if not inner.size:
        return mask
    mask[box] = True
    # An oblique or round field of view is padded in its corners too, with one value that lies far below the noise.
    lowest = inner.min()
    is_lowest = inner == lowest
    if 0.001 < is_lowest.mean() < 0.25:
        rest = sample(inner[~is_lowest])
        noise_bottom, median = np.percentile(rest, [5, 50])
        if noise_bottom - lowest > 2 * max(median - noise_bottom, rest.min() - lowest):
            mask[box] = ~is_lowest
    return mask


def sample(values: np.ndarray) -> np.ndarray:
    """Returns about 200,000 evenly spaced values of an array, as a flat array; all of them if it is small."""
    step = values.size // _SAMPLE_SIZE
    if step % 2 == 0:
        step += 1  # rows have an even length, so an even step would visit the same few columns in each
    return values.ravel()[::step]


def most_common(values: np.ndarray) -> float:
    """Returns the mode of an array's values.

    This is the half-sample mode, which needs no bin width: keep the half of the values that lie closest together, and
    repeat that until a sixteenth is left.
    """
    values = np.sort(sample(values))
    final_size = max(values.size // 16, 2)
    while values.size > final_size:
        half = (values.size + 1) // 2
        widths = values[half - 1 :] - values[: values.size - half + 1]
        narrowest = np.flatnonzero(widths == widths.min())
        start = narrowest[narrowest.size // 2]
        values = values[start : start + half]
    return float(np.median(values))
