"""Turn crops into the networks' inputs, and store networks in a bundle."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_model, save_model
from torch import nn
from torch.nn import functional

from qa_node.detectors.base import Crops, unit_range


def as_input(crop: np.ndarray, shape: tuple[int, ...]) -> torch.Tensor:
    """Returns the crop in [0, 1], resized to (1, *shape). For a 2D shape, only the middle slice is used."""
    volume = torch.from_numpy(unit_range(crop))
    image = volume[len(volume) // 2] if len(shape) == 2 else volume
    return functional.interpolate(image[None, None], shape, mode="area")[0]


def as_inputs(crops: Crops, shape: tuple[int, ...]) -> torch.Tensor:
    """Stacks `as_input` of each crop, in half precision. The paper's training set then takes 3.6 GB."""
    inputs = torch.empty((len(crops), 1, *shape), dtype=torch.float16)
    for index, crop in enumerate(crops):
        inputs[index] = as_input(crop, shape)
    return inputs


def as_slices(images: torch.Tensor) -> torch.Tensor:
    """Reshapes a batch of 2D images or volumes with one channel to (axial slice, 1, row, column)."""
    return images.reshape(-1, 1, *images.shape[-2:])


def save_network(network: nn.Module, bundle: Path, name: str) -> None:
    """Writes the network's weights into the folder `bundle`."""
    save_model(network, str(bundle / f"{name}.safetensors"))


def load_network(network: nn.Module, bundle: Path, name: str) -> None:
    """Reads what `save_network` wrote into `network`."""
    load_model(network, bundle / f"{name}.safetensors")
