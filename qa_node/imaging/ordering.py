"""Put the frames of a series that share a slice position into time order.

No one tag does this on every scanner, and anonymisers remove or shuffle some. So a tag is used only if it really
separates the frames. Arrays of tag values are indexed (slice position, frame at that position).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qa_node.imaging.frames import Frame, Timing

DAY_SECONDS = 86400
TIMES_OF_DAY = ("acquisition_time", "content_time")
_MUST_AGREE = ("temporal_position", "trigger_time", "acquisition_time")


def across_midnight(seconds: np.ndarray) -> np.ndarray:
    """Takes seconds after midnight, and adds a day to those that belong to the next day.

    No study takes 12 hours, so times that lie further apart than that are on two sides of midnight.
    """
    if np.ptp(seconds) < DAY_SECONDS / 2:
        return seconds
    return np.where(seconds < DAY_SECONDS / 2, seconds + DAY_SECONDS, seconds)


class TimeOrder(NamedTuple):
    """`volumes` is indexed (time, slice). `tags` names the fields of `Timing` that gave the order; none if none did."""

    volumes: list[list[Frame]]
    tags: tuple[str, ...]


def order_in_time(frames_by_position: Sequence[Sequence[Frame]]) -> TimeOrder:
    """Sorts frames into volumes. Where some slice positions have fewer frames, some volumes lack slices."""
    if len(set(map(len, frames_by_position))) > 1:
        return _order_partial_volumes(frames_by_position) or TimeOrder([], ())
    values = _usable_tags(frames_by_position)
    tags = _tags_that_order(values)
    if tags:
        ranks = _ranks([values[tag] for tag in tags])
        frames_by_position = [
            [frames[index] for index in order] for frames, order in zip(frames_by_position, ranks, strict=True)
        ]
    return TimeOrder([list(volume) for volume in zip(*frames_by_position, strict=True)], tags)


def _order_partial_volumes(frames_by_position: Sequence[Sequence[Frame]]) -> TimeOrder | None:
    """The positions with the most frames give each volume's value of the tag that orders them.

    The tag is constant within a volume, or rises evenly from slice to slice. Returns None unless each frame clearly
    fits one volume.
    """
    count = max(map(len, frames_by_position))
    full_positions = np.flatnonzero([len(frames) == count for frames in frames_by_position])
    full = order_in_time([frames_by_position[position] for position in full_positions.tolist()])
    if not full.tags:
        return None
    tag = full.tags[-1]
    values = [np.array([getattr(frame.timing, tag) for frame in frames], float) for frames in frames_by_position]
    step_per_slice = np.median(np.diff([each.min() for each in values]))
    full_values = np.array([[getattr(frame.timing, tag) for frame in volume] for volume in full.volumes])
    first_values = np.median(full_values - step_per_slice * full_positions, axis=1)
    tolerance = np.diff(first_values).min() / 4
    volumes: list[list[Frame]] = [[] for _ in range(count)]
    for position, frames in enumerate(frames_by_position):
        errors = np.abs(values[position][:, None] - (first_values + step_per_slice * position))
        nearest = errors.argmin(axis=1)
        if len(set(nearest)) < len(frames) or not (errors.min(axis=1) < tolerance).all():
            return None
        for frame, volume in zip(frames, nearest, strict=True):
            volumes[volume].append(frame)
    return TimeOrder(volumes, full.tags)


def _usable_tags(frames_by_position: Sequence[Sequence[Frame]]) -> dict[str, np.ndarray]:
    """Returns the values of each tag that all frames have, and that changes in the same way at every position."""
    table = np.array([[frame.timing for frame in frames] for frames in frames_by_position], dtype=float)
    usable = {}
    for index, tag in enumerate(Timing._fields):
        values = table[..., index]
        if np.isnan(values).any():
            continue
        if tag in TIMES_OF_DAY:
            values = across_midnight(values)
        if _is_consistent(values):
            usable[tag] = values
    return usable


def _tags_that_order(values: dict[str, np.ndarray]) -> tuple[str, ...]:
    """Returns the most trusted tags that together leave no ties; none if there are none, or if time tags disagree.

    One tag may only split the frames into groups, such as dynamics that each have several cardiac phases. The next
    tag then orders the frames within each group.
    """
    orders = [_ranks([values[tag]]) for tag in _MUST_AGREE if tag in values and _leaves_no_ties([values[tag]])]
    if not all(np.array_equal(order, orders[0]) for order in orders):
        return ()
    tags: list[str] = []
    for tag in values:
        tags.append(tag)
        if _leaves_no_ties([values[each] for each in tags]):
            return tuple(tags)
    return ()


def _ranks(keys: list[np.ndarray]) -> np.ndarray:
    """Returns the indices that sort the frames at each position: by the first key, and its ties by the next."""
    return np.lexsort(keys[::-1])


def _is_consistent(values: np.ndarray) -> bool:
    """Returns whether a tag changes in the same way at every position. A shuffled tag would mix up the phases."""
    ordered = np.sort(values)
    steps = np.diff(ordered)
    rises = steps > 0
    if not rises.any() or (rises != rises[0]).any():
        return False
    # Either each volume ends before the next begins, or the tag rises by the same steps at every position.
    ends_before_next = ordered.max(axis=0)[:-1] < ordered.min(axis=0)[1:]
    return bool(ends_before_next[rises[0]].all() or np.allclose(steps, steps[0], rtol=0.02))


def _leaves_no_ties(keys: list[np.ndarray]) -> bool:
    """Returns whether any two frames at one position differ in at least one of the keys."""
    ranks = _ranks(keys)
    differs_from_next = [np.diff(np.take_along_axis(key, ranks, axis=1)) != 0 for key in keys]
    return bool(np.any(differs_from_next, axis=0).all())
