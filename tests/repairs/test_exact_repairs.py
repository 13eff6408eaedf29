"""The repairs that interpolate nothing must give back the scan as it should have been, or leave it flagged."""

import json
from functools import partial

import numpy as np
import pytest

from qa_node.imaging.volume import Volume
from qa_node.pipeline.repairable import likely_repairs, repair_is_likely
from qa_node.simulate.dicom import series_datasets, study_attributes, study_datasets, write_files
from qa_node.simulate.faults import failed_injection
from qa_node.simulate.phantom import Site, make_phantom
from qa_node.taxonomy import Code, Finding
from tests.support.phantoms import check, out_of, phases, rows_of, write_case
from tests.support.real_cases import patient_scan
from tests.support.repairs import TURNS, each_changed, kinds, relative_error, repair_files, repair_folder


def test_a_study_that_passes_is_left_alone(tmp_path):
    pre, post, _ = phases()
    assessed, repaired = repair_files(tmp_path, Pre=pre, Post_1=post)
    assert (assessed.assessment.repairable, repaired.repairs, repaired.not_repaired) == ((), (), None)
    assert repaired.scans is assessed.scans


@pytest.mark.parametrize("name", TURNS)
def test_each_turn_is_undone_in_all_phases_and_in_the_mask(tmp_path, name):
    truth = phases(3)
    mask = truth[0].with_voxels(np.random.default_rng(0).integers(3, size=truth[0].voxels.shape))
    pre, post, later, turned_mask = each_changed(TURNS[name], [*truth, mask])
    assessed, repaired = repair_files(tmp_path, Pre=pre, Post_1=post, Post_2=later)
    assert assessed.assessment.repairable == ("orientation",)
    assert (repaired.assessment.verdict, kinds(repaired)) == ("pass", ["orientation"])
    (scan,) = repaired.scans
    carried = repaired.carry(turned_mask).resampled(scan.pre.grid)
    for found, expected in zip([scan.pre, scan.post, scan.later_posts[0].load(), carried], [*truth, mask], strict=True):
        np.testing.assert_array_equal(found.voxels, expected.voxels)
    assert json.loads(json.dumps(repaired.repairs))[0]["codes"] == ["wrong_orientation"]


def test_a_real_half_turn_is_told_from_a_flip(samples, tmp_path):
    scan = patient_scan(samples, "duke-001")
    truth = [each.coarsened(1.6) for each in (scan.pre, scan.post)]
    pre, post = each_changed(lambda voxels: voxels[::-1, ::-1], truth)
    _, repaired = repair_files(tmp_path, Pre=pre, Post_1=post)
    np.testing.assert_array_equal(repaired.scans[0].post.voxels, truth[1].voxels)


def test_one_flipped_breast_is_not_repaired_since_nothing_tells_left_from_right(tmp_path):
    pre, post = (each.cropped(np.s_[0:, 0:, 46:]) for each in each_changed(TURNS["flipped"], phases()[:2]))
    assessed, repaired = repair_files(tmp_path, Pre=pre, Post_1=post)
    assert (assessed.assessment.codes, assessed.assessment.repairable) == (["wrong_orientation"], ())
    assert not repaired.repairs and "left from right" in repaired.not_repaired


def test_several_faults_are_repaired_in_turn(tmp_path):
    pre, post, later = each_changed(TURNS["flipped"], phases(3))
    wrong = pre.with_voxels(pre.voxels - post.voxels)
    _, repaired = repair_files(
        tmp_path, Pre=post, Post_1=pre, Post_2=later.with_voxels(1.6 * later.voxels), Sub_1=wrong
    )
    assert kinds(repaired) == ["orientation", "phase_order", "scale"]
    scan, truth = repaired.scans[0], phases(3)
    np.testing.assert_array_equal(scan.stored_subtractions[0].load().voxels, truth[1].voxels - truth[0].voxels)
    assert relative_error(scan.later_posts[0].load(), truth[2]) < 0.02


def test_a_run_in_reverse_is_not_mistaken_for_two_swapped_phases(tmp_path):
    pre, post, _ = phases()
    late = post.with_voxels(2 * post.voxels - pre.voxels)
    assessed, repaired = repair_files(tmp_path, Pre=late, Post_1=post, Post_2=pre)
    assert repaired.assessment is assessed.assessment and assessed.assessment.verdict == "flag"


@pytest.mark.parametrize("order", [(3, 0, 1, 2), (2, 0, 1)])
def test_a_late_phase_that_is_stored_first_does_not_become_the_first_after_contrast(tmp_path, order):
    names = ("Pre", "Post_1", "Post_2", "Post_3")
    assessed, repaired = repair_files(
        tmp_path, **{name: phases(0, 4)[n] for name, n in zip(names, order, strict=False)}
    )
    assert "reversed_subtraction" in assessed.assessment.codes
    assert not repaired.repairs and "look later" in repaired.not_repaired


def test_no_repair_is_promised_for_an_unexplained_finding(tmp_path):
    pre, post, _ = phases()
    assessed, _ = repair_files(tmp_path, Pre=post, Post_1=pre)
    findings = assessed.assessment.findings
    is_likely = partial(repair_is_likely, assessed.study, assessed.scans)
    assert likely_repairs(findings, is_likely) == ("phase_order",)
    assert likely_repairs([*findings, Finding(Code.UNEXPLAINED, "")], is_likely) == ()


