"""Train the layout network on phantoms: `python -m qa_node.simulate.train_layout models/layout.safetensors`"""

import argparse
from collections import OrderedDict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from tqdm import tqdm

from qa_node.checks.layout import MIRRORED, SIDE, STRIDES, Kind
from qa_node.simulate.layout_examples import Example, examples

WIDTHS = (16, 32, 32, 64, 64, 64)
BATCH = 64


def network() -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for index, (before, after, stride) in enumerate(zip((4, *WIDTHS), WIDTHS, STRIDES, strict=False)):
        layers[f"conv{index}"] = nn.Conv2d(before, after, 3, stride, padding=1)
        layers[f"norm{index}"], layers[f"relu{index}"] = nn.BatchNorm2d(after), nn.ReLU()
    features = WIDTHS[-1] * (SIDE // int(np.prod(STRIDES))) ** 2
    layers |= {"flat": nn.Flatten(), "drop": nn.Dropout(0.2), "hidden": nn.Linear(features, 96), "relu": nn.ReLU()}
    layers["out"] = nn.Linear(96, len(Kind) + 1)
    return nn.Sequential(layers)


def _disturbed(pictures: torch.Tensor) -> torch.Tensor:
    """Another contrast, shading, texture and noise each time that a picture is seen."""
    count = len(pictures)
    change = 0.03 * torch.rand(count, 1, 1, 1) * torch.randn(count, 2, SIDE, SIDE)
    for cells, size in ((3, 0.12), (14, 0.07)):
        field = size * 2 * torch.rand(count, 1, 1, 1) * torch.randn(count, 1, cells, cells)
        change += functional.interpolate(field, SIDE, mode="bilinear")
    contrast = torch.exp(0.2 * torch.randn(count, 1, 1, 1))
    pictures[:, :2] = ((pictures[:, :2] - 1) * contrast + 1 + change) * pictures[:, 2:3]
    return pictures.contiguous(memory_format=torch.channels_last)


def train(made: list[Example], epochs: int) -> nn.Sequential:
    torch.manual_seed(0)
    pictures = torch.from_numpy(np.stack([each.picture for each in made]))
    kinds, chests = torch.tensor([int(each.kind) for each in made]), torch.tensor([float(each.chest) for each in made])
    model, steps = network(), epochs * (len(made) // BATCH)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps)
    for epoch in tqdm(range(epochs), "Training", unit="epoch", disable=None):
        for batch in torch.randperm(len(made))[: len(made) // BATCH * BATCH].split(BATCH):
            images, labels, known = pictures[batch].float(), kinds[batch], ~chests[batch].isnan()
            if epoch % 2:
                images, labels = images.flip(3), torch.tensor(MIRRORED)[labels]
            output = model(_disturbed(images))
            loss = functional.cross_entropy(output[:, :-1], labels, label_smoothing=0.03)
            loss = loss + 3 * (output[known, -1] - chests[batch][known]).abs().sum() / BATCH
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    return model.eval()


def export(model: nn.Sequential, path: Path) -> None:
    """With each normalisation folded into its convolution, in half precision."""
    parts = dict(model.named_children())
    layers = {name: parts[name] for name in ("hidden", "out")}
    for index in range(len(STRIDES)):
        layers[f"conv{index}"] = nn.utils.fuse_conv_bn_eval(parts[f"conv{index}"], parts[f"norm{index}"])  # type: ignore[type-var, arg-type]
    save_file({key: value.half().contiguous() for key, value in nn.ModuleDict(layers).state_dict().items()}, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--phantoms", type=int, default=900)
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()
    seeds = range(10**6, 10**6 + arguments.phantoms)  # apart from those of the benchmark and the tests
    with ProcessPoolExecutor() as pool:
        made = [
            each for batch in tqdm(pool.map(examples, seeds), "Phantoms", len(seeds), disable=None) for each in batch
        ]
    export(train(made, arguments.epochs), arguments.out)


if __name__ == "__main__":
    main()
