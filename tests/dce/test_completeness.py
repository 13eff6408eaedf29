"""Studies with absent or surplus images: the pair must be whole, and everything else is noted."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qa_node.dce.load import load_scans
from qa_node.dce.plan import plan_study
from qa_node.imaging.volume import Volume
from qa_node.simulate.dicom import series_datasets, study_attributes, study_datasets, write_files
from tests.support.layouts import tagged, under_new_uids
from tests.support.phantoms import read_studies

SLICES = 40
AFFINE = np.array([[4, 0, 0, -9], [0, 4, 0, -9], [0, 0, 2, -30], [0, 0, 0, 1.0]])
# Each voxel says which phase and slice it belongs to.
VALUES = [1000 * phase + 1 + np.arange(SLICES) for phase in range(4)]
PHASES = [Volume(np.broadcast_to(values[:, None, None], (SLICES, 4, 4)), AFFINE) for values in VALUES]


def one_series(**tags):
    return series_datasets(PHASES, 2, **study_attributes("A") | tags)


LAYOUTS = {
    "series_per_phase": lambda: study_datasets(PHASES, "A"),
    "by_instance_number": one_series,
    "by_temporal_position": lambda: tagged(one_series(), 4, TemporalPositionIdentifier=lambda phase, _: phase + 1),
    "numbered_slice_by_slice": lambda: tagged(one_series(), 4, InstanceNumber=lambda phase, i: 4 * i + phase + 1),
}


@pytest.fixture(scope="module", params=LAYOUTS)
def whole(request, tmp_path_factory):
    (study,) = read_studies([write_files(LAYOUTS[request.param](), tmp_path_factory.mktemp("study"))])
    return study


def plan_of(datasets, folder):
    return plan_study(*read_studies([write_files(datasets, folder)]))


def plan_with(study, keep):
    """Plans the study with only the images for which `keep(phase, slice)` holds."""
    kept = [each for index, each in enumerate(study.instances) if keep(*divmod(index, SLICES))]
    return plan_study(replace(study, instances=kept))


def loaded_values(plan):
    """The values in each phase that would be assessed, by its number."""
    (scan,) = load_scans(plan)
    volumes = {0: scan.pre, scan.post_number: scan.post} | {each.number: each.load() for each in scan.later_posts}
    return {number: volume.voxels[:, 0, 0].tolist() for number, volume in volumes.items()}


def true_values(*numbers):
    return {number: VALUES[number].tolist() for number in numbers}


def notes(plan):
    return [note.code for note in plan.notes]


def test_a_whole_study_is_complete(whole):
    plan = plan_study(whole)
    assert (plan.is_incomplete, plan.pair_is_whole, plan.notes) == (False, True, ())
    assert loaded_values(plan) == true_values(0, 1, 2, 3) and len(plan.run_sources) == 4 * SLICES


@pytest.mark.parametrize("arrived", [1, 3, 25, SLICES - 1])
def test_an_aborted_last_phase_is_left_out(whole, arrived):
    plan = plan_with(whole, lambda phase, index: phase < 3 or index < arrived)
    assert (plan.is_incomplete, plan.pair_is_whole, notes(plan)) == (True, True, ["incomplete_run"])
    assert loaded_values(plan) == true_values(0, 1, 2) and len(plan.run_sources) == 3 * SLICES + arrived


@pytest.mark.slow
@given(lost_phase=st.integers(0, 3), lost=st.sets(st.integers(0, SLICES - 1), min_size=1, max_size=20))
def test_lost_slices_never_mix_the_phases(whole, lost_phase, lost):
    plan = plan_with(whole, lambda phase, index: phase != lost_phase or index not in lost)
    assert plan.is_incomplete
    if lost_phase < 2:
        assert plan.problem.code == "missing_slices" and not plan.pair_is_whole
    else:
        assert loaded_values(plan) == true_values(*{0, 1, 2, 3} - {lost_phase})


@pytest.mark.parametrize("kept", [range(30), range(10, SLICES)])
def test_slices_that_every_phase_lacks_show_in_the_instance_numbers(tmp_path, kept):
    plan = plan_of([each for index, each in enumerate(one_series()) if index % SLICES in kept], tmp_path)
    assert plan.is_incomplete and plan.problem.code == "missing_slices"
    assert "has 30 slices in each volume, but its instance numbers count 40" in plan.problem.message


@pytest.mark.parametrize(
    ("make", "kept"),
    [
        (one_series, range(20)),
        (lambda: study_datasets(PHASES, "A", ImagesInAcquisition=SLICES), range(30)),
        (lambda: study_datasets(PHASES, "A"), range(10, SLICES)),
    ],
)
def test_weaker_signs_of_absent_slices_give_a_note(tmp_path, make, kept):
    plan = plan_of([each for index, each in enumerate(make()) if index % SLICES in kept], tmp_path)
    assert (plan.is_incomplete, plan.pair_is_whole, notes(plan)) == (True, False, ["incomplete_run"])


def test_the_scanners_subtraction_shows_slices_that_the_pair_lacks(tmp_path):
    pair = [each for each in study_datasets(PHASES[:2], "A") if each.InstanceNumber <= 30]
    subtraction = series_datasets(PHASES[:1], 9, SeriesDescription="t1 dyn SUB", **study_attributes("A"))
    assert plan_of(pair + subtraction, tmp_path).problem.code == "missing_slices"


def test_fewer_phases_than_the_header_states(tmp_path):
    plan = plan_of(one_series(NumberOfTemporalPositions=6), tmp_path)
    assert (plan.is_incomplete, plan.pair_is_whole) == (True, True)
    assert "ends after 4 of its 6 phases" in plan.notes[0].message


def test_a_volume_that_is_absent_from_a_series_leaves_a_gap(tmp_path):
    plan = plan_of([each for index, each in enumerate(one_series()) if index // SLICES != 2], tmp_path)
    assert notes(plan) == ["missing_phase"] and loaded_values(plan) == true_values(0, 1, 3)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("copied", "offsets"),
    [
        (slice(45, 48), {}),
        (slice(5, 6), {"instance_offset": 500}),
        (slice(0, 130), {}),
        (slice(None), {"instance_offset": 500}),
        (slice(None), {"series_offset": 100}),
    ],
)
def test_copies_under_new_uids_count_once(tmp_path, layout, copied, offsets):
    datasets = LAYOUTS[layout]()
    plan = plan_of(datasets + under_new_uids(datasets[copied], **offsets), tmp_path)
    assert (plan.problem, plan.is_incomplete, notes(plan)) == (None, False, ["copied_images"])
    assert loaded_values(plan) == true_values(0, 1, 2, 3)


def test_slices_that_are_blank_in_every_phase_are_no_copies(tmp_path):
    blank = np.isin(np.arange(SLICES), [0, SLICES // 2])[:, None, None]
    phases = [phase.with_voxels(np.where(blank, 0, phase.voxels)) for phase in PHASES]
    plan = plan_of(series_datasets(phases, 2, **study_attributes("A")), tmp_path)
    assert (len(plan.pairings[0].phases), plan.notes) == (4, ())