@pytest.mark.parametrize("lowest", [None, -40])
def test_a_reversed_subtraction_is_negated_unless_it_is_clipped(tmp_path, lowest):
    pre, post, _ = phases()
    stored = pre.with_voxels((pre.voxels - post.voxels).clip(lowest, 1e6))
    assessed, repaired = repair_files(tmp_path, Sub_1=stored)
    assert kinds(repaired) == ([] if lowest else ["phase_order"])
    assert repaired.assessment.verdict == ("flag" if lowest else "pass")
    np.testing.assert_array_equal(
        repaired.scans[0].subtraction.voxels, assessed.scans[0].subtraction.voxels * (1 if lowest else -1)
    )


def test_a_wrong_stored_subtraction_is_made_again(tmp_path):
    pre, post, _ = phases()
    assessed, repaired = repair_files(tmp_path, Pre=pre, Post_1=post, Sub_1=post)
    (record,) = repaired.repairs
    assert assessed.assessment.repairable == ("subtraction",) == (record["kind"],)
    assert (
        record["before"]["left"]["subtraction_error_percent"]
        > 25
        > record["after"]["left"]["subtraction_error_percent"]
    )
    np.testing.assert_array_equal(repaired.scans[0].stored_subtractions[0].load().voxels, post.voxels - pre.voxels)


@pytest.mark.parametrize("normalise", [lambda v: v / v.max(), lambda v: (v - v.mean()) / v.std()])
def test_phases_that_were_normalised_one_by_one_get_one_scale(tmp_path, normalise):
    truth = phases()[:2]
    pre, post = each_changed(normalise, truth)
    _, repaired = repair_files(tmp_path, Pre=pre, Post_1=post)
    expected = pre.with_voxels((truth[1].voxels - truth[0].voxels) * pre.voxels.std() / truth[0].voxels.std())
    assert kinds(repaired) == ["scale"] and relative_error(repaired.scans[0].subtraction, expected) < 0.05


def test_another_scale_does_not_hide_a_failed_injection(tmp_path):
    pre = phases()[0]
    post = failed_injection(pre, np.random.default_rng(0))
    _, repaired = repair_files(tmp_path, Pre=pre, Post_1=post.with_voxels(2 * post.voxels))
    assert (repaired.assessment.verdict, repaired.repairs) == ("flag", ())


def test_the_scale_is_not_guessed_where_the_air_has_no_noise(tmp_path):
    pre, post = each_changed(lambda voxels: np.where(phases()[0].voxels < 12, 0, voxels), phases()[:2])
    assessed, repaired = repair_files(tmp_path, Pre=pre, Post_1=post.with_voxels(1.8 * post.voxels))
    assert "scale_mismatch" in assessed.assessment.codes and "no noise" in repaired.not_repaired


@pytest.fixture(scope="module")
def tall():
    """Three phases of 60 slices, of which the outer five show no breast."""
    phantom = make_phantom(0, Site(spacing_mm=(4.0, 4.0, 4.0), field_mm=(352.0, 336.0, 240.0), noise=0.02))
    return [phantom.phase(number) for number in range(3)]


@pytest.mark.parametrize(
    ("in_one_series", "absent", "kept"),
    [
        (False, {62}, slice(3, 60)),
        (False, {119, 177}, slice(0, 57)),
        (True, {62}, slice(3, 60)),
        (True, {2, 62, 122}, slice(3, 60)),
        (False, {90}, None),
        (False, {74}, None),
    ],
)
def test_absent_dicom_slices_are_cropped_away_only_outside_the_breasts(tmp_path, tall, in_one_series, absent, kept):
    if in_one_series:
        datasets = series_datasets(tall, 5, SeriesDescription="t1 dyn", **study_attributes("a"))
        for index, dataset in enumerate(datasets):
            dataset.TemporalPositionIdentifier = index // 60 + 1
    else:
        datasets = study_datasets(tall, "a")
    assessed, repaired = repair_folder(write_files([d for i, d in enumerate(datasets) if i not in absent], tmp_path))
    assert assessed.assessment.codes == ["missing_slices"]
    assert assessed.assessment.repairable == tuple(kinds(repaired)) == (("missing_slices",) if kept else ())
    if kept:
        (scan,) = repaired.scans
        for found, whole in zip([scan.pre, scan.post, scan.later_posts[0].load()], tall, strict=True):
            expected = whole.cropped((kept, slice(0, None), slice(0, None)))
            assert found.grid.matches(expected.grid) and np.array_equal(found.voxels, expected.voxels)


@pytest.mark.parametrize("absent", [59, 30])
def test_a_short_volume_file_is_cropped_only_if_the_lost_slice_is_its_last(tmp_path, tall, absent):
    pre, post, _ = tall
    _, repaired = repair_files(tmp_path, Pre=pre, Post_1=Volume(np.delete(post.voxels, absent, 0), post.affine))
    if absent == 59:
        np.testing.assert_array_equal(repaired.scans[0].post.voxels, post.voxels[:59])
    else:
        assert not repaired.scans and "not in step" in repaired.not_repaired


def test_check_says_what_can_probably_be_repaired(tmp_path, capsys):
    pre, post, _ = phases()
    write_case(tmp_path / "in/swapped", post, pre)
    write_case(tmp_path / "in/twice", pre, pre)
    studies = sorted(check(tmp_path / "in"), key=lambda study: study["source"])
    assert [study["repairable"] for study in studies] == [["phase_order"], []]
    rows = rows_of(out_of(tmp_path / "in") / "results.csv")
    assert {row["repairable"] for row in rows if row["id"] == studies[0]["id"]} == {"phase_order"}
