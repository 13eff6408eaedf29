"""Put frames that share a position into time order, by whichever tags really separate them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qa_node.imaging.headers import Frame, Timing

DAY_SECONDS = 86400
_CLOCKS = ("acquisition_time", "content_time")
_TRUSTED = ("temporal_position", "trigger_time", "acquisition_time")


def across_midnight(seconds: np.ndarray) -> np.ndarray:
    """Times of day on one axis. No examination takes 12 hours, so a wider spread has wrapped around."""
    if np.ptp(seconds) < DAY_SECONDS / 2:
        return seconds
    return np.where(seconds < DAY_SECONDS / 2, seconds + DAY_SECONDS, seconds)


class Order(NamedTuple):
    """`volumes` is indexed (time, position). `keys` is empty when nothing gave an order."""

    volumes: list[list[Frame]]
    keys: tuple[str, ...]


def order_in_time(columns: Sequence[Sequence[Frame]]) -> Order:
    """`columns` holds the frames at each position, equally many at each."""
    table = np.array([[frame.timing for frame in column] for column in columns], dtype=float)
    values = {key: table[..., i] for i, key in enumerate(Timing._fields) if not np.isnan(table[..., i]).any()}
    values |= {key: across_midnight(values[key]) for key in _CLOCKS if key in values}
    usable = {key: value for key, value in values.items() if _is_consistent(value)}
    decisive = {key: value for key, value in usable.items() if _separates([value])}
    trusted = [np.argsort(decisive[key]) for key in _TRUSTED if key in decisive]
    keys: tuple[str, ...] = ()
    if all(np.array_equal(ranks, trusted[0]) for ranks in trusted):
        # A tag that only splits the frames into equal groups (dynamics of several cardiac phases) leaves ties to the
        # next.
        for key in usable:
            keys += (key,)
            if _separates([usable[key] for key in keys]):
                break
        else:
            keys = ()
    ranks = np.lexsort([usable[key] for key in reversed(keys)]) if keys else np.indices(table.shape[:2])[1]
    return Order([[column[i] for column, i in zip(columns, row, strict=True)] for row in ranks.T], keys)


def _is_consistent(value: np.ndarray) -> bool:
    """Whether a tag tells one story at every position. A shuffled one would mix the phases from slice to slice."""
    ordered = np.sort(value)
    steps = np.diff(ordered)
    moves = steps > 0
    if not moves.any() or (moves != moves[0]).any():
        return False
    volume_by_volume = (ordered.max(axis=0)[:-1] < ordered.min(axis=0)[1:])[moves[0]].all()
    return bool(volume_by_volume or np.allclose(steps, steps[0], rtol=0.02))


def _separates(values: list[np.ndarray]) -> bool:
    ranks = np.lexsort(values[::-1])
    moves = [np.diff(np.take_along_axis(value, ranks, axis=1)) != 0 for value in values]
    return bool(np.any(moves, axis=0).all())
