"""What a volume file's name, its header and its middle slice each say about it, before it has a case."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from qa_node.imaging import file_names
from qa_node.imaging.study import CompanionRole
from qa_node.imaging.volume_files import VolumeFile
from qa_node.taxonomy import NotAssessable

Appearance = Literal["phase", "subtraction", "mask", "blank"]

_MAX_LABELS = 12  # distinct values; an image has many more
_MAX_ZERO_NEIGHBOURS = 0.12  # share of voxels beside a zero; clipping a subtraction sets half of its noise to zero
_MAX_DARK_LEVEL = 0.5  # how far the darkest tenth lies above zero, as a share of the contrast; in a phase it is air


@dataclass(frozen=True)
class FoundFile(VolumeFile):
    """A volume file that is to be grouped. `name` has no ending."""

    name: str

    @cached_property
    def words(self) -> str:
        """Its name in lower case, with "_" between the words."""
        return file_names.simplified(self.name)

    @cached_property
    def readings(self) -> list[file_names.PhaseName]:
        """The ways to read its name as a phase or a subtraction, the usual one last."""
        return file_names.phase_names(self.name)

    @cached_property
    def role(self) -> file_names.PhaseRole | CompanionRole | None:
        """What its name says that it holds, or None."""
        return self.readings[-1].role if self.readings else file_names.companion_role(self.name)

    @property
    def may_be_phase(self) -> bool:
        """Whether its name says nothing of what it holds, or only that it is T1-weighted."""
        return self.role in (None, "t1")

    @property
    def grid_key(self) -> Hashable | None:
        """A key that is equal for files on one grid; None if the header cannot be read."""
        header = self.readable_header
        return (header.grid.size, tuple(header.grid.affine.round(1).flat)) if header else None

    @cached_property
    def appearance(self) -> Appearance:
        """What its first volume looks like. One that cannot be read counts as blank."""
        try:
            image = _telling_slice(self)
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
