"""Where the viewer looks first: the image on which a finding shows best, and the point where the three planes cross.

A point runs from 0 to 1 along each of the viewer's axes.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qa_node.imaging.volume import Grid, Volume
from qa_node.pipeline.overlays import Overlay
from qa_node.quality.tissues import BREAST_TISSUES
from qa_node.taxonomy import Code, Finding, Note

# These faults lie between two phases, so they show best on the subtraction of the phase that the finding names.
_BETWEEN_PHASES = {
    *(Code.MISREGISTRATION, Code.MISMATCHED_PHASES, Code.SCALE_MISMATCH),
    *(Code.NO_ENHANCEMENT, Code.WEAK_ENHANCEMENT),
}
# If a finding names no phase, these faults show best on a phase itself, and all others on the subtraction.
_SEEN_ON: dict[str, str] = {Code.CONTRAST_IN_PRE: "pre"} | dict.fromkeys(
    (
        *(Code.FAT_SUPPRESSION_FAILURE, Code.SIGNAL_LOSS, Code.METAL_ARTEFACT, Code.GHOSTING, Code.WRAP_AROUND),
        *(Code.STRIPES, Code.LOW_SNR, Code.IMPLANT, Code.MASTECTOMY, Code.WRONG_CROP, Code.WRONG_ORIENTATION),
        *(Code.WRONG_ANATOMY, Code.BREAST_NOT_VISIBLE),
    ),
    "post",
)
_SIGNAL_STEP = 4  # only every so many voxels are looked at, where the signal has to show the breast


class ViewerImage(NamedTuple):
    """One volume of a series. It is in memory, or `volume` is a function that reads it."""

    name: str
    volume: Volume | Callable[[], Volume]
    role: str = "other"  # or "pre", "post", "subtraction", "later_post", "further_subtraction", "before" (its repair)
    window_of: int | None = None  # the index of the image whose grey scale it shares
    phase: str | None = None  # what findings call it


def image_for(item: Finding | Note | None, images: Sequence[ViewerImage]) -> int:
    """The index of the image on which a finding or a note shows best."""
    code, phase = (item.code, item.phase) if item else ("", None)
    ranks = [
        (
            code in _BETWEEN_PHASES and not each.role.endswith("subtraction"),
            not phase or each.phase != phase,
            each.role != _SEEN_ON.get(code, "subtraction"),
            each.role != "subtraction",
        )
        for each in images
    ]
    return ranks.index(min(ranks))


def view_of(
    item: Finding | Note, images: Sequence[ViewerImage], heat_maps: Sequence[Overlay], grid: Grid
) -> dict[str, Any] | None:
    """The image, the point and the index of the heat map that show a finding or a note. None if it has no place."""
    index = next((n for n, each in enumerate(heat_maps) if (each.code, each.side) == (item.code, item.side)), None)
    if isinstance(item, Finding) and item.position_mm:
        point = np.clip((grid.to_index(np.array(item.position_mm)) + 0.5) / grid.size, 0, 1).tolist()
    elif index is not None:
        point = heat_maps[index].hottest_point()
    else:
        return None
    return {"image": image_for(item, images), "point": point, "heat_map": index}


def point_in_a_breast(voxels: np.ndarray, tissues: Overlay | None, side: str | None) -> list[float]:
    """A point near the middle of one breast. `side` is the half of the image to look in, or None for all of it.

    With no tissue map, the breast is taken to be the front quarter of all signal.
    """
    if tissues and (in_breasts := np.isin(tissues.voxels, BREAST_TISSUES)).any():
        mask = in_breasts
    else:
        sample = np.nan_to_num(voxels[::_SIGNAL_STEP, ::_SIGNAL_STEP, ::_SIGNAL_STEP])
        mask = sample >= sample.mean()
        rows = np.nonzero(mask)[1]
        mask[:, int(np.quantile(rows, 0.25)) + 1 if rows.size else 0 :] = False
    points = ((np.argwhere(mask) + 0.5) / mask.shape)[:, ::-1]
    if side and (on_side := (points[:, 0] > 0.5) == (side == "left")).any():
        points = points[on_side]
    if not points.size:
        return [0.5, 0.5, 0.5]
    # The middle of two breasts lies between them, so the nearest point within one is taken.
    middle = points.mean(axis=0)
    return points[np.linalg.norm(points - middle, axis=1).argmin()].tolist()
