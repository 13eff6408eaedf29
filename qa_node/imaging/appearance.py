"""Tell from one slice what a volume file holds, where its name does not say."""

from typing import Literal

import numpy as np

from qa_node.imaging.volume_files import VolumeFile
from qa_node.taxonomy import NotAssessable

Appearance = Literal["phase", "subtraction", "mask", "blank"]

_MAX_LABELS = 12  # distinct values; an image has many more
_MAX_ZERO_NEIGHBOURS = 0.12  # share of voxels beside a zero; clipping a subtraction sets half of its noise to zero
_MAX_DARK_LEVEL = 0.5  # how far the darkest tenth lies above zero, as a share of the contrast; in a phase it is air


def appearance_of(file: VolumeFile) -> Appearance:
    """Returns what the file's first volume looks like. One that cannot be read counts as blank."""
    try:
        image = _telling_slice(file)
    except (NotAssessable, OSError):  # assessing it will name the cause
        return "blank"
    labels = np.unique(image).size
    if labels <= _MAX_LABELS:
        return "mask" if labels > 1 else "blank"
    return "subtraction" if _is_subtraction(image) else "phase"


def _telling_slice(file: VolumeFile) -> np.ndarray:
    """Returns the middle slice or, if that is constant as in a small mask, the slice with the widest range."""
    image = np.nan_to_num(file.middle_slice(), posinf=0, neginf=0)
    if np.ptp(image):
        return image
    voxels = np.nan_to_num(file.read(finite=False).voxels, posinf=0, neginf=0)
    return voxels[np.ptp(voxels, axis=(1, 2)).argmax()]


def _is_subtraction(image: np.ndarray) -> bool:
    """In a phase, air is the darkest part. A subtraction has values below that of air, or was clipped there."""
    image = image[np.ptp(image, axis=1) > 0][:, np.ptp(image, axis=0) > 0]  # without padding
    if not image.size:
        return False
    is_lowest = image == image.min()
    if (is_lowest[:, 1:] & ~is_lowest[:, :-1]).sum() > _MAX_ZERO_NEIGHBOURS * (~is_lowest).sum():
        return True
    lowest, dark, usual, bright = np.percentile(image, [0.1, 10, 40, 80])
    is_signed = lowest < 0 and abs(usual) < -lowest / 4  # in a standardised phase, the usual value is near the lowest
    return bool(is_signed or dark - min(lowest, 0) > _MAX_DARK_LEVEL * (bright - dark))
