"""The anomaly network: a small 2D convolutional network that gives one answer for each cell of a slice."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from qa_node.quality.artefacts import SIZE_STEP, Artefact, SliceKind
from tools.onnx_export import export_network

WIDTHS = (24, 48, 96, 128)  # channels at 2, 4, 8 and 16 pixels


def _layer(before: int, after: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, kernel, stride, dilation * ((kernel - 1) // 2), dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.layer = _layer(width, width, dilation=dilation)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layer(x)


class AnomalyNetwork(nn.Module):
    """Takes what `network_input` returns."""

    def __init__(self) -> None:
        super().__init__()
        stem, fine, middle, coarse = WIDTHS
        self.fine = nn.Sequential(_layer(2, stem, 4, 2), _layer(stem, fine, 3, 2), _Residual(fine), _Residual(fine))
        self.middle = nn.Sequential(_layer(fine, middle, 3, 2), _Residual(middle), _Residual(middle))
        self.coarse = nn.Sequential(_layer(middle, coarse, 3, 2), _Residual(coarse), _Residual(coarse))
        self.context = nn.Sequential(nn.Conv2d(coarse, coarse, 1), nn.ReLU(), nn.Conv2d(coarse, coarse, 1))
        self.wide = nn.Sequential(_Residual(coarse), _Residual(coarse))
        self.up = nn.Conv2d(coarse, middle, 1)
        self.decode = _Residual(middle)
        self.artefacts = nn.Conv2d(middle, len(Artefact), 1)
        self.by_kind = nn.Sequential(nn.Conv2d(middle, 64, 1), nn.ReLU(), nn.Conv2d(64, 2 * len(Artefact), 1))
        self.whole = nn.Sequential(nn.Linear(coarse, coarse), nn.ReLU(), nn.Linear(coarse, len(SliceKind) + 1))

    def outputs(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns the logits of Artefact for each cell, the logits of the whole slice, and two levels of features.

        The cells have two sets of logits: for a slice that should be a phase, and for one that should be a subtraction.
        The logits of the whole slice are those of SliceKind, and then that of a sagittal slice being upside down.
        """
        middle = self.middle(self.fine(inputs))
        coarse = self.coarse(middle)
        wide = self.wide(coarse + self.context(coarse.mean((2, 3), keepdim=True)))
        decoded = self.decode(middle + functional.interpolate(self.up(wide), scale_factor=2.0))
        by_kind = self.by_kind(decoded).unflatten(1, (2, len(Artefact))) + self.artefacts(decoded)[:, None]
        return by_kind, self.whole(wide.mean((2, 3))), middle, coarse

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """As `outputs`, with both levels of features on the grid of the cells."""
        artefacts, whole, middle, coarse = self.outputs(inputs)
        features = torch.cat([middle, functional.interpolate(coarse, scale_factor=2.0)], dim=1)
        return artefacts[:, 0], artefacts[:, 1], whole, features


def export(network: AnomalyNetwork, path: Path) -> None:
    example = torch.ones(1, 2, 2 * SIZE_STEP, 2 * SIZE_STEP)
    export_network(
        network,
        example,
        path,
        ["artefacts", "artefacts_of_subtraction", "whole", "features"],
        {0: "slice", 2: "row", 3: "column"},
    )
