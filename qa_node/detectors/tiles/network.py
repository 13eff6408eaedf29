"""A small network that tells tiles from their corrupted copies, by their features.

PyTorch trains it. It scores with NumPy, so that `check` and the node start without PyTorch.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from qa_node.detectors.tiles.copies import CORRUPTIONS
from qa_node.detectors.tiles.images import CELLS
from qa_node.detectors.tiles.statistics import LEAST_SPREAD, OF_A_PAIR, OF_A_SUBTRACTION, TileFeatures

_CELL_WIDTH, _TILE_WIDTH = 48, 128
_LAYERS = {
    "cell": (OF_A_PAIR.cells, _CELL_WIDTH),
    "cell_again": (_CELL_WIDTH, _CELL_WIDTH),
    "neighbours": (_CELL_WIDTH, _CELL_WIDTH),
    "tile": (OF_A_PAIR.whole + 2 * _CELL_WIDTH, _TILE_WIDTH),
    "tile_again": (_TILE_WIDTH, _TILE_WIDTH),
    "kinds": (_TILE_WIDTH, 1 + len(CORRUPTIONS)),
    "where": (_TILE_WIDTH, _CELL_WIDTH),
}
_BATCH = 128
_LEARNING_RATE, _WEIGHT_DECAY = 0.006, 0.6
_INPUT_NOISE = 0.2  # standard deviations; it keeps the network from recognising single patients
_LONE_SHARE = 0.15  # this share of the pairs is shown as a lone subtraction

Weights = dict[str, np.ndarray]


class Examples(NamedTuple):
    """Tiles to learn from, all with the features of a pair. Those that a lone subtraction lacks are NaN.

    `corrupted` (tile, cell) and `kinds` (tile) are as in `Copies`.
    """

    tiles: TileFeatures
    corrupted: np.ndarray
    kinds: np.ndarray


def train(examples: Examples, steps: int, seed: int) -> Weights:
    """Returns the trained network, with the mean and the spread of each feature."""
    import torch
    from torch.nn import functional

    weights = _feature_scales(examples.tiles.take(examples.kinds == 0))
    cells, whole, inside = map(torch.from_numpy, _standardised(examples.tiles, weights, np.float16))
    corrupted, kinds = torch.from_numpy(examples.corrupted), torch.from_numpy(examples.kinds).long()
    generator = torch.Generator().manual_seed(seed)
    layers = {}
    for name, (inputs, outputs) in _LAYERS.items():
        for key, shape in ((name, (inputs, outputs)), (f"{name}_bias", (outputs,))):
            layers[key] = ((2 * torch.rand(shape, generator=generator) - 1) / inputs**0.5).requires_grad_()
    optimizer = torch.optim.AdamW(layers.values(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, total_steps=steps, pct_start=0.15)
    for _ in range(steps):
        batch = torch.randint(len(kinds), (_BATCH,), generator=generator)
        of_cells, of_whole, mask = cells[batch].float(), whole[batch].float(), inside[batch].float()
        lone = round(_LONE_SHARE * _BATCH)
        of_cells[:lone, :, OF_A_SUBTRACTION.cells :] = 0
        of_whole[:lone, OF_A_SUBTRACTION.whole :] = 0
        of_cells += _INPUT_NOISE * torch.randn(_BATCH, 1, OF_A_PAIR.cells, generator=generator)
        of_whole += _INPUT_NOISE * torch.randn(of_whole.shape, generator=generator)
        kind_logits, cell_logits = _forward(torch, layers, of_cells, of_whole, mask)
        loss = functional.cross_entropy(kind_logits, kinds[batch])
        loss += functional.binary_cross_entropy_with_logits(cell_logits, corrupted[batch].float(), mask)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return weights | {name: layer.detach().numpy() for name, layer in layers.items()}


def predict(weights: Weights, tiles: TileFeatures) -> tuple[np.ndarray, np.ndarray]:
    """Returns the log odds of each corruption against none, (tile, corruption), and of any in a cell, (tile, cell)."""
    kinds, cells = _forward(np, weights, *_standardised(tiles.widened(), weights, np.float32))
    return kinds[:, 1:] - kinds[:, :1], cells


def _feature_scales(normal: TileFeatures) -> Weights:
    scales = {}
    for name, values in (("cell", normal.cells[:, ::5][normal.inside[:, ::5]]), ("tile", normal.whole)):
        known = np.ma.masked_invalid(values.astype(np.float32))
        scales[f"{name}_mean"] = known.mean(axis=0).filled(0).astype(np.float32)
        scales[f"{name}_spread"] = known.std(axis=0).filled(0).astype(np.float32) + LEAST_SPREAD
    return scales


def _standardised(tiles: TileFeatures, weights: Weights, dtype: type) -> list[np.ndarray]:
    """Returns the network's three inputs. Large values are compressed, and a missing one becomes the mean."""
    inputs = []
    for name, values in (("cell", tiles.cells), ("tile", tiles.whole)):
        result: np.ndarray = np.empty(values.shape, dtype)
        for start in range(0, len(values), _BATCH):
            z_scores = (values[start : start + _BATCH] - weights[f"{name}_mean"]) / weights[f"{name}_spread"]
            result[start : start + _BATCH] = 3 * np.arcsinh(np.where(np.isnan(z_scores), 0, z_scores) / 3)
        inputs.append(result)
    return [*inputs, tiles.inside.astype(dtype)]


def _neighbour_means() -> np.ndarray:
    """Returns the matrix that gives each cell the mean of the cells around it."""
    is_near = np.abs(np.arange(CELLS)[:, None] - np.arange(CELLS)) <= 1
    matrix = np.kron(is_near, is_near) - np.eye(CELLS**2)
    return (matrix / matrix.sum(axis=1, keepdims=True)).astype(np.float32)


_NEIGHBOUR_MEANS = _neighbour_means()


def _forward(library: ModuleType, layers: Mapping[str, Any], cells: Any, whole: Any, inside: Any) -> tuple[Any, Any]:
    """Returns the logits of each kind and of each cell. `library` is numpy or torch, whichever made the arrays."""

    def linear(name: str, values: Any) -> Any:
        return values @ layers[name] + layers[f"{name}_bias"]

    def relu(values: Any) -> Any:
        return values.clip(min=0) if library is np else values.relu()

    def silu(values: Any) -> Any:
        return values * (1 + library.tanh(values / 2)) / 2

    mask = inside[..., None]
    cells = relu(linear("cell", cells))
    around = library.asarray(_NEIGHBOUR_MEANS) @ cells
    cells = relu(linear("cell_again", cells) + linear("neighbours", around)) * mask
    pooled = [whole, cells.sum(1) / mask.sum(1), library.amax(cells, 1)]
    tile = silu(linear("tile_again", silu(linear("tile", library.concatenate(pooled, 1)))))
    return linear("kinds", tile), (cells @ linear("where", tile)[..., None])[..., 0]
