"""Fitting the default model on four real breasts, beside anomalib. Its time includes making its inputs."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qa_node.detectors.base import DetectorContext, Need
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.pipeline.scoring import Model, ScoringResult, score_scans
from tests.support import real_cases
from tools.speed.peers import anomalib, saved
from tools.speed.study import samples
from tools.speed.timing import alternate, seconds, show


def measured_patients() -> list[ScoringResult]:
    """Two patients after the built-in checks."""
    scans = (real_cases.load(samples() / real_cases.PATIENTS[patient]) for patient in ("hff-13", "hff-16"))
    return [score_scans([scan], Model()) for scan in scans]


def crops_of(patients: Sequence[ScoringResult]) -> list[np.ndarray]:
    breasts = (breast for patient in patients for breast in patient.detector_inputs(Need.CROP))
    return [breast.crop for breast in breasts if breast.crop is not None]


def fitted(patients: Sequence[ScoringResult]) -> Ensemble:
    ensemble = Ensemble.build(load_recipes([DEFAULT]), DetectorContext())
    ensemble.fit([breast for each in patients for breast in each.detector_inputs(ensemble.needs_to_fit)], [], [])
    return ensemble


def run(scratch: Path, arguments: Namespace) -> None:
    patients = measured_patients()
    paths = saved(crops_of(patients), scratch / "train")
    with anomalib(arguments.peer, scratch) as peer:
        fitted(patients)
        contestants = {"qa-node": lambda: seconds(fitted, patients), "anomalib": lambda: seconds(peer, "fit", paths)}
        show("Fitting four breasts", alternate(min(arguments.runs, 3), contestants, warm_up=0))
