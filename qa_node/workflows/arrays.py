"""Assess images that a Python program already holds as arrays."""

import numpy as np
from numpy.typing import ArrayLike

from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.errors import UsageError
from qa_node.imaging.read_errors import DamagedFileError
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import volume_of
from qa_node.pipeline.study import StudyCheck, assess
from qa_node.results import Assessment
from qa_node.settings import Settings
from qa_node.taxonomy import Code, NotAssessable, Side
from qa_node.workflows.loaded_models import model_for


def assess_arrays(
    affine: ArrayLike,
    pre: ArrayLike | None,
    post: ArrayLike | None,
    subtraction: ArrayLike | None,
    side: Side | None,
    settings: Settings,
) -> Assessment:
    """Assesses `pre` and `post`, or else `subtraction`. `affine` maps an index into the arrays to RAS millimetres."""
    if np.shape(affine) != (4, 4) or side not in (None, "left", "right"):
        raise UsageError(f"affine must be 4 x 4, and side left, right or None; got {np.shape(affine)} and {side!r}")
    if (pre is None) != (post is None) or (pre is None) == (subtraction is None):
        raise UsageError("give pre and post, or else subtraction")
    study = FileStudy(id="arrays", source="arrays", patient="arrays")
    try:
        if subtraction is None:
            scan = scan_of_pair(_volume(pre, affine), _volume(post, affine), side)
        else:
            scan = scan_of_subtraction(_volume(subtraction, affine), side)
        loaded = StudyCheck(study=study, plan=PhasePlan(study), scans=(scan,))
    except NotAssessable as error:
        loaded = StudyCheck(study=study, plan=PhasePlan(study), problem=error.finding)
    return assess(loaded, model_for(settings)).assessment


def _volume(array: ArrayLike | None, affine: ArrayLike) -> Volume:
    try:
        voxels = np.asarray(array, np.float32)
    except (TypeError, ValueError):
        raise UsageError(f"an image must be an array of numbers; got {type(array).__name__}") from None
    if voxels.ndim == 4 and len(voxels) == 1:  # MONAI puts a channel first
        voxels = voxels[0]
    try:
        return volume_of(voxels, np.asarray(affine, float))
    except DamagedFileError as error:
        raise NotAssessable(Code.UNREADABLE, f"An array cannot be used: {error}.") from None
