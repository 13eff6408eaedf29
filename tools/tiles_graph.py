"""Export the network of the detector `tiles` as models/tiles.onnx: python -m tools.tiles_graph

The file holds no weights. They are among its inputs, and come from each bundle.
"""

from pathlib import Path

import torch

from qa_node.detectors.tiles.images import CELLS
from qa_node.detectors.tiles.statistics import OF_A_PAIR
from qa_node.detectors.tiles.training import forward, random_layers


class Graph(torch.nn.Module):
    def __init__(self, layer_names: list[str]) -> None:
        super().__init__()
        self.layer_names = layer_names

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return forward(dict(zip(self.layer_names, inputs[3:], strict=True)), *inputs[:3])


def main() -> None:
    layers = random_layers(torch.Generator())
    tiles = {
        "cells": torch.zeros(2, CELLS**2, OF_A_PAIR.cells),
        "whole": torch.zeros(2, OF_A_PAIR.whole),
        "inside": torch.ones(2, CELLS**2),
    }
    outputs = ["kind_logits", "cell_logits"]
    torch.onnx.export(
        Graph(list(layers)),
        (*tiles.values(), *layers.values()),
        Path(__file__).parents[1] / "models/tiles.onnx",
        input_names=[*tiles, *layers],
        output_names=outputs,
        dynamic_axes={name: {0: "tiles"} for name in [*tiles, *outputs]},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
