"""A fitted model's false-alarm rate on normal phantoms: `python -m tools.evaluation.false_alarms`"""

from collections.abc import Iterable

import numpy as np

from qa_node.dce.scan import Scan, scan_of_pair
from qa_node.detectors.base import DetectorContext, DetectorInput, Need
from qa_node.detectors.calibration import patients_needed, threshold
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.pipeline.detector_inputs import inputs_of_scan
from qa_node.quality.assess import assess_quality
from qa_node.quality.profile import load_profile
from qa_node.simulate.phantom import Site, make_phantom

PATIENTS, SPLITS = 120, 2000


def scan(seed: int) -> Scan:
    phantom = make_phantom(5000 + seed, Site.random(seed % 8))
    return scan_of_pair(phantom.phase(0), phantom.phase(1))


def breasts(seeds: Iterable[int], needs: Need = Need.FEATURES | Need.SLICES) -> list[DetectorInput]:
    return [each for seed in seeds for each in inputs_of_scan(assess_quality(scan(seed), load_profile()), needs)]


def main() -> None:
    ensemble = Ensemble.build(load_recipes([DEFAULT]), DetectorContext())
    ensemble.fit(breasts(range(12), ensemble.needs_to_fit), breasts(range(12, 16)), [])
    scores = [max(each.fused for each in ensemble.score_many(breasts([seed]))) for seed in range(16, 16 + PATIENTS)]
    rng = np.random.default_rng(0)
    for rate in (0.01, 0.05, 0.1):
        needed = patients_needed(rate)
        orders = [rng.permutation(scores) for _ in range(SPLITS)]
        print(
            f"set {rate:.0%}, "
            f"measured {np.mean([each[needed:] > threshold(list(each[:needed]), rate) for each in orders]):.1%}"
        )


if __name__ == "__main__":
    main()
