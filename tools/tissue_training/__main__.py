"""Train the tissue network: `python -m tools.tissue_training models/tissue.onnx`"""

import argparse
import time
from collections import deque
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tools.optimizer import Optimizer
from tools.tissue_training.batches import random_batch
from tools.tissue_training.examples import Example, examples
from tools.tissue_training.losses import class_losses, map_losses
from tools.tissue_training.network import TissueNetwork, export

FIRST_SEED = 10**6  # the tests and the benchmark use lower ones
_EXAMS_OF_A_PATIENT = 8
_KEPT_EXAMPLES = 3000
_REPLAYED = 96
_LEARNING_RATE = 2e-3
_NORM_STEPS = 250  # the batches are small and differ in padding, so batch normalisation is frozen after these steps
_VOXELS_PER_BATCH = {"cpu": 1e6, "cuda": 1.2e7}
_STEPS_PER_PATIENT = {"cpu": 8, "cuda": 1}


class Losses:
    """The losses of one step: those of two random batches, and that of the classifier on earlier examples.

    A scan gives the segmentation thousands of labels, but the classifier only one. So the classifier's inputs are
    kept, and it learns from many of them again in each step, which costs almost nothing.
    """

    def __init__(self, network: TissueNetwork, device: str) -> None:
        self._network, self._device = network, device
        self._earlier = deque[tuple[Tensor, Tensor, Tensor]](maxlen=_KEPT_EXAMPLES)

    def __call__(self, examples: list[Example], rng: np.random.Generator) -> Tensor:
        total = torch.zeros(1, device=self._device)
        for _ in range(2):
            inputs, labels, regions, view, content = random_batch(examples, _VOXELS_PER_BATCH[self._device], rng)
            with torch.autocast("cuda", torch.bfloat16, enabled=self._device == "cuda"):
                tissue_logits, region_logits, statistics = self._network.segment(inputs)
            classes = class_losses(*self._network.classify(statistics), view, content)
            total = total + torch.cat([map_losses(tissue_logits, region_logits, labels, regions), classes]) / 2
            self._earlier.extend(zip(statistics.detach(), view, content, strict=True))
        chosen = [self._earlier[index] for index in rng.integers(len(self._earlier), size=_REPLAYED)]
        statistics, view, content = (torch.stack(column) for column in zip(*chosen, strict=True))
        return torch.cat([total, 2 * class_losses(*self._network.classify(statistics), view, content)])


def freeze_normalisation(network: TissueNetwork) -> None:
    for module in network.modules():
        if isinstance(module, nn.BatchNorm3d):
            module.eval()


def train(network: TissueNetwork, seconds: float, device: str, seed: int, norm_steps: int = _NORM_STEPS) -> None:
    """Simulates patients, and learns from the latest of their exams. Prints the mean losses as it goes."""
    network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    optimizer, rng, start = Optimizer(network, weight_decay=0.02), np.random.default_rng(seed), time.monotonic()
    kept: list[Example] = []
    losses, recent = Losses(network, device), []
    for step in count():
        progress = (time.monotonic() - start) / seconds
        if progress >= 1:
            return
        if step % _STEPS_PER_PATIENT[device] == 0:
            kept = [*kept[-_KEPT_EXAMPLES:], *examples(seed + step, _EXAMS_OF_A_PATIENT, device)]
        if step == norm_steps:
            freeze_normalisation(network)
        terms = losses(kept, rng)
        optimizer.step(terms.sum(), _LEARNING_RATE * min((step + 1) / 100, 1, 1.4 * (1 - progress)))
        recent.append(terms.detach())
        if step % 200 == 0:
            print(f"step {step}, {progress:.0%}:", torch.stack(recent).mean(0).cpu().numpy().round(3), flush=True)
            recent.clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the ONNX file; a checkpoint is written beside it")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--seed", type=int, default=FIRST_SEED)
    parser.add_argument("--start-from", type=Path, help="an earlier checkpoint")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high")
    network = TissueNetwork()
    if arguments.start_from:
        network.load_state_dict(torch.load(arguments.start_from, "cpu"))
    train(network, arguments.seconds, arguments.device, arguments.seed, 0 if arguments.start_from else _NORM_STEPS)
    torch.save(network.state_dict(), arguments.out.with_suffix(".pt"))
    export(network, arguments.out)


if __name__ == "__main__":
    main()
