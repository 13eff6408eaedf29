"""A simulated patient: the signals and the label of each voxel, before any scanner has seen them."""

from typing import NamedTuple

import torch
from torch import Tensor

from qa_node.quality.tissues import Tissue
from qa_node.simulate.fields import Space


class Signal(NamedTuple):
    """What a tissue gives, relative to unenhanced gland in a T1-weighted image."""

    water: float = 0.0  # T1-weighted
    uptake: float = 0.0  # signal gained by the first post-contrast phase
    t2: float = 0.0
    fat: float = 0.0  # the share of fat; its signal depends on the fat suppression


class Body:
    """Starts as air. Tissues are painted one over another. Each attribute is indexed (z, y, x)."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.signals = torch.zeros((len(Signal._fields), *space.shape), device=space.device)
        self.water, self.uptake, self.t2, self.fat = self.signals
        self.labels = torch.zeros(space.shape, dtype=torch.uint8, device=space.device)

    def paint(self, share: Tensor, signal: Signal, label: Tissue | None = None, texture: Tensor | None = None) -> None:
        """Replaces this `share` of each voxel. `texture` multiplies the signal. The label changes above a half."""
        for channel, value in zip(self.signals, signal, strict=True):
            target = value if texture is None or not value else value * texture
            channel.addcmul_(share, target - channel)
        if label is not None:
            self.labels.masked_fill_(share > 0.5, label)


def random_muscle(space: Space) -> Signal:
    return Signal(space.draw(0.5, 0.9, (0.35, 1.25)), space.draw(0.06, 0.25, (0.02, 0.4)), 0.3)


def random_blood(space: Space) -> Signal:
    return Signal(space.draw(0.3, 0.65, (0.1, 1.0)), space.draw(1.3, 2.8, (0.8, 5.0)), space.draw(0.1, 0.3, (0, 1.5)))


def random_fat(space: Space) -> Signal:
    return Signal(uptake=space.draw_log(0.004, 0.04, (0.002, 0.1)), fat=1.0)


def random_skin(space: Space) -> Signal:
    return Signal(space.draw(0.7, 1.2, (0.3, 1.9)), space.draw(0.06, 0.3, (0.01, 0.5)), 0.5)


def vessels(space: Space, spacing_mm: float, radius_mm: float) -> Tensor:
    """Winding tubes about `spacing_mm` apart, with 1 on their axes. They lie where two smooth fields are both 0."""
    first, second = (space.noise(spacing_mm, 2 * spacing_mm, spacing_mm) for _ in range(2))
    # A tube that is thinner than a voxel is drawn wider and fainter, with the same volume.
    drawn_mm = max(radius_mm, 0.5 * space.spacing_mm[2])
    distance_squared = (first * first + second * second) * (0.7 * spacing_mm) ** 2
    return torch.exp(distance_squared / (-2 * drawn_mm**2)) * (radius_mm / drawn_mm)
