"""Train the tissue network: `python -m qa_node.simulate.tissue_training models/tissue.onnx`"""

import argparse
import time
from collections import deque
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from qa_node.simulate.tissue_training.batches import random_batch
from qa_node.simulate.tissue_training.examples import Example, examples
from qa_node.simulate.tissue_training.losses import class_losses, map_losses
from qa_node.simulate.tissue_training.network import TissueNetwork, export

FIRST_SEED = 10**6  # the tests and the benchmark use lower ones
_EXAMS_OF_A_PATIENT = 8
_KEPT_EXAMPLES = 3000
_REPLAYED = 96
_LEARNING_RATE = 2e-3
_NORM_STEPS = 250  # the batches are small and differ in padding, so batch normalisation is frozen after these steps
_VOXELS_PER_BATCH = {"cpu": 1e6, "cuda": 1.2e7}
_STEPS_PER_PATIENT = {"cpu": 8, "cuda": 1}


class Optimizer:
    """Muon for the hidden convolutions, which learns in fewer steps than Adam, and AdamW for all else."""

    def __init__(self, network: TissueNetwork) -> None:
        hidden = [module for module in network.modules() if isinstance(module, nn.Conv3d) and module.bias is None]
        self._kernels = [module.weight for module in hidden]
        self._matrices = [self._as_matrix(kernel.detach()) for kernel in self._kernels]
        self._network = network
        others = [each for each in network.parameters() if all(each is not kernel for kernel in self._kernels)]
        self._optimizers = [
            torch.optim.Muon(self._matrices, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0),
        ]

    @staticmethod
    def _as_matrix(kernel: Tensor) -> Tensor:
        """A view of a channels-last kernel, since Muon takes matrices only."""
        return kernel.permute(0, 2, 3, 4, 1).view(len(kernel), -1)

    def step(self, loss: Tensor, learning_rate: float) -> None:
        self._network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        for kernel, matrix in zip(self._kernels, self._matrices, strict=True):
            assert kernel.grad is not None
            matrix.grad = self._as_matrix(kernel.grad)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()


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
    optimizer, rng, start = Optimizer(network), np.random.default_rng(seed), time.monotonic()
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
