"""What the tissue network takes and returns. Training and inference both use these definitions."""

from enum import IntEnum

VOXEL_MM = 3.0  # the network, and most measurements, work on cubic voxels of this size
VOXEL_ML = VOXEL_MM**3 / 1000
BREAST_MASK_DEPTH_MM = 30  # the breast mask ends this far behind the front of the sternum, as published masks do
SIZE_STEP = 16  # the network halves its input four times, so each side must be a multiple of this


class Tissue(IntEnum):
    """The labels of a tissue map."""

    AIR = 0
    FAT = 1  # of a breast, with its skin
    GLAND = 2  # with any lesion
    IMPLANT = 3
    SURROUNDING_FAT = 4  # between, above and below the breasts; the breast mask holds it too
    FLAT_CHEST = 5  # skin and fat where a breast was removed
    CHEST_WALL = 6
    BLOOD_POOL = 7  # the heart's chambers and the great vessels
    OTHER = 8  # the rest of the body


BREAST_TISSUES = (Tissue.FAT, Tissue.GLAND, Tissue.IMPLANT)


class Region(IntEnum):
    """The network's maps beside the labels."""

    LEFT_HALF = 0  # the probability that a voxel lies left of the sternum
    MOTION = 1  # in mm, the displacement that a lone subtraction shows


class View(IntEnum):
    """What the field of view shows."""

    UPRIGHT = 0
    FLIPPED = 1  # the breasts point to the back
    ROTATED = 2  # the breasts point to a side, the head or the feet
    THORAX = 3  # the inside of the chest only
    OTHER_ANATOMY = 4


class Content(IntEnum):
    """What kind of image a lone volume is, or what the difference of a pair shows."""

    ENHANCEMENT = 0  # post-contrast minus pre-contrast
    REVERSED = 1  # pre-contrast minus post-contrast
    NO_AGENT = 2  # neither phase shows contrast agent
    AGENT_IN_BOTH = 3
    MISMATCHED = 4  # the phases show different tissue
    SINGLE_PHASE = 5  # one MR image, and no subtraction
    CT = 6
