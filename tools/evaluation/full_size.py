"""Takes optimiser steps with each `paper` recipe at batch 1, and scores a phantom breast. Too slow for CI on a CPU.

python -m tools.evaluation.full_size [--device cuda] [--steps N] [--ddpm-start-every K] [RECIPE...]
"""

import argparse
import math
import time
from collections.abc import Mapping
from dataclasses import replace

from torch import nn

from qa_node.dce.breasts import cut_breasts
from qa_node.dce.scan import scan_of_pair
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.devices import choose_device
from qa_node.detectors.recipes import load_recipes
from qa_node.simulate.phantom import make_phantom


def shortened(options: Mapping[str, object], steps: int) -> dict[str, object]:
    """The options, with every training schedule in them cut to one epoch of `steps` steps at batch 1."""
    changed = {key: shortened(value, steps) if isinstance(value, dict) else value for key, value in options.items()}
    return changed | {"epochs": 1, "steps_per_epoch": steps, "batch": 1} if "epochs" in changed else changed


def sum_of_weights(network: nn.Module) -> float:
    return sum(float(each.detach().double().abs().sum()) for each in network.parameters())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("recipes", nargs="*", default=["paper-detectors"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--ddpm-start-every", type=int, help="fewer reconstructions than the recipe's 50")
    arguments = parser.parse_args()
    phantom, context = make_phantom(0), DetectorContext(choose_device(arguments.device))
    seen, unseen = (breast.crop.voxels for breast in cut_breasts(scan_of_pair(phantom.phase(0), phantom.phase(1))))
    for recipe in load_recipes(arguments.recipes, "paper"):
        options = shortened(recipe.options, arguments.steps)
        if recipe.kind == "ddpm" and arguments.ddpm_start_every:
            options["start_every"] = arguments.ddpm_start_every
        detector = replace(recipe, options=options).build(context)
        network: nn.Module | None = getattr(detector, "network", None)
        weights_before = None if network is None else sum_of_weights(network)
        start = time.perf_counter()
        detector.fit([seen], [])
        fitted = time.perf_counter()
        assert math.isfinite(detector.score(unseen).value)
        scored = time.perf_counter()
        if network is not None:
            assert sum_of_weights(network) != weights_before
        times = f"fit {fitted - start:.1f} s, score {scored - fitted:.1f} s"
        print(f"{recipe.name} on {context.device}: {times}", flush=True)


if __name__ == "__main__":
    main()
