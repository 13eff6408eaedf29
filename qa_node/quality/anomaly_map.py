"""Run the anomaly network (models/anomaly.md) on one breast."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources

import numpy as np
from scipy import special

from qa_node.imaging.volume import Volume
from qa_node.quality.artefacts import Artefact, network_input
from qa_node.quality.slice_stacks import SliceStack
from qa_node.runtime.onnx import session

_TOUCHING_SHARE = 0.1  # of a cell. The skin, and the air next to it, often show an artefact best.


@cache
def network_file() -> bytes:
    """Returns the shipped network."""
    return (resources.files("qa_node.models") / "anomaly.onnx").read_bytes()


@dataclass(frozen=True, eq=False)
class AnomalyMap:
    """What the network sees in one image of one breast. Each list has one array for each of `stacks`.

    Attributes:
        cells: (slice, row, column, Artefact): the logarithm of each artefact's probability.
        whole: For each slice, the logits of SliceKind, and then that of a sagittal slice being upside down.
    """

    stacks: Sequence[SliceStack]
    cells: list[np.ndarray]
    whole: list[np.ndarray]

    def by_slice(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields for each slice (cell, Artefact) of the cells that touch the breast, and how much of each is breast."""
        for stack, slices in zip(self.stacks, self.cells, strict=True):
            for cells, shares in zip(slices, stack.breast_shares, strict=True):
                if (touching := shares > _TOUCHING_SHARE).any():
                    yield cells[touching], shares[touching]

    def in_breast(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the same as `by_slice`, for all slices together."""
        cells, shares = zip(*self.by_slice(), strict=True)
        return np.concatenate(cells), np.concatenate(shares)

    def volume(self, artefacts: Iterable[Artefact], shape: tuple[int, ...]) -> np.ndarray:
        """Returns the probability of any of `artefacts` on a working grid of this shape, as a mean over the planes."""
        chosen = list(artefacts)
        planes = zip(self.stacks, self.cells, strict=True)
        return np.mean([stack.spread(np.exp(cells[..., chosen]).sum(-1), shape) for stack, cells in planes], axis=0)


def map_anomalies(stacks: Sequence[SliceStack], volume: Volume, floor: float, *, is_subtraction: bool) -> AnomalyMap:
    """Runs the network on the slices that `stacks` cut from a phase or a subtraction, whose zero is at `floor`."""
    cells, whole, output = [], [], "artefacts_of_subtraction" if is_subtraction else "artefacts"
    for stack in stacks:
        inputs = network_input(stack.cut(volume, floor), stack.mask, across_slices=stack.across_slices)
        logits, of_slices = session(network_file()).run([output, "whole"], {"inputs": inputs})
        cells.append(special.log_softmax(np.moveaxis(logits, 1, -1), axis=-1))
        whole.append(of_slices)
    return AnomalyMap(stacks, cells, whole)
