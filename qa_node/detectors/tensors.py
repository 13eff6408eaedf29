"""Crops as the networks take them, and networks as a bundle stores them."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_model, save_model
from torch import nn
from torch.nn import functional

from qa_node.detectors.base import Crops, unit_range


def as_input(crop: np.ndarray, shape: tuple[int, ...]) -> torch.Tensor:
    """(1, *shape) in [0, 1]. A 2D shape takes the middle slice."""
    volume = torch.from_numpy(unit_range(crop))
    image = volume[len(volume) // 2] if len(shape) == 2 else volume
    return functional.interpolate(image[None, None], shape, mode="area")[0]


def as_inputs(crops: Crops, shape: tuple[int, ...]) -> torch.Tensor:
    """In half precision: at the paper's size, its training set then takes 3.6 GB."""
    inputs = torch.empty((len(crops), 1, *shape), dtype=torch.float16)
    for index, crop in enumerate(crops):
        inputs[index] = as_input(crop, shape)
    return inputs


def as_slices(images: torch.Tensor) -> torch.Tensor:
    """2D images or volumes with one channel -> (axial slices, 1, height, width)."""
    return images.reshape(-1, 1, *images.shape[-2:])


def save_network(network: nn.Module, bundle: Path, name: str) -> None:
    save_model(network, str(bundle / f"{name}.safetensors"))


def load_network(network: nn.Module, bundle: Path, name: str) -> None:
    load_model(network, bundle / f"{name}.safetensors")
