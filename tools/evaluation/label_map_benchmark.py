"""The benchmark on the 51 real label maps of the samples, rendered as whole DCE studies for the 3D detectors.

QA_NODE_SAMPLES=DIR python -m tools.evaluation.label_map_benchmark OUT [--seeds N] [--device D] [RECIPE...]
"""

import argparse
import os
from functools import partial
from pathlib import Path

import pandas as pd

from qa_node.benchmark.experiment import Experiment
from qa_node.benchmark.groups import SIMULATED
from qa_node.benchmark.samples import BreastCrops
from qa_node.benchmark.subjects import Subject, SubjectImages, Suite, split
from qa_node.dce.scan import scan_of_pair
from qa_node.detectors.devices import choose_device
from qa_node.detectors.recipes import load_recipes
from qa_node.runtime.parallel import map_serially
from tests.support.label_maps import render

RECIPES = ("patchcore", "patchcore-pe", "ra-3d", "vqgan-transformer", "vqgan-ddpm", "histogram")
FAULTS_PER_GROUP = 24  # every test breast


def load(path: Path, seed: int) -> SubjectImages:
    phantom = render(path, seed)
    return SubjectImages(scan_of_pair(phantom.phase(0), phantom.phase(1)), phantom.t2())


def label_map_suite(samples: Path) -> Suite:
    """Each label map is one patient, at a simulated site of her own."""
    paths = sorted((samples / "label-maps").glob("*.nii"))
    parts = split(path.stem for path in paths)
    subjects = [
        Subject(f"m{seed}", f"m{seed}", path.name, partial(load, path, seed), part=parts[path.stem])
        for seed, path in enumerate(paths)
    ]
    return Suite("label-maps", "real breast shapes with simulated signal", subjects, FAULTS_PER_GROUP, SIMULATED)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=Path)
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_intermixed_args()
    suite = BreastCrops(label_map_suite(Path(os.environ["QA_NODE_SAMPLES"])))
    recipes, seeds, device = load_recipes(arguments.recipes), range(arguments.seeds), choose_device(arguments.device)
    experiment = Experiment(suite, recipes, "small", seeds, device, arguments.out, map_serially)
    experiment.run()
    aurocs = pd.concat(pd.read_csv(arguments.out / f"{name}.csv") for name in ("summary", "metrics"))
    print(aurocs.pivot_table("auroc", "group", "detector", sort=False).round(2).to_string())


if __name__ == "__main__":
    main()
