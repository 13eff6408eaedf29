"""What the anomaly network takes and returns. Training and inference both use these definitions.

The network takes single slices, whose columns run from the front of the patient to her back. The rows run to the feet
in a sagittal slice, and to either side in an axial one.
"""

from enum import IntEnum

import numpy as np

PIXEL_MM = 1.3
CELL_PIXELS = 8  # the network gives one answer for each square of this many pixels
SIZE_STEP = 16  # it halves its input four times, so each side must be a multiple of this


class Artefact(IntEnum):
    """What one cell of a slice shows."""

    NONE = 0
    MOTION = 1  # between the phases, so only in a subtraction
    MISMATCH = 2  # a subtraction of two different tissues
    GHOST = 3  # or blur, from motion during a phase
    STRIPES = 4
    NOISE = 5
    WRAP = 6
    FAT = 7
    SIGNAL_LOSS = 8
    METAL = 9
    BLANK = 10
    IMPLANT = 11
    OTHER = 12


class SliceKind(IntEnum):
    """What a whole slice shows."""

    PHASE = 0
    SUBTRACTION = 1
    REVERSED = 2  # pre-contrast minus post-contrast


def network_input(slices: np.ndarray, masks: np.ndarray, *, across_slices: bool) -> np.ndarray:
    """Returns (slice, 2, row, column): each slice without its intensity scale, and a plane that holds `across_slices`.

    Args:
        slices: (slice, row, column), with pixels of PIXEL_MM. No signal, and no enhancement, is 0.
        masks: Where the breast is in each slice. The mean absolute value there becomes the unit of intensity.
        across_slices: Whether the slices are reformatted, so that each of the scanner's slices is a row.
    """
    levels = (np.abs(slices) * masks).sum(axis=(1, 2)) / np.maximum(masks.sum(axis=(1, 2)), 1)
    levels = np.maximum(levels, max(0.2 * levels.mean(), 1e-20))  # a blank slice has no level of its own
    inputs = np.empty((len(slices), 2, *slices.shape[1:]), np.float32)
    inputs[:, 0] = np.arcsinh((slices / levels[:, None, None].astype(np.float32)).clip(-100, 100))
    inputs[:, 1] = across_slices
    return inputs
