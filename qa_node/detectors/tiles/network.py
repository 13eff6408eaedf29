"""Score tiles with the network of `training`. It runs through ONNX Runtime, so `check` starts without PyTorch."""

from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np

from qa_node.detectors.tiles.statistics import LEAST_SPREAD, TileFeatures
from qa_node.runtime.onnx import session

_TILES_AT_A_TIME = 128

Weights = dict[str, np.ndarray]


class Examples(NamedTuple):
    """Tiles to learn from, all with the features of a pair. Those that a lone subtraction lacks are NaN.

    `corrupted` (tile, cell) and `kinds` (tile) are as in `Copies`.
    """

    tiles: TileFeatures
    corrupted: np.ndarray
    kinds: np.ndarray


@cache
def _graph() -> bytes:
    return (resources.files("qa_node.models") / "tiles.onnx").read_bytes()


def predict(weights: Weights, tiles: TileFeatures) -> tuple[np.ndarray, np.ndarray]:
    """Returns the log odds of each corruption against none, (tile, corruption), and of any in a cell, (tile, cell)."""
    cells, whole, inside = standardised(tiles.widened(), weights, np.float32)
    arrays, network = weights | {"cells": cells, "whole": whole, "inside": inside}, session(_graph())
    kinds, of_cells = network.run(None, {each.name: arrays[each.name] for each in network.get_inputs()})
    return kinds[:, 1:] - kinds[:, :1], of_cells


def feature_scales(normal: TileFeatures) -> Weights:
    """Returns the mean and the spread of each feature."""
    scales = {}
    for name, values in (("cell", normal.cells[:, ::5][normal.inside[:, ::5]]), ("tile", normal.whole)):
        known = np.ma.masked_invalid(values.astype(np.float32))
        scales[f"{name}_mean"] = known.mean(axis=0).filled(0).astype(np.float32)
        scales[f"{name}_spread"] = known.std(axis=0).filled(0).astype(np.float32) + LEAST_SPREAD
    return scales


def standardised(tiles: TileFeatures, weights: Weights, dtype: type) -> list[np.ndarray]:
    """Returns the network's three inputs. Large values are compressed, and a missing one becomes the mean."""
    inputs = []
    for name, values in (("cell", tiles.cells), ("tile", tiles.whole)):
        result: np.ndarray = np.empty(values.shape, dtype)
        for start in range(0, len(values), _TILES_AT_A_TIME):
            part = slice(start, start + _TILES_AT_A_TIME)
            z_scores = (values[part] - weights[f"{name}_mean"]) / weights[f"{name}_spread"]
            result[part] = 3 * np.arcsinh(np.where(np.isnan(z_scores), 0, z_scores) / 3)
        inputs.append(result)
    return [*inputs, tiles.inside.astype(dtype)]
