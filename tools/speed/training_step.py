"""Times a training step of each network, plain and accelerated, and checks that both compute the same gradients.

python -m tools.speed.training_step                                         # the `paper` recipes, on a GPU
python -m tools.speed.training_step --device cpu --size small --no-compile  # as a CPU trains
"""

import argparse
import copy
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from unittest.mock import patch

import torch

from qa_node.dce.breasts import cut_breasts
from qa_node.dce.scan import scan_of_pair
from qa_node.detectors import ra, vqgan
from qa_node.detectors.acceleration import Acceleration, on_device
from qa_node.detectors.base import Crops, DetectorContext
from qa_node.detectors.devices import choose_device, mixed_precision, peak_memory_bytes
from qa_node.detectors.recipes import SIZES, Recipe, load_recipes
from qa_node.detectors.training import Schedule, TrainingTask
from qa_node.simulate.phantom import make_phantom
from tests.support.phantoms import COARSE

RECIPES = ("ra-2d", "ra-2d-perceptual", "ra-3d", "vqgan-transformer", "vqgan-ddpm")
PLAIN = Acceleration()


def training_tasks(
    recipes: Iterable[Recipe], crops: Crops, context: DetectorContext
) -> Iterator[tuple[str, TrainingTask, torch.Tensor]]:
    """Yields the name, the task and one batch of each network that the recipes train. Nothing is trained."""
    found: list[tuple[TrainingTask, torch.Tensor]] = []

    def collect(
        task: TrainingTask, data: torch.Tensor, validation: torch.Tensor, schedule: Schedule, context: DetectorContext
    ) -> None:
        found.append((task, data[torch.arange(schedule.batch) % len(data)]))

    for recipe in recipes:
        found.clear()
        with ExitStack() as stack:
            for module in (ra, vqgan):
                stack.enter_context(patch.object(module, "train_network", collect))
            stack.enter_context(patch.object(vqgan.log, "warning"))  # an untrained VQ-GAN uses few codes
            recipe.build(context).fit(crops, [])
        for task, batch in found:
            yield f"{recipe.name}, {task.name}", task, batch


def run_steps(
    task: TrainingTask, batch: torch.Tensor, acceleration: Acceleration, device: str, steps: int
) -> tuple[torch.Tensor, list[float]]:
    """Returns the gradients of the first step, and the seconds of each step. The weights are restored."""
    weights, seconds = copy.deepcopy(task.network.state_dict()), []
    for optimizer in task.optimizers:
        optimizer.state.clear()
    with acceleration.applied_to(task.network), mixed_precision(device):
        step = task.build_step(acceleration)
        task.network.train()
        torch.manual_seed(0)
        for _ in range(steps):
            start = time.perf_counter()
            step(on_device(batch, device)).item()
            seconds.append(time.perf_counter() - start)
            if len(seconds) == 1:
                gradients = [each.grad.flatten().cpu() for each in task.network.parameters() if each.grad is not None]
    task.network.load_state_dict(weights)
    return torch.cat(gradients), seconds


def relative_difference(a: torch.Tensor, b: torch.Tensor) -> float:
    return float((a - b).norm() / a.norm())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", choices=SIZES, default="paper")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--no-compile", action="store_true")
    arguments = parser.parse_args()
    acceleration = Acceleration(tunes_convolutions=True, compiles=not arguments.no_compile)
    device, phantom = choose_device(arguments.device), make_phantom(0, COARSE)
    crops = [breast.crop.voxels for breast in cut_breasts(scan_of_pair(phantom.phase(0), phantom.phase(1)))]
    recipes = load_recipes(arguments.recipes, arguments.size)
    for name, task, batch in training_tasks(recipes, crops, DetectorContext(device)):
        plain_gradients, plain = run_steps(task, batch, PLAIN, device, 2 + arguments.steps)
        if device != "cpu":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(device)
        gradients, accelerated = run_steps(task, batch, acceleration, device, 2 + arguments.steps)
        before, after = statistics.median(plain[2:]), statistics.median(accelerated[2:])
        print(
            f"{name}: {before:.3f} s -> {after:.3f} s ({before / after:.1f}x);"
            f" {peak_memory_bytes(device) / 1e9:.1f} GB; the first step took {accelerated[0]:.0f} s;"
            f" the gradients differ by {relative_difference(plain_gradients, gradients):.1e} of their length",
            flush=True,
        )


if __name__ == "__main__":
    main()
