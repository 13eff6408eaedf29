"""Each everyday fault, put into a real patient."""

from dataclasses import replace

import numpy as np
import pytest

from qa_node.pipeline.scoring import Model, score_scans
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.simulate.faults import shifted
from qa_node.simulate.injection import Host
from qa_node.simulate.phantom import Site, make_phantom
from tests.support import everyday, real_cases
from tests.support.everyday_cases import EVERYDAY
from tests.support.second_everyday_set import SECOND_EVERYDAY_SET

pytestmark = pytest.mark.xdist_group("everyday faults")


@pytest.fixture(scope="module")
def host(samples):
    scan = real_cases.patient_scan(samples, "hff-13")
    return Host(scan, "left", scan.subtraction.grid)


def scored(host, make, strength):
    images = make(*host.pair, host.landmarks, strength, np.random.default_rng(0))
    return score_scans([real_cases.scan_of(images)], Model())


@pytest.mark.parametrize("name", EVERYDAY)
def test_the_measurement_rises_and_a_strong_fault_is_named(host, name):
    fault = EVERYDAY[name]
    weak, strong = (scored(host, fault.make, fault.strengths[index]) for index in (0, -1))
    sign = 1 if MEASUREMENTS[fault.measurement].higher_is_worse else -1
    values = ([each.measurements[fault.measurement] for each in result.breasts] for result in (weak, strong))
    before, after = (max(sign * value for value in each if value is not None) for each in values)
    assert after > before
    assert fault.code in [finding.code for finding in strong.findings]


@pytest.mark.parametrize(
    "name",
    [
        "aliased from the sides",
        "pulsation in both phases",
        "weak lines",
        "spike in ten slices",
        "one side dark",
        "cut through the nipple",
    ],
)
def test_a_fault_that_is_made_by_other_means_gets_its_code_alone(host, name):
    make, codes = SECOND_EVERYDAY_SET[name]
    found = real_cases.found(real_cases.scan_of(make(*host.pair, host.landmarks, np.random.default_rng(0))))
    assert found and set(found) <= codes


def test_wrap_around_is_read_before_the_values_that_it_raises(host):
    make, _ = SECOND_EVERYDAY_SET["aliased from behind"]
    scan = real_cases.scan_of(make(*host.pair, host.landmarks, np.random.default_rng(0)))
    first, *others = (finding.code for finding in score_scans([scan], Model()).findings)
    assert first == "wrap_around" and not {"implant", "mastectomy", "wrong_orientation"} & set(others)


@pytest.mark.parametrize("gain", [0.4, 3])
def test_another_scale_is_no_noise_and_no_signal_loss(host, gain):
    pre, post = host.pair
    assert real_cases.found(real_cases.scan_of([pre, post.with_voxels(gain * post.voxels)])) == ["scale_mismatch"]


def test_a_lone_subtraction_of_different_tissue_or_without_agent_is_named(host):
    pre, post = host.pair
    upside_down, higher_gain = post.voxels - pre.voxels[::-1], shifted(pre, np.array([0.5, 0.5, 0])).voxels * 1.2
    assert real_cases.found(real_cases.scan_of([pre.with_voxels(upside_down)])) == ["mismatched_phases"]
    assert real_cases.found(real_cases.scan_of([pre.with_voxels(higher_gain - pre.voxels)])) == ["no_enhancement"]


def test_a_minor_fault_is_a_note_and_a_major_one_a_finding_with_side_value_and_limit(host):
    minor, major = (scored(host, everyday.local_motion, size_mm) for size_mm in (3.8, 8))
    assert minor.findings == []
    assert ("misregistration", "left") in [(note.code, note.side) for note in minor.notes]
    (finding,) = major.findings
    assert (finding.code, finding.side, finding.measurement) == ("misregistration", "left", "motion_mm")
    assert finding.value == pytest.approx(8, abs=1) and finding.limit == Model().profile.limits["motion_mm"].major
    assert f"{finding.value:.3g} mm" in finding.message
    left, right = major.breasts
    assert left.score > 0.5 > right.score and right.measurements["motion_mm"] < 1.5


def test_motion_of_both_breasts_gets_two_heat_maps(host):
    result = scored(host, everyday.rigid_motion, 8)
    assert sorted(each.side for each in result.heat_maps) == ["left", "right"]
    for each in result.heat_maps:
        columns = np.nonzero(each.where.voxels)[2]
        assert (columns.mean() > each.where.voxels.shape[2] / 2) == (each.side == "left")


def test_a_dead_coil_is_no_mastectomy_and_two_faults_are_both_reported(host):
    rng = np.random.default_rng(0)
    dead = everyday.dead_coil(*host.pair, host.landmarks, 75, rng)
    striped = everyday.spikes(*dead, replace(host, side="right").landmarks, 0.25, rng)
    assert real_cases.found(real_cases.scan_of(dead)) == ["signal_loss"]
    assert real_cases.found(real_cases.scan_of(striped)) == ["signal_loss", "stripes"]


def test_skin_and_chest_wall_that_run_in_parallel_are_no_aliasing():
    phantom = make_phantom(302081, Site.random(302081))
    assert real_cases.found(real_cases.scan_of([phantom.phase(0), phantom.phase(1)])) == []
