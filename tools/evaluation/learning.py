"""How much `check --learn` finds, and how often it is wrong: `python -m tools.evaluation.learning DATA`

`studies` renders the samples' label maps, and gives five of 50 a fault whose measurement is switched off.
`slices` draws cohorts of 50 from the real patients of tumour-crops.npz that the benchmark keeps for testing, and
gives five a fault. `normal-slices` gives none.
"""

import argparse
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from qa_node.benchmark.slices import arrays
from qa_node.benchmark.slices.suite import FAULTS
from qa_node.dce.scan import scan_of_pair
from qa_node.detectors.base import DetectorInput, Inputs
from qa_node.detectors.features import features_of_slices
from qa_node.detectors.phase_slices import slices_without_anatomy
from qa_node.detectors.screening import NEEDS, CrossFitted, screen
from qa_node.imaging.volume import Volume
from qa_node.pipeline.detector_inputs import inputs_of_scan
from qa_node.quality.assess import assess_quality
from qa_node.quality.profile import load_profile
from qa_node.settings import Settings
from qa_node.simulate import slices as simulation
from qa_node.simulate.faults import Rng
from qa_node.simulate.landmarks import locate
from qa_node.simulate.phantom import Site
from qa_node.simulate.slices import SliceFault
from tests.support.everyday_cases import EVERYDAY
from tests.support.label_maps import render

COHORT, FAULTY = 50, 5
RATE = Settings.model_fields["false_discovery_rate"].default

Cohort = dict[str, Inputs]  # the breasts of each study
Counts = tuple[
    int, int, int
]  # the faulty studies that are flagged, all faulty ones, and the normal ones that are flagged


def flagged(cohort: Cohort, sites: Mapping[str, str], rng: Rng) -> set[str]:
    """Returns the studies that `--learn` flags."""
    detectors = CrossFitted([str(study) for study in rng.permutation(list(cohort))], cohort.__getitem__)
    held_out = {study: [detectors.held_out(study, breast) for breast in cohort[study]] for study in cohort}
    screening = screen(held_out, sites, RATE)
    return {study for study in cohort if screening.is_outlier(study).any()}


def trial(name: str, normal: Cohort, faulty: Cohort, sites: Mapping[str, str], rng: Rng) -> Counts:
    """Prints and returns how many of the faulty studies are flagged, and how many of the normal ones."""
    found = flagged(normal | faulty, sites, rng)
    right, wrong = len(found & set(faulty)), len(found - set(faulty))
    print(f"{name}: {right} of {len(faulty)} found, {wrong} false", flush=True)
    return right, len(faulty), wrong


def summarise(what: str, trials: Sequence[Counts]) -> None:
    right, faulty, wrong = np.transpose(trials)
    rate = np.mean(wrong / np.maximum(right + wrong, 1))
    print(f"{what}: {len(trials)} cohorts, {right.sum()} of {faulty.sum()} found, {wrong.sum()} false flags")
    print(f"  False-discovery rate {rate:.3f}, stated {RATE}")


def switched_off(breasts: Inputs, measurement: str) -> Inputs:
    """As under a profile that has no limit for the measurement."""
    changed = []
    for breast in breasts:
        assert breast.features
        values = {name: value for name, value in breast.features.values.items() if name != measurement}
        changed.append(breast._replace(features=breast.features._replace(values=values)))
    return changed


def breasts_of(pre: Volume, post: Volume) -> Inputs:
    quality = assess_quality(scan_of_pair(pre, post), load_profile())
    return inputs_of_scan(quality, NEEDS)


def study_cohorts(samples: Path, seed: int) -> Iterator[tuple[str, Cohort, Cohort]]:
    """Yields a cohort without a fault, and one for each everyday fault. Each patient has a scanner of her own."""
    fat_suppressed = (number for number in range(1000 * seed, 1000 * seed + 1000) if Site.random(number).fat < 1)
    pairs = {}
    for path in sorted((samples / "label-maps").glob("*.nii"))[:COHORT]:
        phantom = render(path, next(fat_suppressed))
        pairs[path.stem] = phantom.phase(0), phantom.phase(1)
    normal = {study: breasts_of(*pair) for study, pair in pairs.items()}
    yield "no fault", normal, {}
    for number, (name, fault) in enumerate(EVERYDAY.items()):
        rng, cohort = np.random.default_rng([seed, number]), dict(normal)
        chosen = rng.choice(list(pairs), FAULTY, replace=False).tolist()
        for index, study in enumerate(chosen):
            pre, post = pairs[study]
            where = locate(pre, rng.choice(["left", "right"]), bilateral=True)
            cohort[study] = breasts_of(*fault.make(pre, post, where, fault.strengths[-2:][index % 2], rng))
        cohort = {study: switched_off(breasts, fault.measurement) for study, breasts in cohort.items()}
        faulty = {study: cohort.pop(study) for study in chosen}
        yield name, cohort, faulty


def studies(samples: Path, seed: int) -> None:
    trials = [
        trial(name, normal, faulty, dict.fromkeys(normal | faulty, "one site"), np.random.default_rng(seed))
        for name, normal, faulty in study_cohorts(samples, seed)
    ]
    summarise("Rendered label maps", trials)


def slices(samples: Path, seed: int, faults: Iterable[tuple[str, SliceFault | None]]) -> None:
    images, patients = arrays.read_slices(samples / "tumour-crops.npz")
    pool, rng = arrays.split_slices(patients, ["ISPY1"]).test, np.random.default_rng(seed)
    sites = {str(index): "Duke" if patients[index].startswith("Breast_MRI") else "I-SPY2" for index in pool}

    def breast(pair: np.ndarray) -> Inputs:
        features = features_of_slices(pair[0], pair[1], simulation.PIXEL_MM, copies=True)
        return [DetectorInput(None, features, slices_without_anatomy(list(pair), simulation.PIXEL_MM))]

    normal_breast = cache(lambda index: breast(simulation.without_margin(images[index, :2])))

    def run(name: str, fault: SliceFault | None) -> Counts:
        drawn = rng.choice(pool, COHORT, replace=False).tolist()
        faulty = {}
        if fault:
            for each in drawn[:FAULTY]:
                faulty[str(each)] = breast(simulation.simulate(fault, images[each], images[drawn[-1]], rng))
        return trial(name, {str(each): normal_breast(each) for each in drawn[len(faulty) :]}, faulty, sites, rng)

    summarise("Real slices", [run(name, fault) for name, fault in faults])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["studies", "slices", "normal-slices"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    samples = Path(os.environ["QA_NODE_SAMPLES"])
    if arguments.data == "studies":
        studies(samples, arguments.seed)
    else:
        slices(samples, arguments.seed, FAULTS.items() if arguments.data == "slices" else [("no fault", None)] * 20)


if __name__ == "__main__":
    main()
