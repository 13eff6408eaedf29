"""Cut slices into tiles."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from qa_node.detectors.tiles.images import CELL_MM, CELLS, PIXEL_MM, PIXELS, Tiles, resampling_matrix

_MAX_TILES_PER_SIDE = 3  # 235 mm
_MIN_CELLS_INSIDE = 14
_MAX_TILES = 30  # a tile takes about 1.5 ms


def tiles_of_slices(
    phases: Sequence[np.ndarray], pixel_mm: tuple[float, float], breast: np.ndarray | None = None
) -> tuple[Tiles, np.ndarray, np.ndarray]:
    """Lays a grid of cells over the breast, and covers it with tiles, which may overlap.

    Of a large breast, only evenly spaced tiles are taken.

    Args:
        phases: One or two arrays (slice, row, column).
        pixel_mm: The distance between rows, and between columns.
        breast: A mask of the same shape, which is not empty. Without it, all counts as breast.

    Returns:
        The tiles, whose `position` is still 0; the slice, row and column of each one's first cell in the grid; and
        the row and column of the slices at the centre of the grid's first cell.
    """
    mask = np.ones(phases[0].shape, bool) if breast is None else breast
    rows, columns = _TileAxis(mask.max(axis=(0, 2)), pixel_mm[0]), _TileAxis(mask.max(axis=(0, 1)), pixel_mm[1])
    in_breast = rows.to_cells @ mask.astype(np.float32) @ columns.to_cells.T
    places = np.array(list(product(range(len(mask)), rows.starts, columns.starts)))
    shares = np.array([in_breast[number, row : row + CELLS, column : column + CELLS] for number, row, column in places])
    inside = shares >= min(0.25, shares.max())
    counts = inside.sum(axis=(1, 2))
    kept = np.flatnonzero(counts >= min(_MIN_CELLS_INSIDE, counts.max()))
    kept = kept[np.linspace(0, len(kept) - 1, min(len(kept), _MAX_TILES)).round().astype(int)]
    images = np.empty((len(kept), len(phases), PIXELS, PIXELS), np.float32)
    for tile, (number, row, column) in zip(images, places[kept], strict=True):
        (row_range, to_rows), (column_range, to_columns) = rows.to_tile[row], columns.to_tile[column]
        for image, phase in zip(tile, phases, strict=True):
            image[:] = to_rows @ phase[number, row_range, column_range].astype(np.float32) @ to_columns.T
    position = np.zeros((len(images), 3, CELLS, CELLS), np.float32)
    return Tiles(images, inside[kept], position), places[kept], np.array([rows.first_cell, columns.first_cell])


class _TileAxis:
    """The cells and tiles along the rows or the columns. `used` tells which pixels of that axis hold any breast.

    `starts` holds the first cell of each tile. `to_cells` is the matrix that averages pixels into cells. `to_tile`
    gives, for each start, a range of pixels and the matrix that resamples it.
    """

    def __init__(self, used: np.ndarray, pixel_mm: float) -> None:
        count, (first, last) = len(used), np.flatnonzero(used)[[0, -1]]
        cell, step = CELL_MM / pixel_mm, PIXEL_MM / pixel_mm  # in pixels
        cells = int(np.clip(round((last + 1 - first) / cell), CELLS, _MAX_TILES_PER_SIDE * CELLS))
        if cells % CELLS == 1:  # half a cell on each side is margin, and not worth another tile
            cells -= 1
        # The grid is centred on the breast, and moved into the image if it fits there.
        spare = count - cells * cell
        edge = np.clip((first + last + 1 - cells * cell) / 2, min(spare / 2, 0), max(spare, spare / 2)) - 0.5
        self.first_cell = float(edge + cell / 2)
        self.starts = np.linspace(0, cells - CELLS, math.ceil(cells / CELLS)).round().astype(int).tolist()
        cell_of_pixel = np.floor((np.arange(count) - edge) / cell)
        self.to_cells = (cell_of_pixel == np.arange(cells)[:, None]).astype(np.float32) / np.float32(cell)
        self.to_tile = {}
        for start in self.starts:
            matrix = resampling_matrix(count, edge + start * cell + (np.arange(PIXELS) + 0.5) * step, step)
            low, high = np.flatnonzero(matrix.any(axis=0))[[0, -1]]
            self.to_tile[start] = slice(low, high + 1), np.ascontiguousarray(matrix[:, low : high + 1])
