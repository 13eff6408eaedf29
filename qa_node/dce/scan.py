"""The images that are assessed: a subtraction and, where there are any, the two phases behind it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qa_node.dce import coverage
from qa_node.imaging.volume import Volume
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import NotAssessable, Side

_SAMPLE_SIZE = 200_000
_BIT_DEPTHS = (8, 12, 16, 32)
# Noise puts a large part of any subtraction just below zero. Wrapped, these values crowd at the top of the range.
_MIN_WRAPPED_FRACTION = 0.005
_MIN_CROWDING = 5


class DeferredPhase(NamedTuple):
    """A later phase or a stored subtraction, which is read only when it is needed.

    Attributes:
        number: The number of its post-contrast phase, counted from 1.
        name: What results call it, such as "Post_3" or "series 10". This is safe to share.
        load: Reads it onto the scan's grid, with NaN where it does not reach. Raises NotAssessable.
    """

    number: int
    name: str
    load: Callable[[], Volume]


@dataclass(frozen=True, eq=False)
class Scan:
    """One subtraction with its phases. All volumes share one grid, and their arrays are in LPS order.

    Attributes:
        subtraction: `post` minus `pre`. No enhancement is 0.
        sides: The breasts in view: left and right, or one. That one is None if nothing reliable tells its side.
        native_direction: The direction matrix of the axes as they were stored.
        pre: The pre-contrast phase; None if only a subtraction was given.
        post: The first post-contrast phase; None if only a subtraction was given.
        zero_level: The stored value that stood for no enhancement. It has been taken off `subtraction`.
        wrapped_fraction: The fraction of a stored subtraction's voxels that had wrapped around in unsigned integers.
            In `subtraction` they are negative again.
        filler_fraction: The fraction of the voxels that a tool had filled with NaN or a constant. They are air now.
        post_number: The number of `post` in its run. It is above 1 if the first post-contrast phase is absent.
        later_posts: The post-contrast phases after `post`.
        stored_subtractions: The subtraction files that are delivered beside the pair, with their values as stored.
        fat_suppressed: Whether the headers say that fat is suppressed; None if they do not say.
        geometry_doubt: A sentence that says why orientation or voxel size cannot be trusted, or None.
        grouping_doubt: A sentence that says why a file that was taken as a subtraction may be a phase, or None.
    """

    subtraction: Volume
    sides: tuple[Side | None, ...]
    native_direction: np.ndarray
    pre: Volume | None = None
    post: Volume | None = None
    zero_level: float = 0.0
    wrapped_fraction: float = 0.0
    filler_fraction: float = 0.0
    post_number: int = 1
    later_posts: tuple[DeferredPhase, ...] = ()
    stored_subtractions: tuple[DeferredPhase, ...] = ()
    fat_suppressed: bool | None = None
    geometry_doubt: str | None = None
    grouping_doubt: str | None = None

    @property
    def slice_axis(self) -> int:
        """The array axis along which the slices were stored."""
        return 2 - int(np.abs(self.native_direction[:, 2]).argmax())


def scan_of_pair(pre: Volume, post: Volume, side: Side | None = None, header_doubt: str | None = None) -> Scan:
    """Subtracts `pre` from `post`, on the grid of `pre`. Raises NotAssessable if `post` covers too little of it.

    If `post` does not cover all of `pre`, the scan is cropped to a box that both cover. No voxel is filled in.

    Args:
        side: The stated side, if there is only one breast.
        header_doubt: Why the geometry in the files' headers cannot be trusted, if so.
    """
    if problem := coverage.coverage_problem(pre.grid, post.grid, "the pre-contrast phase", "the post-contrast phase"):
        raise NotAssessable(problem.code, problem.message[0].upper() + problem.message[1:])
    doubt = header_doubt or coverage.geometry_doubt(pre.grid, side)
    sides, native_direction = coverage.sides_in_view(pre.grid, side, geometry_is_known=not doubt), pre.grid.direction
    pre = pre.reoriented()
    pre = pre.cropped(coverage.shared_box(pre.grid, post.grid))
    post = pre.with_voxels(post.resampled(pre.grid).voxels)
    difference = np.empty(pre.voxels.shape, np.float32)
    post_halves, pre_halves, output_halves = (np.array_split(each, 2) for each in (post.voxels, pre.voxels, difference))
    map_in_two_threads(np.subtract, post_halves, pre_halves, output_halves)
    return Scan(pre.with_voxels(difference), sides, native_direction, pre, post, geometry_doubt=doubt)


def scan_of_subtraction(volume: Volume, side: Side | None = None, header_doubt: str | None = None) -> Scan:
    """Makes a scan from a stored subtraction. `side` and `header_doubt` are as for `scan_of_pair`.

    Scanners and ODELIA add a constant to keep a subtraction positive, and pad it with another constant. In the scan,
    both the unenhanced tissue and the padding are 0.
    """
    doubt = header_doubt or coverage.geometry_doubt(volume.grid, side)
    sides = coverage.sides_in_view(volume.grid, side, geometry_is_known=not doubt)
    native_direction, volume = volume.grid.direction, volume.reoriented()
    voxels, wrapped_fraction = volume.voxels, 0.0
    if modulus := _wrap_modulus(sample(voxels)):
        # Enhancement is stronger than any loss of signal, so it keeps more of the range.
        voxels = np.where(voxels > 5 / 8 * modulus, voxels - np.float32(modulus), voxels)
        wrapped_fraction = float((voxels < 0).mean())
    is_image = _without_padding(voxels)
    values = voxels[is_image]
    zero_level = most_common(values) if values.size else float(voxels.flat[0])
    return Scan(
        volume.with_voxels(np.where(is_image, voxels - np.float32(zero_level), 0)),
        sides,
        native_direction,
        zero_level=zero_level,
        wrapped_fraction=wrapped_fraction,
        geometry_doubt=doubt,
    )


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


def _wrap_modulus(values: np.ndarray) -> float | None:
    """Returns the power of two that was added to a subtraction's negative values, or None if they did not wrap.

    A subtraction that is made in unsigned integers wraps: -1 becomes 65535. It then fills the lowest and the highest
    eighth of the range, and has little in between. `values` is a sample of its voxels.
    """
    highest = float(values.max())
    modulus = next((2.0**bits for bits in _BIT_DEPTHS if 7 / 8 * 2**bits < highest <= 2**bits), None)
    if modulus is None or values.min() < 0 or (values != np.round(values)).any():
        return None
    # Padding is exactly 0, and a saturated image has a peak at exactly its highest value. Neither shows wrapping.
    eighths, _ = np.histogram(values[(values > 0) & (values != modulus - 1)], bins=8, range=(0, modulus))
    has_low_crowd = eighths[0] > _MIN_CROWDING * eighths[4]
    has_high_crowd = eighths[7] > max(_MIN_CROWDING * eighths[5], _MIN_WRAPPED_FRACTION * values.size)
    return modulus if has_low_crowd and has_high_crowd else None
