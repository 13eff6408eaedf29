"""Make batches from stored examples. An example is used many times, each time changed in a cheap way."""

import numpy as np
import torch
from torch import Tensor

from qa_node.quality.tissues import SIZE_STEP, Content, Region, Tissue, View
from tools.tissue_training.examples import UNKNOWN, Example
from tools.tissue_training.network import INPUT_CHANNELS

_OPPOSITE = {Content.ENHANCEMENT: Content.REVERSED, Content.REVERSED: Content.ENHANCEMENT}


def varied(example: Example, rng: np.random.Generator) -> Example:
    """Mirrors an example, reverses its subtraction, or keeps only one phase of its pair, each at random."""
    inputs, labels, regions = example.inputs.float(), example.labels, example.regions.float()
    content = example.content
    if rng.random() < 0.5:
        inputs, labels, regions = inputs.flip(-1), labels.flip(-1), regions.flip(-1)
        regions[Region.LEFT_HALF] = 1 - regions[Region.LEFT_HALF]
    if content in _OPPOSITE and rng.random() < (0.06 if content == Content.ENHANCEMENT else 0.5):
        content = _OPPOSITE[Content(content)]
        if example.is_pair:
            inputs[0] += inputs[2]
        inputs[2 if example.is_pair else 0] *= -1
    elif example.is_pair and rng.random() < 0.1:
        inputs[0] -= rng.uniform(0, 0.6) * inputs[0].median()
        inputs[2], inputs[4], content = 0, 0, Content.SINGLE_PHASE
    inputs[1] *= np.exp(rng.normal(0, 0.2))
    if example.view == View.UPRIGHT and rng.random() < 0.04 and (labels == Tissue.FAT).any():
        unknown = torch.full_like(labels, UNKNOWN), torch.full_like(regions, torch.nan)
        return Example(inputs.flip(2), *unknown, View.FLIPPED, content, example.is_pair)
    return Example(inputs, labels, regions, example.view, content, example.is_pair)


def random_batch(examples: list[Example], voxels: float, rng: np.random.Generator) -> list[Tensor]:
    """Returns inputs, labels, regions, views and contents of examples of a similar size, with about `voxels` in all."""
    shapes = -(-np.array([example.labels.shape for example in examples]) // SIZE_STEP) * SIZE_STEP
    sizes = shapes.prod(axis=1)
    weights = np.linspace(0.4, 1, len(examples)) / np.sqrt(sizes)  # newer examples have been used less
    first = rng.choice(len(examples), p=weights / weights.sum())
    fitting = np.flatnonzero((shapes <= shapes[first]).all(axis=1) & (sizes > 0.6 * sizes[first]))
    others = rng.choice(fitting, max(round(voxels / sizes[first]) - 1, 0))
    return _stacked([varied(examples[index], rng) for index in (first, *others)], tuple(shapes[first].tolist()), rng)


def _stacked(chosen: list[Example], shape: tuple[int, ...], rng: np.random.Generator) -> list[Tensor]:
    """The fields of Example as batches. Each example lies at a random place in a volume of this shape."""
    device = chosen[0].inputs.device
    inputs = torch.zeros((len(chosen), INPUT_CHANNELS, *shape), device=device)
    labels = torch.full((len(chosen), *shape), UNKNOWN, device=device)
    regions = torch.full((len(chosen), len(Region), *shape), torch.nan, device=device)
    for index, example in enumerate(chosen):
        starts = [rng.integers(min(n - size, 15) + 1) for n, size in zip(shape, example.labels.shape, strict=True)]
        z, y, x = (slice(start, start + size) for start, size in zip(starts, example.labels.shape, strict=True))
        inputs[index, :, z, y, x], labels[index, z, y, x], regions[index, :, z, y, x] = example[:3]
    classes = torch.tensor([[example.view, example.content] for example in chosen]).to(device, non_blocking=True)
    return [inputs.contiguous(memory_format=torch.channels_last_3d), labels, regions, *classes.T]
