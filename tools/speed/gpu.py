"""Fitting and scoring PatchCore on a GPU beside anomalib, and whether a CPU gives the same verdicts. On phantoms.

`--device cpu --breasts 8` tries the script without one.
"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from qa_node.dce.breasts import cut_breasts
from qa_node.dce.scan import scan_of_pair
from qa_node.detectors.base import DetectorContext, DetectorInput, Inputs, Lazy
from qa_node.detectors.devices import choose_device
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import load_recipes
from qa_node.pipeline.detector_inputs import crop_of
from qa_node.pipeline.scoring import Model
from qa_node.simulate.phantom import make_phantom
from tests.support.phantoms import COARSE
from tools.speed.peers import anomalib, saved
from tools.speed.timing import alternate, seconds, show


def crops(first: int, count: int) -> Iterator[np.ndarray]:
    for seed in range(first, first + count // 2):
        phantom = make_phantom(seed, COARSE)
        yield from map(crop_of, cut_breasts(scan_of_pair(phantom.phase(0), phantom.phase(1))))


def load(path: Path) -> DetectorInput:
    return DetectorInput(np.load(path))


def strengths(ensemble: Ensemble, breasts: Inputs) -> np.ndarray:
    model = Model(ensemble, false_alarm_rate=0.1)
    return np.array([model.detector_result(score).strength for score in ensemble.score_many(breasts)])


def run(scratch: Path, arguments: Namespace) -> None:
    device, few = choose_device(arguments.device), max(arguments.breasts // 50, 2)
    paths, normals = saved(crops(0, arguments.breasts), scratch / "train"), list(map(DetectorInput, crops(10_000, 18)))
    tested = saved((sign * crop for crop in crops(20_000, few) for sign in (1, -1)), scratch / "test")
    train, test = (Lazy([partial(load, path) for path in each]) for each in (paths, tested))
    ensemble = Ensemble.build(load_recipes(["patchcore-pe-robust"]), DetectorContext(device))
    taken = seconds(ensemble.fit, train, normals[:2], [[crop] for crop in normals[2:]])
    print(f"Fitting {len(train)} breasts on {device}: {taken:.1f} s", flush=True)
    with anomalib(arguments.peer, scratch, device, "random") as peer:
        peer("fit", paths[:few])  # all would not fit on the card
        contestants = {
            "qa-node": lambda: seconds(ensemble.score_many, test),
            "anomalib": lambda: seconds(peer, "score", tested),
        }
        show(f"Scoring {len(test)} breasts on {device}", alternate(arguments.runs, contestants))
    ensemble.save(scratch / "model")
    there, here = (strengths(Ensemble.load(scratch / "model", each), test) for each in (device, "cpu"))
    differing = int(((there >= 0.5) != (here >= 0.5)).sum())
    print(f"Verdicts unlike the CPU's: {differing} of {len(test)}; scores by up to {abs(there - here).max():.4f}")
    assert not differing
