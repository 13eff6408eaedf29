"""The numbers that describe one breast to the detector `tiles`. They hold no image, and need no PyTorch."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from qa_node.detectors.tiles.copies import altered_copies
from qa_node.detectors.tiles.images import CELLS, Tiles
from qa_node.detectors.tiles.slices import tiles_of_slices
from qa_node.detectors.tiles.statistics import TileFeatures, describe

_COPIES_PER_BREAST = 64


class CopyFeatures(NamedTuple):
    """The features of altered copies of a breast's tiles. `corrupted` (tile, cell) and `kinds` are as in `Copies`."""

    tiles: TileFeatures
    corrupted: np.ndarray
    kinds: np.ndarray


class BreastFeatures(NamedTuple):
    """One breast.

    Attributes:
        tiles: The features of its tiles.
        places: (tile, 3). The index of each tile's first cell in the heat map: slice, row and column.
        affine: Places the heat map in the patient, as that of a Volume does.
        values: Numbers of the whole breast, by name. Higher is worse, and a difference below 1 means nothing.
        copies: What a detector learns from. Scoring does not need them.
    """

    tiles: TileFeatures
    places: np.ndarray
    affine: np.ndarray
    values: Mapping[str, float]
    copies: CopyFeatures | None = None


def features_of_tiles(
    tiles: Tiles, places: np.ndarray, affine: np.ndarray, values: Mapping[str, float], *, copies: bool
) -> BreastFeatures:
    """Describes a breast's tiles. The images alone decide the random copies, so a breast always gets the same."""
    features = BreastFeatures(describe(tiles), places, affine, values)
    if not copies:
        return features
    # The seed is the place of each tile's brightest pixel. The values' last bits differ between processors.
    rng = np.random.default_rng([image.argmax() for image in tiles.images])
    altered = altered_copies(tiles, _COPIES_PER_BREAST, rng)
    corrupted = altered.corrupted.reshape(-1, CELLS**2)
    return features._replace(copies=CopyFeatures(describe(altered.tiles), corrupted, altered.kinds))


def features_of_slices(
    pre: np.ndarray | None, post: np.ndarray, pixel_mm: float, *, copies: bool = False
) -> BreastFeatures:
    """Describes slices that come without anatomy, so that all of each counts as breast.

    `pre` and `post` are (slice, row, column). If `pre` is None, `post` is a subtraction.
    """
    phases = [post] if pre is None else [pre, post]
    tiles, places, _ = tiles_of_slices(phases, (pixel_mm, pixel_mm))
    return features_of_tiles(tiles, places, np.eye(4), {}, copies=copies)
