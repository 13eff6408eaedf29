"""Turn a flipped, rotated or mirrored scan upright. Voxels change places, and nothing is interpolated.

Breasts that point to the back can be a flip, or a half turn that also exchanges left and right, or one that exchanges
head and feet. So each of the three directions needs evidence of its own: the breasts, the liver and the heart.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import entr

from qa_node.dce.coverage import is_bilateral
from qa_node.dce.scan import Scan
from qa_node.imaging.volume import Grid, Volume
from qa_node.quality.measurements.anatomy import head_is_up, heart_offset_mm
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.profile import Profile
from qa_node.quality.regions import NotMeasurable
from qa_node.quality.tissues import Content, View
from qa_node.repairs.correction import CannotRepair, Correction, with_each_image
from qa_node.repairs.subtraction import swap_phases

# A turn is a matrix that takes a direction (left, back, head) in the source to that in the repaired scan.
_LEFT_RIGHT, _FRONT_BACK, _HEAD_FOOT = (np.diag(np.where(np.arange(3) == axis, -1, 1)) for axis in range(3))
_SAME = np.eye(3, dtype=int)
_ABOUT_HEAD_AXIS = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
_ABOUT_LEFT_AXIS = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
_QUARTER_TURNS = (_ABOUT_HEAD_AXIS, _ABOUT_HEAD_AXIS.T, _ABOUT_LEFT_AXIS, _ABOUT_LEFT_AXIS.T)
_LETTERS = ("RL", "AP", "FH")

_COMPARED_VOXEL_MM, _GREY_LEVELS = 6.0, 16
_CLEARLY_BETTER = 1.15  # the ratio of the mutual information of the best placement to that of the next


def turn_upright(scan: Scan, profile: Profile) -> tuple[Scan, Correction]:
    """Finds the one orientation in which the breasts point forwards, the head is up and the heart is on the left."""
    turn, prepared = _breasts_forwards(scan, profile)
    # The heart is found by its enhancement, so swapped phases are put in order for that.
    enhanced = swap_phases(scan)[0] if prepared.tissues.content[Content.REVERSED] > 0.5 else scan
    evidence = head_is_up(prepared)
    if abs(evidence) < profile.parameters["head_or_feet_evidence"]:
        raise CannotRepair("The image shows too little of the liver and the chest to tell head from feet.")
    if evidence < 0:
        turn = _HEAD_FOOT @ turn
    try:
        as_it_is, mirrored = (
            heart_offset_mm(PreparedScan(_turned(enhanced, each), profile)) for each in (turn, _LEFT_RIGHT @ turn)
        )
    except NotMeasurable as error:
        raise CannotRepair(f"Left and right cannot be told apart: {error}.") from None
    if as_it_is * mirrored > 0 or abs(as_it_is - mirrored) / 2 < profile.parameters["clear_heart_offset_mm"]:
        raise CannotRepair("Left and right cannot be told apart: the heart lies in the middle.")
    if mirrored > as_it_is:
        turn = _LEFT_RIGHT @ turn
    if (turn == _SAME).all():
        raise CannotRepair("No other orientation fits its anatomy better.")
    # For each direction that the source's header names, the direction that it really is.
    true_directions = {
        stated[1]: _LETTERS[np.abs(column).argmax()][int(column.sum() > 0)]
        for stated, column in zip(_LETTERS, turn.T, strict=True)
    }
    parameters = {"stated_and_true": true_directions, "mirrored": bool(np.linalg.det(turn) < 0)}
    return _turned(scan, turn), Correction(parameters, _placement(scan.subtraction.grid, turn))


def best_fitting(placements: Sequence[Volume], scan: Scan) -> Volume | None:
    """Returns the placement of an image that has the most mutual information with the scan; None if two are alike."""
    reference = (scan.pre or scan.subtraction).coarsened(_COMPARED_VOXEL_MM)
    fits = {each: _mutual_information(each.coarsened(_COMPARED_VOXEL_MM), reference) for each in placements}
    best, second, *_ = sorted(placements, key=fits.__getitem__, reverse=True)
    return best if fits[best] > _CLEARLY_BETTER * fits[second] else None


def _mutual_information(image: Volume, reference: Volume) -> float:
    """Where the image does not reach, it counts as air. So a placement beside the scan tells nothing about it."""
    values = image.resampled(reference.grid, image.voxels.min()).voxels.ravel(), reference.voxels.ravel()
    first, second = (each.clip(max=np.percentile(each, 99)) for each in values)
    joint, _, _ = np.histogram2d(first, second, bins=_GREY_LEVELS)
    joint /= joint.sum()
    return float(entr(joint.sum(axis=0)).sum() + entr(joint.sum(axis=1)).sum() - entr(joint).sum())


def _breasts_forwards(scan: Scan, profile: Profile) -> tuple[np.ndarray, PreparedScan]:
    """Axes whose voxels differ in size are not exchanged, since it is unknown whether the sizes were exchanged too."""
    spacing_mm = scan.subtraction.grid.spacing_mm
    for turn in (_SAME, _FRONT_BACK, *_QUARTER_TURNS):
        turned = _turned(scan, turn)
        if np.allclose(np.abs(turn) @ spacing_mm, spacing_mm, rtol=0.01) and is_bilateral(turned.subtraction.grid):
            prepared = PreparedScan(turned, profile)
            if prepared.tissues.view[View.UPRIGHT] >= profile.parameters["upright_probability"]:
                return turn, prepared
    raise CannotRepair("No flip or quarter turn shows both breasts upright, which telling left from right needs.")


def _placement(grid: Grid, turn: np.ndarray) -> np.ndarray:
    """Returns the 4 x 4 matrix that turns positions about the middle of `grid`, along its own axes."""
    placement = np.eye(4)
    placement[:3, :3] = grid.direction @ turn @ np.linalg.inv(grid.direction)
    placement[:3, 3] = grid.centre_mm - placement[:3, :3] @ grid.centre_mm
    return placement


def _placed(volume: Volume, placement: np.ndarray) -> Volume:
    return Volume(volume.voxels, placement @ volume.affine).reoriented()


def _turned(scan: Scan, turn: np.ndarray) -> Scan:
    turned = with_each_image(scan, partial(_placed, placement=_placement(scan.subtraction.grid, turn)))
    return replace(turned, sides=("left", "right"))
