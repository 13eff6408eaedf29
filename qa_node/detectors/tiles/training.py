"""The network that tells tiles from their corrupted copies, and its training.

tools/tiles_graph.py exports `forward` as models/tiles.onnx, with which `network.predict` scores.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch.nn import functional

from qa_node.detectors.tiles.copies import CORRUPTIONS
from qa_node.detectors.tiles.images import CELLS
from qa_node.detectors.tiles.network import Examples, Weights, feature_scales, standardised
from qa_node.detectors.tiles.statistics import OF_A_PAIR, OF_A_SUBTRACTION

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


def _neighbour_means() -> torch.Tensor:
    """Returns the matrix that gives each cell the mean of the cells around it."""
    is_near = np.abs(np.arange(CELLS)[:, None] - np.arange(CELLS)) <= 1
    matrix = np.kron(is_near, is_near) - np.eye(CELLS**2)
    return torch.from_numpy(matrix / matrix.sum(axis=1, keepdims=True)).float()


_NEIGHBOUR_MEANS = _neighbour_means()


def random_layers(generator: torch.Generator) -> dict[str, torch.Tensor]:
    """Returns the weights and the bias of each layer, before training."""
    layers = {}
    for name, (inputs, outputs) in _LAYERS.items():
        for key, shape in ((name, (inputs, outputs)), (f"{name}_bias", (outputs,))):
            layers[key] = (2 * torch.rand(shape, generator=generator) - 1) / inputs**0.5
    return layers


def forward(
    layers: Mapping[str, torch.Tensor], cells: torch.Tensor, whole: torch.Tensor, inside: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the logits of each kind, (tile, kind), and of each cell, (tile, cell)."""

    def linear(name: str, values: torch.Tensor) -> torch.Tensor:
        return values @ layers[name] + layers[f"{name}_bias"]

    mask = inside[..., None]
    cells = linear("cell", cells).relu()
    around = _NEIGHBOUR_MEANS.to(cells.device) @ cells
    cells = (linear("cell_again", cells) + linear("neighbours", around)).relu() * mask
    pooled = torch.cat([whole, cells.sum(1) / mask.sum(1), cells.amax(1)], 1)
    tile = functional.silu(linear("tile_again", functional.silu(linear("tile", pooled))))
    return linear("kinds", tile), (cells @ linear("where", tile)[..., None])[..., 0]


def train(examples: Examples, steps: int, seed: int, device: str) -> Weights:
    """Returns the trained layers, with the mean and the spread of each feature."""
    weights = feature_scales(examples.tiles.take(examples.kinds == 0))
    arrays = [*standardised(examples.tiles, weights, np.float16), examples.corrupted, examples.kinds.astype(np.int64)]
    cells, whole, inside, corrupted, kinds = (torch.from_numpy(each).to(device) for each in arrays)
    generator = torch.Generator().manual_seed(seed)
    layers = {name: layer.to(device).requires_grad_() for name, layer in random_layers(generator).items()}
    optimizer = torch.optim.AdamW(layers.values(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, total_steps=steps, pct_start=0.15)
    for _ in range(steps):
        batch = torch.randint(len(kinds), (_BATCH,), generator=generator).to(device)
        of_cells, of_whole, mask = cells[batch].float(), whole[batch].float(), inside[batch].float()
        lone = round(_LONE_SHARE * _BATCH)
        of_cells[:lone, :, OF_A_SUBTRACTION.cells :] = 0
        of_whole[:lone, OF_A_SUBTRACTION.whole :] = 0
        of_cells += _INPUT_NOISE * torch.randn(_BATCH, 1, OF_A_PAIR.cells, generator=generator).to(device)
        of_whole += _INPUT_NOISE * torch.randn(of_whole.shape, generator=generator).to(device)
        kind_logits, cell_logits = forward(layers, of_cells, of_whole, mask)
        loss = functional.cross_entropy(kind_logits, kinds[batch])
        loss += functional.binary_cross_entropy_with_logits(cell_logits, corrupted[batch].float(), mask)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return weights | {name: layer.detach().cpu().numpy() for name, layer in layers.items()}
