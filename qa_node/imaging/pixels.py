"""Read a DICOM phase into a volume."""

import numpy as np

from qa_node.imaging.decoding import read_frames
from qa_node.imaging.series import Phase
from qa_node.imaging.volume import Volume
from qa_node.taxonomy import NotAssessable


def has_philips_scale(phase: Phase) -> bool:
    """Returns whether every frame has the private scale slope of Philips."""
    return all(frame.scaling.philips_slope for frame in phase.frames)


def load_phase(phase: Phase, *, philips_scale: bool = False) -> Volume:
    """Returns the phase as float32, with each frame rescaled by its own slope and intercept. Raises NotAssessable.

    With `philips_scale`, the private scale slope is applied too. That makes values comparable between Philips series.
    """
    if problem := phase.problem:
        raise NotAssessable(problem.code, problem.message)
    voxels = read_frames(phase.frames, philips_scale=philips_scale)
    if phase.frames[0].scaling.monochrome1:
        voxels = _with_air_lowest(voxels)
    return Volume(voxels, phase.stack.grid.affine)


def _with_air_lowest(voxels: np.ndarray) -> np.ndarray:
    """Undoes the inversion of a MONOCHROME1 image.

    MONOCHROME1 only says that low values are shown white. Some writers invert the values to match, and some do not.
    Most of an MR image is dark, so its values are inverted if most of them are high.
    """
    lowest, highest = voxels.min(), voxels.max()
    is_inverted = np.count_nonzero(voxels > (lowest + highest) / 2) > voxels.size / 2
    return highest - voxels if is_inverted else voxels
