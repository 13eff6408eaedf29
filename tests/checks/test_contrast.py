import numpy as np
import pytest

from qa_node.checks import View, run_checks
from qa_node.dce.scan import scan_of_pair
from qa_node.simulate.faults import failed_injection
from qa_node.simulate.phantom import Site, make_phantom


@pytest.mark.parametrize(("seed", "site"), [(5023, 7), (5062, 6), (5034, 2)])
def test_noisy_phantoms_whose_gain_is_hard_to_fit(seed, site):
    phantom = make_phantom(seed, Site.random(site))
    pre, post = phantom.phase(0), phantom.phase(1)
    pairs = [(pre, post), (post, pre), (pre, failed_injection(pre, np.random.default_rng(seed)))]
    found = [[item.code for item in run_checks(View(scan_of_pair(*pair))) if item.finding] for pair in pairs]
    assert found == [[], ["reversed_subtraction"], ["no_enhancement"]]


@pytest.mark.parametrize("seed", [87, 191, 447])
def test_without_fat_suppression_uptake_is_not_taken_for_an_offset(seed):
    phantom = make_phantom(seed, Site((3.0, 3.0, 6.0), (360, 348, 108), gain=700, noise=0.015, fat=1.8))
    assert not any(item.finding for item in run_checks(View(scan_of_pair(phantom.phase(0), phantom.phase(1)))))
